"""The tables that hold a folder's rewards and payments. Which they are depends on the kind of folder."""

from poly_pipeline.base.notes import Note
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.events.reward_transfers import REWARD_TRANSFERS
from poly_pipeline.model.events.sponsored_rewards import SPONSORED_REWARDS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.store.coverage.folder import Coverage

REWARDS_ONLY = Note(
    "rewards only",
    "A folder of everyone has only rewards and rebates.",
    "`poly-pipeline sync --wallet ADDRESS -d ANOTHER_FOLDER` fetches a wallet's deposits and withdrawals.",
    is_warning=False,
)


def reward_tables(coverage: Coverage) -> tuple[Table, ...]:
    """Return the tables from which rewards and rebates are found."""
    if coverage.manifest.focus.wallets:
        return SPONSORED_REWARDS, CASH_TRANSFERS
    return SPONSORED_REWARDS, REWARD_TRANSFERS


def payment_tables(coverage: Coverage) -> tuple[Table, ...]:
    """Return the tables from which all payments are found. A deposit is cash that no activity explains."""
    if coverage.manifest.focus.wallets:
        return *reward_tables(coverage), ACTIVITY
    return reward_tables(coverage)
