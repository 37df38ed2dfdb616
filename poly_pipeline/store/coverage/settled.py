"""A note of the time up to which a derived table was current, which saves comparing old files with their inputs."""

from poly_pipeline.store.coverage.layout import Layout
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Parts
from poly_pipeline.store.state import State


def settled_until(lake: Lake, layout: Layout, made: Parts) -> int:
    """Return the second before which the table's files are current, or 0 if one of them or its inputs has changed."""
    noted = lake.state_file(State.SETTLED, layout.recipe.name).load()
    until = noted.get("until")
    return until if isinstance(until, int) and noted.get("digest") == layout.digest_before(until, made) else 0


def note_settled(lake: Lake, layout: Layout, made: Parts) -> None:
    """Note that the table is current. `made` must be exactly the files that `layout` asks for.

    The newest file is left out of the note, since it still grows.
    """
    if len(made) > 1:
        noted = {"until": made[-1].start, "digest": layout.digest_before(made[-1].start, made)}
        lake.state_file(State.SETTLED, layout.recipe.name).save(noted)
