"""A wallet's whole account for a period: what it was worth, and each thing that changed that."""

from collections.abc import Mapping
from datetime import date
from typing import Any, Literal, NamedTuple

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.carrying.books import as_wallet_days
from poly_pipeline.answers.carrying.codes import Codes
from poly_pipeline.answers.carrying.days import days_of_named_wallets
from poly_pipeline.answers.figures.payments import DEPOSIT, SWAP, UNCLEAR, WITHDRAWAL, all_payments
from poly_pipeline.answers.figures.pnl_notes import note_doubts
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import LEDGER
from poly_pipeline.answers.planning.cash_tables import payment_tables
from poly_pipeline.answers.planning.caveats import caveats
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.subjects import find_subjects
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import END_OF_TIME, Span, show_spans, to_datetime
from poly_pipeline.base.text import dollars
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.payers import REWARD_KINDS
from poly_pipeline.model.schema import DATE, DAY_OF_ROW, SECOND, TEXT, TIME, exact_sum, from_raw, to_raw

Period = Literal["day", "month"]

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
_GAIN = pl.col("pnl_usd") + pl.col("rewards_usd") + pl.col("swaps_usd")  # It is all that nobody put in or took out.
_PERIODS = {"day": "1d", "month": "1mo"}


class Line(NamedTuple):
    """One line of a statement as it is printed."""

    title: str
    usd: float
    is_part: bool = False  # It is a part of the line above, and is not added to the total again.
    is_estimate: bool = False

    @property
    def amount(self) -> str:
        """The dollars as they are printed."""
        return f"about {dollars(self.usd)}" if self.is_estimate else dollars(self.usd)


def require_all_cash(folder: Folder, question: Question) -> None:
    """Raise CannotKnow unless the folder has all of its wallets' payments, from their first."""
    coverage = folder.coverage
    wallets = find_subjects(folder, question).wallets
    if not folder.focus.wallets:
        raise CannotKnow(
            "A statement needs the wallet's deposits and withdrawals, which only a folder of its own has. "
            f"`poly-pipeline sync --wallet {wallets[0] if wallets else 'ADDRESS'} -d ANOTHER_FOLDER` fetches them."
        )
    if not wallets:
        raise PipelineError("A statement is of a wallet: name one.")
    for table in payment_tables(coverage):
        if why := coverage.why_absent(table):
            raise CannotKnow(why)
        end = min(coverage.end_of(table) or 0, folder.end, question.as_of or END_OF_TIME)
        if gaps := coverage.lacking(table, Span(0, end)):
            began_late = gaps[0].end <= coverage.folder_time[0].start
            cure = coverage.sync_for(None if began_late else gaps[0].end)
            raise CannotKnow(f"This folder cannot know the wallet's cash: it lacks {show_spans(gaps)}. {cure}")


@answer(Needs(more_tables=payment_tables, valuation="pnl", basis=LEDGER, precondition=require_all_cash))
def statement(session: Session, by: Period | None = None) -> pl.DataFrame:
    """Return one row for each wallet, or for each wallet and UTC day or month since its first."""
    if by not in (*_PERIODS, None):
        raise PipelineError(f"`by` is 'day' or 'month', not {by!r}.")
    plan, database = session.plan, session.database
    for table in payment_tables(session.folder.coverage):
        session.note(*caveats(session.folder.coverage, table, plan.history))
    paid = all_payments(session)
    held = _changes_in_holdings(session)
    first_steps = dict(database.relation("SELECT wallet, min(date) FROM _flows GROUP BY wallet").fetchall())
    accounts = [
        _account_by_day(
            wallet, held.filter(wallet=wallet), paid.filter(wallet=wallet), first_steps.get(wallet), plan.window
        )
        for wallet in dict.fromkeys(plan.wallets or ())
    ]
    days = pl.concat(accounts)
    note_doubts(session, database.frame("FROM _pnl"))
    _note_doubtful_cash(session, days, paid.filter(plan.window.start <= SECOND, kind=UNCLEAR))
    return sum_days(days, by)


def sum_days(days: pl.DataFrame, by: Period | None = None) -> pl.DataFrame:
    """Return a statement by day summed up by day, by month, or by default over its whole period."""
    returns = pl.col("time_weighted_return")
    period = pl.col("start").dt.truncate(_PERIODS[by]) if by else pl.lit(0)
    rows = days.group_by("wallet", period=period, maintain_order=True).agg(
        pl.col("start", "opening_usd", "first_day", "first_funder").first(),
        pl.col("end", "closing_usd", "cash_usd", "positions_usd").last(),
        *map(exact_sum, [*LINES, "fee_usd", *REWARDS]),
        time_weighted_return=pl.when(returns.count() > 0).then((1 + returns).product() - 1),
    )
    return rows.select(days.columns)


