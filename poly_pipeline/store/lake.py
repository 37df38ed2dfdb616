"""A data folder: where things are, its manifest and its locks."""

import logging
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model.schema import Table
from poly_pipeline.store import files
from poly_pipeline.store.formats import CHECKSUMS_SINCE
from poly_pipeline.store.listing import Listing, listing_of
from poly_pipeline.store.manifest import Manifest, read_manifest
from poly_pipeline.store.migration import RECORDS, FormerRecord, migrate_state
from poly_pipeline.store.state import State, StateFile

log = logging.getLogger(__name__)


class Lake:
    """A data folder, whose path is `root`. The tables lie under its `lake/`.

    `published/lake.py` overrides the methods by which files are found, so that the same code reads a published folder.
    """

    fingerprint: str | None = None  # Only a published version has one.
    seconds_between_polls = 0.2  # for a reader that waits for new rows

    def __init__(self, root: Path, *, for_one_run: bool = False) -> None:
        """Open the folder. With `for_one_run`, listings are cached, so a change by hand can take a minute to show."""
        self.root = root
        self.name = str(root)  # This is how messages name the folder.
        self.for_one_run = for_one_run
        self.tables = root / "lake"
        self.state = self.tables / "_state"
        self.backups = root / "backup"
        self.manifest_file = self.tables / "manifest.json"
        self.tables_with_checked_filters: set[str] = set()  # A run checks each table's key filters once.
        self._listings: dict[str, Listing] = {}
        self._locks: dict[str, FileLock] = {}
        self._is_migrated = False

    @property
    def is_published(self) -> bool:
        """True for a version of a published folder, whose files never change and are downloaded on demand."""
        return self.fingerprint is not None

    def newest(self) -> "Lake":
        """Return the folder as it is now. One on a disk always shows its present state."""
        return self

    def for_following(self) -> "Lake":
        """Return the folder for a reader that lists it again and again."""
        return Lake(self.root, for_one_run=True)

    def change_mark(self) -> bytes:
        """Return a value that changes whenever the folder does."""
        patterns = (kind.name_for("*") for kind in (State.STAMP, State.VERIFIED))
        content = b""
        for path in (self.manifest_file, *(path for each in patterns for path in sorted(self.state.glob(each)))):
            with suppress(OSError):
                content += path.read_bytes()
        return content

    def listing(self, table: Table) -> Listing:
        """Return the cached list of the table's files."""
        if table.name not in self._listings:
            self._listings[table.name] = self._open_listing(table)
        return self._listings[table.name]

    def _open_listing(self, table: Table) -> Listing:
        stamp, index = (self.state_path(kind, table.name) for kind in (State.STAMP, State.INDEX))
        return listing_of(self.tables / table.name, table.files, stamp, index)

    def file_name(self, table: Table, name: str) -> str:
        """Return the name under which a part's file lies in its table's folder."""
        return name

    def bring(self, table: Table, names: Sequence[str]) -> None:
        """Make sure that these parts' files are on the disk. Call it before they are opened."""

    def bring_state(self, kind: State, owners: Iterable[str]) -> None:
        """Do the same for several state files, which is quicker than one at a time."""

    def why_withheld(self, table: Table) -> str | None:
        """Return a message if the table's footers can be read and its rows cannot."""
        return None

    def state_path(self, kind: State, owner: str = "") -> Path:
        return self.state / kind.name_for(owner)

    def state_file(self, kind: State, owner: str = "") -> StateFile:
        if kind in RECORDS and not self._is_migrated and self._version_to_migrate():
            return FormerRecord(self.state_path(kind, owner))
        return StateFile(self.state_path(kind, owner))

    def exists(self) -> bool:
        """Return whether the folder has a manifest, or the copy of one."""
        return self._stored_manifest() is not None

    def manifest(self) -> Manifest:
        """Return the folder's manifest, or an empty one if the folder is new."""
        return self._stored_manifest() or Manifest()

    def change_manifest(self, change: Callable[[Manifest], Manifest] = lambda same: same) -> Manifest:
        """Apply `change` to the manifest under its lock, and save and return the result.

        A folder of an older format is migrated on the way.
        """
        with self.lock("manifest"):
            manifest = change(self.manifest())
            if version := self._version_to_migrate():
                migrate_state(self.state, version)
            for path in (self.manifest_file, self.state_path(State.MANIFEST_COPY)):
                files.save_json(path, manifest.as_stored())
        return manifest

    def migrate(self) -> None:
        """Bring the folder to today's format. Call it before every write.

        The version is raised last, so a migration that is killed is done again.
        """
        if self._is_migrated:
            return
        if self.exists():
            self.change_manifest()
        self._is_migrated = True

    def require_data(self) -> None:
        """Raise PipelineError if the folder holds no data yet. It is meant for callers that only read."""
        if self.manifest().start is None:
            raise PipelineError(self.no_data_message())

    def command(self, words: str) -> str:
        """Return a command to quote in a message. It names this folder, so that it works as typed."""
        return f'`poly-pipeline {words} -d "{self.root}"`'

    def one_level_too_deep(self) -> str | None:
        """Return a message for the user if `root` is the lake/ inside a data folder, and otherwise None."""
        outer = Lake(self.root.parent)
        if outer.tables == self.root and outer.exists() and not self.exists():
            return f"{self.root} holds only the tables of a data folder. Name that folder: {outer.root}."
        return None

    def no_data_message(self) -> str:
        return self.one_level_too_deep() or (
            f"{self.root} has no data yet. If you meant another folder, name it with -d (the demo's is demo-data). "
            f"To fill this one, {self.command('sync --wallet ADDRESS')} fetches a wallet. With --event URL it fetches "
            "an event, and with neither it fetches everyone's last hour or carries on from poly_data's files."
        )

    def free_bytes(self) -> int:
        """Return the free space on the disk that holds the folder, or that will hold it once it is made."""
        return shutil.disk_usage(next(each for each in (self.root, *self.root.parents) if each.exists())).free

    def try_writing(self) -> None:
        """Raise the OSError that a write to the folder would raise, if any."""
        nearest = next(folder for folder in (self.state, *self.state.parents) if folder.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(nearest)) from None

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold the named lock against other threads, processes and machines. The system frees it if its holder dies."""
        self.state.mkdir(parents=True, exist_ok=True)
        if name not in self._locks:
            # If two threads get here at once, setdefault still gives both the same lock.
            self._locks.setdefault(name, FileLock(self.state_path(State.LOCK, name), poll_interval=0.01))
        lock = self._locks[name]
        while True:
            try:
                lock.acquire(timeout=30)
                break
            except Timeout:
                log.info("Waiting for another run that is writing %s.", name)
        try:
            yield
        finally:
            lock.release()

    def backup_path(self, name: str) -> Path:
        """Return an unused path for `name`, in a folder under backup/ that is named after the present time."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        path = self.backups / stamp / name
        attempt = 0
        while path.exists():
            attempt += 1
            path = self.backups / f"{stamp}-{attempt}" / name
        return path

    def _stored_manifest(self) -> Manifest | None:
        """Return the manifest, or its copy if it is lost or damaged, or None if the folder has neither."""
        is_damaged = False
        try:
            if manifest := read_manifest(self.manifest_file):
                return manifest
        except ValueError:
            is_damaged = True
        with suppress(ValueError):
            if copy := read_manifest(self.state_path(State.MANIFEST_COPY)):
                return copy
        if is_damaged:
            raise PipelineError(
                f"{self.manifest_file} is damaged. Delete it: the next run finds the start again from the parts."
            )
        return None

    def _version_to_migrate(self) -> int | None:
        """Return the folder's format version if its state files are from before they had checksums, and else None."""
        stored = files.load_json(self.manifest_file)
        version = stored.get("format_version")
        return version if isinstance(version, int) and version < CHECKSUMS_SINCE and "crc32" not in stored else None


class LakeWithManifest(Lake):
    """A folder as it would be with another manifest. Use it only for reading."""

    def __init__(self, root: Path, manifest: Manifest) -> None:
        super().__init__(root)
        self._imagined = manifest

    def manifest(self) -> Manifest:
        return self._imagined
