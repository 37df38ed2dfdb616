"""poly_data's cursor, derived from the lake."""

import json
from typing import NamedTuple

from poly_pipeline.spans import END_OF_TIME, Span
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake, Manifest
from poly_pipeline.store.parts import Part, fills_table


class Cursor(NamedTuple):
    last_timestamp: int
    last_id: str | None = None
    sticky_timestamp: int | None = None

    def to_json(self) -> str:
        return json.dumps(self._asdict())


class UnbrokenRange(NamedTuple):
    """What the cursor and the event CSV files describe: the held range around the folder's first start."""

    span: Span
    last_id: str | None = None

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.span.end - 1, self.last_id, self.span.end if self.last_id else None)


def unbroken_range(manifest: Manifest, parts: list[Part]) -> UnbrokenRange | None:
    """None until the folder has a start."""
    if manifest.anchor is None:
        return None
    sees = frozenset(manifest.exchanges)
    current = None
    for part in parts:
        span = part.held_for(sees)
        if span.end < span.start:
            continue
        if current is None or part.start != current.span.end or part.ragged_start:
            if part.start > manifest.anchor:
                break
            current = UnbrokenRange(span)
        goes_on = part.last_id and span == part.span and part._replace(end=part.end + 1).held_for(sees).end > part.end
        current = UnbrokenRange(Span(current.span.start, span.end), part.last_id if goes_on else None)
    if current is None or current.span.end < manifest.anchor:
        current = UnbrokenRange(Span(manifest.anchor, manifest.anchor))
    if current.span.end == manifest.start and current.last_id is None:
        return current._replace(last_id=manifest.after_id)
    return current


def write_cursor(lake: Lake, parts: list[Part] | None = None) -> Cursor | None:
    """Make the file say what the lake holds. The caller holds `lake.committing`."""
    unbroken = unbroken_range(lake.manifest(), fills_table(lake).parts() if parts is None else parts)
    if unbroken is None:
        return None
    files.save_json(lake.cursor_file, unbroken.cursor._asdict())
    return unbroken.cursor


def read_cursor(lake: Lake) -> Cursor | None:
    """What the file says, or None where it is absent or is no v1 cursor."""
    stored = files.load_json(lake.cursor_file)
    last, last_id, sticky = (stored.get(key) for key in Cursor._fields)
    if not isinstance(last, int) or not 0 <= last < END_OF_TIME:
        return None
    if sticky is None:
        return Cursor(last)
    if not isinstance(sticky, int) or not 0 <= sticky < END_OF_TIME:
        return None
    return Cursor(last, last_id if isinstance(last_id, str) and last_id else None, sticky)
