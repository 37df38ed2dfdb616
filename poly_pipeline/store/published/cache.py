"""The local copies of published objects. All published folders share one limit, and the longest unused go first."""

import hashlib
import os
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress, show_bytes
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import DAY
from poly_pipeline.settings import load_query_settings
from poly_pipeline.store import files
from poly_pipeline.store.published.catalogue import Blob
from poly_pipeline.store.published.remote import Remote

_AT_ONCE = 8
# A file beside each copy has the time of its last use. Touching the copy itself would have its checksum compared again.
_USED, _UNFINISHED = ".used", ".tmp"


class MissingObject(PipelineError):
    """An object that a catalogue names is not at the destination."""


class Cache:
    """The copies of one published folder's objects, which lie under `folder` by the same names."""

    def __init__(self, remote: Remote, folder_id: str) -> None:
        settings = load_query_settings()
        self._remote = remote
        self._all_folders = settings.cache_dir.expanduser().absolute() / "published"
        self._most_bytes = settings.cache_size
        self.folder = self._all_folders / hashlib.sha256(f"{remote.name} {folder_id}".encode()).hexdigest()[:16]

    def bring(self, objects: Mapping[str, Blob]) -> None:
        """Download those of these objects that have no copy yet. Each name must come from the `catalogue` module."""
        for name in objects:
            with suppress(FileNotFoundError):
                (self.folder / f"{name}{_USED}").touch()
        lacking = {name: blob for name, blob in objects.items() if not (self.folder / name).exists()}
        if not lacking:
            return
        if (needed := sum(blob.size for blob in objects.values())) > self._most_bytes:
            raise PipelineError(
                f"That needs {show_bytes(needed)} of {self._remote.name} at once, and the cache holds "
                f"{show_bytes(self._most_bytes)}. Ask about less, or raise POLY_CACHE_SIZE."
            )
        size = sum(blob.size for blob in lacking.values())
        self._make_room(size, {self.folder / name for name in objects})
        with (
            showing_progress(quietly=True),
            Progress("Downloading", "MB", size / 1e6) as progress,
            ThreadPoolExecutor(_AT_ONCE) as pool,
        ):
            for downloaded in pool.map(partial(self._download, lacking), lacking):
                progress.advance(downloaded / 1e6)

    def _download(self, blobs: Mapping[str, Blob], name: str) -> int:
        """Download one object, and return its size. It gets its name only once its digest is found right."""
        blob, target = blobs[name], self.folder / name
        pieces = self._remote.stream(name, blob.size)
        if pieces is None:
            raise MissingObject(f"{name} is missing from {self._remote.name}. Publishing again puts it back.")
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor, scratch = tempfile.mkstemp(_UNFINISHED, dir=target.parent)
        digest = hashlib.sha256()
        try:
            with os.fdopen(descriptor, "wb") as file:
                for piece in pieces:
                    digest.update(piece)
                    file.write(piece)
            if digest.hexdigest() != blob.sha256:
                raise PipelineError(
                    f"{name} in {self._remote.name} is damaged: it does not match its digest. Delete it there, and "
                    "publishing again puts it back."
                )
            Path(f"{target}{_USED}").touch()
            files.move(Path(scratch), target)
        finally:
            Path(scratch).unlink(missing_ok=True)
        return blob.size

    def _make_room(self, size: int, in_use: set[Path]) -> None:
        """Delete the copies that have been unused longest, until `size` more bytes fit."""
        copies = []
        for folder, _, names in os.walk(self._all_folders):
            for path in (Path(folder, name) for name in names if not name.endswith(_USED)):
                with suppress(FileNotFoundError):  # Other processes share the cache.
                    used = path if path.suffix == _UNFINISHED else Path(f"{path}{_USED}")
                    copies.append((used.stat().st_mtime if used.exists() else 0, path.stat().st_size, path))
        excess = size + sum(own for _, own, _ in copies) - self._most_bytes
        for used_at, own, path in sorted(copies):
            if excess <= 0:
                return
            is_being_written = path.suffix == _UNFINISHED and time.time() - used_at < DAY
            if path not in in_use and not is_being_written:
                with suppress(OSError):  # On Windows a reader may hold it open.
                    path.unlink()
                    Path(f"{path}{_USED}").unlink(missing_ok=True)
                    excess -= own
