"""Remembers which parts a step has dealt with, so that it reads only new ones."""

from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part


class Checklist:
    """The caller holds a lock for as long as it uses one."""

    def __init__(self, lake: Lake, name: str, parts: list[Part]) -> None:
        self._file = lake.state / f"{name}.done.json"
        stored = files.load_json(self._file)
        self._parts = parts
        self._done: dict[str, int] = {part.version: stored[part.version] for part in parts if part.version in stored}

    @staticmethod
    def forget_all(lake: Lake) -> None:
        """Make every step look at every part again."""
        for path in lake.state.glob("*.done.json"):
            files.remove(path)

    def pending(self) -> list[Part]:
        return [part for part in self._parts if self.rows_done(part) < part.rows]

    def rows_done(self, part: Part) -> int:
        return self._done.get(part.version, 0)

    def tick(self, part: Part) -> None:
        self._done[part.version] = part.rows

    def save(self) -> None:
        files.save_json(self._file, self._done)
