"""An external sort that turns rows in any order into pieces in time order, each about the size of a part.

Only a few pieces are in memory at once.
"""

import math
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from poly_pipeline.base.spans import DAY
from poly_pipeline.model.schema import INTEGER, SECOND
from poly_pipeline.store import parts
from poly_pipeline.store.parts import rows_before

_MOST_PILES = 64


class Census:
    """A count of the rows in each second, which also notes whether the rows arrived in time order."""

    def __init__(self) -> None:
        self._counts = [pl.DataFrame(schema={"second": INTEGER, "rows": INTEGER})]
        self._latest = 0
        self.is_sorted = True

    def add(self, seconds: pl.Series) -> None:
        """Count the next chunk of rows, given the Unix second of each."""
        if len(seconds):
            self.is_sorted = self.is_sorted and self._latest <= seconds[0] and seconds.is_sorted()
            self._latest = seconds[-1]
            self._counts.append(
                seconds.sort().rle().struct.unnest().select(second="value", rows=pl.col("len").cast(INTEGER))
            )
            if sum(counts.height for counts in self._counts[1:]) > max(self._counts[0].height, parts.MOST_ROWS):
                self.counts()  # This merges the counts so far, which limits their memory.

    def counts(self) -> pl.DataFrame:
        """Merge the counts so far, and return them in time order in the columns `second` and `rows`."""
        self._counts = [pl.concat(self._counts).group_by("second").sum().sort("second")]
        return self._counts[0]

    def starts(self) -> list[int]:
        """Return the first second of each piece. A piece has about a part's rows, and lies within one day."""
        day = pl.col("second") // DAY
        piece = (pl.col("rows").cum_sum().over(day) - 1) // parts.FULL_ROWS
        return (
            self.counts().filter(((day != day.shift()) | (piece != piece.shift())).fill_null(True))["second"].to_list()
        )


def cut_at(chunks: Iterable[pl.DataFrame], starts: list[int]) -> Iterator[pl.DataFrame]:
    """Yield one piece for each second in `starts`, from chunks that are already in time order."""
    waiting: list[pl.DataFrame] = []
    cuts = deque(starts[1:])
    for chunk in chunks:
        while cuts:
            size = rows_before(chunk, cuts[0])
            if size == chunk.height:
                break
            yield pl.concat([*waiting, chunk[:size]])
            waiting = []
            chunk = chunk[size:]
            cuts.popleft()
        waiting.append(chunk)
    last = pl.concat(waiting)
    yield last
    yield from (last.clear() for _ in cuts)  # Some pieces are empty if rows were left out after they were counted.


def sort_at(chunks: Iterable[pl.DataFrame], starts: list[int], scratch: Path) -> Iterator[pl.DataFrame]:
    """Yield one sorted piece for each second in `starts`, from chunks in any order.

    The rows are distributed by time into piles of files under `scratch`, and each pile is then sorted in the same way.
    Rows of the same second keep their order.
    """
    if len(starts) == 1:
        yield pl.concat(chunks).sort("timestamp", maintain_order=True)
        return
    if scratch.exists():
        shutil.rmtree(scratch)
    scratch.mkdir(parents=True)
    pieces_per_pile = math.ceil(len(starts) / _MOST_PILES)
    edges = np.array(starts[pieces_per_pile::pieces_per_pile])
    piles: list[list[Path]] = [[] for _ in range(len(edges) + 1)]
    for number, chunk in enumerate(_join_small_chunks(chunks)):
        row_piles = pl.Series("pile", edges.searchsorted(chunk.select(SECOND).to_series().to_numpy(), "right"))
        for (pile,), rows in (
            chunk.with_columns(row_piles).partition_by("pile", as_dict=True, include_key=False).items()
        ):
            path = scratch / f"{pile}-{number}.pile"
            piles[pile].append(path)
            rows.write_parquet(path, compression_level=1, statistics=False)
    for pile, paths in enumerate(piles):
        yield from sort_at(
            map(_read_and_delete, paths),
            starts[pile * pieces_per_pile : (pile + 1) * pieces_per_pile],
            scratch / "pile",
        )
    shutil.rmtree(scratch)


def _join_small_chunks(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the chunks joined into frames of at least a part's rows. The last one may be smaller."""
    waiting, rows = [], 0
    for chunk in chunks:
        waiting.append(chunk)
        rows += chunk.height
        if rows >= parts.FULL_ROWS:
            yield pl.concat(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pl.concat(waiting)


def _read_and_delete(path: Path) -> pl.DataFrame:
    rows = pl.read_parquet(path.read_bytes())
    path.unlink()
    return rows
