"""Adding fills to a folder's opening positions. Fills that are in the sums already are passed over."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.spans import Span, without
from poly_pipeline.model.events.contracts import EXCHANGES
from poly_pipeline.model.events.fee_refunds import FEE_REFUNDS
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.opening_tables import SUMS
from poly_pipeline.model.schema import NUMBER, Table, during, to_raw
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE_RECIPE
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.model.tables.trades import TRADED_TOKEN, TRADES, TRADES_RECIPE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS, WALLET_FLOWS_RECIPE
from poly_pipeline.pipeline.opening_positions.open_tokens import OpenTokens
from poly_pipeline.pipeline.opening_positions.saving import Base, Sums, last_prices, save_opening
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.recipe_inputs import FileNotes, RecipeInputs
from poly_pipeline.store.lookups.reference_data import ReferenceData
from poly_pipeline.store.parts import Part

MOST_WAITING_ROWS = 3_000_000  # This bounds the memory.
SAVE_EVERY = 60.0  # seconds
_WORK_PER_SAVE = 10  # A save rewrites all positions, so it waits until this many times its own time has passed.


class EarlierFills(NamedTuple):
    """All fills of some exchanges and some whole seconds, in order. Those of tokens that are not open may be absent."""

    spans: list[Span]
    exchanges: Collection[str]
    rows: pl.DataFrame
    refunds: pl.DataFrame = FEE_REFUNDS.empty()
    refunds_held: Collection[Span] = ()


class Summer:
    """The opening positions at one second, while fills are being added. `summing` makes one."""

    def __init__(self, lake: Lake, until: int, base: Base | None, missing_since: int | None) -> None:
        self._lake = lake
        self._tokens = OpenTokens(lake, until, with_unknown=missing_since is None)
        self._stored = Coverage(lake).opening_at(until)
        self._base = base or Base(lake, self._stored)
        self.opening = replace(self._base.opening, until=until, parts=())  # It counts the unsaved fills too.
        if missing_since is not None:
            unlisted = self._unlisted_summed_all_along()
            self.opening = replace(self.opening, unlisted=unlisted, needed_since=missing_since)
        self._has_changes = self._base != Base(lake, self._stored)
        # Wallets and tokens are long texts that repeat, so the waiting rows hold numbers in their place.
        self._text_codes = pl.Categorical(pl.Categories.random())
        self._waiting: list[Sums] = []
        self._save_at = time.monotonic() + SAVE_EVERY

    def open_among(self, tokens: pl.Series) -> pl.Series:
        """Return those of the tokens whose fills are to be summed."""
        return self._tokens.among(tokens)

    def of_open_tokens(self, fills: pl.DataFrame) -> pl.DataFrame:
        """Return the fills that are to be summed. A match is within one market, so it is kept or left out whole."""
        tokens = fills.select(TRADED_TOKEN).to_series()
        return fills.filter(tokens.is_in(self.open_among(tokens).implode()))

    def add(self, earlier: EarlierFills) -> None:
        """Add the fills that are not in the sums yet, and save the sums if that is due."""
        opening = self.opening.with_summed(earlier.exchanges, earlier.spans)
        if not earlier.spans or opening == self.opening:
            return
        fills = self.of_open_tokens(earlier.rows.filter(self._is_new(earlier)))
        waiting = [*self._waiting, self._sums_of(earlier._replace(rows=fills))] if fills.height else self._waiting
        # This is one statement, so that Ctrl-C cannot leave sums whose time is not noted.
        self.opening, self._waiting, self._has_changes = opening, waiting, True
        if sum(each.flows.height for each in waiting) > MOST_WAITING_ROWS or time.monotonic() > self._save_at:
            self.save()

    def save(self) -> None:
        """Store the sums as they are now, if anything has been added. After a failure here, nothing more is saved."""
        if not self._has_changes:
            return
        began, self._has_changes = time.monotonic(), False
        self._stored = save_opening(self._lake, self.opening, self._waiting, self._base, self._stored, self._tokens)
        self._base, self._waiting = Base(self._lake, self._stored), []
        self._save_at = time.monotonic() + max(SAVE_EVERY, _WORK_PER_SAVE * (time.monotonic() - began))

    def _unlisted_summed_all_along(self) -> list[str]:
        before, now = self.opening.unlisted, self._tokens.unlisted
        return sorted(now if before is None else set(before).intersection(now))

    def _is_new(self, earlier: EarlierFills) -> pl.Expr:
        """Return an expression that is true for the fills whose exchange and second are not in the sums yet."""
        exchanges = [each for each in EXCHANGES if each.name in earlier.exchanges]
        new_time = {
            each.address: [new for span in earlier.spans for new in self.opening.unsummed(each.name, span)]
            for each in exchanges
        }
        first = new_time[exchanges[0].address]
        if all(spans == first for spans in new_time.values()):
            return _during_any(first)
        # An imported row may not name its exchange. It then goes with the first that was live.
        live = [each for each in exchanges if any(map(each.life.overlaps, earlier.spans))] or exchanges
        exchange = pl.col("exchange").fill_null(live[0].address)
        return pl.any_horizontal((exchange == address) & _during_any(spans) for address, spans in new_time.items())

    def _sums_of(self, earlier: EarlierFills) -> Sums:
        """Put the fills through the recipes that a folder's own fills go through, and return the result."""
        lacks = {FEE_REFUNDS.name: without(earlier.spans, earlier.refunds_held)}
        trades = self._made(TRADES_RECIPE, {ORDER_FILLED: earlier.rows, FEE_REFUNDS: earlier.refunds}, lacks)
        closes = self._made(DAILY_CLOSE_RECIPE, {TRADES: trades})
        flows = self._made(WALLET_FLOWS_RECIPE, {TRADES: trades}).select(
            pl.col("wallet", "token_id").cast(self._text_codes),
            *(to_raw(pl.col(name)) if WALLET_FLOWS.schema[name] == NUMBER else name for name in SUMS),
            digit=pl.col("wallet").str.slice(2, 1).cast(self._text_codes),
        )
        return Sums(flows.group_by("digit", "wallet", "token_id").sum(), last_prices([closes]))

    def _made(
        self, recipe: Derived, rows: dict[Table, pl.DataFrame], lacks: dict[str, list[Span]] | None = None
    ) -> pl.DataFrame:
        inputs = _InputsWithOpenTokens(recipe, self._lake, self._tokens, Part("", lacks=lacks or {}))
        for table, columns in {**recipe.inputs, **recipe.optional}.items():
            inputs.rows[table] = rows.get(table, table.empty()).select(columns)
        return recipe.build(inputs)


class _InputsWithOpenTokens(RecipeInputs):
    """A recipe's inputs, whose labels come from memory. Looking them up in the files would take most of the time."""

    def __init__(self, recipe: Derived, lake: Lake, tokens: OpenTokens, file: Part) -> None:
        super().__init__(recipe, ReferenceData(lake), Focus(), [file], [FileNotes()])
        self._tokens = tokens

    def labels(self, tokens: pl.Series) -> pl.DataFrame:
        return self._tokens.labels(tokens)


@contextmanager
def summing(lake: Lake, until: int, base: Base | None = None, *, missing_since: int | None = None) -> Iterator[Summer]:
    """Yield a `Summer` of the positions at `until`, and save its sums afterwards, after a failure or Ctrl-C too.

    It goes on from `base`, and by default from what the folder has for that second. Give `missing_since` for fills
    from an archive or a source: the first second that the folder's open markets lack. Only those markets are then
    summed.
    """
    summer = Summer(lake, until, base, missing_since)
    try:
        yield summer
    finally:
        summer.save()


def _during_any(spans: Iterable[Span]) -> pl.Expr:
    return pl.any_horizontal(pl.lit(False), *map(during, spans))
