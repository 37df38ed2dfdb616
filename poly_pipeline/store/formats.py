"""Reading what earlier format versions stored. No fill is rewritten: old footers are translated as they are read."""

import shutil
from pathlib import Path
from typing import Any

from poly_pipeline.spans import DAY
from poly_pipeline.store import files
from poly_pipeline.store.state import State, StateFile

FORMAT_VERSION = 3  # of a folder
PART_FORMAT = 2  # the version in which the Parquet files last changed

# State files had no checksum before version 3. Most are caches, which are made again; these are not.
RECORDS = (State.JOURNAL, State.VERIFIED)
_RECORDS_OF_VERSION_1 = {"order_filled.journal.json": "journal.json", "order_filled.verified.json": "verified.json"}
_CACHES_OF_VERSION_1 = (
    *("token_keys", "relabel", "import", "unlabelled.tokens", "unlabelled.done.json", "missing_markets.done.json"),
    *("trades.inputs.json", "trades.labels.json", "*.csv.ledger.json"),
)


class FormerRecord(StateFile):
    """One of RECORDS in a folder that has not been migrated, or only in part."""

    def __init__(self, path: Path) -> None:
        former = path.with_name(_RECORDS_OF_VERSION_1.get(path.name, path.name))
        super().__init__(former if former.exists() else path)

    def load(self) -> dict[str, Any]:
        return files.load_json(self.path) if self.load_bytes() is None else super().load()


def migrate_state(folder: Path, version: int) -> None:
    """Safe to repeat after a kill."""
    if version == 1:
        for name, former in _RECORDS_OF_VERSION_1.items():
            if (folder / former).exists():
                files.move(folder / former, folder / name)
        for path in [path for pattern in _CACHES_OF_VERSION_1 for path in folder.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else files.remove(path)
    for path in [path for kind in RECORDS for path in folder.glob(kind.name_for("*"))]:
        StateFile(path).save(FormerRecord(path).load())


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
