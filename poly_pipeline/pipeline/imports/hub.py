"""Importing a public archive from Hugging Face's hub, a file at a time, and only the files that are wanted."""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress, show_bytes
from poly_pipeline.base.spans import DAY, Span, intersect, parse_time, union, without
from poly_pipeline.model.events.contracts import V1, V2_EXCHANGES, names
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.origins import IMPORT
from poly_pipeline.pipeline.imports.archives import FILLS_FOLDER, NO_CHANGE, ArchiveFile, import_archive
from poly_pipeline.pipeline.imports.csv_files import Imported
from poly_pipeline.pipeline.imports.intake import Intake, is_held
from poly_pipeline.sources.secrets import Redactor
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import held
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)

_URL = re.compile(r"(?:hf://|https://huggingface\.co/)datasets/(\w[\w.-]*/\w[\w.-]*)(?:/OrderFilled)?/?")
_FILE = re.compile(rf"{FILLS_FOLDER}/(\d{{4}})_(\d\d)(?:_(\d\d))?\.parquet")


class HubFile(NamedTuple):
    span: Span
    name: str
    size: int
    exchanges: frozenset[str]  # those that it is sure to hold
    version: str  # the hub's id of its content


class HubArchive:
    def __init__(self, url: str) -> None:
        """Lists its files, so that an archive that cannot be read is refused before the folder is touched."""
        if not (named := _URL.fullmatch(url.strip())):
            raise PipelineError("An archive on the hub is named as hf://datasets/OWNER/NAME.")
        endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
        self._repo, self._api = named[1], hub.HfApi(endpoint)
        self._redactor = Redactor(self._api.endpoint, None)
        hub.logging.set_verbosity(logging.ERROR)  # its warnings quote the URL
        with self._explaining():
            listed = list(self._api.list_repo_tree(self._repo, FILLS_FOLDER, repo_type="dataset"))
        self.files = sorted(filter(None, (_described(each) for each in listed if isinstance(each, hub.RepoFile))))
        if not self.files:
            raise self._unknown()

    def import_into(self, intake: Intake) -> Imported:
        """Each file is deleted once its rows are stored, and a file that can add none is not downloaded."""
        rows = added = 0
        record = _ImportedFiles(intake, self._repo)
        due = [file for file in self.files if _may_add_rows(intake, file, record.time_imported_from(file))]
        spans = [span for file in self.files if file not in due for span in intake.wanted([file.span])]
        size = sum(file.size for file in due)
        log.info("To download: %s of the archive's %s files, %s.", len(due), len(self.files), show_bytes(size))
        folder = intake.lake.state_path(State.DOWNLOADS)
        with intake.lake.lock("downloads"), Progress(f"Downloading {self._repo}", "MB", size / 1e6) as progress:
            for file in due:
                try:
                    path = self._download(file, folder, progress)
                    imported = import_archive(intake, [ArchiveFile(path)], path, goes_on=file != self.files[-1])
                except PipelineError as error:
                    raise PipelineError(str(error).replace(NO_CHANGE, "The files before it are stored.")) from None
                finally:
                    shutil.rmtree(folder, ignore_errors=True)
                record.add(file)
                spans, rows, added = [*spans, *imported.spans], rows + imported.rows, added + imported.added
        return Imported(union(spans), rows, added)

    def _download(self, file: HubFile, folder: Path, progress: Progress) -> Path:
        bar = bar_that_advances(progress)
        with self._explaining():
            path = self._api.hf_hub_download(
                self._repo, file.name, repo_type="dataset", local_dir=folder, tqdm_class=bar
            )
        return Path(path)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (RepositoryNotFoundError, RemoteEntryNotFoundError):
            raise self._unknown() from None
        except Exception as error:  # its transports raise errors of several libraries
            if getattr(error, "errno", None):
                raise
            cause = self._redactor.clean(f"{type(error).__name__}: {error}")
            raise PipelineError(
                f"The hub at {self._redactor.host} failed ({cause}). Check the network and HF_ENDPOINT. The same "
                "command goes on with the file that it was at."
            ) from None

    def _unknown(self) -> PipelineError:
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
    """The folder's record of the files that it has imported. The hub's files can grow, or be revised."""

    def __init__(self, intake: Intake, repo: str) -> None:
        self._intake, self._repo, self._state = intake, repo, intake.lake.state_file(State.HUB_FILES)
        self._files = self._state.load()

    def time_imported_from(self, file: HubFile) -> list[Span]:
        """Return the time that was imported from this very version of the file."""
        version, spans = self._files.get(f"{self._repo}/{file.name}", ("", []))
        return [Span(*span) for span in spans] if version == file.version else []

    def add(self, file: HubFile) -> None:
        spans = union([*self.time_imported_from(file), *self._intake.wanted([file.span])])
        self._files = self._state.load() | {f"{self._repo}/{file.name}": (file.version, spans)}
        self._state.save(self._files)


def _described(file: hub.RepoFile) -> HubFile | None:
    """The first archive has a file a month, and the second one a day."""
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
    stored, label = StoredTable(intake.lake, ORDER_FILLED).parts(), intake.label_of_fills()
    wanted = intake.wanted([file.span])
    coming = (Part("", 0, *span, contracts=sorted(file.exchanges), focus=label) for span in wanted)
    if not all(is_held(FILLS, stored, part) for part in coming):
        return True
    from_files = intersect(held(part for part in stored if part.source == IMPORT), wanted)
    return bool(without(from_files, already_imported))
