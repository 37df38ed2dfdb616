"""Reading a file that may be compressed, or a member of a tar archive, as a stream."""

import csv
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from poly_pipeline.base.errors import PipelineError

MOST_MEMBERS = 100_000
MOST_HEADER_BYTES = 2**20  # beyond a few blocks a member; tarfile reads them into memory, whatever size they claim

_UNPACK: dict[str, Callable[[Any], Any]] = {
    ".xz": lzma.open,
    ".txz": lzma.open,
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}


@contextmanager
def opened(path: Path, member: str | None = None) -> Iterator[tuple[Any, Any]]:
    """The file as it is stored, and its content or that of one member."""
    try:
        with path.open("rb") as file:
            stream = _UNPACK.get(path.suffix.lower(), lambda same: same)(file)
            if member:
                stream = next(archive.extractfile(each) for archive, each in _members(stream) if each.name == member)
            yield file, stream
    except (EOFError, lzma.LZMAError, zlib.error, tarfile.TarError, csv.Error, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise PipelineError(
            f"{path} is cut short or damaged ({error}). Download or copy it again. Nothing was taken from it."
        ) from None


def tar_members(path: Path) -> list[str] | None:
    """The files in a tar archive; None for any other file."""
    if ".tar" not in path.name.lower() and path.suffix.lower() not in (".tgz", ".txz"):
        return None
    with opened(path) as (_, stream):
        names = [each.name for _, each in _members(stream) if each.isfile()]
        stream.read(2**20)  # a packed stream's checksum lies after the archive's end
    return names


def read_member(path: Path, member: str) -> bytes:
    """A small file in a tar archive."""
    with opened(path, member) as (_, file):
        return bytes(file.read(2**26)) if file else b""


def _members(stream: Any) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    limited: Any = _Limited(stream, MOST_HEADER_BYTES)
    archive = tarfile.TarFile.open(fileobj=limited, mode="r|")
    for count, member in enumerate(archive, start=1):
        if count > MOST_MEMBERS:
            raise tarfile.ReadError(f"it has over {MOST_MEMBERS:,} members")
        limited.allowed += tarfile.BLOCKSIZE * 8 + archive.offset - member.offset_data
        yield archive, member


class _Limited:
    """A stream of which only so many bytes may be read."""

    def __init__(self, stream: Any, allowed: int) -> None:
        self._stream, self.allowed = stream, allowed

    def read(self, size: int) -> bytes:
        content: bytes = self._stream.read(size)
        self.allowed -= len(content)
        if self.allowed < 0:
            raise tarfile.ReadError(f"its headers take over {MOST_HEADER_BYTES // 2**20} MB")
        return content
