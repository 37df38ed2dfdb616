"""The import of a public archive from the Hugging Face hub.

Only the wanted files are downloaded, one at a time.
"""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress, show_bytes
from poly_pipeline.base.secrets import Redactor
from poly_pipeline.base.spans import DAY, Span, intersect, parse_time, union, without
from poly_pipeline.model.events.contracts import EXCHANGES, V1, V2_EXCHANGES, names
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.pipeline.imports.archive_reading import FILLS_FOLDER, NO_CHANGE, ArchiveFile
from poly_pipeline.pipeline.imports.archive_sums import sum_archive
from poly_pipeline.pipeline.imports.archives import import_archive
from poly_pipeline.pipeline.imports.csv_files import Imported
from poly_pipeline.pipeline.imports.intake import Intake, is_held
from poly_pipeline.pipeline.opening_positions.summing import Summer
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import held
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)

_URL = re.compile(r"(?:hf://|https://huggingface\.co/)datasets/(\w[\w.-]*/\w[\w.-]*)(?:/OrderFilled)?/?")
_FILE = re.compile(rf"{FILLS_FOLDER}/(\d{{4}})_(\d\d)(?:_(\d\d))?\.parquet")


class HubFile(NamedTuple):
    """One file of an archive on the hub, with the time that its name says it covers."""

    span: Span
    name: str
    size: int
    exchanges: frozenset[str]  # The exchanges that the file is sure to cover.
    version: str  # The hub's id for the file's content.


class HubArchive:
    """An archive of fills that is published as a data set on the hub."""

    def __init__(self, url: str) -> None:
        """List the archive's files, so that an unreadable archive is refused before the folder is touched."""
        if not (named := _URL.fullmatch(url.strip())):
            raise PipelineError("An archive on the hub is named as hf://datasets/OWNER/NAME.")
        endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
        self._repo = named[1]
        self._api = hub.HfApi(endpoint)
        self._redactor = Redactor(self._api.endpoint, None)
        hub.logging.set_verbosity(logging.ERROR)  # The library's warnings quote the URL, which may hold a secret.
        with self._explaining_errors():
            listed = list(self._api.list_repo_tree(self._repo, FILLS_FOLDER, repo_type="dataset"))
        parsed = (_parse_entry(each) for each in listed if isinstance(each, hub.RepoFile))
        self.files = sorted(file for file in parsed if file is not None)
        if not self.files:
            raise self._not_found_error()

    def import_into(self, intake: Intake) -> Imported:
        """Download and import each file that may add rows, and delete it once its rows are stored."""
        record = _ImportedFiles(intake, self._repo)
        to_download = [file for file in self.files if _may_add_rows(intake, file, record.time_imported_from(file))]
        spans = [span for file in self.files if file not in to_download for span in intake.wanted([file.span])]
        results: list[Imported] = []

        def store(file: HubFile, path: Path) -> None:
            results.append(import_archive(intake, [ArchiveFile(path)], path, has_later_files=file != self.files[-1]))
            record.add(file)

        self._with_each(intake.lake, to_download, store)
        spans += (span for each in results for span in each.spans)
        return Imported(union(spans), sum(each.rows for each in results), sum(each.added for each in results))

    def sum_into(self, lake: Lake, summer: Summer, wanted: list[Span]) -> None:
        """Download each file with wanted time that the opening positions lack, the newest first, and sum it up."""

        def is_needed(file: HubFile) -> bool:
            exchanges = (each for each in EXCHANGES if each.name in file.exchanges)
            return bool(intersect(wanted, summer.opening.gaps_of(exchanges, file.span)))

        def sum_up(file: HubFile, path: Path) -> None:
            sum_archive(lake, summer, wanted, [ArchiveFile(path)], path, has_later_files=file != self.files[-1])

        self._with_each(lake, list(filter(is_needed, reversed(self.files))), sum_up)

    def _with_each(self, lake: Lake, files: list[HubFile], use: Callable[[HubFile, Path], None]) -> None:
        """Download each of these files, pass it to `use`, and delete it before the next."""
        size = sum(file.size for file in files)
        log.info("To download: %s of the archive's %s files, %s.", len(files), len(self.files), show_bytes(size))
        folder = lake.state_path(State.DOWNLOADS)
        with lake.lock("downloads"), Progress(f"Downloading {self._repo}", "MB", size / 1e6) as progress:
            for file in files:
                try:
                    use(file, self._download(file, folder, progress))
                except PipelineError as error:
                    raise PipelineError(str(error).replace(NO_CHANGE, "The files before it are stored.")) from None
                finally:
                    shutil.rmtree(folder, ignore_errors=True)

    def _download(self, file: HubFile, folder: Path, progress: Progress) -> Path:
        bar = bar_that_advances(progress)
        with self._explaining_errors():
            path = self._api.hf_hub_download(
                self._repo, file.name, repo_type="dataset", local_dir=folder, tqdm_class=bar
            )
        return Path(path)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn the hub's errors into a PipelineError that says what to do. System errors pass through."""
        try:
            yield
        except (RepositoryNotFoundError, RemoteEntryNotFoundError):
            raise self._not_found_error() from None
        except Exception as error:  # The hub's transports raise the errors of several libraries.
            if getattr(error, "errno", None):
                raise
            cause = self._redactor.clean(f"{type(error).__name__}: {error}")
            raise PipelineError(
                f"The hub at {self._redactor.host} failed ({cause}). Check the network and HF_ENDPOINT. The same "
                "command goes on with the file that it was at."
            ) from None

    def _not_found_error(self) -> PipelineError:
        return PipelineError(
            f"The hub has no data set {self._repo} with files such as {FILLS_FOLDER}/2024_11.parquet. "
            "docs/archives.md names the archives that can be read."
        )


