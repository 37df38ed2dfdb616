"""A wallet's whole account for a period: what it was worth, and each thing that changed that."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any, Literal, NamedTuple

import polars as pl

from poly_pipeline.answers.figures import pnl
from poly_pipeline.answers.figures.payments import DEPOSIT, SWAP, UNCLEAR, WITHDRAWAL, payments
from poly_pipeline.answers.planning.subjects import Question, subjects
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.sql.cash_macros import payment_tables
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import Span, show_spans, to_datetime
from poly_pipeline.base.text import dollars
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.payers import REWARD_KINDS
from poly_pipeline.model.schema import DATE, DAY_OF_ROW, SECOND, TEXT, TIME, exact_sum, from_raw, to_raw

Step = Literal["day", "month"]

REWARDS = {f"{kind.replace(' ', '_')}s_usd": kind for kind in REWARD_KINDS}
# With the opening worth, these add up to the closing one, each with its sign.
LINES = {
    "deposits_usd": 1,
    "withdrawals_usd": -1,
    "rewards_usd": 1,
    "pnl_usd": 1,
    "transferred_usd": 1,
    "unclear_usd": 1,
    "swaps_usd": 1,
}
_PAID = {
    "deposits_usd": [DEPOSIT],
    "withdrawals_usd": [WITHDRAWAL],
    "unclear_usd": [UNCLEAR],
    "swaps_usd": [SWAP],
    "rewards_usd": REWARD_KINDS,
}
_RARE_LINES = {
    "transferred_usd": "Shares transferred",
    "unclear_usd": "Unclear payments",
    "swaps_usd": "Swaps of cash tokens",
}
_GAIN = pl.col("pnl_usd") + pl.col("rewards_usd") + pl.col("swaps_usd")  # all that nobody put in or took out
_STEPS = {"day": "1d", "month": "1mo"}


class Line(NamedTuple):
    title: str
    usd: float
    is_part: bool = False  # of the line above


def statement(reading: Reading, question: Question, by: Step | None = None) -> pl.DataFrame:
    """One row for each wallet, or for each wallet and UTC day or month since its first."""
    if by not in (*_STEPS, None):
        raise PipelineError(f"`by` is 'day' or 'month', not {by!r}.")
    if not reading.coverage.manifest.focus.wallets:
        wallet = next(iter(subjects(reading, question).wallets or ()), "ADDRESS")
        raise CannotKnow(
            "Only a folder of wallets has their deposits and withdrawals. "
            f"`poly-pipeline sync --wallet {wallet} -d ANOTHER_FOLDER` fetches them."
        )
    if not (wallets := subjects(reading, question).wallets):
        raise PipelineError("A statement is of a wallet: name one.")
    days = pl.concat(_of_wallet(reading, replace(question, wallet=each)) for each in dict.fromkeys(wallets))
    return summed_up(days, by)


def summed_up(days: pl.DataFrame, by: Step | None = None) -> pl.DataFrame:
    """From a statement by day."""
    returns = pl.col("time_weighted_return")
    step = pl.col("start").dt.truncate(_STEPS[by]) if by else pl.lit(0)
    rows = days.group_by("wallet", step=step, maintain_order=True).agg(
        pl.col("start", "opening_usd", "first_day", "first_funder").first(),
        pl.col("end", "closing_usd", "cash_usd", "positions_usd").last(),
        *map(exact_sum, [*LINES, "fee_usd", *REWARDS]),
        time_weighted_return=pl.when(returns.count() > 0).then((1 + returns).product() - 1),
    )
    return rows.select(days.columns)


def lines_of(account: Mapping[str, Any]) -> list[Line]:
    """One row of a statement, to be read from the top. Each amount has its sign, and rare ones are left out at 0."""
    return [
        Line("Opening worth", account["opening_usd"]),
        Line("Deposits", account["deposits_usd"]),
        Line("Withdrawals", -account["withdrawals_usd"]),
        Line("Rewards and rebates", account["rewards_usd"]),
        *(Line(f"{kind}s", account[column], True) for column, kind in REWARDS.items() if account[column]),
        Line("P&L", account["pnl_usd"]),
        Line("of which fees", -account["fee_usd"], True),
        *(Line(title, account[column]) for column, title in _RARE_LINES.items() if account[column]),
        Line("Closing worth", account["closing_usd"]),
        Line("in cash", account["cash_usd"], True),
        Line("in positions", account["positions_usd"], True),
    ]


def worth_by_day(days: pl.DataFrame) -> pl.DataFrame:
    """`worth_usd` and `net_deposits_usd` at each day's end, from the opening on. Those count the opening worth."""
    if days["wallet"].n_unique() > 1:
        raise PipelineError("A plot is of one wallet: name it.")
    gains = _GAIN.cum_sum()
    opening = days.head(1).select(timestamp="start", worth_usd="opening_usd", net_deposits_usd="opening_usd")
    closes = days.select(
        timestamp="end", worth_usd="closing_usd", net_deposits_usd=(pl.col("closing_usd") - gains).round(6)
    )
    return pl.concat([opening, closes])


