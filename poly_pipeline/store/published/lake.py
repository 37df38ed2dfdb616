"""Reading one version of a published folder as if it were a folder on disk."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from poly_pipeline.base.errors import FolderChanged, PipelineError
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import END_OF_TIME
from poly_pipeline.model.schema import Table
from poly_pipeline.store import parquet
from poly_pipeline.store.index_file import Entries, Entry
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.listing import FixedListing, Listing
from poly_pipeline.store.locations import POINTER
from poly_pipeline.store.manifest import Manifest, parse_manifest
from poly_pipeline.store.parts import Part
from poly_pipeline.store.published.cache import Cache, MissingObject
from poly_pipeline.store.published.catalogue import (
    Blob,
    Catalogue,
    TableFile,
    catalogue_object,
    state_object,
    table_object,
)
from poly_pipeline.store.published.remote import Remote
from poly_pipeline.store.state import State, StateFile

_COMMANDS_THAT_WRITE = ("sync", "verify", "import")


def open_published(location: str) -> "PublishedLake":
    """Return the newest version at a URL or a path, or the one whose fingerprint follows a `#`."""
    place, _, fingerprint = location.partition("#")
    newest = _newest(Remote(place))
    return newest.version(fingerprint.lower()) if fingerprint else newest


def _newest(remote: Remote, known: "PublishedLake | None" = None) -> "PublishedLake":
    """Return the version that the pointer names now. That is `known` if it has not changed."""
    pointer = remote.pointer()
    if pointer is None or pointer.catalogue is None:
        cause = "its first version is not complete yet" if pointer else f"it has no {POINTER}"
        raise PipelineError(f"{remote.name} is no published folder: {cause}.")
    if known and known.catalogue_blob == pointer.catalogue:
        return known
    return PublishedLake(remote, Cache(remote, pointer.folder), pointer.catalogue)


class PublishedLake(Lake):
    """One version, which never changes. Its footers come from the catalogue, and its files are downloaded on demand."""

    seconds_between_polls = 10.0

    def __init__(self, remote: Remote, cache: Cache, catalogue_blob: Blob, *, is_pinned: bool = False) -> None:
        super().__init__(cache.folder)
        self.tables = cache.folder / "tables"
        self.name = remote.name
        self.catalogue_blob = catalogue_blob
        self._remote, self._cache, self._is_pinned = remote, cache, is_pinned
        cache.bring({(name := catalogue_object(catalogue_blob.sha256)): catalogue_blob})
        content = (cache.folder / name).read_bytes()
        if Blob.of(content) != catalogue_blob:
            (cache.folder / name).unlink()
            raise PipelineError(f"The cache's copy of {name} was damaged, and has been removed. Ask again.")
        self._catalogue = Catalogue.decode(content, self.name)
        self.fingerprint = self._catalogue.fingerprint
        self._files = defaultdict[str, dict[str, TableFile]](dict)
        for file in self._catalogue.files:
            self._files[file.table][file.name] = file
        self._successor: PublishedLake | None = None  # The newest version that was seen, so that it is parsed once.
        try:
            self._manifest = parse_manifest(json.dumps(self._catalogue.manifest).encode(), self.name)
        except ValueError:
            raise PipelineError(f"The catalogue of {self.name} is damaged: its manifest is wrong.") from None

    def version(self, fingerprint: str) -> "PublishedLake":
        """Return this version or an earlier one by its fingerprint, such that it stays at that one."""
        blob = (self._catalogue.earlier | {str(self.fingerprint): self.catalogue_blob}).get(fingerprint)
        found = blob and PublishedLake(self._remote, self._cache, blob, is_pinned=True)
        if not found or found.fingerprint != fingerprint:
            raise PipelineError(
                f"{self.name} has no version {fingerprint[:20]}. Its newest is {self.fingerprint}, and a replaced one "
                "is deleted after its publisher's grace period."
            )
        return found

    def newest(self) -> "PublishedLake":
        if self._is_pinned:
            return self
        found = _newest(self._remote, self._successor or self)
        self._successor = None if found is self else found
        return found

    def for_following(self) -> "PublishedLake":
        return self

    def change_mark(self) -> bytes:
        return self.newest().catalogue_blob.sha256.encode()

    def manifest(self) -> Manifest:
        return self._manifest

    def exists(self) -> bool:
        return True

    def command(self, words: str) -> str:
        if words.startswith(_COMMANDS_THAT_WRITE):
            return f"`poly-pipeline {words}` on the publisher's folder"
        return f'`poly-pipeline {words} -d "{self.name}"`'

    def why_withheld(self, table: Table) -> str | None:
        if table.name in self._catalogue.tables:
            return None
        return f"That needs {table.name}, which {self.name} leaves out. Its publisher can add `--table {table.name}`."

    def _open_listing(self, table: Table) -> Listing:
        return FixedListing(self._entries(table))

    def file_name(self, table: Table, name: str) -> str:
        file = self._files[table.name].get(name)
        return f"{file.sha256 if file else None}.parquet"

    def bring(self, table: Table, names: Sequence[str]) -> None:
        if names and (why := self.why_withheld(table)):
            raise CannotKnow(why)
        wanted = {}
        for name in names:
            file = self._files[table.name].get(name)
            if file is None or file.sha256 is None:
                raise PipelineError(f"The catalogue of {self.name} is damaged: it lacks a file of {table.name}.")
            wanted[table_object(table.name, file.sha256)] = Blob(sha256=file.sha256, size=file.size)
        for path in (self.root / name for name in wanted):
            try:
                parquet.check(path)
            except (FileNotFoundError, parquet.DamagedFile):  # A copy that has gone bad is downloaded again.
                path.unlink(missing_ok=True)
        self._bring(wanted)

    def state_path(self, kind: State, owner: str = "") -> Path:
        blob = self._catalogue.state.get(kind.name_for(owner))
        return self.root / state_object(blob.sha256 if blob else "absent")

    def state_file(self, kind: State, owner: str = "") -> StateFile:
        self.bring_state(kind, [owner])
        return StateFile(self.state_path(kind, owner))

    def bring_state(self, kind: State, owners: Iterable[str]) -> None:
        blobs = (self._catalogue.state.get(kind.name_for(owner)) for owner in owners)
        self._bring({state_object(blob.sha256): blob for blob in blobs if blob})

    def _bring(self, objects: dict[str, Blob]) -> None:
        """Download the objects. If a newer version has ended one, FolderChanged makes the answer start over."""
        try:
            self._cache.bring(objects)
        except MissingObject as error:
            if self.newest() is self:
                raise
            raise FolderChanged(str(error)) from None

    def _entries(self, table: Table) -> Entries:
        entries = {}
        for name, file in self._files[table.name].items():
            try:
                part = Part.of(name, file.footer)
                is_sound = part.rows >= 0 and 0 <= part.start <= part.end <= END_OF_TIME
            except (LookupError, TypeError):
                is_sound = False
            if not is_sound:
                raise PipelineError(f"The catalogue of {self.name} is damaged: a footer of {table.name} is wrong.")
            entries[name] = Entry(file.size, file.modified, part)
        return entries
