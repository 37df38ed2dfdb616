"""One wallet."""

import polars as pl

from poly_pipeline.answers import summaries
from poly_pipeline.answers.figures import holdings, market_data, payments, pnl, statement
from poly_pipeline.answers.figures.moves import of_trades, with_refunds
from poly_pipeline.answers.planning.lookup import wallet_address
from poly_pipeline.answers.planning.subjects import Choice, Question
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span, to_datetime
from poly_pipeline.base.text import dollars, percent
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.charts import BLUE, GREY, Chart
from poly_pipeline.explorer.page import Figure, Link, Page
from poly_pipeline.explorer.pages.leaderboard import pnl_title
from poly_pipeline.explorer.table import Table, tone_of
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.model.events.contracts import NO_WALLETS
from poly_pipeline.model.schema import TIME

_TERMS = {
    "opening_usd": "Opening",
    "bought_usd": "Bought",
    "sold_usd": "Sold",
    "cash_fee_usd": "Fees",
    "settled_usd": "Settled",
    "transferred_usd": "Transferred",
    "value_usd": "Value",
}


def build(page: Page, reading: Reading, visit: Visit) -> None:
    focus = reading.coverage.manifest.focus
    address = wallet_address(visit.named("wallet"), focus)
    page.title = naming.wallet_name(address, focus)
    page.details += [Link(address), Link("Profile on Polymarket", f"https://polymarket.com/profile/{address}")]
    if address in NO_WALLETS:
        raise PipelineError("That is one of Polymarket's own contracts, not a wallet.")
    tokens = pnl.by_token(reading, question := visit.question(wallet=address))
    choice = pnl.period_of(reading, question).choice
    if tokens.is_empty() and not focus.wallets:
        raise PipelineError(
            f"It has no position in what the folder holds for this choice. `poly-pipeline sync --wallet {address} -d "
            "ANOTHER_FOLDER` fetches its whole history. Polymarket trades through a proxy wallet, whose address is "
            "the one on the user's profile."
        )
    _add_totals(page, reading, choice, tokens)
    _add_curve(page, reading, question, choice.window)
    if focus.wallets and choice.markets is None and reading.basis == pnl.LEDGER:
        _add_statement(page, reading, question)
    _add_positions(page, reading, visit, summaries.wallet_rows(reading, tokens, None))
    with page.section("Activity") as section:
        columns = (
            *(table.TIME, naming.market(visit), table.text("Side", "side"), table.OUTCOME.minor),
            *(table.number("Shares", "shares").minor, table.price("Price", "price").minor),
            *(table.money("Fee", "fee_usd").minor, table.money("Cash", "cash_usd"), table.TRANSACTION),
        )
        section.table = Table(market_data.with_market(reading, _activity(reading, question)).reverse(), columns, 20)
    if focus.wallets and choice.markets is None:
        with page.section("Payments") as section:
            other = table.text("From or to", "counterparty").minor
            paid = (
                table.TIME,
                table.text("Kind", "kind", "name"),
                table.money("Amount", "usd"),
                other,
                table.TRANSACTION,
            )
            section.table = Table(payments.payments(reading, question).reverse(), paid)


def _add_totals(page: Page, reading: Reading, choice: Choice, tokens: pl.DataFrame) -> None:
    def total(*names: str) -> float:
        return float(sum(tokens[name].sum() for name in names))

    page.figures.append(Figure(pnl_title(reading), dollars(total("pnl_usd")), tone_of(total("pnl_usd"))))
    if (rewards := payments.rewards_if_known(reading, choice)) is not None:
        page.figures.append(Figure("Rewards, on top", dollars(float(rewards["rewards_usd"].sum()))))
    if reading.basis != pnl.NEW_TRADES:  # which knows only how the holdings changed
        page.figures.append(
            Figure("Open positions", dollars(float(tokens.filter(~pl.col("resolved"))["value_usd"].sum())))
        )
    won, ended = summaries.win_rate(tokens)
    page.figures += [
        Figure("Volume", dollars(total("bought_usd", "sold_usd"))),
        Figure("Markets won", f"{won:,} of {ended:,}" if ended else "none ended"),
    ]


