"""Small integers that stand for wallets and tokens, so that their amounts can be kept in arrays."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[Any]


class Codes:
    """A numbering of texts. Casting a column to `dtype` gives each new text the next free number."""

    def __init__(self) -> None:
        self.dtype = pl.Categorical(pl.Categories.random())
        self._anchor = pl.Series(dtype=self.dtype)  # Polars forgets a numbering once no column uses it.

    def of(self, texts: pl.Series) -> Array:
        """Return the number of each text. None may be null."""
        return texts.cast(self.dtype).to_physical().to_numpy().astype(np.int64)

    def numbered(self, column: str) -> pl.Expr:
        """Return an expression that replaces each text of the column by its number."""
        return pl.col(column).cast(self.dtype).to_physical().cast(pl.Int64)

    def texts(self, numbers: Array) -> pl.Series:
        """Return the text that each of these numbers stands for."""
        return pl.Series(numbers, dtype=pl.UInt32).cat.to(self.dtype).cast(pl.String)


def count_of(numbers: Array) -> int:
    """Return the size of an array that has a place for each of these numbers."""
    return int(numbers.max(initial=-1)) + 1


def padded(values: Array, size: int) -> Array:
    """Return the array with zeros added at its end, so that it has at least this size."""
    if len(values) >= size:
        return values
    return np.concatenate([values, np.zeros(size - len(values), values.dtype)])
