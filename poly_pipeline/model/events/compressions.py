"""Compressions: a combo sheds its resolved legs."""

from poly_pipeline.model.events.contracts import MODULES
from poly_pipeline.model.events.event import Event, Log, event_table
from poly_pipeline.model.events.words import digits, value, wide
from poly_pipeline.model.schema import TEXT, WIDE

COMPRESSIONS = event_table(
    "compressions",
    "One row per combo position that became a shorter combo, cash, or both.",
    ("actor", TEXT, "Who called the module."),
    ("recipient", TEXT, "Who got the result. Null before block 93,452,332."),
    ("token_id", TEXT, "The old token."),
    ("new_token_id", TEXT, "The new token."),
    ("amount", WIDE, "Old shares, in millionths."),
    ("new_amount", WIDE, "New shares, in millionths."),
    ("cash", WIDE, "Dollars paid out, in millionths."),
)

_COLUMNS = {
    "actor": value("actor"),
    "token_id": digits("old"),
    "new_token_id": digits("new"),
    **{name: wide(name) for name in ("amount", "new_amount", "cash")},
}
_TOKENS, _AMOUNTS = "address* actor, uint256* old, uint256* new", "uint256 amount, uint256 new_amount, uint256 cash"

COMPRESSED = Event(
    COMPRESSIONS,
    (
        Log(MODULES, f"Compressed({_TOKENS}, {_AMOUNTS})", _COLUMNS),
        Log(
            MODULES,
            f"Compressed({_TOKENS}, address recipient, {_AMOUNTS})",
            {**_COLUMNS, "recipient": value("recipient")},
        ),
    ),
    is_ledger=True,
)
