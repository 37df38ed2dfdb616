"""Streams over files that may be compressed, and over the members of tar archives."""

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
# This limits the bytes of tar headers, beyond an allowance of a few blocks for each member. Without a limit, tarfile
# reads a header into memory whatever size it claims to have.
MOST_HEADER_BYTES = 2**20

_UNPACK: dict[str, Callable[[Any], Any]] = {
    ".xz": lzma.open,
    ".txz": lzma.open,
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
}


@contextmanager
def opened(path: Path, member: str | None = None) -> Iterator[tuple[Any, Any]]:
    """Open a file, and yield the raw file and a stream of its decompressed content.

    With `member`, the stream holds that member of a tar archive. An error that shows the file to be damaged becomes a
    PipelineError, while errors of the operating system pass through.
    """
    try:
        with path.open("rb") as file:
            unpack = _UNPACK.get(path.suffix.lower())
            stream: Any = unpack(file) if unpack else file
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
    """Return the names of the files in a tar archive, or None if `path` is not named like one."""
    if ".tar" not in path.name.lower() and path.suffix.lower() not in (".tgz", ".txz"):
        return None
    with opened(path) as (_, stream):
        names = [each.name for _, each in _members(stream) if each.isfile()]
        stream.read(2**20)  # Read on, since a compressed stream's checksum comes after the end of the archive.
    return names


def read_member(path: Path, member: str) -> bytes:
    """Return the content of a small file in a tar archive, up to 64 MiB."""
    with opened(path, member) as (_, file):
        return bytes(file.read(2**26)) if file else b""


def _members(stream: Any) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Yield each member with its archive, refusing an archive with too many members or oversized headers."""
    limited: Any = _LimitedStream(stream, MOST_HEADER_BYTES)
    archive = tarfile.TarFile.open(fileobj=limited, mode="r|")
    for count, member in enumerate(archive, start=1):
        if count > MOST_MEMBERS:
            raise tarfile.ReadError(f"it has over {MOST_MEMBERS:,} members")
        limited.allowed += tarfile.BLOCKSIZE * 8 + archive.offset - member.offset_data
        yield archive, member


class _LimitedStream:
    """A stream that raises an error once more than `allowed` bytes have been read from it."""

    def __init__(self, stream: Any, allowed: int) -> None:
        self._stream, self.allowed = stream, allowed

    def read(self, size: int) -> bytes:
        content: bytes = self._stream.read(size)
        self.allowed -= len(content)
        if self.allowed < 0:
            raise tarfile.ReadError(f"its headers take over {MOST_HEADER_BYTES // 2**20} MB")
        return content
