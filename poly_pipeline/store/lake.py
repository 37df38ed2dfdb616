"""A data folder: where things are, its manifest, its locks and its journal."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from poly_pipeline.errors import PipelineError
from poly_pipeline.store import files

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    made_up: bool = False
    start: int | None = None
    after_id: str | None = None  # a poly_data cursor began the folder in the middle of second `start`
    anchor: int | None = None  # the first start: the cursor and the CSV files describe the range around it
    exchanges: tuple[str, ...] = ()  # those that a range must hold for the cursor to pass it
    adopted: bool = False  # whatever poly_data left in the folder has been taken in


class Lake:
    def __init__(self, root: Path, *, for_one_run: bool = False) -> None:
        """With `for_one_run`, files that were changed by hand after the first look are noticed only a minute later."""
        self.root, self.for_one_run = root, for_one_run
        self.tables = root / "lake"
        self.state = self.tables / "_state"
        self.backups = root / "backup"
        self.cursor_file = root / "goldsky" / "cursor_state.json"
        self.fills_csv = root / "goldsky" / "orderFilled.csv"
        self.trades_csv = root / "processed" / "trades.csv"
        self.markets_csv = root / "markets.csv"
        self.missing_markets_csv = root / "missing_markets.csv"
        self.manifest_file = self.tables / "manifest.json"
        self._journal = self.state / "journal.json"
        self._locks: dict[str, FileLock] = {}

    def exists(self) -> bool:
        return self.manifest_file.exists()

    def manifest(self) -> Manifest:
        if not self.exists():
            return Manifest()
        try:
            stored = json.loads(self.manifest_file.read_bytes())
            if (version := stored.pop("format_version")) > FORMAT_VERSION:
                raise PipelineError(
                    f"{self.root} has format version {version}, and this poly-pipeline reads up to {FORMAT_VERSION}. "
                    "It was written by a newer release: upgrade poly-pipeline."
                )
            return Manifest(**{**stored, "exchanges": tuple(stored["exchanges"])})
        except (ValueError, LookupError, TypeError, AttributeError):
            raise PipelineError(
                f"{self.manifest_file} is damaged. Delete it: the next run finds the start again from the parts."
            ) from None

    def require_data(self) -> None:
        """For those who only read."""
        if self.manifest().start is None:
            raise PipelineError(self.no_data_message())

    def no_data_message(self) -> str:
        return (
            f"{self.root} holds no data yet. Run `poly-pipeline sync` to fetch some or to take in a poly_data folder, "
            "or name another folder with POLY_DATA_DIR or --data-dir (the demo's is demo-data)."
        )

    def save_manifest(self, manifest: Manifest) -> None:
        """The caller holds `committing`."""
        files.save_json(self.manifest_file, {"format_version": FORMAT_VERSION, **asdict(manifest)})

    def refuse_mixing(self, made_up: bool) -> None:
        has_files = any(path.exists() for path in (self.fills_csv, self.markets_csv, self.cursor_file))
        if self.manifest().made_up != made_up and (self.exists() or has_files):
            raise PipelineError(
                f"{self.root} holds real data, and made-up data may not join it. Choose another folder."
                if made_up
                else f"{self.root} holds made-up data, and real data may not join it. Choose another POLY_DATA_DIR."
            )

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Excludes other threads, processes and machines. The system lets go of it when its holder dies."""
        self.state.mkdir(parents=True, exist_ok=True)
        lock = self._locks.setdefault(name, FileLock(self.state / f"{name}.lock", poll_interval=0.01))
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

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Guards order_filled, the manifest and the cursor, and first finishes what a killed run left half done."""
        with self.lock("order_filled"):
            self._roll_forward()
            yield

    def scratch(self, name: str) -> Path:
        """A place to write a file before it is renamed into a table, outside every table's glob."""
        return self.state / "scratch" / f"{name}.tmp"

    def swap(self, old: list[Path], new: dict[Path, Path]) -> None:
        """Remove `old`, then move each staged file to its place; after a kill, the next `committing` finishes it."""
        if old or len(new) > 1:
            moves = [[self._relative(staged), self._relative(final)] for staged, final in new.items()]
            files.save_json(self._journal, {"remove": [self._relative(path) for path in old], "move": moves})
            self._roll_forward()
        else:
            for staged, final in new.items():
                files.move(staged, final)

    def backup_path(self, name: str) -> Path:
        """A name under backup/ that is not taken."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        paths = (self.backups / f"{stamp}{f'-{count}' if count else ''}" / name for count in range(2**31))
        return next(path for path in paths if not path.exists())

    def _roll_forward(self) -> None:
        journal = files.load_json(self._journal)
        for path in journal.get("remove", []):
            files.remove(self.tables / path)
        for staged, final in journal.get("move", []):
            if (self.tables / staged).exists():
                files.move(self.tables / staged, self.tables / final)
        files.remove(self._journal)

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.tables).as_posix()
