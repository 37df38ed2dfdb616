"""Making a folder ours, and taking in what poly_data left there."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

from poly_pipeline.errors import PipelineError
from poly_pipeline.polymarket.exchanges import V1
from poly_pipeline.polymarket.poly_data import MARKET_HEADER
from poly_pipeline.progress import Progress
from poly_pipeline.spans import show_time
from poly_pipeline.store import files
from poly_pipeline.store.csv_input import BadLine, CsvFile
from poly_pipeline.store.cursor import read_cursor
from poly_pipeline.store.lake import Lake, Manifest
from poly_pipeline.store.market_table import MarketTable
from poly_pipeline.store.parts import fills_table
from poly_pipeline.store.poly_data_rows import markets_of
from poly_pipeline.sync.importing import Imported, Tolerance, import_fills, keep_bad_lines, refuse_bad_lines

log = logging.getLogger(__name__)


def refuse_v2_folder(lake: Lake) -> None:
    fills = lake.root / "orderFilled.csv"
    has_v2_cursor = "last_block" in files.load_json(lake.root / "cursor_state.json")
    if not lake.exists() and (
        has_v2_cursor or (fills.exists() and lake.markets_csv.exists() and not lake.fills_csv.exists())
    ):
        raise PipelineError(
            f"{lake.root} is a poly_data v2 folder. v2 reads one of Polymarket's six exchanges, so its rows cannot "
            "count as complete, and nothing here was changed. Keep it as it is, set POLY_DATA_DIR to a new folder, and "
            "set POLY_START to the day of its first row: that time is then fetched from every exchange."
        )


def refuse_unusable_folder(lake: Lake) -> None:
    """Comes before the network, which can take minutes to fail."""
    refuse_v2_folder(lake)
    lake.root.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=lake.root).close()


def is_ours(lake: Lake) -> bool:
    """A folder that has no start yet may still be given poly_data's files."""
    manifest = lake.manifest()
    return manifest.adopted and manifest.start is not None


def awaits_adoption(lake: Lake) -> bool:
    return not is_ours(lake) and any(map(_has_content, (lake.fills_csv, lake.markets_csv)))


def adopt(
    lake: Lake, made_up: bool, tolerate: Tolerance = "torn_end", *, believe_cursor: bool = True
) -> Imported | None:
    """Safe to repeat, and to kill. The user's files are only read here; whoever changes one later backs it up.

    Returns what the folder's orderFilled.csv brought, if it was read just now.
    """
    if is_ours(lake):
        return None
    refuse_v2_folder(lake)
    with lake.lock("adoption"):
        with lake.committing():
            if not lake.exists():
                # Parts without a manifest mean that it was deleted, and the files around them are our own.
                start = next((part.start for part in fills_table(lake).parts()), None)
                lake.save_manifest(Manifest(made_up, start=start, anchor=start, adopted=start is not None))
        if is_ours(lake):
            return None
        if lake.cursor_file.exists() and lake.manifest().start is None:
            files.replace(kept := lake.backup_path(lake.cursor_file.name), lake.cursor_file.read_bytes())
            log.info("The cursor file that was here is kept in %s.", kept)
        for path in filter(_has_content, (lake.markets_csv, lake.missing_markets_csv)):
            _adopt_markets(lake, path, tolerate)
        found = import_fills(lake, lake.fills_csv, tolerate) if _has_content(lake.fills_csv) else None
        if found and found.span:
            log.info("Adopted %s fills of poly_data: %s counts as held, unverified.", f"{found.rows:,}", found.span)
        with lake.committing():
            lake.save_manifest(replace(_after_cursor(lake) if believe_cursor else lake.manifest(), adopted=True))
    return found


def _after_cursor(lake: Lake) -> Manifest:
    """With no rows to go by, the cursor file is believed, this once."""
    manifest, cursor = lake.manifest(), read_cursor(lake)
    if manifest.start is not None or cursor is None:
        return manifest
    start = cursor.last_timestamp + 1 if cursor.sticky_timestamp is None else cursor.sticky_timestamp
    log.info("The folder starts after the position in its cursor_state.json, at %s UTC.", show_time(start))
    return replace(manifest, start=start, anchor=start, after_id=cursor.last_id, exchanges=tuple(sorted(V1)))


def _adopt_markets(lake: Lake, path: Path, tolerate: Tolerance) -> None:
    file, table = CsvFile(path, MARKET_HEADER, multiline=True), MarketTable(lake)
    bad: list[BadLine] = []
    added = last_good_line = 0
    with Progress(f"Adopting {path.name}", "MB", path.stat().st_size / 1e6) as progress:
        for block in file.blocks(16 * 2**20):
            markets, bad_here = markets_of(block, looked_up=path == lake.missing_markets_csv)
            bad += bad_here
            last_good_line = block.rows["line"][-1] if block.rows.height else last_good_line
            refuse_bad_lines(path, bad, last_good_line, tolerate)
            added += table.upsert(markets, "adopted")
            progress.advance(file.bytes_read / 1e6 - progress.done)
    keep_bad_lines(lake, path, bad)
    log.info("Adopted %s markets from %s.", f"{added:,}", path.name)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0
