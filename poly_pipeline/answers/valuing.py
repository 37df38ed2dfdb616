"""Payouts and prices of some tokens: the rows that the views need for them, and no others."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import polars as pl

from poly_pipeline.answers.planning.lookup import by_ids
from poly_pipeline.answers.scanning.daily_rows import Pieces
from poly_pipeline.answers.scanning.scan import Reading, Where
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.macros import Scene
from poly_pipeline.base.spans import DAY, Span, to_datetime
from poly_pipeline.model.events.combos import COMBOS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.token_ids import related_conditions
from poly_pipeline.model.market_parsing import token_labels
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.price_history import MARKET_PRICES
from poly_pipeline.model.schema import SECOND, TEXT, Table
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

_CHANGING = (
    *("closed", "resolved", "closed_at", "payout1", "payout2", "more_payouts", "winner"),
    *("updated_at", "volume", "price1", "price2", "disputed", "was_disputed"),
)
STATE_INPUTS = ("market_id", "condition_id", "token1", "alt_token1", "answer1", "answer2", "more_answers", *_CHANGING)
_VALUE_INPUTS = [name for name in MARKETS.schema if name not in ("description", "question", "tags")]


def as_they_stood(reading: Reading, markets: pl.DataFrame) -> pl.DataFrame:
    """At the answer's moment, and with the chain's payouts. `markets` has at least STATE_INPUTS."""
    resolutions, is_later = (
        _resolutions(reading, markets, [], []),
        pl.col("closed_at", "updated_at") >= to_datetime(reading.moment),
    )
    if resolutions.is_empty() and markets.filter(pl.any_horizontal(is_later)).is_empty():
        return markets
    with views.connect_to(
        Scene.of(reading), {MARKETS: markets.select(STATE_INPUTS), RESOLUTIONS: resolutions}
    ) as tables:
        then = tables.sql(f"SELECT market_id, {', '.join(_CHANGING)} FROM markets").pl()
    return markets.update(
        then.cast({name: MARKETS.schema[name] for name in _CHANGING}), on="market_id", include_nulls=True
    )


def connect_for(
    scene: Scene, table: Table, flows: pl.DataFrame, transfers: pl.DataFrame | None = None, *, with_marks: bool = True
) -> AbstractContextManager[views.Views]:
    """The views over these rows of `table`, which name tokens, and their markets or their conditions.

    `transfers` are the rows of activity that are to be valued.
    """
    reading, tokens = scene.reading, flows["token_id"].drop_nulls().unique()
    if "market_id" in flows.columns:
        conditions, ids = pl.Series([], dtype=TEXT), flows["market_id"]
        tokens = flows.filter(pl.col("market_id").is_null())["token_id"].unique()
    else:
        conditions = flows["condition_id"].drop_nulls().unique()
        ids = reading.rows(MARKETS, where={"condition_id": conditions}, columns=["market_id"])["market_id"]
    structured = [condition for token in tokens for condition in related_conditions(token)]
    combos = reading.rows(COMBOS, where={"condition_id": structured}, is_optional=True)
    # A twin, and a combo's leg, have a market under another condition.
    twins = pl.concat([combos["leg"], pl.Series(list(filter(related_conditions, tokens)), dtype=TEXT)])
    ids = pl.concat([ids, MarketTable(reading.lake).labels(twins.unique())["market_id"]]).drop_nulls().unique()
    markets = by_ids(reading, ids.to_list(), _VALUE_INPUTS)
    rows = {
        table: flows,
        MARKETS: markets,
        COMBOS: combos,
        CONDITION_TOKENS: reading.rows(CONDITION_TOKENS, where={"condition_id": conditions}, is_optional=True),
        RESOLUTIONS: _resolutions(reading, markets, twins, conditions),
    }
    if with_marks:
        rows |= _marks(scene, flows, markets, tokens) | _of_transfers(reading, transfers)
    return views.connect_to(scene, rows)


def _marks(scene: Scene, flows: pl.DataFrame, markets: pl.DataFrame, tokens: pl.Series) -> dict[Table, pl.DataFrame]:
    reading, listed = scene.reading, token_labels(markets)["token_id"]
    ids, unlisted = markets["market_id"], tokens.filter(~tokens.is_in(listed.implode()))
    closes = Pieces(reading, DAILY_CLOSE, Span(0, scene.end), [scene.period.start])
    where: Where = {("market_id", "token_id"): pl.concat([ids, unlisted])} if len(unlisted) else {"market_id": ids}
    # A sample of the very moment is from before it.
    samples = StoredTable(reading.lake, MARKET_PRICES).gather(
        reading.parts(MARKET_PRICES),
        lambda rows: rows.filter(
            pl.col("token_id").is_in(flows["token_id"].unique().implode()), reading.moment >= SECOND
        ),
    )
    return {DAILY_CLOSE: closes.rows(where), MARKET_PRICES: pl.concat([MARKET_PRICES.empty(), *samples])}


def _of_transfers(reading: Reading, transfers: pl.DataFrame | None) -> dict[Table, pl.DataFrame]:
    if transfers is None or transfers.is_empty():
        return {}
    where: Where = {"market_id": MarketTable(reading.lake).labels(transfers["token_id"].unique())["market_id"]}
    days = set(transfers.select(SECOND // DAY * DAY).to_series())
    parts = [part for part in reading.parts(CANDLES, where=where) if part.day in days]
    return {ACTIVITY: transfers, CANDLES: reading.rows(CANDLES, where=where, is_optional=True, among=parts)}


def _resolutions(
    reading: Reading, markets: pl.DataFrame, tokens: Iterable[str], conditions: Iterable[str]
) -> pl.DataFrame:
    if not reading.parts(RESOLUTIONS):
        return RESOLUTIONS.empty()
    listed = pl.concat([markets["token1"], markets["alt_token1"]]).drop_nulls()
    structured = {condition for token in (*listed, *tokens) for condition in related_conditions(token)}
    wanted = list({*markets["condition_id"].drop_nulls(), *structured, *conditions})
    return reading.rows(RESOLUTIONS, where={"condition_id": wanted}, is_optional=True)
