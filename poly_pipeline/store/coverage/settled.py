"""Remembers up to when a derived table was current, so that old files need not each be compared with their inputs."""

from poly_pipeline.store.coverage.layout import Layout
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Parts
from poly_pipeline.store.state import State


def settled_until(lake: Lake, layout: Layout, made: Parts) -> int:
    """The files before then are current. 0 once any of them, or of their inputs, has changed."""
    noted = lake.state_file(State.SETTLED, layout.recipe.name).load()
    until = noted.get("until")
    return until if isinstance(until, int) and noted.get("digest") == layout.digest_before(until, made) else 0


def note_settled(lake: Lake, layout: Layout, made: Parts) -> None:
    """`made` is all that `layout` asks for. The newest file is left out, since it still grows."""
    if len(made) > 1:
        noted = {"until": made[-1].start, "digest": layout.digest_before(made[-1].start, made)}
        lake.state_file(State.SETTLED, layout.recipe.name).save(noted)
