"""Making a folder ours, and taking in what poly_data left there or in an archive of it."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span, show_spans, show_time
from poly_pipeline.model.events.contracts import V1
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.focus import Focus
from poly_pipeline.pipeline.imports.csv_files import Imported, Tolerance, import_fills, import_markets
from poly_pipeline.pipeline.imports.csv_input import CsvFile
from poly_pipeline.pipeline.imports.unpacking import read_member
from poly_pipeline.pipeline.poly_data.cursor import Cursor, read_cursor
from poly_pipeline.pipeline.poly_data.focus_file import OWN_ROWS, FileFocus, focus_beside, parse_focus_file, take_on
from poly_pipeline.pipeline.poly_data.folder import (
    CURSOR_FILE,
    FILLS_FILE,
    FOCUS_FILE,
    MARKETS_FILE,
    MISSING_MARKETS_FILE,
    V2_REFUSAL,
    refuse_wrong_folder,
)
from poly_pipeline.pipeline.poly_data.formats import FILL_HEADER, MARKET_HEADER
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import held
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)


def is_ours(lake: Lake) -> bool:
    """A folder that has no start yet may still be given poly_data's files."""
    manifest = lake.manifest()
    return manifest.adopted and manifest.start is not None


def awaits_adoption(lake: Lake) -> bool:
    return not is_ours(lake) and any(_has_content(lake.root / name) for name in (FILLS_FILE, MARKETS_FILE))


def adopt(
    lake: Lake, made_up: bool, tolerate: Tolerance = "torn_end", *, believe_cursor: bool = True
) -> Imported | None:
    """Safe to repeat, and to kill. The user's files are only read here; whoever changes one later backs it up.

    Returns what the folder's orderFilled.csv brought, if it was read just now.
    """
    lake.migrate()
    if is_ours(lake):
        return None
    refuse_wrong_folder(lake)
    with lake.lock("adoption"):
        if not lake.exists():
            lake.change_manifest(lambda _: _found_again(lake, made_up))
        if is_ours(lake):
            return None
        if (cursor_file := lake.root / CURSOR_FILE).exists() and lake.manifest().start is None:
            files.replace(kept := lake.backup_path(cursor_file.name), cursor_file.read_bytes())
            log.info("The cursor file that was here is kept in %s.", kept)
        import_market_files(lake, lake.root, tolerate)
        fills = lake.root / FILLS_FILE
        take_on(lake, focus_beside(fills).focus, str(fills))
        found = import_fills(lake, CsvFile(fills, FILL_HEADER), tolerate) if _has_content(fills) else None
        if found and found.spans:
            log.info(
                "Adopted %s fills of poly_data: %s counts as held, unverified.",
                f"{found.rows:,}",
                show_spans(found.spans),
            )
        lake.change_manifest(partial(_adopted, read_cursor(lake) if believe_cursor else None))
    return found


def import_market_files(lake: Lake, folder: Path, tolerate: Tolerance) -> None:
    for name in (MARKETS_FILE, MISSING_MARKETS_FILE):
        if _has_content(folder / name):
            file = CsvFile(folder / name, MARKET_HEADER, multiline=True)
            import_markets(lake, file, tolerate, looked_up=name == MISSING_MARKETS_FILE)


class PolyDataArchive:
    """A tar archive of a poly_data folder."""

    def __init__(self, path: Path, members: list[str]) -> None:
        def named(file: Path) -> list[str]:
            return [member for member in members if PurePosixPath(member).name == file.name]

        if len(fills := named(FILLS_FILE)) != 1:
            raise PipelineError(f"{path} must hold one {FILLS_FILE.name}, and it holds {len(fills)}.")
        if named(CURSOR_FILE) and PurePosixPath(fills[0]).parent.name != FILLS_FILE.parent.name:
            raise PipelineError(V2_REFUSAL.format(path))
        self.fills = CsvFile(path, FILL_HEADER, fills[0])
        beside = PurePosixPath(fills[0]).with_name(FOCUS_FILE.name)
        self.focus = FileFocus()
        for member in (member for member in members if PurePosixPath(member) == beside):
            self.focus = parse_focus_file(read_member(path, member), f"{member} in {path}")
        self._markets = [
            CsvFile(path, MARKET_HEADER, member, multiline=True)
            for file in (MARKETS_FILE, MISSING_MARKETS_FILE)
            for member in named(file)
        ]

    def import_markets(self, lake: Lake, tolerate: Tolerance) -> None:
        for file in self._markets:
            import_markets(lake, file, tolerate, looked_up=file.name == MISSING_MARKETS_FILE.name)


def _found_again(lake: Lake, made_up: bool) -> Manifest:
    """Parts without a manifest mean that it was deleted, and that the files around them are our own.

    The start is that of the range which the cursor ends, or else of the newest: older ones were one-off windows.
    """
    parts, cursor = StoredTable(lake, ORDER_FILLED).parts(), read_cursor(lake)
    holding, focus = held(parts), _focus_found_again(lake, parts)
    if focus.markets:  # the time between their lives is no hole
        holding = [Span(holding[0].start, holding[-1].end)] if holding else []
    at_cursor = [span for span in holding if cursor and span.start <= cursor.last_timestamp + 1 <= span.end]
    start = (at_cursor or holding)[-1].start if holding else None
    return Manifest(made_up, start=start, csv_start=start, adopted=start is not None, focus=focus)


def _focus_found_again(lake: Lake, parts: list[Part]) -> Focus:
    """The footers name every member. The focus file knows more about those that it has."""
    labels = {part.focus.replace(OWN_ROWS, "") for part in parts}
    named = Focus.of_members(sorted({name for label in labels for name in label.split(",")}))
    if not named:
        return named
    try:
        noted = focus_beside(lake.root / FILLS_FILE).focus
    except PipelineError:
        return named
    known = {market.market_id: market for market in noted.markets}
    return replace(
        noted, wallets=named.wallets, markets=tuple(known.get(each.market_id, each) for each in named.markets)
    )


def _adopted(cursor: Cursor | None, manifest: Manifest) -> Manifest:
    """With no rows to go by, the cursor file is believed, this once."""
    if manifest.start is None and cursor is not None:
        start = cursor.last_timestamp + 1 if cursor.sticky_timestamp is None else cursor.sticky_timestamp
        log.info("The folder starts after the position in its cursor_state.json, at %s UTC.", show_time(start))
        manifest = replace(manifest, start=start, csv_start=start, after_id=cursor.last_id, exchanges=tuple(sorted(V1)))
    return replace(manifest, adopted=True)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0
