"""The bases of P&L: what each counts, and from which table."""

from typing import NamedTuple

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store.coverage.folder import Coverage

LEDGER, TRADES, NEW_TRADES = "ledger", "trades", "new_trades"


class Basis(NamedTuple):
    """What a P&L counts: as a short sentence, and as a phrase that defines it."""

    in_short: str
    meaning: str


BASES = {
    LEDGER: Basis("P&L counts every trade, transfer and payout", "the change in worth of all that a wallet owns"),
    TRADES: Basis(
        "P&L counts order-book trades, and no transfers",
        "the change in worth of shares that were bought or sold on the order book, without splits, merges, transfers "
        "or pool trades",
    ),
    NEW_TRADES: Basis(
        "P&L leaves out shares that were bought earlier",
        "the gain on the period's own trades, leaving out all shares that were bought earlier",
    ),
}


def default_flows(coverage: Coverage) -> Table:
    """Return the fullest table of flows that the folder has: the ledger's where that is kept, else the fills'."""
    if coverage.manifest.ledger and coverage.parts(BALANCE_CHANGES):
        return BALANCE_CHANGES
    return WALLET_FLOWS


def flows_of_pnl(coverage: Coverage) -> Table:
    """Return the table from which P&L is computed by default.

    With opening positions that is `wallet_flows`, even beside a ledger, since they are summed from fills alone.
    """
    return WALLET_FLOWS if coverage.opening else default_flows(coverage)


def first_choice_of_basis(coverage: Coverage, asked: str | None) -> str:
    """Return the basis that was asked for, or else the folder's default."""
    if asked in BASES:
        return asked
    if asked is not None:
        raise PipelineError(f"`basis` is one of {', '.join(BASES)}, and not {asked!r}.")
    return LEDGER if flows_of_pnl(coverage) is BALANCE_CHANGES else TRADES


def flows_of(basis: str) -> Table:
    """Return the table of wallets' daily changes in shares and cash that this basis counts."""
    return BALANCE_CHANGES if basis == LEDGER else WALLET_FLOWS


def pnl_column(basis: str | None) -> str:
    """Return the name of the P&L column. The P&L of new trades is another figure, and so has another name."""
    return "new_trades_pnl_usd" if basis == NEW_TRADES else "pnl_usd"


def pnl_title(basis: str | None) -> str:
    """Return the heading of the P&L, as `pnl_column` returns its name."""
    return "P&L of new trades" if basis == NEW_TRADES else "P&L"
