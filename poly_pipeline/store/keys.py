"""Hashing of text to the 64-bit keys that indexes store."""

import polars as pl

# Polars may hash differently in another release, so whatever stores keys notes this beside them.
HASH_ID = f"{pl.Series(['poly_pipeline']).hash().item():016x}"


def keys_of(texts: pl.Series) -> pl.Series:
    """Return a 64-bit hash of each text."""
    return texts.cast(pl.String).hash().alias("key")
