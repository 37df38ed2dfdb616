"""Positions and P&L. The sums and the marks are in sql/pnl.sql."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.figures.average_cost import open_lots
from poly_pipeline.answers.planning.completeness import missing_life, require_whole_life
from poly_pipeline.answers.planning.snapshots import newest_snapshot
from poly_pipeline.answers.planning.subjects import Choice, Question, choose
from poly_pipeline.answers.scanning.daily_rows import Pieces
from poly_pipeline.answers.scanning.scan import Reading, Where
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.macros import Scene, flows_table
from poly_pipeline.answers.valuing import connect_for
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import Span, show_spans
from poly_pipeline.base.text import dollars
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.schema import exact_sum
from poly_pipeline.model.tables.activity import ACTIVITY, VALUED_AT_THEIR_PRICE
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS

LEDGER, TRADES, NEW_TRADES = "ledger", "trades", "new_trades"
BASES = {
    LEDGER: "the change in worth of everything held",
    TRADES: "the change in worth of shares that were bought or sold on the order book, without splits, merges, "
    "transfers or pool trades",
    NEW_TRADES: "only what the period's own trades have gained by its end",
}
BEST_KNOWN = "best known"  # in place of a basis: the default, or else new_trades
POSITION = pl.coalesce("market_id", "condition_id", "token_id").alias("position")
_MOST_MARKETS_IN_MEMORY = 2_000
DOUBTFUL_FLAGS = ("stale price", "negative balance", "unclear steps")


class Period(NamedTuple):
    choice: Choice
    scene: Scene


def period_of(reading: Reading, question: Question) -> Period:
    """Settles the basis, and refuses one that the folder cannot know."""
    if question.basis not in (*BASES, BEST_KNOWN, None):
        raise PipelineError(f"`basis` is one of {', '.join(BASES)}, and not {question.basis!r}.")
    usual = LEDGER if flows_table(reading.coverage) is BALANCE_CHANGES else TRADES
    basis = question.basis if question.basis in BASES else usual
    flows = BALANCE_CHANGES if basis == LEDGER else WALLET_FLOWS
    reading.depend_on(DAILY_CLOSE, Span(0, 0))
    choice = choose(reading, question, flows)
    if question.basis == BEST_KNOWN and (cause := missing_life(reading, flows, choice.window, choice.markets)):
        reading.note(Note("basis", f"The folder cannot know earlier holdings: {cause[0]}.", cause[1], is_warning=False))
        return period_of(reading, replace(question, basis=NEW_TRADES))
    if basis != NEW_TRADES:
        instead = f'`basis="{NEW_TRADES}"` gives {BASES[NEW_TRADES]}. For the whole P&L:'
        require_whole_life(reading, flows, choice.window, choice.markets, "what was held before", instead)
        reading.depend_on(flows, Span(0, choice.window.end))
    reading.basis = basis
    return Period(choice, Scene(reading, flows, choice.window, has_opening=basis != NEW_TRADES))


def pnl_column(reading: Reading) -> str:
    """A figure that means something else has another name."""
    return "new_trades_pnl_usd" if reading.basis == NEW_TRADES else "pnl_usd"


def positions(reading: Reading, question: Question) -> pl.DataFrame:
    """From the flows of the window alone, marked at its end."""
    flows = flows_table(reading.coverage)
    reading.depend_on(DAILY_CLOSE, Span(0, 0))
    choice = choose(reading, question, flows)
    with _from_rows(Period(choice, Scene(reading, flows, choice.window, has_opening=False))) as tables:
        found: pl.DataFrame = tables.sql("SELECT * EXCLUDE (complete) FROM positions ORDER BY wallet, token_id").pl()
    note_doubts(reading, found)
    return found


def by_token(reading: Reading, question: Question) -> pl.DataFrame:
    """The period's P&L for each wallet and token. For named wallets, with the part of it that is not realised."""
    period = period_of(reading, question)
    with connected(period) as (tables, rows):
        found: pl.DataFrame = tables.sql(f"FROM {rows} ORDER BY wallet, token_id").pl()
        if period.choice.wallets is not None:
            found = _with_lots(found, *open_lots(period.scene, period.choice, tables))
    note_doubts(reading, found)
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
    """The chosen wallets' P&L since the start, at each UTC day's close."""
    with _from_rows(period_of(reading, question)) as tables:
        days: pl.DataFrame = tables.sql("FROM _pnl_by_day").pl()
    return days


@contextmanager
def connected(period: Period) -> Iterator[tuple[views.Views, str]]:
    """A connection, and the SQL in it for the period's rows."""
    markets, wallets = period.choice.markets, period.choice.wallets
    if wallets is not None or (markets is not None and markets.height <= _MOST_MARKETS_IN_MEMORY):
        with _from_rows(period) as tables:
            yield tables, "_pnl"
        return
    scene = period.scene
    snapshot = newest_snapshot(scene.reading.coverage, scene.flows, scene.period.start) if scene.has_opening else None
    with views.connect_frugally(replace(scene, snapshot=snapshot)) as tables:
        tables.narrow_to_wallets()
        if markets is not None:
            tables.register("chosen", markets.select("market_id"))
        yield tables, "_pnl" if markets is None else "(FROM _pnl SEMI JOIN chosen USING (market_id))"


