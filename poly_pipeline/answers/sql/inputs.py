"""The stored rows that the SQL in scripts/ reads, and which of them a plan needs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import polars as pl

from poly_pipeline.answers.planning.plan import Plan, Reads
from poly_pipeline.answers.scanning.opening_rows import opening_closes, opening_flows
from poly_pipeline.answers.scanning.slices import Slice, Where, where_filters
from poly_pipeline.answers.scanning.token_rows import stored_tokens
from poly_pipeline.answers.sql.related_keys import CollateralPots, RelatedKeys, collateral_pots, related_keys
from poly_pipeline.base.spans import ALL_TIME, DAY, Span, midnight
from poly_pipeline.model import catalog
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.events.combos import COMBOS
from poly_pipeline.model.events.oracle_logs import ORACLE_LOGS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.reward_transfers import REWARD_TRANSFERS
from poly_pipeline.model.events.sponsored_rewards import SPONSORED_REWARDS
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.model.price_history import MARKET_PRICES
from poly_pipeline.model.schema import SECOND, Table
from poly_pipeline.model.tables.activity import ACTIVITY, VALUED_AT_THEIR_PRICE
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.collateral_changes import COLLATERAL_CHANGES
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.pool_trades import POOL_TRADES
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS

GAMMA_MARKETS = "_gamma_markets"  # The view `markets` is made from it, with the chain's payouts.
LISTED_TOKENS = "_listed_tokens"  # A script works them out, unless the stored rows of `market_tokens` will do.
# These serve only to value transferred shares: the transfers, and the prices of their days.
TRANSFERS, OWN_TRADES = "_transfers", "_own_trades"
_FOR_TRANSFERS = {
    TRANSFERS: ACTIVITY,
    OWN_TRADES: ACTIVITY,
    "_transfer_candles": CANDLES,
    "_transfer_pool_trades": POOL_TRADES,
}
# These tell the open interest which conditions share a pot of collateral.
POT_MARKETS, POT_TOKENS = "_pot_markets", "_pot_tokens"
# The plan's opening positions and their prices, as rows of the daily tables that they stand in for.
OPENING_FLOWS, OPENING_CLOSES = "_opening_flows", "_opening_closes"
# Each input by its name in SQL, with the table that its rows come from.
INPUTS = {
    **{table.name: table for table in catalog.STORED if table not in (MARKETS, MARKET_TOKENS)},
    GAMMA_MARKETS: MARKETS,
    POT_MARKETS: MARKETS,
    POT_TOKENS: CONDITION_TOKENS,
    OPENING_FLOWS: WALLET_FLOWS,
    OPENING_CLOSES: DAILY_CLOSE,
    **_FOR_TRANSFERS,
}
_FLOWS = (WALLET_FLOWS, BALANCE_CHANGES)
_CASH = (CASH_TRANSFERS, REWARD_TRANSFERS, SPONSORED_REWARDS)
# These describe tokens. Any answer may read them without declaring them, since a lag in them loses no row.
_REFERENCE = (MARKETS, COMBOS, CONDITION_TOKENS, RESOLUTIONS, ORACLE_LOGS, MARKET_PRICES)


class SqlInputs:
    """Gives each input's slice of time for a plan and, where rows are read into memory, just the related rows.

    `given` has the rows of any inputs that are not to be read.
    """

    def __init__(self, plan: Plan, given: Mapping[str, pl.DataFrame] | None = None) -> None:
        self.plan = plan
        self._folder = plan.folder
        self.known_rows = dict(given or {})

    def slice_of(self, name: str) -> Slice | None:
        """Return the slice that an input has for all wallets and markets, or None if the plan leaves it empty."""
        plan, table = self.plan, INPUTS[name]
        if name in _FOR_TRANSFERS:
            return self._slice_for_transfers(name)
        if name in (OPENING_FLOWS, OPENING_CLOSES):
            return Slice(table) if plan.opening_positions and not plan.snapshot else None
        if table not in plan.tables and table not in _REFERENCE:
            return None
        where: Where = {}
        if table in _FLOWS and self._folder.focus.wallets:
            where["wallet"] = self._folder.focus.wallets  # Of other wallets the folder has only a few rows.
        is_split = plan.basis is not None and table in (plan.flows, DAILY_CLOSE)
        return Slice(table, self._window_of(table), where, plan.cuts if is_split else ())

    def rows(self, name: str) -> pl.DataFrame:
        """Return the input's rows that are related to the plan's wallets and markets. They are read only once."""
        if name not in self.known_rows:
            wanted = self.slice_of(name)
            self.known_rows[name] = INPUTS[name].empty() if wanted is None else self._read_related(name, wanted)
        return self.known_rows[name]

    def listed_tokens(self) -> pl.DataFrame | None:
        """Return the stored tokens of the related markets, or None if the SQL has to work them out."""
        if self.plan.reads is not Reads.CHOSEN_ROWS:
            return None  # DuckDB reads the markets' files then, and must see what a run changes in them.
        return stored_tokens(self.plan, self.rows(GAMMA_MARKETS)["market_id"].to_list())

    @cached_property
    def pots(self) -> CollateralPots:
        """The markets and conditions whose collateral makes up the open interest of the plan's markets."""
        return collateral_pots(self.plan)

    def _window_of(self, table: Table) -> Span:
        plan = self.plan
        if table is MARKETS:
            return ALL_TIME
        if table in _REFERENCE:
            return ALL_TIME if plan.reads is Reads.GROWING_FILES else Span(0, plan.moment)
        if plan.snapshot and table in (plan.flows, DAILY_CLOSE):
            return Span(plan.snapshot.second, plan.window.end)
        if table is DAILY_CLOSE:
            return Span(0, plan.window.end)
        if table in (*_FLOWS, COLLATERAL_CHANGES):
            # A user's own query may name the table itself, and must then see all its rows.
            return plan.history if plan.is_for_one_result else Span(0, plan.window.end)
        # A statement's opening worth needs all earlier payments, which only a folder of wallets has.
        if table in (ACTIVITY, *_CASH) and self._folder.focus.wallets:
            return plan.history
        return plan.window

    def _slice_for_transfers(self, name: str) -> Slice | None:
        plan = self.plan
        # A named wallet's costs go back to its first transfer. P&L alone needs only the transfers of the window.
        window = plan.window if plan.wallets is None else plan.history
        if name == TRANSFERS:
            return Slice(ACTIVITY, window, {"kind": VALUED_AT_THEIR_PRICE})
        since_midnight = Span(midnight(window.start), window.end)
        # A folder of wallets has no candles, so the wallets' own trades give the prices.
        if self._folder.focus.wallets:
            return Slice(ACTIVITY, since_midnight, {"kind": ["trade"]}) if name == OWN_TRADES else None
        return None if name == OWN_TRADES else Slice(INPUTS[name], since_midnight)

    def _read_related(self, name: str, wanted: Slice) -> pl.DataFrame:
        plan = self.plan
        if name == OPENING_FLOWS and plan.opening_positions:
            return opening_flows(
                self._folder.lake, plan.opening_positions, plan.slice(OPENING_POSITIONS).where, plan.wallets
            )
        if name == OPENING_CLOSES and plan.opening_positions:
            closes = opening_closes(self._folder.lake, plan.opening_positions)
            is_chosen = plan.reads is Reads.CHOSEN_ROWS
            return closes.filter(where_filters(self._conditions_for(DAILY_CLOSE))) if is_chosen else closes
        if name == GAMMA_MARKETS:
            return self._keys.markets
        if name == POT_MARKETS:
            return self.pots.markets
        if name == POT_TOKENS:
            return self.pots.tokens
        if name == COMBOS.name:
            return self._keys.combos
        if name in _FOR_TRANSFERS:
            wanted = self._on_days_with_transfers(name, wanted)
        else:
            wanted = replace(wanted, where=wanted.where | self._conditions_for(wanted.table))
        return self._folder.scan.rows(wanted)

    def _conditions_for(self, table: Table) -> Where:
        """Return the conditions that pick the table's rows that are related to the plan's wallets and markets."""
        if table is DAILY_CLOSE:
            ids, unlisted = self._keys.markets["market_id"], self._keys.unlisted_tokens
            return {("market_id", "token_id"): pl.concat([ids, unlisted])} if len(unlisted) else {"market_id": ids}
        if table is RESOLUTIONS:
            return {"condition_id": self._keys.resolved_conditions}
        if table is MARKET_PRICES:
            return {"token_id": self.rows(self.plan.flows.name)["token_id"].drop_nulls().unique()}
        if table is COLLATERAL_CHANGES:
            return {("condition_id", "neg_risk_id"): self.pots.keys}
        if table is CONDITION_TOKENS:
            return {"condition_id": self._keys.conditions}
        if table in (CASH_TRANSFERS, REWARD_TRANSFERS):
            sides = ("sender", "receiver") if self._folder.focus.wallets else "receiver"
            return {} if self.plan.wallets is None else {sides: self.plan.wallets}
        return self.plan.slice(table).where

    def _on_days_with_transfers(self, name: str, wanted: Slice) -> Slice:
        """Return the slice limited to the days and the tokens of the transfers that the flows count."""
        if name == TRANSFERS:
            moved = self.rows(BALANCE_CHANGES.name).filter(pl.col("transfers") > 0)
            where: Where = {"wallet": moved["wallet"].unique(), "token_id": moved["token_id"].unique()}
            return replace(wanted, where=where | wanted.where, days=set(moved["date"].dt.epoch("s")))
        transfers = self.rows(TRANSFERS)
        if name == OWN_TRADES:
            where = {"condition_id": transfers["condition_id"].unique()}
        else:
            where = {"market_id": self._folder.market_ids_of(transfers["token_id"].unique())}
        return replace(wanted, where=where | wanted.where, days=set(transfers.select(SECOND // DAY * DAY).to_series()))

    @cached_property
    def _keys(self) -> RelatedKeys:
        plan = self.plan
        naming_tokens = [self.rows(table.name) for table in (plan.flows, ACTIVITY) if table in plan.tables]
        return related_keys(plan, [*naming_tokens, self.rows(OPENING_FLOWS)])
