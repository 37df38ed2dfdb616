"""poly_data's cursor file, and the range of time that it describes. Both are derived from the lake."""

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
    """The content of cursor_state.json, which says where poly_data would continue fetching.

    The fills are complete up to and including `last_timestamp`. If `sticky_timestamp` is set, that second has been read
    only up to the subgraph id `last_id`.
    """

    last_timestamp: int
    last_id: str | None = None
    sticky_timestamp: int | None = None

    def to_json(self) -> str:
        return json.dumps(self._asdict())


class CsvRange(NamedTuple):
    """The unbroken range around the folder's first start, which the cursor and the event CSV files describe.

    If `last_id` is set, the range also includes the rows of the second `span.end` up to that subgraph id.
    """

    span: Span
    last_id: str | None = None

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.span.end - 1, self.last_id, self.span.end if self.last_id else None)


def csv_range(manifest: Manifest, parts: list[Part]) -> CsvRange | None:
    """Return the range that the cursor and the CSV files describe, or None if the folder has no start yet.

    `parts` are the parts of the table of fills.
    """
    if (first := manifest.csv_start) is None:
        return None
    scope = Scope(FILLS, manifest.exchanges, manifest.focus.members if manifest.focus else None)
    if manifest.focus.wallets:
        parts = [part._replace(focus=part.focus.replace(OWN_ROWS, "")) for part in parts]
    holding = held(parts, scope)
    whole = next((span for span in union([*holding, *scope.idle]) if span.start <= first <= span.end), Span(0, 0))
    # Idle time, in which nothing can have happened, joins held ranges, but the cursor does not run ahead into it.
    edges = [first, *(edge for span in intersect(holding, [whole]) for edge in span)]
    start, end = min(edges), max(edges)
    for second, _ in partial_seconds(parts):
        if second <= first:
            start = max(start, second)
        else:
            end = min(end, second)
    if manifest.focus:
        # The CSV files take only whole parts, but a member's life can begin or end inside one.
        for part in parts:
            if part.start < start < part.end:
                start = part.end
            if part.start < end < part.end:
                end = part.start
    if start > end:
        start = end = first
    tails = (part for part in reversed(parts) if part.last_id and part.end == end)
    last_id = next((part.last_id for part in tails if end in _seconds_held(part, scope)), None)
    if last_id is None and end == manifest.start:
        last_id = manifest.after_id
    return CsvRange(Span(start, end), last_id)


def _seconds_held(part: Part, scope: Scope) -> range:
    """Return the last unbroken range of seconds that the part holds for `scope`, including its tail."""
    spans = held([part], scope, with_tails=True)
    return range(*spans[-1]) if spans else range(0)


def write_cursor(lake: Lake) -> Cursor | None:
    """Write the cursor file from what the lake holds, and return the cursor, or None if there is no start yet.

    This also writes the focus file if the folder needs one and lacks it.
    """
    with StoredTable(lake, ORDER_FILLED).transaction() as fills:
        if (described := csv_range(lake.manifest(), fills.parts())) is None:
            return None
        if not (lake.root / FOCUS_FILE).exists():
            write_focus_file(lake, lake.manifest().focus)
        files.save_json(lake.root / CURSOR_FILE, described.cursor._asdict())
    return described.cursor


def read_cursor(lake: Lake) -> Cursor | None:
    """Return the cursor in the cursor file, or None if the file is absent or is not a poly_data v1 cursor."""
    stored = files.load_json(lake.root / CURSOR_FILE)
    last, last_id, sticky = (stored.get(key) for key in Cursor._fields)
    if not isinstance(last, int) or not 0 <= last < END_OF_TIME:
        return None
    if sticky is None:
        return Cursor(last)
    if not isinstance(sticky, int) or not 0 <= sticky < END_OF_TIME:
        return None
    return Cursor(last, last_id if isinstance(last_id, str) and last_id else None, sticky)
