"""Migrations: Conditional Tokens shares become shares of their Protocol V2 twin."""

from poly_pipeline.model.events.contracts import MODULES
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import digits, value, wide
from poly_pipeline.model.schema import INTEGER, TEXT, WIDE

MIGRATIONS = event_table(
    "migrations",
    "One row per position moved to Protocol V2.",
    ("wallet", TEXT, "Whose it is."),
    ("condition_id", TEXT, "The twin's condition."),
    ("token_id", TEXT, "The twin's token."),
    ("outcome_index", INTEGER, "0 for the first outcome."),
    ("amount", WIDE, "Shares, in millionths."),
)

MIGRATION = Log(
    MODULES,
    "PositionMigrated(address* wallet, bytes31* condition, uint256* position, uint256 outcome, uint256 amount)",
    {
        "wallet": value("wallet"),
        "condition_id": value("condition"),
        "token_id": digits("position"),
        "outcome_index": value("outcome"),
        "amount": wide("amount"),
    },
)
MIGRATED = Event(MIGRATIONS, (MIGRATION,), is_ledger=True)
