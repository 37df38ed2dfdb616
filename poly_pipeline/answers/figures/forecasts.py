"""Prices as forecasts: each resolved market's last price some time before its result could be known."""

from collections.abc import Iterable, Iterator

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures import market_states
from poly_pipeline.answers.figures.arguments import Duration, whole_seconds
from poly_pipeline.answers.figures.market_data import note_missing_pool_trades
from poly_pipeline.answers.figures.proposals import NOT_HELD
from poly_pipeline.answers.figures.taker_prices import require_everyones_trades
from poly_pipeline.answers.planning.completeness import FIRST_TRADE_AFTER
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.scanning.slices import Slice, Where
from poly_pipeline.answers.scanning.stored_rows import TooLarge
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import DAY, END_OF_TIME, Span
from poly_pipeline.base.text import plural
from poly_pipeline.model.schema import INTEGER, SECOND, as_time, from_raw, to_raw
from poly_pipeline.model.tables.candles import FIRST_OUTCOME_PRICE, IS_BINARY
from poly_pipeline.model.tables.derived import only
from poly_pipeline.model.tables.matches import IS_AGGRESSOR
from poly_pipeline.model.tables.pool_trades import POOL_TRADES
from poly_pipeline.model.tables.trades import TRADES

_DESCRIBED = ("question", "event_id", "tags", "category", "series")
_FEW_MARKETS = 2_000  # For more, no file can be passed over, and the join that follows is the quicker filter.
_BYTES_OF_A_ROW = 300
_KNOWN_AT = pl.coalesce("proposed_at", pl.min_horizontal("first_log_at", "end_at", "resolved_at"))
_KNOWN_FROM = (
    pl.when(pl.col("proposed_at").is_not_null())
    .then(pl.lit("proposal"))
    .when(pl.col("first_log_at") == _KNOWN_AT)
    .then(pl.lit("dispute"))
    .when(pl.col("end_at") == _KNOWN_AT)
    .then(pl.lit("end"))
    .otherwise(pl.lit("resolution"))
)
_SUMS = (pl.col("price", "traded").last(ignore_nulls=True), pl.sum("millionths"))


@answer(Needs((TRADES,), precondition=require_everyones_trades))
def forecasts(session: Session, horizons: Duration | Iterable[Duration]) -> pl.DataFrame:
    """Return one row per horizon and resolved market whose result could first be known within the window."""
    seconds = _in_seconds(horizons)
    markets = _resolved_markets(session).with_row_index("market")
    limit = session.folder.scan.files.memory_limit()
    if markets.height * len(seconds) * _BYTES_OF_A_ROW > limit:
        raise TooLarge(f"{markets.height * len(seconds):,} forecasts", limit)
    note_missing_pool_trades(session)
    # Each market's rows go forward in time, which is from the longest horizon to the shortest.
    steps = pl.DataFrame({"horizon": seconds}).with_row_index("step").reverse()
    rows = (
        markets.join(steps, how="cross", maintain_order="left_right")
        .join(_trading_by_step(session, markets, seconds), on=["market", "step"], how="left", maintain_order="left")
        .with_columns(
            pl.col("price", "traded").forward_fill().over("market"),
            pl.col("millionths").fill_null(0).cum_sum().over("market"),
            second=pl.col("known") - pl.col("horizon"),
        )
    )
    rows = _without_what_is_not_held(session, rows)
    _note_missing_proposals(session, markets)
    return rows.select(
        "market_id",
        pl.duration(seconds="horizon", time_unit="us").alias("horizon"),
        as_time(pl.col("second")).alias("timestamp"),
        "price",
        pl.col("payout1").alias("payout"),
        "known_at",
        "known_from",
        pl.duration(seconds=pl.col("second") - pl.col("traded"), time_unit="us").alias("price_age"),
        from_raw(pl.col("millionths")).alias("volume_usd"),
        "complete",
        "proposal_status",
        *_DESCRIBED,
    )


def _in_seconds(horizons: Duration | Iterable[Duration]) -> list[int]:
    """Return the distinct horizons in seconds, the shortest first."""
    listed = list(horizons) if isinstance(horizons, Iterable) and not isinstance(horizons, str) else [horizons]
    if not listed:
        raise PipelineError("`horizons` is empty. Give one or more lengths of time, such as ['5m', '1d', '30d'].")
    return sorted({whole_seconds(each, "horizons") for each in listed})


