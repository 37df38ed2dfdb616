"""poly_data's cursor, derived from the lake."""

import json
from typing import NamedTuple

from poly_pipeline.base.spans import END_OF_TIME, Span, intersect, union
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.pipeline.poly_data.focus_file import OWN_ROWS, write_focus_file
from poly_pipeline.pipeline.poly_data.folder import CURSOR_FILE, FOCUS_FILE
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.parts import Part
from poly_pipeline.store.scope import Scope, held, partial_seconds
from poly_pipeline.store.table import StoredTable


class Cursor(NamedTuple):
    last_timestamp: int
    last_id: str | None = None
    sticky_timestamp: int | None = None

    def to_json(self) -> str:
        return json.dumps(self._asdict())


class CsvRange(NamedTuple):
    """What the cursor and the event CSV files describe: the unbroken range around the folder's first start."""

    span: Span
    last_id: str | None = None

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.span.end - 1, self.last_id, self.span.end if self.last_id else None)


def csv_range(manifest: Manifest, parts: list[Part]) -> CsvRange | None:
    """None until the folder has a start."""
    if (first := manifest.csv_start) is None:
        return None
    scope = Scope(FILLS, manifest.exchanges, manifest.focus.members if manifest.focus else None)
    if manifest.focus.wallets:
        parts = [part._replace(focus=part.focus.replace(OWN_ROWS, "")) for part in parts]
    holding = held(parts, scope)
    whole = next((span for span in union([*holding, *scope.idle]) if span.start <= first <= span.end), Span(0, 0))
    # Idle time joins ranges, but the cursor does not run ahead into it.
    edges = [first, *(edge for span in intersect(holding, [whole]) for edge in span)]
    start, end = min(edges), max(edges)
    for second, _ in partial_seconds(parts):
        start, end = (max(start, second), end) if second <= first else (start, min(end, second))
    # The CSV files take a part whole, and a member's life can begin or end inside one.
    for part in parts if manifest.focus else ():
        start = part.end if part.start < start < part.end else start
        end = part.start if part.start < end < part.end else end
    if start > end:
        start = end = first
    tails = (part for part in reversed(parts) if part.last_id and part.end == end)
    last_id = next((part.last_id for part in tails if end in _seconds_held(part, scope)), None)
    return CsvRange(Span(start, end), last_id or (manifest.after_id if end == manifest.start else None))


def _seconds_held(part: Part, scope: Scope) -> range:
    return range(*(held([part], scope, with_tails=True) or [Span(0, 0)])[-1])


def write_cursor(lake: Lake) -> Cursor | None:
    """Make the file say what the lake holds."""
    with StoredTable(lake, ORDER_FILLED).transaction() as fills:
        if (described := csv_range(lake.manifest(), fills.parts())) is None:
            return None
        if not (lake.root / FOCUS_FILE).exists():
            write_focus_file(lake, lake.manifest().focus)
        files.save_json(lake.root / CURSOR_FILE, described.cursor._asdict())
    return described.cursor


def read_cursor(lake: Lake) -> Cursor | None:
    """What the file says, or None where it is absent or is no v1 cursor."""
    stored = files.load_json(lake.root / CURSOR_FILE)
    last, last_id, sticky = (stored.get(key) for key in Cursor._fields)
    if not isinstance(last, int) or not 0 <= last < END_OF_TIME:
        return None
    if sticky is None:
        return Cursor(last)
    if not isinstance(sticky, int) or not 0 <= sticky < END_OF_TIME:
        return None
    return Cursor(last, last_id if isinstance(last_id, str) and last_id else None, sticky)
