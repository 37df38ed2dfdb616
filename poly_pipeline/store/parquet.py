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


def encode(rows: pl.DataFrame, footer: Footer, row_group_size: int | None = None) -> bytearray:
    buffer = io.BytesIO()
    metadata = {_FOOTER_KEY: json.dumps({**footer, "rows": rows.height}), "checksum": "poly-crc32:00000000"}
    # Level 1 packs random hashes better than higher levels do, in half the time.
    rows.write_parquet(buffer, compression_level=1, metadata=metadata, row_group_size=row_group_size or 262_144)
    content = bytearray(buffer.getbuffer())
    place, checksum = _checksum(content)
    content[place] = checksum
    return content


def read_footer(path: Path) -> Footer:
    try:
        with path.open("rb") as file:
            footer: Footer = json.loads(pl.read_parquet_metadata(file)[_FOOTER_KEY])
    except (pl.exceptions.PolarsError, KeyError, ValueError):
        raise DamagedFile(path, "its footer cannot be read") from None
    return footer


def read_rows(path: Path, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Reads the file once, so that it is one version of it however often it is replaced."""
    content = path.read_bytes()
    try:
        place, checksum = _checksum(content)
        if content[place] != checksum:
            raise ValueError("its data does not match its checksum")
        return pl.read_parquet(content, columns=list(columns) if columns else None)
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise DamagedFile(path, str(error)) from None


def _checksum(content: bytes | bytearray) -> tuple[slice, bytes]:
    """Where the footer keeps the checksum, and what it should be for the bytes before the footer."""
    data_end = max(0, len(content) - 8 - int.from_bytes(content[-8:-4], "little"))
    found = list(_CHECKSUM.finditer(content, data_end))
    if not found or content[-4:] != b"PAR1":
        raise ValueError("its footer cannot be read")
    # Column statistics, which can hold outside text, come before our keys.
    return slice(*found[-1].span(1)), b"%08x" % zlib.crc32(memoryview(content)[:data_end])
