"""Parquet files that carry our footer and a checksum of their data."""

import io
import json
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from poly_pipeline.errors import PipelineError

Footer = dict[str, Any]

_FOOTER_KEY = "poly_pipeline"
_CHECKSUM = re.compile(rb"poly-crc32:([0-9a-f]{8})")


class DamagedFile(PipelineError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} is damaged ({cause}). Run `poly-pipeline verify --offline` to set it aside, and the next run "
            "makes it again."
        )
        self.path = path


def encode(rows: pl.DataFrame, footer: Footer) -> bytes:
    return encode_stream(rows.lazy(), rows.height, footer)


def encode_stream(rows: pl.LazyFrame, count: int, footer: Footer) -> bytes:
    """Holds only the packed form of the `count` rows in memory."""
    buffer = io.BytesIO()
    metadata = {_FOOTER_KEY: json.dumps({**footer, "rows": count}), "checksum": "poly-crc32:00000000"}
    # Level 1 packs random hashes better than higher levels do, in half the time.
    rows.sink_parquet(buffer, compression_level=1, metadata=metadata, row_group_size=262_144)
    with buffer.getbuffer() as content:
        place, checksum = _checksum(content)
        content[place] = checksum
    return buffer.getvalue()


def read_footer(path: Path) -> Footer:
    try:
        with path.open("rb") as file:
            footer: Footer = json.loads(pl.read_parquet_metadata(file)[_FOOTER_KEY])
    except (pl.exceptions.PolarsError, KeyError, ValueError):
        raise DamagedFile(path, "its footer cannot be read") from None
    return footer


def read_checked(path: Path) -> bytes:
    """Reads the file once, so that it is one version of it however often it is replaced."""
    content = path.read_bytes()
    try:
        place, checksum = _checksum(memoryview(content))
    except ValueError as error:
        raise DamagedFile(path, str(error)) from None
    if content[place] != checksum:
        raise DamagedFile(path, "its data does not match its checksum")
    return content


def read_rows(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    try:
        return pl.read_parquet(read_checked(path), columns=list(columns) if columns else None)
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise DamagedFile(path, str(error)) from None


def _checksum(content: memoryview) -> tuple[slice, bytes]:
    """Where the footer keeps the checksum, and what it should be for the bytes before the footer."""
    data_end = max(0, len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    found = [match.span(1) for match in _CHECKSUM.finditer(content, data_end)]
    if not found or bytes(content[-4:]) != b"PAR1":
        raise ValueError("its footer cannot be read")
    # Column statistics, which can hold outside text, come before our keys.
    return slice(*found[-1]), b"%08x" % zlib.crc32(content[:data_end])
