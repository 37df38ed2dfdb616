"""Positions and P&L. The sums and the marks are in sql/pnl.sql."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from poly_pipeline.answers.average_cost import open_lots
from poly_pipeline.answers.valuing import connect_for
from poly_pipeline.events.resolutions import RESOLUTIONS
from poly_pipeline.query import views
from poly_pipeline.query.choice import Choice, Question, choose, note_earlier_life
from poly_pipeline.query.lookup import by_ids
from poly_pipeline.query.reading import Reading
from poly_pipeline.schema import exact_sum
from poly_pipeline.spans import Span, show_day, show_spans, show_time
from poly_pipeline.tables.daily_close import DAILY_CLOSE

_MOST_MARKETS_IN_MEMORY = 2_000
POSITION = pl.coalesce("market_id", "condition_id", "token_id").alias("position")


def positions(reading: Reading, question: Question) -> pl.DataFrame:
    """From the flows of the window alone, at today's marks."""
    choice, flows = choose(reading, question, by_day=True), views.flows_table(reading.coverage)
    with connect_for(reading, flows, reading.rows(flows, choice.window, choice.where(flows))) as tables:
        if choice.window.start:
            tables.leave_out_earlier_days()
        found: pl.DataFrame = tables.sql("FROM positions ORDER BY wallet, token_id").pl()
    if (found["net_shares"] != 0).any() and choice.window.end < reading.coverage.folder_time[-1].end:
        reading.note(
            "These positions are marked at today's prices and payouts, which were not known on "
            f"{show_day(choice.window.end)}. For P&L as it stood then, use `Reader.pnl`."
        )
    note_doubts(reading, found)
    return found


def by_token(reading: Reading, question: Question) -> pl.DataFrame:
    """The period's P&L for each wallet and token. For named wallets, with the part of it that is not realised."""
    choice = choose(reading, question, by_day=True)
    with period(reading, choice) as (tables, rows):
        found: pl.DataFrame = tables.sql(f"FROM {rows} ORDER BY wallet, token_id").pl()
        if choice.wallets is not None:
            found = _with_unrealised(found, *open_lots(reading, choice, tables))
    note_doubts(reading, found)
    if choice.wallets is not None:
        note_earlier_life(
            reading, by_ids(reading, found["market_id"].drop_nulls().unique().to_list(), ["market_id", "created_at"])
        )
    note_earlier_history(reading)
    return found


def by_market(tokens: pl.DataFrame) -> pl.DataFrame:
    """A market's outcomes together. Tokens of an unknown market go by their condition, or else stand alone."""
    splits = [name for name in ("realised_usd", "unrealised_usd") if name in tokens.columns]
    amounts = (pl.when(~pl.col(name).has_nulls()).then(pl.col(name).sum().round(9)) for name in ("pnl_usd", *splits))
    flags = pl.col("flag").drop_nulls().str.split("; ").explode().unique(maintain_order=True).str.join("; ")
    rows = tokens.group_by("wallet", POSITION, maintain_order=True).agg(
        pl.col("market_id", "condition_id").first(),
        *amounts,
        (exact_sum("bought_usd") + exact_sum("sold_usd")).round(6).alias("volume_usd"),
        exact_sum("fee_usd"),
        pl.col("resolved").any(),
        ((pl.col("net_shares") != 0) & ~pl.col("resolved")).any().alias("is_open"),
        pl.col("fees_known").all(),
        flags.replace("", None),
    )
    return rows.sort("wallet", "position").drop("position")


def by_day(reading: Reading, question: Question) -> pl.DataFrame:
    """One wallet's P&L since the start, at each UTC day's close."""
    choice = choose(reading, question, by_day=True)
    with period(reading, choice) as (tables, _):
        days: pl.DataFrame = tables.sql("FROM _pnl_by_day($wallet)", wallet=(choice.wallets or [""])[0]).pl()
    second = pl.col("date").dt.epoch("s")
    before = pl.col("pnl_usd").filter(second < choice.window.start).last().fill_null(0)
    return days.with_columns(pl.col("pnl_usd") - before).filter(second.is_between(*choice.window, closed="left"))


@contextmanager
def period(reading: Reading, choice: Choice) -> Iterator[tuple[views.Views, str]]:
    """A connection, and the SQL in it for the period's rows."""
    flows, coverage = views.flows_table(reading.coverage), reading.coverage
    rows = f"_pnl(DATE '{show_day(choice.window.start)}', DATE '{show_day(choice.window.end)}')"
    # What is held at the start comes from all the time before it.
    reading.note(
        *coverage.caveats(flows, choice.window), *coverage.caveats(flows, history := Span(0, choice.window.end))
    )
    if choice.wallets is not None or (choice.markets is not None and choice.markets.height <= _MOST_MARKETS_IN_MEMORY):
        with connect_for(reading, flows, reading.rows(flows, history, choice.where(flows), is_optional=True)) as tables:
            yield tables, rows
        return
    reading.note(*coverage.caveats(DAILY_CLOSE, history))
    with views.connect_frugally(coverage) as tables:
        tables.narrow_to_wallets()
        if choice.markets is not None:
            tables.register("chosen", choice.markets.select("market_id"))
        yield tables, rows if choice.markets is None else f"(FROM {rows} SEMI JOIN chosen USING (market_id))"


def note_doubts(reading: Reading, positions: pl.DataFrame) -> None:
    if unknown := positions.filter(~pl.col("fees_known")).height:
        reading.note(
            f"The fees of {unknown:,} positions are not known for sure: their trades were imported without fees, or "
            "the fee refunds of that time are not held. A run from a chain source fetches the refunds."
        )
    for flag, count in (
        positions["flag"].drop_nulls().str.split("; ").explode().drop_nulls().value_counts(sort=True).rows()
    ):
        reading.note(f"{count:,} position{'s are' if count > 1 else ' is'} flagged: {flag}.")
    if unpriced := positions["pnl_usd"].null_count():
        reading.note(f"{unpriced:,} positions have no price to be marked at, and are left out of any total.")
    if not positions["resolved"].all() and (lacking := reading.coverage.behind(RESOLUTIONS)):
        reading.note(
            f"The chain's resolutions are not held for {show_spans(lacking)}, so payouts are Gamma's, which can lag."
        )


def note_earlier_history(reading: Reading) -> None:
    coverage = reading.coverage
    if coverage.has_earlier_trades and not coverage.manifest.focus.markets:
        reading.note(
            f"The folder begins at {show_time(coverage.folder_time[0].start)} UTC. What a wallet held before then is "
            "not counted; `poly-pipeline sync --wallet ADDRESS -d ANOTHER_FOLDER` fetches its whole history."
        )


def _with_unrealised(tokens: pl.DataFrame, first: pl.DataFrame, last: pl.DataFrame) -> pl.DataFrame:
    """A lot's unrealised gain is its worth less its cost. A payout realises it, redeemed or not."""

    def gain(lots: pl.DataFrame, mark: str, is_settled: pl.Expr) -> pl.Series:
        joined = tokens.join(lots, on=["wallet", "token_id"], how="left", maintain_order="left")
        return joined.select((pl.col("lot") * pl.col(mark) - pl.col("cost")).fill_null(0) * ~is_settled).to_series()

    change = gain(last, "mark", pl.col("resolved")) - gain(first, "first_mark", pl.col("was_resolved"))
    return tokens.with_columns(unrealised_usd=change.round(9)).with_columns(
        realised_usd=(pl.col("pnl_usd") - pl.col("unrealised_usd")).round(9)
    )
