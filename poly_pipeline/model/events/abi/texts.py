"""The values of `bytes` and `string` arguments."""

import polars as pl
import pyarrow as pa

from poly_pipeline.model.events.words import Form, keccak256
from poly_pipeline.model.schema import TEXT


def texts_of(hex_digits: pl.Series, family: str, form: Form) -> pa.Array:
    """Return arguments of the family "bytes" or "string" in this form. Raise ValueError if they are not hex digits."""
    content = hex_digits.bin.decode("hex", strict=False)
    if content.has_nulls():
        raise ValueError("a word is not hex digits")
    if form is Form.HASH_OF:
        texts = pl.Series(["0x" + keccak256(each).hex() for each in content], dtype=TEXT)
    elif family == "bytes":
        texts = "0x" + content.bin.encode("hex")
    else:
        texts = _as_utf_8(content)
    return texts.to_arrow(compat_level=pl.CompatLevel.newest())


def _as_utf_8(content: pl.Series) -> pl.Series:
    """Return the bytes as text, with null for any that are not UTF-8. A contract can log those as a string."""
    try:
        return content.cast(TEXT)
    except pl.exceptions.ComputeError:  # polars fails the whole column for one of them.
        texts = pl.Series([each.decode(errors="replace") for each in content], dtype=TEXT)
        return texts.set(texts.cast(pl.Binary) != content, None)
