"""All that is known of format version 1. No fill is rewritten: its footers are translated as they are read."""

from typing import Any, Protocol

from poly_pipeline.base.spans import DAY

# State files by their names of today and of then, and caches that have no successor.
RENAMED_STATE = {"order_filled.journal.json": "journal.json", "order_filled.verified.json": "verified.json"}
RETIRED_STATE = (
    *("token_keys", "relabel", "import", "unlabelled.tokens", "unlabelled.done.json", "missing_markets.done.json"),
    *("trades.inputs.json", "trades.labels.json", "*.csv.ledger.json"),
)
CHECKSUM_WITHOUT_FOOTER = b"poly-crc32"  # the label of a checksum that ends where the file's footer begins


class _Part(Protocol):
    @property
    def format_version(self) -> int: ...


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    return {"csv_start" if key == "anchor" else key: value for key, value in stored.items()}


def footer(stored: dict[str, Any]) -> dict[str, Any]:
    """As today's would be."""
    if "day" in stored:  # a daily table's
        return {"format": 1, "rows": stored["rows"], "start": stored["day"], "end": stored["day"] + DAY, "recipe": 1}
    if "start" not in stored:  # a bucket of markets'
        return {"format": 1, "rows": stored["rows"], "notes": stored}
    renamed = {"exchanges": "contracts", "ragged_start": "partial_start", "labels": "edition"}
    fields = {renamed.get(key, key): value for key, value in stored.items() if key != "unlabelled"} | {"format": 1}
    if stored["labels"]:  # a part of trades'
        made_from = stored["lineage"] + (f"+{stored['tail_rows']}" if stored["tail_rows"] else "")
        unlabelled = stored["unlabelled"]
        fields |= {"recipe": 1, "inputs": made_from, "notes": {"unlabelled": unlabelled, "awaited": unlabelled}}
    return fields


def lacks_columns(part: _Part) -> bool:
    """Its markets also have Gamma's wrong ids for a third or later outcome."""
    return part.format_version == 1


def claims_whole_days(part: _Part) -> bool:
    """A daily table's footer did not say which part of its day it holds."""
    return part.format_version == 1


def has_unchecked_footer(part: _Part) -> bool:
    """Each footer of fills was copied to a part of trades, so the two can be compared."""
    return part.format_version == 1


def ignores_refunds(part: _Part) -> bool:
    """Fees were summed as they were logged."""
    return part.format_version == 1