def lines_of(account: Mapping[str, Any], *, is_estimate: bool) -> list[Line]:
    """Return one row of a statement as lines to print. Each amount has its sign, and rare lines are left out at 0.

    `is_estimate` says that the P&L rests on sampled prices.
    """
    return [
        Line("Opening worth", account["opening_usd"]),
        Line("Deposits", account["deposits_usd"]),
        Line("Withdrawals", -account["withdrawals_usd"]),
        Line("Rewards and rebates", account["rewards_usd"]),
        *(Line(f"{kind}s", account[column], True) for column, kind in REWARDS.items() if account[column]),
        Line("P&L", account["pnl_usd"], is_estimate=is_estimate),
        Line("of which fees", -account["fee_usd"], True),
        *(Line(title, account[column]) for column, title in _RARE_LINES.items() if account[column]),
        Line("Closing worth", account["closing_usd"]),
        Line("in cash", account["cash_usd"], True),
        Line("in positions", account["positions_usd"], True),
    ]


def worth_by_day(days: pl.DataFrame) -> pl.DataFrame:
    """Return `worth_usd` and `net_deposits_usd` at the opening and at each day's end, from a statement by day.

    Net deposits include the opening worth.
    """
    if days["wallet"].n_unique() > 1:
        raise PipelineError("A plot is of one wallet: name it.")
    gains = _GAIN.cum_sum()
    opening = days.head(1).select(timestamp="start", worth_usd="opening_usd", net_deposits_usd="opening_usd")
    closes = days.select(
        timestamp="end", worth_usd="closing_usd", net_deposits_usd=(pl.col("closing_usd") - gains).round(6)
    )
    return pl.concat([opening, closes])


def _changes_in_holdings(session: Session) -> pl.DataFrame:
    """Return each wallet's changes by day, from trading and prices. A row with no date is all before the window."""
    wallets, start = Codes(), session.plan.window.start
    days = list(days_of_named_wallets(session, wallets))
    earlier = as_wallet_days([day for day in days if day.span.start < start], wallets)
    within = as_wallet_days([day for day in days if day.span.start >= start], wallets)
    return pl.concat([earlier.with_columns(date=pl.lit(None, DATE)), within]).select(
        *("wallet", "date", "cash_usd", "fee_usd", "transferred_usd", "pnl_usd"),
        value_usd=pl.col("pnl_usd") - pl.col("cash_usd") + pl.col("transferred_usd"),
    )


def _account_by_day(
    wallet: str, held: pl.DataFrame, paid: pl.DataFrame, first_step: date | None, window: Span
) -> pl.DataFrame:
    """Return one wallet's statement by day, from the changes in its holdings and from all its payments."""
    first_payment = paid.select(DAY_OF_ROW.min()).item()
    first_day = min((day for day in (first_step, first_payment) if day is not None), default=None)
    days = _days(held.drop("wallet"), paid, window, first_day)
    funders = paid.filter(kind=DEPOSIT)["counterparty"]
    return _with_returns(days, window).select(
        pl.lit(wallet, TEXT).alias("wallet"),
        pl.all(),
        first_day=pl.lit(first_day, DATE),
        first_funder=pl.lit(funders[0] if len(funders) else None, TEXT),
    )


def _days(held: pl.DataFrame, paid: pl.DataFrame, window: Span, first_day: date | None) -> pl.DataFrame:
    """Return each day's lines, and the worth at its start and its end.

    Until the last step, a row with no date sums up all that came before the window.
    """
    kinds = {**_PAID, **{column: [kind] for column, kind in REWARDS.items()}}
    lines = paid.select(
        pl.when(window.start <= SECOND).then(DAY_OF_ROW),
        *(
            pl.when(pl.col("kind").is_in(some)).then(pl.col("usd") * LINES.get(name, 1)).otherwise(0.0).alias(name)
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
    """Return the days with their start, their end and their return.

    Money that comes in is taken to be at work from its day's start, and money that goes out until its day's end.
    """
    at_work = pl.sum_horizontal("opening_usd", "deposits_usd", pl.col("transferred_usd", "unclear_usd").clip(0))
    day = pl.col("date").cast(TIME)
    return days.select(
        day.clip(to_datetime(window.start)).alias("start"),
        day.dt.offset_by("1d").clip(None, to_datetime(window.end)).alias("end"),
        *("opening_usd", *LINES, "closing_usd", "cash_usd", "positions_usd", "fee_usd", *REWARDS),
        time_weighted_return=pl.when(at_work > 0).then((_GAIN / at_work).clip(-1)),
    )


def _note_doubtful_cash(session: Session, days: pl.DataFrame, unclear: pl.DataFrame) -> None:
    """Add a note on all unclear payments together, and one if a wallet's cash ever falls below 0."""
    if unclear.height:
        usd = round(float(unclear["usd"].abs().sum()), 2)
        text = f"The logs do not tell what {unclear.height:,} of the payments were, of {dollars(usd)} in all."
        cure = session.folder.lake.command("sql \"FROM payments WHERE kind = 'unclear'\"") + " lists them."
        session.note(Note("unclear payments", text, cure, unclear.height, usd, is_warning=False))
    if (lowest := days.select(pl.min("cash_usd")).item()) < 0:
        text = f"A wallet's cash falls to {dollars(lowest)}, so a row of {CASH_TRANSFERS.name} is missing."
        session.note(
            Note("negative cash", text, f"{session.folder.lake.command('sync --scan')} reads every block.", usd=lowest)
        )
