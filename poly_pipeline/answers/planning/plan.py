"""The plan of an answer: all that is decided before any figure is worked out."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.stored_days import Snapshot, StoredDays
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.slices import Slice, Where
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import END_OF_TIME, Span
from poly_pipeline.model.carried_tables import SNAPSHOTS
from poly_pipeline.model.market_parsing import token_labels
from poly_pipeline.model.schema import Table
from poly_pipeline.store.coverage.opening import Opening
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.soundness import require_undamaged
from poly_pipeline.store.table import StoredTable

_WALLET_COLUMNS = ("maker", "wallet")
_COLUMNS_THAT_NAME_A_MARKET = ("token_id", "condition_id", "maker_asset_id", "taker_asset_id")


class Reads(Enum):
    """How the rows reach DuckDB. Everyone's P&L by day does not go through it: see `carrying/`."""

    CHOSEN_ROWS = auto()  # Polars reads the rows of the plan's wallets or markets, and hands them over.
    LISTED_FILES = auto()  # DuckDB reads the files, up to the plan's moment.
    GROWING_FILES = auto()  # DuckDB reads the files as they are at each query, so it sees what later runs add.


@dataclass(frozen=True, eq=False)
class Plan:
    """What an answer is about, and up to when it knows. `planner.py` makes it, and nothing changes it afterwards."""

    folder: Folder
    question: Question
    moment: int  # The answer knows only what came before this second.
    window: Span  # The time that was asked about. It ends at the moment at the latest, unless the files are growing.
    tables: frozenset[Table]  # The answer may list or sum these. None of them ends before the moment.
    flows: Table  # The table from which positions are summed.
    reads: Reads
    checked_tables: tuple[Table, ...] = ()  # These were found to hold the whole window.
    markets: pl.DataFrame | None = None  # None means all markets.
    wallets: list[str] | None = None  # None means all wallets.
    basis: str | None = None  # It is set only where the answer has a P&L.
    counts_earlier_holdings: bool = True  # What was held before the window counts.
    opening_positions: Opening | None = None  # These positions stand in for all flows and prices before them.
    stored: StoredDays = field(default_factory=StoredDays)  # The days of the carried tables that the answer may use.
    only_traded_markets: bool = False  # Of all markets in the files, only those that the flows name are kept.
    asked_end: int | None = None  # The end that the question gave, which can be later than the moment.
    step: int | None = None  # If set, flows and closing prices are summed in steps of so many seconds, for a curve.
    notes: tuple[Note, ...] = ()

    @property
    def held_window(self) -> Span:
        """The part of the window that does not lie before the folder's start."""
        held = self.folder.coverage.folder_time
        return self.window & Span(held[0].start if held else 0, END_OF_TIME)

    @property
    def cuts(self) -> list[int]:
        """The seconds across which no flow or closing price may be summed: the window's start, and each step's."""
        if self.step is None:
            return [self.window.start]
        first, end = self.held_window
        return [self.window.start, *range(first - first % self.step + self.step, end, self.step)]

    @property
    def is_for_one_result(self) -> bool:
        """True if the database serves just this answer. A user's own connection, or free SQL, is open to any query."""
        return self.reads is Reads.CHOSEN_ROWS or self.only_traded_markets

    @property
    def history(self) -> Span:
        """The time whose flows are read: the window and, if earlier holdings count, all unsummed time before it."""
        if self.opening_positions:
            return Span(self.opening_positions.until, self.window.end)
        return Span(0, self.window.end) if self.counts_earlier_holdings else self.window

    @cached_property
    def snapshot(self) -> Snapshot | None:
        """The newest sound snapshot from before the window. It stands in for all earlier flows and prices."""
        if self.folder.lake.why_withheld(SNAPSHOTS):
            return None
        earlier = self.stored.before(self.window.start).snapshots
        for place in reversed(range(len(earlier))):
            with suppress(DamagedFile):
                require_undamaged(StoredTable(self.folder.lake, SNAPSHOTS), [earlier[place].part])
                return earlier[place]
        return None

    def slice(self, table: Table, window: Span | None = None) -> Slice:
        """Return the table's rows of the plan's wallets and markets, by default within the plan's window."""
        return Slice(table, self.window if window is None else window, rows_about(table, self.markets, self.wallets))


def rows_about(table: Table, markets: pl.DataFrame | None, wallets: list[str] | None) -> Where:
    """Return the conditions that pick the table's rows of these markets and wallets. None means all."""
    where: Where = {}
    wallet_columns = [name for name in _WALLET_COLUMNS if name in table.schema]
    if wallets is not None and wallet_columns:
        where[wallet_columns[0]] = wallets
    if markets is None:
        return where
    if "market_id" in table.schema:
        where["market_id"] = markets["market_id"]
    else:
        columns = tuple(name for name in _COLUMNS_THAT_NAME_A_MARKET if name in table.schema)
        where[columns] = pl.concat([token_labels(markets)["token_id"], markets["condition_id"].drop_nulls()])
    return where
