"""Fills, trades, candles and volume."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures.arguments import columns_of, parse_interval
from poly_pipeline.answers.planning.completeness import missing_history
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.plan import Plan, rows_about
from poly_pipeline.answers.scanning.day_edges import sum_from_inputs
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import END_OF_TIME, parse_duration, parse_time, show_spans
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.tables.candles import CANDLE_COLUMNS, CANDLES, CANDLES_RECIPE, candle_rows
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.model.tables.pool_trades import POOL_TRADES
from poly_pipeline.model.tables.trades import TRADES

_LAST_POOL_DAY = parse_time("2023-06-30")  # By then trading had moved to the order book.


@answer(Needs((ORDER_FILLED,)))
def fills(session: Session, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Return the raw fills in time order. A wallet's are those of which it is the maker."""
    _note_own_side_only(session)
    return session.rows(ORDER_FILLED, columns_of(ORDER_FILLED, columns))


@answer(Needs((TRADES,)))
def trades(
    session: Session, columns: Sequence[str] | None = None, *, with_question: bool = False, role: str | None = None
) -> pl.DataFrame:
    """Return the trades in time order: all of them, or only those of the takers or of the makers."""
    if role not in ("taker", "maker", None):
        raise PipelineError(
            f"`role` is 'taker' for each match's aggressor or 'maker' for its resting orders, not {role!r}."
        )
    _note_own_side_only(session)
    names = columns_of(TRADES, columns)
    read = list(names)
    if with_question and "market_id" not in read:
        read.append("market_id")
    if role and "is_taker_order" not in read:
        read.append("is_taker_order")
    rows = session.rows(TRADES, read)
    if role:
        rows = rows.filter(is_taker_order=role == "taker")
    if with_question:
        return session.folder.join_markets(rows).select(*names, "question")
    return rows.select(names)


@answer(Needs((CANDLES,)))
def candles(session: Session, interval: str, markets: pl.DataFrame | None = None) -> pl.DataFrame:
    """Return the candles of the plan's markets, or of just these among them.

    Whole minutes come from the table of candles, and anything finer from the trades.
    """
    plan, scan, every = session.plan, session.folder.scan, parse_interval(interval)
    note_missing_pool_trades(session)
    where = rows_about(CANDLES, plan.markets if markets is None else markets, None)
    if (parse_duration(every) or 0) % 60:
        by_second = replace(CANDLES_RECIPE, build=partial(candle_rows, every="1s"))
        rows = sum_from_inputs(scan.files, by_second, plan.window, where)
    else:
        rows = session.rows_read_once(Slice(CANDLES, plan.window, where))
    return resample(rows.sort("market_id", "timestamp"), every)


def resample(rows: pl.DataFrame, interval: str) -> pl.DataFrame:
    """Return the candles merged into longer ones. They must be in time order within each market."""
    bar = pl.col("timestamp").dt.truncate(parse_interval(interval))
    return rows.group_by("market_id", bar, maintain_order=True).agg(CANDLE_COLUMNS)


@answer(Needs((DAILY_VOLUME,)))
def volume(session: Session) -> pl.DataFrame:
    """Return the volume by market and UTC day, of just the window's part of each day."""
    note_missing_pool_trades(session)
    return session.rows(DAILY_VOLUME).drop("since").sort("date", "market_id")


def is_volume_whole(plan: Plan) -> bool:
    """Return whether the total volume is all that was asked for. With no start, that is the markets' whole life."""
    if plan.question.start is not None:
        return True
    return missing_history(plan.folder, DAILY_VOLUME, plan.window, plan.markets) is None


def note_missing_pool_trades(session: Session) -> None:
    """Add a note if trades against pools belong in the window's prices and volume, but are not held."""
    coverage, window = session.folder.coverage, session.plan.window
    if not coverage.why_absent(POOL_TRADES):
        if lacking := coverage.behind(POOL_TRADES, window):
            text = f"This leaves out the trades against liquidity pools for {show_spans(lacking)}."
            session.note(Note("no pool trades", text, coverage.sync_for(END_OF_TIME)))
    elif max(window.start, coverage.folder_time[0].start) < _LAST_POOL_DAY:
        text = "Until 2023 markets also traded against pools, which this folder leaves out."
        session.note(Note("no pool trades", text, f"{session.folder.lake.command('sync --ledger')} adds them."))


def _note_own_side_only(session: Session) -> None:
    """Add a note if no wallet was named in a folder of wallets. It is a warning where markets were named."""
    plan = session.plan
    if session.folder.focus.wallets and plan.question.wallet is None:
        text = f"These are only the rows of {session.folder.focus}, which is all that the folder keeps."
        session.note(Note("focus", text, is_warning=plan.markets is not None))