def note_doubts(reading: Reading, positions: pl.DataFrame) -> None:
    def note(
        kind: str, rows: pl.DataFrame, text: str, usd: pl.Expr, cure: str = "", *, is_warning: bool = True
    ) -> None:
        if rows.height:
            at_stake = round(rows.select(usd.sum()).item(), 2)
            count = f"{rows.height:,} position{'s' * (rows.height > 1)}"
            said = text.format(count=count, usd=dollars(at_stake))
            reading.note(Note(kind, said, cure, rows.height, at_stake, is_warning))

    traded, worth = pl.col("bought_usd") + pl.col("sold_usd"), pl.col("value_usd").abs()
    unknown = (
        "The fees of {count}, with {usd} of trades, are not known: they were imported without, or may have refunds."
    )
    note(
        "unknown fees",
        positions.filter(~pl.col("fees_known")),
        unknown,
        traded,
        "A run from a chain source fetches the refunds.",
    )
    for flag in sorted(set(positions["flag"].drop_nulls().str.split("; ").explode().drop_nulls())):
        flagged = positions.filter(pl.col("flag").str.contains(flag, literal=True))
        note(
            flag,
            flagged,
            f"Flagged in {{count}}, worth {{usd}}: {flag}.",
            worth,
            is_warning=flag.startswith(DOUBTFUL_FLAGS),
        )
    unpriced = "No price is known for {count}, with {usd} of trades, so any total leaves them out."
    note("no price", positions.filter(pl.col("pnl_usd").is_null()), unpriced, traded)
    sampled = positions.filter(pl.col("mark_source").is_in(["price history", "gamma"]), pl.col("net_shares") != 0)
    if sampled.height:
        oldest = f"{min(sampled['marked_at']):%Y-%m-%d %H:%M} UTC"
        text = f"Polymarket's sampled prices, from {oldest} on, mark {{count}}, worth {{usd}}. That P&L is approximate."
        note("sampled prices", sampled, text, worth, is_warning=False)
    if lacking := reading.coverage.behind(RESOLUTIONS, Span(0, reading.moment)):
        text = f"The chain's resolutions are not held for {show_spans(lacking)}, and Gamma's can lag: "
        text += "{count}, worth {usd}, may have ended."
        note("no resolutions", positions.filter(~pl.col("resolved"), pl.col("net_shares") != 0), text, worth)


@contextmanager
def _from_rows(period: Period) -> Iterator[views.Views]:
    choice, scene = period
    reading, history = scene.reading, Span(0 if scene.has_opening else choice.window.start, choice.window.end)
    flows = Pieces(reading, scene.flows, history, [choice.window.start]).rows(choice.where(scene.flows))
    transfers = _transfers_among(reading, flows, history) if scene.flows is BALANCE_CHANGES else None
    with connect_for(scene, scene.flows, flows, transfers) as tables:
        yield tables


def _transfers_among(reading: Reading, flows: pl.DataFrame, history: Span) -> pl.DataFrame:
    """Return the rows of activity that are to be valued and, in a folder of wallets, the trades of those days."""
    moved = flows.filter(pl.col("transfers") > 0)
    wanted: list[Where] = [
        {"wallet": moved["wallet"].unique(), "token_id": moved["token_id"].unique(), "kind": VALUED_AT_THEIR_PRICE}
    ]
    if reading.coverage.manifest.focus.wallets:
        wanted.append({"condition_id": moved["condition_id"].unique(), "kind": ["trade"]})
    days, found = set(moved["date"].dt.epoch("s")), [ACTIVITY.empty()]
    for where in wanted:
        parts = [part for part in reading.parts(ACTIVITY, history, where) if part.day in days]
        found.append(reading.rows(ACTIVITY, history, where, is_optional=True, among=parts))
    return pl.concat(found)


def _with_lots(tokens: pl.DataFrame, first: pl.DataFrame, last: pl.DataFrame) -> pl.DataFrame:
    """A lot's unrealised gain is its worth less its cost. A payout realises it, redeemed or not."""

    def beside(lots: pl.DataFrame) -> pl.DataFrame:
        return tokens.join(lots, on=["wallet", "token_id"], how="left", maintain_order="left")

    def gain(lots: pl.DataFrame, mark: str, is_settled: pl.Expr) -> pl.Series:
        return (
            beside(lots).select((pl.col("lot") * pl.col(mark) - pl.col("cost")).fill_null(0) * ~is_settled).to_series()
        )

    change = gain(last, "mark", pl.col("resolved")) - gain(first, "first_mark", pl.col("was_resolved"))
    return tokens.with_columns(beside(last)["entry_price"], unrealised_usd=change.round(9)).with_columns(
        realised_usd=(pl.col("pnl_usd") - pl.col("unrealised_usd")).round(9)
    )