def _resolved_markets(session: Session) -> pl.DataFrame:
    """Return the resolved markets whose results could first be known in the window, in the order of that time.

    Unless they were asked for by name, markets that were decided before the folder's start are left out.
    """
    plan = session.plan
    start = plan.window.start
    if plan.question.market is None and plan.question.event is None:
        start = max(start, session.folder.coverage.folder_time[0].start)
    found = market_states.with_all_states(session, [*_DESCRIBED, "end_at"]).filter("resolved")
    if focus := session.folder.focus:
        found = found.filter(pl.col("market_id").is_in([market.market_id for market in focus.markets]))
    found = found.with_columns(known_at=_KNOWN_AT, known_from=_KNOWN_FROM, known=_KNOWN_AT.dt.epoch("s"))
    found = found.filter(pl.col("known").is_between(start, plan.window.end, closed="left"))
    created = pl.col("created_at").dt.epoch("s").fill_null(0).alias("created")
    kept = ("market_id", "payout1", "known_at", "known_from", "known", created, "proposal_status", *_DESCRIBED)
    return found.select(kept).sort("known", "market_id")


def _trading_by_step(session: Session, markets: pl.DataFrame, horizons: list[int]) -> pl.DataFrame:
    """Return each market's last price and its volume between each horizon and the next longer one.

    `step` is the place of that horizon among `horizons`, `traded` the price's second, and `millionths` the volume.
    """
    found = pl.concat(_sums_of_files(session, markets, horizons))
    return found.sort("traded", maintain_order=True).group_by("market", "step").agg(_SUMS)


def _sums_of_files(session: Session, markets: pl.DataFrame, horizons: list[int]) -> Iterator[pl.DataFrame]:
    """Yield the rows of `_trading_by_step` for a few files at a time. Prices and volume are those of the candles."""
    times = markets.lazy().select("market_id", "market", "known")

    def sums(trades: pl.LazyFrame, sets_a_price: pl.Expr, is_volume: pl.Expr) -> pl.LazyFrame:
        is_priced = sets_a_price & IS_BINARY & pl.col("price").is_between(0, 1)
        lead = pl.col("known") - SECOND
        return (
            trades.join(times, on="market_id", maintain_order="left")
            .filter(lead > horizons[0])
            .select(
                "market",
                step=pl.sum_horizontal(pl.lit(0, pl.UInt32), *(lead > each for each in horizons[1:])),
                price=pl.when(is_priced).then(FIRST_OUTCOME_PRICE),
                traded=pl.when(is_priced).then(SECOND),
                millionths=to_raw(only(is_volume, pl.col("usd_amount"))),
            )
            .group_by("market", "step")
            .agg(_SUMS)
        )

    yield sums(TRADES.empty().lazy(), ~IS_AGGRESSOR, IS_AGGRESSOR).collect()
    if markets.is_empty():
        return
    first, last = markets.select(pl.min("created") - DAY, pl.max("known") - horizons[0]).row(0)
    window = Span(max(0, first), max(0, last))
    where: Where = {"market_id": markets["market_id"]} if markets.height <= _FEW_MARKETS else {}
    files = session.folder.scan.files
    yield from files.gather(Slice(TRADES, window, where), lambda rows: sums(rows, ~IS_AGGRESSOR, IS_AGGRESSOR))
    yield from files.gather(Slice(POOL_TRADES, window, where), lambda rows: sums(rows, pl.lit(True), pl.lit(True)))


def _without_what_is_not_held(session: Session, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with `complete`, and with null for each price and volume that time not held may have changed."""
    coverage = session.folder.coverage
    gaps = [Span(-END_OF_TIME, -END_OF_TIME), *coverage.lacking(TRADES, Span(0, session.plan.moment))]
    starts, ends = (pl.lit(pl.Series(edges, dtype=INTEGER)) for edges in zip(*gaps, strict=True))
    held_since = pl.min_horizontal("second", ends.gather(starts.search_sorted(pl.col("second"), "left") - 1))
    rows = rows.with_columns(held_since=held_since, complete=held_since <= pl.col("created") + FIRST_TRADE_AFTER)
    is_price_known = pl.col("complete") | (pl.col("traded") >= pl.col("held_since")).fill_null(False)
    if (unknown := rows.filter(~is_price_known)).height:
        text = f"{unknown.height:,} of {rows.height:,} prices are missing, since this folder lacks those times."
        cure = coverage.sync_for(unknown.select(pl.min("created")).item() or None)
        session.note(Note("unknown prices", text, cure, rows=unknown.height))
    return rows.with_columns(
        *(pl.when(is_price_known).then(name).alias(name) for name in ("price", "traded")),
        pl.when("complete").then("millionths").alias("millionths"),
    )


def _note_missing_proposals(session: Session, markets: pl.DataFrame) -> None:
    if count := markets.filter(proposal_status=NOT_HELD).height:
        text = (
            f"This folder has no first proposal for {plural(count, 'market')} of {markets.height:,}. Those are counted "
            "back from their end or their resolution, so their prices may already know the result."
        )
        session.note(Note("no proposals", text, "Their `proposal_status` is 'not held'.", rows=count))
