"""Importing a public archive from Hugging Face's hub, a file at a time, and only the files that are wanted."""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub as hub
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

from poly_pipeline.errors import PipelineError
from poly_pipeline.events.contracts import V1, V2_EXCHANGES, names
from poly_pipeline.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.imports.archives import FILLS_FOLDER, NO_CHANGE, ArchiveFile, import_archive
from poly_pipeline.imports.csv_files import Imported
from poly_pipeline.imports.intake import Intake, is_held
from poly_pipeline.progress import Progress, show_bytes
from poly_pipeline.sources.secrets import Redactor
from poly_pipeline.spans import DAY, Span, parse_time, union
from poly_pipeline.store.parts import Part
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
        """Each file is deleted once its rows are stored, and a file whose time is held is not downloaded."""
        rows = added = 0
        due = [file for file in self.files if not _is_held(intake, file)]
        held = [span for file in self.files if file not in due for span in intake.wanted([file.span])]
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
                held, rows, added = [*held, *imported.spans], rows + imported.rows, added + imported.added
        return Imported(union(held), rows, added)

    def _download(self, file: HubFile, folder: Path, progress: Progress) -> Path:
        class Counter(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

            def update(self, n: float | None = 1) -> None:
                progress.advance((n or 0) / 1e6)

        with self._explaining():
            download = partial(self._api.hf_hub_download, repo_type="dataset", local_dir=folder, tqdm_class=Counter)
            return Path(download(self._repo, file.name))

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


def _described(file: hub.RepoFile) -> HubFile | None:
    """The first archive has a file a month, and the second one a day."""
    if not (named := _FILE.fullmatch(file.path)):
        return None
    year, month, day = named.groups()
    start = parse_time(f"{year}-{month}-{day or 1}")
    if day:
        return HubFile(Span(start, start + DAY), file.path, file.size, names(V2_EXCHANGES) - {"v3"})
    end = parse_time(f"{int(year) + int(month) // 12}-{int(month) % 12 + 1}-1")
    return HubFile(Span(start, end), file.path, file.size, V1)


def _is_held(intake: Intake, file: HubFile) -> bool:
    stored, label = StoredTable(intake.lake, ORDER_FILLED).parts(), intake.label_of_fills()
    coming = (Part("", 0, *span, contracts=sorted(file.exchanges), focus=label) for span in intake.wanted([file.span]))
    return all(is_held(FILLS, stored, part) for part in coming)
