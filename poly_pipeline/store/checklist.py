"""A record of the parts that a step has dealt with, so that it reads only new ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import State


class Checklist:
    """The number of rows of each part that a step has dealt with. A part that has grown is pending again."""

    def __init__(self, parts: list[Part], stored: dict[str, int]) -> None:
        self._parts = parts
        self.done = {part.rows_id: stored[part.rows_id] for part in parts if part.rows_id in stored}

    def pending(self) -> list[Part]:
        """Return the parts that have rows which have not been dealt with."""
        return [part for part in self._parts if self.rows_done(part) < part.rows]

    def rows_done(self, part: Part) -> int:
        return self.done.get(part.rows_id, 0)

    def tick(self, part: Part) -> None:
        """Mark all of the part's rows as dealt with."""
        self.done[part.rows_id] = part.rows


@contextmanager
def checklist(lake: Lake, name: str, parts: list[Part]) -> Iterator[Checklist]:
    """Lock and yield the checklist of this name. Save what was ticked at the end, even after a failure."""
    if not parts:
        yield Checklist([], {})
        return
    file = lake.state_file(State.CHECKLIST, name)
    with lake.lock(name):
        opened = Checklist(parts, file.load())
        try:
            yield opened
        finally:
            file.save(opened.done)