def _of_wallet(reading: Reading, question: Question) -> pl.DataFrame:
    for table in payment_tables(reading.coverage):
        reading.depend_on(table, Span(0, 0))
        if gaps := reading.coverage.lacking(table, Span(0, reading.moment)):
            cure = reading.coverage.sync_for(
                None if gaps[0].end <= reading.coverage.folder_time[0].start else gaps[0].end
            )
            raise CannotKnow(f"This folder cannot know the wallet's cash: it lacks {show_spans(gaps)}. {cure}")
    period = pnl.period_of(reading, replace(question, basis=pnl.LEDGER))
    window, paid = period.choice.window, payments(reading, replace(question, start=None))
    with pnl.connected(period) as (tables, _):
        held = tables.sql("SELECT date, COLUMNS('_usd$')::DOUBLE FROM _days").pl()
        first_step = tables.sql("SELECT min(date) FROM _flows").pl().item()
        pnl.note_doubts(reading, tables.sql("FROM _pnl").pl())
    first_day = min(filter(None, [first_step, paid.select(DAY_OF_ROW.min()).item()]), default=None)
    days = _days(held, paid, window, first_day)
    _note_doubts(reading, days, paid.filter(window.start <= SECOND, kind=UNCLEAR))
    funders = paid.filter(kind=DEPOSIT)["counterparty"]
    return _with_returns(days, window).select(
        pl.lit(question.wallet, TEXT).alias("wallet"),
        pl.all(),
        first_day=pl.lit(first_day, DATE),
        first_funder=pl.lit(funders[0] if len(funders) else None, TEXT),
    )


def _days(held: pl.DataFrame, paid: pl.DataFrame, window: Span, first_day: date | None) -> pl.DataFrame:
    """Each day's lines, and the worth at its start and its end. A row with no date sums up all before the window."""
    kinds = {**_PAID, **{column: [kind] for column, kind in REWARDS.items()}}
    lines = paid.select(
        pl.when(window.start <= SECOND).then(DAY_OF_ROW),
        *(
            (pl.col("usd") * pl.col("kind").is_in(some) * LINES.get(name, 1)).alias(name)
            for name, some in kinds.items()
        ),
        cash_usd="usd",
    )
    last = to_datetime(window.end - 1).date()
    first = min(last, max(to_datetime(window.start).date(), first_day or last))
    every_day = pl.date_range(first, last, eager=True).to_frame("date")
    changes = pl.concat([every_day, held, lines], how="diagonal").group_by("date")
    amounts = [name for name in dict.fromkeys([*held.columns, *lines.columns]) if name != "date"]
    cash, positions = (to_raw(pl.col(name)).cum_sum() for name in ("cash_usd", "value_usd"))
    return (
        changes.agg(map(exact_sum, amounts))
        .sort("date")
        .with_columns(
            cash_usd=from_raw(cash), positions_usd=from_raw(positions), closing_usd=from_raw(cash + positions)
        )
        .with_columns(opening_usd=pl.col("closing_usd").shift(fill_value=0))
        .filter(pl.col("date") >= first)
    )


def _with_returns(days: pl.DataFrame, window: Span) -> pl.DataFrame:
    """What comes in is at work from its day's start, and what goes out until its end."""
    at_work = pl.sum_horizontal("opening_usd", "deposits_usd", pl.col("transferred_usd", "unclear_usd").clip(0))
    day = pl.col("date").cast(TIME)
    return days.select(
        day.clip(to_datetime(window.start)).alias("start"),
        day.dt.offset_by("1d").clip(None, to_datetime(window.end)).alias("end"),
        *("opening_usd", *LINES, "closing_usd", "cash_usd", "positions_usd", "fee_usd", *REWARDS),
        time_weighted_return=pl.when(at_work > 0).then((_GAIN / at_work).clip(-1)),
    )


def _note_doubts(reading: Reading, days: pl.DataFrame, unclear: pl.DataFrame) -> None:
    if unclear.height:
        usd = round(float(unclear["usd"].abs().sum()), 2)
        text = f"The logs do not tell what {unclear.height:,} of its payments were, of {dollars(usd)} in all."
        cure = reading.lake.command("sql \"FROM payments WHERE kind = 'unclear'\"") + " lists them."
        reading.note(Note("unclear payments", text, cure, unclear.height, usd, is_warning=False))
    if (lowest := days.select(pl.min("cash_usd")).item()) < 0:
        text = f"Its cash falls to {dollars(lowest)}, so a row of {CASH_TRANSFERS.name} is missing."
        reading.note(
            Note("negative cash", text, f"{reading.lake.command('sync --scan')} reads every block.", usd=lowest)
        )
