"""Taking one version of a folder, which a run may be writing to, and uploading whatever of it is new."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.model import catalog
from poly_pipeline.model.schema import Table
from poly_pipeline.store import parquet
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.published.catalogue import Blob, Catalogue, TableFile, state_object, table_object
from poly_pipeline.store.published.remote import Remote
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

# The last new files are all read into memory before one is uploaded, since a run replaces them every few seconds.
MOST_BYTES_IN_MEMORY = 500_000_000
_MOST_ATTEMPTS = 100
_AT_ONCE = 4
_STATE_FOR_READERS = (State.VERIFIED, State.SETTLED, State.AWAITED, State.LOOKUPS, State.UNCONFIRMED, State.WALKS)


class _File(NamedTuple):
    """One version of a file: of a table's part or, with no table, of a state file."""

    path: Path
    size: int
    modified: int
    table: Table | None = None
    part: Part | None = None

    @property
    def key(self) -> str:
        """A text that changes whenever the file does. A part's lineage tells apart what a coarse clock does not."""
        return f"{self.path} {self.size} {self.modified} {self.part and (self.part.rows_id, self.part.end)}"

    def object_name(self, sha256: str) -> str:
        return table_object(self.table.name, sha256) if self.table else state_object(sha256)

    def read(self) -> bytes | None:
        """Return the content, or None if the file has changed since it was listed. Raise if it is damaged."""
        with suppress(FileNotFoundError):
            if self.part:
                parquet.check(self.path)
            content, status = self.path.read_bytes(), self.path.stat()
            if (status.st_size, status.st_mtime_ns, len(content)) == (self.size, self.modified, self.size):
                return content
        return None


class Uploader:
    """Uploads a folder's files, and counts them. It remembers their digests, so that it reads only new ones."""

    def __init__(self, lake: Lake, remote: Remote, tables: Collection[Table]) -> None:
        self._lake, self._remote, self._tables = lake, remote, tables
        self._digests_file = lake.state_file(State.DIGESTS)
        self._digests: dict[str, str] = self._digests_file.load()
        self._present: dict[str, int] = {}
        self.files = 0
        self.bytes = 0

    def upload_a_version(self, present: dict[str, int]) -> Catalogue:
        """Upload what the destination lacks of the folder as it is at one moment, and return that version's catalogue.

        `present` has the size of each object that is there.
        """
        self._present = dict(present)
        listed: list[_File] = []
        try:
            for _ in range(_MOST_ATTEMPTS):
                listed = list(self._list_files())
                new = [file for file in listed if self._is_published(file) and not self._is_present(file)]
                fits_in_memory = sum(file.size for file in new) <= MOST_BYTES_IN_MEMORY
                contents = {file.path: file.read() for file in new} if fits_in_memory else {}
                if self._upload(new, contents):
                    return self._catalogue(listed)
        finally:
            self._digests_file.save({file.key: self._digests[file.key] for file in listed if file.key in self._digests})
        raise PipelineError("The folder's files kept changing while they were read. Publish again.")

    def _list_files(self) -> Iterator[_File]:
        """Yield every table's files, and then the state files that readers use.

        A derived table is listed before its inputs, so that it is never ahead of them.
        """
        for table in reversed(catalog.STORED):
            stored = StoredTable(self._lake, table)
            found = stored.list_files()
            if found.damaged or found.overlaps or stored.lost(found.parts):
                cure = f"Run {self._lake.command('verify --offline --repair')} and a sync first."
                raise PipelineError(f"A file of {table.name} is damaged or lost, so nothing was published. {cure}")
            for part, (size, modified) in zip(found.parts, found.parts.sizes_and_times, strict=True):
                yield _File(stored.path(part.name), size, modified, table, part)
        filters = [f"{table.name}/*" for table in self._tables]
        patterns = [kind.name_for("*") for kind in _STATE_FOR_READERS]
        for pattern in (*patterns, *map(State.KEYS.name_for, (*filters, "tokens/*"))):
            for path in sorted(self._lake.state.glob(pattern)):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield _File(path, status.st_size, status.st_mtime_ns)

    def _is_published(self, file: _File) -> bool:
        return file.table is None or file.table in self._tables

    def _is_present(self, file: _File) -> bool:
        sha256 = self._digests.get(file.key)
        return sha256 is not None and self._present.get(file.object_name(sha256)) == file.size

    def _upload(self, files: list[_File], contents: dict[Path, bytes | None]) -> bool:
        """Upload the files, reading those that `contents` lacks. Return False if one had changed, and was left out."""

        def upload(file: _File) -> int | None:
            content = contents[file.path] if file.path in contents else file.read()
            if content is None:
                return None
            self._digests[file.key] = sha256 = Blob.of(content).sha256
            if self._is_present(file):
                return 0
            self._remote.put(file.object_name(sha256), content)
            self._present[file.object_name(sha256)] = file.size
            return file.size

        is_whole = True
        total = sum(file.size for file in files) / 1e6
        with Progress("Publishing", "MB", total) as progress, ThreadPoolExecutor(_AT_ONCE) as pool:
            for file, sent in zip(files, pool.map(upload, files), strict=True):
                is_whole &= sent is not None
                self.files += bool(sent)
                self.bytes += sent or 0
                progress.advance(file.size / 1e6)
        return is_whole

    def _catalogue(self, listed: list[_File]) -> Catalogue:
        files, state = [], {}
        for file in listed:
            if file.table and file.part:
                listing = TableFile(
                    table=file.table.name,
                    name=file.part.name,
                    sha256=self._digests[file.key] if self._is_published(file) else None,
                    size=file.size,
                    modified=file.modified,
                    footer=file.part.footer(),
                )
                files.append(listing)
            else:
                name = file.path.relative_to(self._lake.state).as_posix()
                state[name] = Blob(sha256=self._digests[file.key], size=file.size)
        tables = sorted(table.name for table in self._tables)
        found = Catalogue(manifest=self._lake.manifest().as_stored(), tables=tables, files=files, state=state)
        # It goes through JSON, so that it can be compared with one that was read.
        return Catalogue.model_validate_json(found.model_dump_json())