def _add_curve(page: Page, reading: Reading, question: Question, window: Span) -> None:
    with page.section(pnl_title(reading) + " over time") as section:
        days, day = pnl.by_day(reading, question), pl.col("date").cast(TIME)
        start, end = map(to_datetime, window)
        opening = days.head(1).select(day.clip(start).alias("timestamp"), pnl_usd=pl.lit(0.0))
        closes = days.select(day.dt.offset_by("1d").clip(None, end).alias("timestamp"), "pnl_usd")
        section.chart = Chart("gains", pl.concat([opening, closes]).rename({"pnl_usd": pnl_title(reading)}))


def _add_statement(page: Page, reading: Reading, question: Question) -> None:
    with page.section("Statement", is_half=True) as section:
        days = statement.statement(reading, question, "day")
        account = statement.summed_up(days).row(0, named=True)
        page.figures.insert(0, Figure("Worth", dollars(account["closing_usd"])))
        section.lines = [
            Figure(line.title, dollars(line.usd), "part" * line.is_part) for line in statement.lines_of(account)
        ]
        section.lines.append(Figure("Time-weighted return", percent(account["time_weighted_return"])))
    if not section.refusal:
        with page.section("Worth against net deposits", is_half=True) as section:
            worth = statement.worth_by_day(days).rename({"worth_usd": "Worth", "net_deposits_usd": "Net deposits"})
            section.chart = Chart("lines", worth, (BLUE, GREY), list(map(dollars, worth.row(-1)[1:])))
            section.caption = "Net deposits include the opening worth and transferred shares."


def _add_positions(page: Page, reading: Reading, visit: Visit, rows: pl.DataFrame) -> None:
    """Each term has its sign, so that a row adds up to its P&L."""
    signed = rows.with_columns(pl.col(name) * sign + 0.0 for name, sign in summaries.TERMS.items())
    put_in = -pl.sum_horizontal(pl.col(name).clip(None, 0) for name in _TERMS)
    signed = signed.with_columns(pl.when(put_in > 0).then(pl.col("pnl_usd") / put_in).alias("return"))
    is_open = (pl.col("net_shares") != 0) & ~pl.col("resolved")
    held = (table.number("Shares", "net_shares"), table.price("Entry", "entry_price"), table.price("Price", "mark"))
    for title, some, own in (
        ("Open positions", signed.filter(is_open).sort("value_usd", descending=True, nulls_last=True), held),
        ("Closed positions", signed.filter(~is_open), held[1:2]),
    ):
        terms = (table.money(text, name) for name, text in _TERMS.items() if (some[name].round(2) != 0).any())
        columns = (
            *(naming.market(visit), table.OUTCOME, *(each.minor for each in (*own, *terms))),
            table.gain(pnl_title(reading), "pnl_usd"),
            table.number("Return", "return", "{:+,.0%}".format, is_gain=True).minor,
        )
        with page.section(title + ", from new trades alone" * (reading.basis == pnl.NEW_TRADES)) as section:
            section.table = Table(some, columns)
            section.caption = "Settled is cash from redemptions, merges and splits." * any(
                each.name == "settled_usd" for each in columns
            )


def _activity(reading: Reading, question: Question) -> pl.DataFrame:
    """Its trades, and with the ledger every other step."""
    trades = market_data.trades(reading, question).with_columns(side=pl.col("maker_direction").str.to_titlecase())
    if not reading.coverage.manifest.ledger:
        return trades.with_columns(of_trades(trades).select("shares", "cash_usd"))
    steps, place = with_refunds(holdings.activity(reading, question)), ["transaction_hash", "log_index", "kind"]
    fills = trades.with_columns(kind=pl.lit("trade")).select(*place, "side", "price")
    in_a_pool = pl.when(kind="pool trade").then(pl.col("volume_usd") / pl.col("shares").abs())
    return steps.join(fills, on=place, how="left", maintain_order="left").with_columns(
        pl.coalesce("side", pl.col("kind").str.to_titlecase()), pl.coalesce("price", in_a_pool)
    )
