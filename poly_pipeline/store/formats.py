"""Reading what format version 1 stored. No fill is rewritten: old footers are translated as they are read."""

from typing import Any

from poly_pipeline.spans import DAY

FORMAT_VERSION = 2

# The state files that version 1 named otherwise. They are used under those names until a run renames them.
FORMER_STATE_FILES = {
    "order_filled.journal.json": "journal.json",
    "order_filled.verified.json": "verified.json",
    **{
        f"{name}.csv.offsets.json": f"{name}.csv.ledger.json"
        for name in ("orderFilled", "trades", "markets", "missing_markets")
    },
}
RETIRED_STATE_FILES = (
    *("token_keys", "relabel", "import", "unlabelled.tokens", "unlabelled.done.json", "missing_markets.done.json"),
    *("trades.inputs.json", "trades.labels.json"),
)


def current_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    return {"csv_start" if key == "anchor" else key: value for key, value in stored.items()}


def current_footer(footer: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Part` for a footer of any version."""
    if "format" in footer:
        return footer
    if "day" in footer:  # a daily table's
        return {"format": 1, "rows": footer["rows"], "start": footer["day"], "end": footer["day"] + DAY, "recipe": 1}
    if "start" not in footer:  # a bucket of markets'
        return {"format": 1, "rows": footer["rows"], "notes": footer}
    renamed = {"exchanges": "contracts", "ragged_start": "partial_start", "labels": "edition"}
    fields = {renamed.get(key, key): value for key, value in footer.items() if key != "unlabelled"} | {"format": 1}
    if footer["labels"]:  # a part of trades'
        made_from = footer["lineage"] + (f"+{footer['tail_rows']}" if footer["tail_rows"] else "")
        unlabelled = footer["unlabelled"]
        fields |= {"recipe": 1, "inputs": made_from, "notes": {"unlabelled": unlabelled, "awaited": unlabelled}}
    return fields
