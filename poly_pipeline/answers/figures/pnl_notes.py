"""The notes that say how far a P&L can be trusted, each with the dollars at stake."""

import polars as pl

from poly_pipeline.answers.session import Session
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import Span, show_spans
from poly_pipeline.base.text import dollars, estimate, plural
from poly_pipeline.model.events.resolutions import RESOLUTIONS

# A position whose flag begins with one of these may have a wrong P&L. Other flags only say how it was valued.
_DOUBTFUL_FLAGS = ("stale price", "negative balance", "unclear steps")
_FLAGS_IN_WORDS = {
    "combo whose payout is not known": "a combo's payout is not known, so it counts at its last price",
    "market not known": "the market is not known",
    "no price yet": "the market has no price yet",
    "transfers, valued at the price of their time": "shares came or went by transfer, and count at their price then",
    "stale price, of its own last trade": "the price is of the wallet's own last trade, and may be stale",
    "negative balance, so a log is missing": "the balance is negative, so a transfer is missing from the folder",
    "liquidity, which counts only once it is removed": "liquidity in a pool counts as a cost until it is removed",
}
# The kind of the note that makes a P&L an estimate. Its `usd` is how far the P&L can be off.
ESTIMATE = "sampled prices"
_TRADED, _WORTH = pl.col("bought_usd") + pl.col("sold_usd"), pl.col("value_usd").abs()


def note_doubts(session: Session, positions: pl.DataFrame) -> None:
    """Add a note for each reason to doubt the P&L of these positions, which are rows of the view `_pnl`."""
    count, usd = _at_stake(positions.filter(~pl.col("fees_known")), _TRADED)
    if count:
        text = (
            f"The fees of {plural(count, 'position')}, with {dollars(usd)} of trades, are not known: they were "
            "imported without, or may have refunds."
        )
        session.note(
            Note("unknown fees", text, "A sync from SQD, HyperSync or a node fetches the refunds.", count, usd)
        )
    for flag in sorted(set(positions["flag"].drop_nulls().str.split("; ").explode().drop_nulls())):
        count, usd = _at_stake(positions.filter(pl.col("flag").str.contains(flag, literal=True)), _WORTH)
        remark = _FLAGS_IN_WORDS.get(flag, f"there were {flag}")
        text = f"In {plural(count, 'position')}, now worth {dollars(usd)}, {remark}."
        session.note(Note(flag, text, "", count, usd, is_warning=flag.startswith(_DOUBTFUL_FLAGS)))
    count, usd = _at_stake(positions.filter(pl.col("pnl_usd").is_null()), _TRADED)
    if count:
        text = (
            f"No price is known for {plural(count, 'position')}, with {dollars(usd)} of trades, so any total leaves "
            "them out."
        )
        session.note(Note("no price", text, "", count, usd))
    note_estimate(session, positions)
    count, usd = _at_stake(positions.filter(~pl.col("resolved"), pl.col("net_shares") != 0), _WORTH)
    _note_late_resolutions(session, plural(count, "position"), count, usd)


def note_doubtful_wallets(session: Session, wallets: pl.DataFrame) -> None:
    """Add the notes on these wallets' totals, which have the columns `pnl_usd`, `open_usd` and `doubts`."""
    count, usd = _at_stake(wallets.filter(pl.col("doubts") > 0), pl.col("pnl_usd").abs())
    if count:
        text = f"{count:,} of these wallets, with {dollars(usd)} of P&L, have positions in doubt."
        session.note(Note("flagged", text, "`poly-pipeline wallet ADDRESS` says why.", count, usd))
    count, usd = _at_stake(wallets.filter(pl.col("open_usd") != 0), pl.col("open_usd").abs())
    _note_late_resolutions(session, f"the positions of {plural(count, 'wallet')}", count, usd)


def _note_late_resolutions(session: Session, what: str, count: int, usd: float) -> None:
    """Add a note if some open positions, worth these dollars, may have ended where resolutions are not held."""
    if count and (lacking := session.folder.coverage.behind(RESOLUTIONS, Span(0, session.plan.moment))):
        text = (
            f"This folder lacks the chain's resolutions for {show_spans(lacking)}, and Polymarket's API can lag: "
            f"{what}, worth {dollars(usd)}, may have ended."
        )
        session.note(Note("no resolutions", text, "", count, usd))


def note_estimate(session: Session, rows: pl.DataFrame) -> None:
    """Add a note that says how far the total `pnl_usd` of these wallets' rows can be off, if it rests on samples.

    A folder of wallets uses sampled prices, since it lacks other people's trades. The rule is in margins.sql.
    """
    if not session.folder.focus.wallets:
        return
    margins = session.database.frame("FROM _margins").join(rows.select("wallet"), on="wallet", how="semi")
    count, margin = _at_stake(margins, pl.col("margin_usd"))
    if count:
        text = (
            f"The P&L is {estimate(float(rows['pnl_usd'].sum()), margin)}, since {plural(count, 'position')} had to be "
            "valued from Polymarket's price history, which has only a price every so often."
        )
        session.note(Note(ESTIMATE, text, "", count, margin, is_warning=False))


def margin_of(notes: list[Note]) -> float | None:
    """Return how far the P&L of an answer with these notes can be off, or None if it is no estimate."""
    return next((note.usd for note in notes if note.kind == ESTIMATE), None)


def _at_stake(rows: pl.DataFrame, usd: pl.Expr) -> tuple[int, float]:
    """Return the number of rows, and the sum of their dollars to the cent."""
    return rows.height, round(rows.select(usd.sum()).item(), 2)
