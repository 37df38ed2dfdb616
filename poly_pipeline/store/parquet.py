"""Parquet files that carry our footer and a checksum of every byte."""

import io
import json
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.store import formats

Footer = dict[str, Any]

_FOOTER_KEY = "poly_pipeline"
# A listing reads footers alone, so they have a checksum of their own.
_FOOTER_CHECKSUM_KEY = "poly_pipeline_crc32"
_CHECKSUM = re.compile(rb"(poly-crc32-all|%s):([0-9a-f]{8})" % formats.CHECKSUM_WITHOUT_FOOTER)
_MOST_REMEMBERED = 100_000
_FEW_ROWS = 200

_found_sound: dict[str, tuple[int, ...]] = {}  # by path, since a growing part has a new version every second


class DamagedFile(PipelineError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged ({cause}). Run `poly-pipeline verify --offline` on its data folder to set it aside, "
            "and the next run makes it again."
        )
        self.path = path


def encode(rows: pl.DataFrame, footer: Footer) -> bytes:
    footer = {**footer, "rows": rows.height}
    if rows.height > _FEW_ROWS:
        return encode_stream(rows.lazy(), footer)
    import pyarrow.parquet

    # Statistics, page indexes and Arrow's schema would be most of such a file, and polars always writes the last.
    buffer, table = io.BytesIO(), rows.to_arrow()
    bare = dict.fromkeys(("store_schema", "write_statistics", "use_dictionary"), False)
    with pyarrow.parquet.ParquetWriter(buffer, table.schema, compression="zstd", **bare) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(_metadata(footer))
    return _sealed(buffer)


def encode_stream(rows: pl.LazyFrame, footer: Footer) -> bytes:
    """Holds only the packed form of the rows in memory."""
    # Level 1 packs random hashes better than higher levels do.
    rows.sink_parquet(buffer := io.BytesIO(), compression_level=1, metadata=_metadata(footer), row_group_size=262_144)
    return _sealed(buffer)


def _metadata(footer: Footer) -> dict[str, str]:
    text = json.dumps(footer)
    return {_FOOTER_KEY: text, _FOOTER_CHECKSUM_KEY: _crc_of(text), "checksum": "poly-crc32-all:00000000"}


def _sealed(buffer: io.BytesIO) -> bytes:
    with buffer.getbuffer() as content:
        place, checksum = _checksum(content) or (slice(0), b"")
        content[place] = checksum
    return buffer.getvalue()


def read_footer(path: Path) -> Footer:
    try:
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
        footer: Footer = json.loads(text := metadata[_FOOTER_KEY])
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, KeyError, ValueError):
        raise DamagedFile(path, "its footer cannot be read") from None
    expects_checksum = formats.requires_checksum(footer) or _FOOTER_CHECKSUM_KEY in metadata
    if expects_checksum and metadata.get(_FOOTER_CHECKSUM_KEY) != _crc_of(text):
        raise DamagedFile(path, "its footer does not match its checksum")
    return footer


@contextmanager
def scanning(path: Path) -> Iterator[pl.LazyFrame]:
    """The file is opened once, so what is read is the version that was checked, however often it is replaced."""
    with path.open("rb") as file:
        _check(path, file)
        try:
            yield pl.scan_parquet(file)
        except pl.exceptions.ComputeError as error:
            if "parquet" not in str(error).lower():
                raise
            raise DamagedFile(path, str(error)) from None


@contextmanager
def scanning_all(paths: Sequence[Path]) -> Iterator[pl.LazyFrame]:
    """Files with the same columns as one scan, since each scan has a fixed cost."""
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        for path, file in zip(paths, files, strict=True):
            _check(path, file)
        yield pl.scan_parquet(files)  # type: ignore[arg-type]


def read_rows(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    with scanning(path) as rows:
        return (rows.select(columns) if columns else rows).collect(engine="in-memory")


def check(path: Path, *, again: bool = False) -> None:
    with path.open("rb") as file:
        _check(path, file, again=again)


def _check(path: Path, file: BinaryIO, *, again: bool = False) -> None:
    status = os.fstat(file.fileno())
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if _found_sound.get(str(path)) == version and not again:
        return
    if not status.st_size:
        raise DamagedFile(path, "it is empty")
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped, memoryview(mapped) as content:
        found = _checksum(content)
        is_sound = found is not None and content[found[0]] == found[1]
    if not is_sound:
        raise DamagedFile(path, "it does not match its checksum" if found else "its footer cannot be read")
    if len(_found_sound) > _MOST_REMEMBERED:
        _found_sound.clear()
    _found_sound[str(path)] = version


def _checksum(content: memoryview) -> tuple[slice, bytes] | None:
    """Where the footer keeps the checksum, and what it should be."""
    data_end = max(0, len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    found = list(_CHECKSUM.finditer(bytes(content[data_end:])))
    if not found or bytes(content[-4:]) != b"PAR1":
        return None
    # Column statistics, which can hold outside text, come before our keys.
    first, last = (data_end + place for place in found[-1].span(2))
    covers_all = found[-1][1] != formats.CHECKSUM_WITHOUT_FOOTER
    checksum = crc32(content[last:], crc32(content[:first])) if covers_all else crc32(content[:data_end])
    return slice(first, last), b"%08x" % checksum


def _crc_of(text: str) -> str:
    return f"{crc32(text.encode()):08x}"
