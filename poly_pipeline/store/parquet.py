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
from poly_pipeline.store import formats, sound_files

Footer = dict[str, Any]

_FOOTER_KEY = "poly_pipeline"
# A listing reads footers alone, so they have a checksum of their own.
_FOOTER_CHECKSUM_KEY = "poly_pipeline_crc32"
_CHECKSUM = re.compile(rb"(poly-crc32-all|%s):([0-9a-f]{8})" % formats.CHECKSUM_WITHOUT_FOOTER)
_FEW_ROWS = 200


class DamagedFile(PipelineError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged ({cause}). Run `poly-pipeline verify --offline` on its data folder to set it aside, "
            "and the next run makes it again."
        )
        self.path = path


def encode(rows: pl.DataFrame, footer: Footer) -> bytes:
    """Return the bytes of a Parquet file with these rows, this footer and its checksums."""
    footer = {**footer, "rows": rows.height}
    if rows.height > _FEW_ROWS:
        return encode_stream(rows.lazy(), footer)
    import pyarrow.parquet

    # Statistics, page indexes and Arrow's schema would be most of so small a file, and polars always writes the last.
    buffer = io.BytesIO()
    table = rows.to_arrow()
    with pyarrow.parquet.ParquetWriter(
        buffer, table.schema, compression="zstd", store_schema=False, write_statistics=False, use_dictionary=False
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(_metadata(footer))
    return _with_checksum(buffer)


def encode_stream(rows: pl.LazyFrame, footer: Footer) -> bytes:
    """Encode a lazy frame, holding only the compressed rows in memory. The footer must give the number of rows."""
    buffer = io.BytesIO()
    # Level 1 packs random hashes better than higher levels do.
    rows.sink_parquet(buffer, compression_level=1, metadata=_metadata(footer), row_group_size=262_144)
    return _with_checksum(buffer)


def _metadata(footer: Footer) -> dict[str, str]:
    """Return the file's key-value metadata, with a placeholder for the checksum of the whole file."""
    text = json.dumps(footer)
    return {_FOOTER_KEY: text, _FOOTER_CHECKSUM_KEY: _crc_of(text), "checksum": "poly-crc32-all:00000000"}


def _with_checksum(buffer: io.BytesIO) -> bytes:
    """Return the file's bytes with the true checksum in place of the placeholder."""
    with buffer.getbuffer() as content:
        place, checksum = _locate_checksum(content) or (slice(0), b"")
        content[place] = checksum
    return buffer.getvalue()


def read_footer(path: Path) -> Footer:
    """Return our footer of the file as it is stored, without reading the rows. Raise DamagedFile if it is unsound."""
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
    """Check the file against its checksum, and yield a lazy scan of it.

    The file is opened once, so the version that is read is the one that was checked, however often it is replaced.
    """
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
    """Check files that have the same columns, and yield one scan of them all, since each scan has a fixed cost."""
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("rb")) for path in paths]
        for path, file in zip(paths, files, strict=True):
            _check(path, file)
        yield pl.scan_parquet(files)  # type: ignore[arg-type]


def read_rows(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    with scanning(path) as rows:
        return (rows.select(columns) if columns else rows).collect(engine="in-memory")


def check(path: Path, *, again: bool = False) -> None:
    """Raise DamagedFile unless the file matches its checksum.

    A file that has passed lately and has not changed since is read again only with `again`.
    """
    with path.open("rb") as file:
        _check(path, file, again=again)


def _check(path: Path, file: BinaryIO, *, again: bool = False) -> None:
    status = os.fstat(file.fileno())
    if sound_files.has_passed(str(path), status) and not again:
        return
    if not status.st_size:
        raise DamagedFile(path, "it is empty")
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped, memoryview(mapped) as content:
        found = _locate_checksum(content)
        is_sound = found is not None and content[found[0]] == found[1]
    if not is_sound:
        raise DamagedFile(path, "it does not match its checksum" if found else "its footer cannot be read")
    sound_files.note_passed(str(path), status)


def _locate_checksum(content: memoryview) -> tuple[slice, bytes] | None:
    """Return where in the file the checksum is stored and what it should be, or None if the file has none."""
    data_end = max(0, len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    found = list(_CHECKSUM.finditer(bytes(content[data_end:])))
    if not found or bytes(content[-4:]) != b"PAR1":
        return None
    # The last match is ours: column statistics, which can hold text from outside, come before our keys.
    first, last = (data_end + place for place in found[-1].span(2))
    covers_all = found[-1][1] != formats.CHECKSUM_WITHOUT_FOOTER
    checksum = crc32(content[last:], crc32(content[:first])) if covers_all else crc32(content[:data_end])
    return slice(first, last), b"%08x" % checksum


def _crc_of(text: str) -> str:
    return f"{crc32(text.encode()):08x}"
