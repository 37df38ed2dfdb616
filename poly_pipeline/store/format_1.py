"""All that is known of stored format 1. Only `formats` imports this module.

No fill is rewritten. The footers and the manifest are translated as they are read.
"""

from typing import Any

from poly_pipeline.base.spans import DAY

VERSION = 1

# For each state file that was renamed, today's name and the name that it had.
RENAMED_STATE = {"order_filled.journal.json": "journal.json", "order_filled.verified.json": "verified.json"}
# Globs of the caches that have no successor.
RETIRED_STATE = (
    "token_keys",
    "relabel",
    "import",
    "unlabelled.tokens",
    "unlabelled.done.json",
    "missing_markets.done.json",
    "trades.inputs.json",
    "trades.labels.json",
    "*.csv.ledger.json",
)
CHECKSUM_WITHOUT_FOOTER = b"poly-crc32"  # the label of a checksum that ends where the file's footer begins


def wrote_footer(stored: dict[str, Any]) -> bool:
    """Return whether a part's footer is of this format, the only one whose footers did not name their format."""
    return "format" not in stored


def translate_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest with today's keys. That of a later format comes back unchanged."""
    return {"csv_start" if key == "anchor" else key: value for key, value in stored.items()}


def translate_footer(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the footer with today's keys."""
    if "day" in stored:  # The file belongs to a daily table.
        day = stored["day"]
        return {"format": VERSION, "rows": stored["rows"], "start": day, "end": day + DAY, "recipe": 1}
    if "start" not in stored:  # The file is a bucket of markets.
        return {"format": VERSION, "rows": stored["rows"], "notes": stored}
    renamed = {"exchanges": "contracts", "ragged_start": "partial_start", "labels": "edition"}
    fields = {renamed.get(key, key): value for key, value in stored.items() if key != "unlabelled"}
    fields["format"] = VERSION
    if stored["labels"]:  # The file is a part of trades, and not of fills.
        made_from = stored["lineage"]
        if stored["tail_rows"]:
            made_from += f"+{stored['tail_rows']}"
        unlabelled = stored["unlabelled"]
        fields |= {"recipe": 1, "inputs": made_from, "notes": {"unlabelled": unlabelled, "awaited": unlabelled}}
    return fields
