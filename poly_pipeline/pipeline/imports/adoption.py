"""Adoption: the first use of a data folder, which imports any files that poly_data left in it.

The module also reads a tar archive of a poly_data folder.
"""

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
from poly_pipeline.pipeline.poly_data.focus_file import (
    OWN_ROWS,
    FileFocus,
    adopt_focus_or_refuse,
    focus_beside,
    parse_focus_file,
)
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


def is_adopted(lake: Lake) -> bool:
    """Return whether the folder has been adopted and has a start.

    Until it has a start, the user may still copy poly_data's files into it, so adoption has to look again.
    """
    manifest = lake.manifest()
    return manifest.adopted and manifest.start is not None


def awaits_adoption(lake: Lake) -> bool:
    """Return whether the folder has CSV files from poly_data that have not been imported yet."""
    return not is_adopted(lake) and any(_has_content(lake.root / name) for name in (FILLS_FILE, MARKETS_FILE))


def adopt(
    lake: Lake, made_up: bool, tolerate: Tolerance = "torn_end", *, believe_cursor: bool = True
) -> Imported | None:
    """Give the folder a manifest if it has none, and import the files that poly_data left in it.

    Return the result of importing the folder's orderFilled.csv, or None if this call did not read it. With
    `believe_cursor`, a folder that has no rows starts at the position in its cursor file.

    This is safe to repeat, and to kill. It only reads the user's files; code that changes one later backs it up first.
    """
    lake.migrate()
    if is_adopted(lake):
        return None
    refuse_wrong_folder(lake)
    with lake.lock("adoption"):
        if not lake.exists():
            lake.change_manifest(lambda _: _recover_manifest(lake, made_up))
        if is_adopted(lake):
            return None
        if (cursor_file := lake.root / CURSOR_FILE).exists() and lake.manifest().start is None:
            backup = lake.backup_path(cursor_file.name)
            files.replace(backup, cursor_file.read_bytes())
            log.info("The cursor file that was here is kept in %s.", backup)
        import_market_files(lake, lake.root, tolerate)
        fills = lake.root / FILLS_FILE
        adopt_focus_or_refuse(lake, focus_beside(fills).focus, str(fills))
        found = import_fills(lake, CsvFile(fills, FILL_HEADER), tolerate) if _has_content(fills) else None
        if found and found.spans:
            log.info(
                "Adopted %s fills of poly_data: %s counts as held, unverified.",
                f"{found.rows:,}",
                show_spans(found.spans),
            )
        lake.change_manifest(partial(_mark_adopted, read_cursor(lake) if believe_cursor else None))
    return found


def import_market_files(lake: Lake, folder: Path, tolerate: Tolerance) -> None:
    """Import markets.csv and missing_markets.csv from `folder`, skipping any that is absent or empty."""
    for name in (MARKETS_FILE, MISSING_MARKETS_FILE):
        if _has_content(folder / name):
            file = CsvFile(folder / name, MARKET_HEADER, multiline=True)
            import_markets(lake, file, tolerate, looked_up=name == MISSING_MARKETS_FILE)


class PolyDataArchive:
    """A tar archive of a poly_data folder, with its file of fills, its focus and its files of markets."""

    def __init__(self, path: Path, members: list[str]) -> None:
        def named(file: Path) -> list[str]:
            return [member for member in members if PurePosixPath(member).name == file.name]

        if len(fills := named(FILLS_FILE)) != 1:
            raise PipelineError(f"{path} must hold one {FILLS_FILE.name}, and it holds {len(fills)}.")
        if named(CURSOR_FILE) and PurePosixPath(fills[0]).parent.name != FILLS_FILE.parent.name:
            raise PipelineError(V2_REFUSAL.format(path))
        self.fills = CsvFile(path, FILL_HEADER, fills[0])
        focus_path = PurePosixPath(fills[0]).with_name(FOCUS_FILE.name)
        self.focus = FileFocus()
        for member in members:
            if PurePosixPath(member) == focus_path:
                self.focus = parse_focus_file(read_member(path, member), f"{member} in {path}")
        self._markets = [
            CsvFile(path, MARKET_HEADER, member, multiline=True)
            for file in (MARKETS_FILE, MISSING_MARKETS_FILE)
            for member in named(file)
        ]

    def import_markets(self, lake: Lake, tolerate: Tolerance) -> None:
        for file in self._markets:
            import_markets(lake, file, tolerate, looked_up=file.name == MISSING_MARKETS_FILE.name)


def _recover_manifest(lake: Lake, made_up: bool) -> Manifest:
    """Return a manifest for a folder that has none, recovering its start and focus from any stored parts.

    If there are parts, the manifest was deleted, and the CSV files beside them are our own and need no adoption. The
    folder then starts with the held range that contains the cursor, or else with the newest range. Older ranges were
    one-off windows.
    """
    parts = StoredTable(lake, ORDER_FILLED).parts()
    cursor = read_cursor(lake)
    held_spans = held(parts)
    focus = _recover_focus(lake, parts)
    if focus.markets and held_spans:
        # The time between the markets' lives is not a hole, so all the ranges count as one.
        held_spans = [Span(held_spans[0].start, held_spans[-1].end)]
    at_cursor = [span for span in held_spans if cursor and span.start <= cursor.last_timestamp + 1 <= span.end]
    start = (at_cursor or held_spans)[-1].start if held_spans else None
    return Manifest(made_up, start=start, csv_start=start, adopted=start is not None, focus=focus)


def _recover_focus(lake: Lake, parts: list[Part]) -> Focus:
    """Return the focus that the parts' footers name, with the details that the focus file has.

    The footers list every member, but only by name. The focus file knows more, but may lack some members.
    """
    labels = {part.focus.replace(OWN_ROWS, "") for part in parts}
    named = Focus.of_members(sorted({name for label in labels for name in label.split(",")}))
    if not named:
        return named
    try:
        from_file = focus_beside(lake.root / FILLS_FILE).focus
    except PipelineError:
        return named
    known = {market.market_id: market for market in from_file.markets}
    return replace(
        from_file, wallets=named.wallets, markets=tuple(known.get(each.market_id, each) for each in named.markets)
    )


def _mark_adopted(cursor: Cursor | None, manifest: Manifest) -> Manifest:
    """Return the manifest marked as adopted.

    A folder that still has no start gets it from `cursor`. The cursor file is trusted this once, since there are no
    rows to go by.
    """
    if manifest.start is None and cursor is not None:
        start = cursor.last_timestamp + 1 if cursor.sticky_timestamp is None else cursor.sticky_timestamp
        log.info("The folder starts after the position in its cursor_state.json, at %s UTC.", show_time(start))
        manifest = replace(manifest, start=start, csv_start=start, after_id=cursor.last_id, exchanges=tuple(sorted(V1)))
    return replace(manifest, adopted=True)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0
