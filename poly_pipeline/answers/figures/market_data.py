"""Markets, fills, trades, candles and volume, as polars frames."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from poly_pipeline.answers.planning.lookup import by_ids
from poly_pipeline.answers.planning.subjects import Choice, Question, choose, chosen_markets, listed
from poly_pipeline.answers.scanning.daily_rows import Pieces, made_anew
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.valuing import STATE_INPUTS, as_they_stood
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import END_OF_TIME, parse_duration, parse_time, show_spans, show_time, to_datetime
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.candles import CANDLE_COLUMNS, CANDLES, CANDLES_RECIPE, candle_rows
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME
from poly_pipeline.model.tables.pool_trades import POOL_TRADES
from poly_pipeline.model.tables.trades import TRADES

ROLES = {"taker": True, "maker": False}
_LAST_POOL_DAY = parse_time("2023-06-30")  # by when trading had moved to the order book


def markets(reading: Reading, question: Question, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """As they stood at the moment, without those that were created after it."""
    names, chosen = columns_of(MARKETS, columns), chosen_markets(reading, question)
    read = list(dict.fromkeys([*names, *STATE_INPUTS, "created_at"]))
    if chosen is None:
        found = reading.rows(MARKETS, columns=read)
    else:
        found = by_ids(reading, chosen["market_id"].to_list(), read)
        found = chosen.select("market_id").join(found, on="market_id", maintain_order="left")
    existed = (pl.col("created_at") < to_datetime(reading.moment)).fill_null(True)
    return as_they_stood(reading, found.filter(existed)).select(names)


def existing_markets(reading: Reading, question: Question) -> pl.DataFrame:
    """The same, for an answer that is about them."""
    if (found := markets(reading, question)).is_empty():
        cure = reading.coverage.sync_for(END_OF_TIME)
        raise CannotKnow(f"That market was created after the folder's end, {show_time(reading.moment)} UTC. {cure}")
    return found


def fills(reading: Reading, question: Question, columns: Sequence[str] | None = None) -> pl.DataFrame:
    choice = _choose_fills(reading, question, ORDER_FILLED)
    return reading.rows(ORDER_FILLED, choice.window, choice.where(ORDER_FILLED), columns_of(ORDER_FILLED, columns))


def trades(
    reading: Reading,
    question: Question,
    columns: Sequence[str] | None = None,
    *,
    with_question: bool = False,
    role: str | None = None,
) -> pl.DataFrame:
    if role is not None and role not in ROLES:
        raise PipelineError(
            f"`role` is 'taker' for each match's aggressor or 'maker' for its resting orders, not {role!r}."
        )
    choice, names = _choose_fills(reading, question, TRADES), columns_of(TRADES, columns)
    read = dict.fromkeys([*names, *["market_id"] * with_question, *["is_taker_order"] * bool(role)])
    rows = reading.rows(TRADES, choice.window, choice.where(TRADES), list(read))
    rows = rows.filter(is_taker_order=ROLES[role]) if role else rows
    return with_market(reading, rows).select(*names, "question") if with_question else rows.select(names)


def _choose_fills(reading: Reading, question: Question, table: Table) -> Choice:
    """A folder of wallets lists their whole transactions, unless a wallet is named."""
    choice, focus = choose(reading, question, table), reading.coverage.manifest.focus
    if question.wallet is not None or not focus.wallets:
        return choice
    text = f"These are only the transactions of {focus}, with both their sides."
    reading.note(Note("focus", text, "`wallet=` gives a wallet's own side.", is_warning=choice.markets is not None))
    return replace(choice, wallets=None)


def with_market(reading: Reading, rows: pl.DataFrame, columns: Sequence[str] = ("question",)) -> pl.DataFrame:
    """`rows` with these columns of each one's market."""
    found = by_ids(reading, rows["market_id"].drop_nulls().unique().to_list(), ["market_id", *columns])
    return rows.join(found, on="market_id", how="left", maintain_order="left")


def candles(reading: Reading, question: Question, interval: str) -> pl.DataFrame:
    """Whole minutes come from their table, and anything finer from the trades."""
    every, choice = interval_of(interval), choose_priced(reading, question, CANDLES)
    if (parse_duration(every) or 0) % 60:
        by_second = replace(CANDLES_RECIPE, build=partial(candle_rows, every="1s"))
        rows = made_anew(reading, by_second, choice.window, choice.where(CANDLES))
    else:
        rows = Pieces(reading, CANDLES, choice.window).rows(choice.where(CANDLES))
    return resampled(rows.sort("market_id", "timestamp"), every)


def resampled(candles: pl.DataFrame, interval: str) -> pl.DataFrame:
    bar = pl.col("timestamp").dt.truncate(interval_of(interval))
    return candles.group_by("market_id", bar, maintain_order=True).agg(CANDLE_COLUMNS)


def volume(reading: Reading, question: Question) -> pl.DataFrame:
    choice = choose_priced(reading, question, DAILY_VOLUME)
    rows = Pieces(reading, DAILY_VOLUME, choice.window).rows(choice.where(DAILY_VOLUME))
    return rows.drop("since").sort("date", "market_id")


def choose_priced(reading: Reading, question: Question, table: Table) -> Choice:
    """For prices and volume, which count trades against pools where the folder has those."""
    choice, coverage = choose(reading, question, table), reading.coverage
    if not coverage.why_absent(POOL_TRADES):
        if lacking := coverage.behind(POOL_TRADES, choice.window):
            text = f"Trades against pools are not held for {show_spans(lacking)}, and are left out."
            reading.note(Note("no pool trades", text, coverage.sync_for(END_OF_TIME)))
    elif max(choice.window.start, coverage.folder_time[0].start) < _LAST_POOL_DAY:
        text = "Until 2023 markets also traded against pools, which this folder leaves out."
        reading.note(Note("no pool trades", text, f"{reading.lake.command('sync --ledger')} adds them."))
    return choice


def columns_of(table: Table, columns: Sequence[str] | None) -> list[str]:
    chosen = table.schema.names() if columns is None else listed(columns)
    if unknown := [name for name in chosen if name not in table.schema]:
        raise PipelineError(f"{table.name} has no column {unknown[0]!r}. It has: {', '.join(table.schema)}.")
    return chosen


def interval_of(text: str) -> str:
    found = re.fullmatch(r"([1-9][0-9]*)? ?(s|m|min|[hHdDwW])", text.strip())
    if not found:
        raise PipelineError(
            f"{text!r} is no interval. Give whole seconds, minutes, hours, days or weeks: 5s, 5m, 1h, 1d, 1w."
        )
    interval = (found[1] or "1") + found[2][0].lower()
    if (parse_duration(interval) or END_OF_TIME) >= END_OF_TIME:
        raise PipelineError(f"The interval {text[:30]!r} is too long. Give a shorter one, or a larger unit: 1d, 52w.")
    return interval
