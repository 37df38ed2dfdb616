"""Rows in any order to pieces in time order, each of about a part's size, with only a few in memory."""

import shutil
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
    """How many rows each second has."""

    def __init__(self) -> None:
        self._counts = [pl.DataFrame(schema={"second": INTEGER, "rows": INTEGER})]
        self._latest, self.is_sorted = 0, True

    def add(self, seconds: pl.Series) -> None:
        if len(seconds):
            self.is_sorted = self.is_sorted and self._latest <= seconds[0] and seconds.is_sorted()
            self._latest = seconds[-1]
            self._counts.append(
                seconds.sort().rle().struct.unnest().select(second="value", rows=pl.col("len").cast(INTEGER))
            )
            if sum(counts.height for counts in self._counts[1:]) > max(self._counts[0].height, parts.MOST_ROWS):
                self.counts()

    def counts(self) -> pl.DataFrame:
        self._counts = [pl.concat(self._counts).group_by("second").sum().sort("second")]
        return self._counts[0]

    def starts(self) -> list[int]:
        """The first second of each piece. No piece reaches past its day."""
        day = pl.col("second") // DAY
        piece = (pl.col("rows").cum_sum().over(day) - 1) // parts.FULL_ROWS
        return (
            self.counts().filter(((day != day.shift()) | (piece != piece.shift())).fill_null(True))["second"].to_list()
        )


def cut_at(chunks: Iterable[pl.DataFrame], starts: list[int]) -> Iterator[pl.DataFrame]:
    """One piece for each start, of rows that are in time order already."""
    waiting, later = list[pl.DataFrame](), starts[:0:-1]
    for chunk in chunks:
        while later and (size := rows_before(chunk, later[-1])) < chunk.height:
            yield pl.concat([*waiting, chunk[:size]])
            waiting, chunk = [], chunk[size:]
            later.pop()
        waiting.append(chunk)
    yield pl.concat(waiting)


def sort_at(chunks: Iterable[pl.DataFrame], starts: list[int], scratch: Path) -> Iterator[pl.DataFrame]:
    """One piece for each start. Rows are dealt onto piles on disk by time, and those of a second keep their order."""
    if len(starts) == 1:
        yield pl.concat(chunks).sort("timestamp", maintain_order=True)
        return
    if scratch.exists():
        shutil.rmtree(scratch)
    scratch.mkdir(parents=True)
    step = -(-len(starts) // _MOST_PILES)
    edges = np.array(starts[step::step])
    piles: list[list[Path]] = [[] for _ in range(len(edges) + 1)]
    for number, chunk in enumerate(_joined(chunks)):
        places = pl.Series("pile", edges.searchsorted(chunk.select(SECOND).to_series().to_numpy(), "right"))
        for (pile,), rows in chunk.with_columns(places).partition_by("pile", as_dict=True, include_key=False).items():
            piles[pile].append(path := scratch / f"{pile}-{number}.pile")
            rows.write_parquet(path, compression_level=1, statistics=False)
    for pile, paths in enumerate(piles):
        yield from sort_at(map(_take, paths), starts[pile * step : (pile + 1) * step], scratch / "pile")
    shutil.rmtree(scratch)


def _joined(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, rows = [], 0
    for chunk in chunks:
        waiting.append(chunk)
        if (rows := rows + chunk.height) >= parts.FULL_ROWS:
            yield pl.concat(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pl.concat(waiting)


def _take(path: Path) -> pl.DataFrame:
    rows = pl.read_parquet(path.read_bytes())
    path.unlink()
    return rows
