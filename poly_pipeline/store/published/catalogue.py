"""The two documents of a published folder, and the names of its objects. docs/publishing.md describes the format.

Both documents are outside input to a reader. So no path is ever made of their text, but only of a checked digest.
"""

import gzip
import hashlib
import io
import json
import re
import zlib
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.store.formats import FORMAT_VERSION
from poly_pipeline.store.locations import POINTER

MOST_POINTER_BYTES = 10_000
MOST_CATALOGUE_BYTES = 500_000_000  # All of history takes about a twentieth of this.
# Nothing else at a destination is ever deleted.
OUR_OBJECTS = re.compile(r"(tables/\w+/[0-9a-f]{64}\.parquet|state/[0-9a-f]{64}|catalogues/[0-9a-f]{64}\.json\.gz)")

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Fingerprint = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class Blob(BaseModel):
    """The content of one object."""

    sha256: Digest
    size: int = Field(ge=0)

    @staticmethod
    def of(content: bytes) -> "Blob":
        return Blob(sha256=hashlib.sha256(content).hexdigest(), size=len(content))


class TableFile(BaseModel):
    """One file of a table. Of a table that is not published, only the footers are, and `sha256` is None."""

    table: str
    name: str
    sha256: Digest | None
    size: int = Field(ge=0)
    modified: int  # Its time in the publisher's folder, which the state files refer to.
    footer: dict[str, Any]


class Catalogue(BaseModel):
    """All that makes up one version."""

    manifest: dict[str, Any]
    tables: list[str]  # These are the tables whose rows are published.
    files: list[TableFile]
    state: dict[str, Blob]  # The key filters and the other state files that a reader uses, by name.
    # The objects that only earlier versions need, each with the second at which the last of those was replaced.
    retired: dict[str, int] = {}
    earlier: dict[Fingerprint, Blob] = {}  # The catalogues of those versions.

    @property
    def fingerprint(self) -> str:
        """A digest of the names and the bytes of all published files."""
        listed = sorted((file.table, file.name, file.sha256) for file in self.files if file.sha256)
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()[:16]

    @property
    def objects(self) -> dict[str, int]:
        """The size of every object that this version needs, by its name at the destination."""
        sizes = {table_object(file.table, file.sha256): file.size for file in self.files if file.sha256}
        return sizes | {state_object(blob.sha256): blob.size for blob in self.state.values()}

    def encode(self) -> bytes:
        return gzip.compress(self.model_dump_json().encode(), compresslevel=6, mtime=0)

    @staticmethod
    def decode(content: bytes, place: str) -> "Catalogue":
        """Return the catalogue in these bytes, or raise PipelineError. `place` says where they came from."""
        try:
            text = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_CATALOGUE_BYTES)
        except (OSError, EOFError, zlib.error):
            text = b""
        return _parse(Catalogue, text, f"The catalogue of {place}")


class Pointer(BaseModel):
    """The one object that is ever replaced. It names the newest version, and the folder that the destination holds."""

    format: Literal["poly_pipeline"]
    format_version: int
    folder: str
    fingerprint: Fingerprint | None = None  # It is None, as is the rest, until a first version is complete.
    published_at: int | None = None
    catalogue: Blob | None = None

    @staticmethod
    def decode(content: bytes, place: str) -> "Pointer":
        """Return the pointer in these bytes, or raise PipelineError. `place` says where they came from."""
        pointer = _parse(Pointer, content, f"{POINTER} in {place}")
        if pointer.format_version > FORMAT_VERSION:
            raise PipelineError(
                f"{place} has format version {pointer.format_version}, and this poly-pipeline reads up to "
                f"{FORMAT_VERSION}. It was published by a newer release: upgrade poly-pipeline."
            )
        return pointer


def table_object(table: str, sha256: str) -> str:
    return f"tables/{table}/{sha256}.parquet"


def state_object(sha256: str) -> str:
    return f"state/{sha256}"


def catalogue_object(sha256: str) -> str:
    return f"catalogues/{sha256}.json.gz"


Document = TypeVar("Document", bound=BaseModel)


def _parse(kind: type[Document], content: bytes, what: str) -> Document:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))[:80] or "its JSON"
        raise PipelineError(f"{what} is damaged, or is not poly-pipeline's: {field} is wrong.") from None