def bar_that_advances(progress: Progress) -> type[tqdm]:
    """Return a class for the hub's progress bars, which draws nothing and adds the megabytes to `progress`."""

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            progress.advance((n or 0) / 1e6)

        def update_transfer(self, n: float | None = 1) -> None:
            """Ignore the bytes on the network. Without this method, the hub counts them again in a second bar."""

        def set_transfer_postfix_str(self, text: str, refresh: bool = False) -> None:
            """Ignore the speed. The hub calls this on any bar that has `update_transfer`."""

    return Bar


class _ImportedFiles:
    """The folder's record of which version of each file it has imported, and for which time.

    The version matters because a file on the hub can grow or be revised.
    """

    def __init__(self, intake: Intake, repo: str) -> None:
        self._intake, self._repo = intake, repo
        self._state = intake.lake.state_file(State.HUB_FILES)
        self._files = self._state.load()

    def time_imported_from(self, file: HubFile) -> list[Span]:
        """Return the time that was imported from this very version of the file."""
        version, spans = self._files.get(f"{self._repo}/{file.name}", ("", []))
        return [Span(*span) for span in spans] if version == file.version else []

    def add(self, file: HubFile) -> None:
        """Record that the wanted time of this version of the file has been imported."""
        spans = union([*self.time_imported_from(file), *self._intake.wanted([file.span])])
        self._files = self._state.load() | {f"{self._repo}/{file.name}": (file.version, spans)}
        self._state.save(self._files)


def _parse_entry(file: hub.RepoFile) -> HubFile | None:
    """Return the HubFile for an entry of the hub's listing, or None if it is not named like a file of fills.

    The V1 archive has a file for each month, and the V2 archive has one for each day.
    """
    if not (named := _FILE.fullmatch(file.path)):
        return None
    year, month, day = named.groups()
    start = parse_time(f"{year}-{month}-{day or 1}")
    if day:
        return HubFile(Span(start, start + DAY), file.path, file.size, names(V2_EXCHANGES) - {"v3"}, file.blob_id)
    end = parse_time(f"{int(year) + int(month) // 12}-{int(month) % 12 + 1}-1")
    return HubFile(Span(start, end), file.path, file.size, V1, file.blob_id)


def _may_add_rows(intake: Intake, file: HubFile, already_imported: list[Span]) -> bool:
    """Return whether the folder lacks some of the file's time, or has it from a file that may have been shorter."""
    stored = StoredTable(intake.lake, ORDER_FILLED).parts()
    label = intake.label_of_fills()
    wanted = intake.wanted([file.span])
    incoming = (Part("", 0, *span, contracts=sorted(file.exchanges), focus=label) for span in wanted)
    if not all(is_held(FILLS, stored, part) for part in incoming):
        return True
    from_files = intersect(held(part for part in stored if part.source == IMPORT), wanted)
    return bool(without(from_files, already_imported))
