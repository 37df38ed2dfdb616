"""How far a folder can be trusted: whether every block was read, or an index was followed and then confirmed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from poly_pipeline.base.spans import Span, union, without
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.schema import Table
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Parts
from poly_pipeline.store.scope import skipped_time
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

# An event with senders is left out. It is read where the cash transfers point, so it is as reliable as they are.
GUIDED_EVENTS = tuple(event for event in EVENTS if not event.waits_for)


@dataclass(frozen=True)
class Footing:
    kind: Literal["scanned", "confirmed", "not confirmed"]
    why: str = ""  # what confirmed it, or why nothing did
    unconfirmed: list[Span] = field(default_factory=list)

    def __str__(self) -> str:
        if self.kind == "scanned":
            return "Every block was read."
        if self.kind == "confirmed":
            return f"Only the blocks that Polymarket's API pointed to were read, and a check confirms that {self.why}"
        return (
            f"Only the blocks that Polymarket's API pointed to were read, and the result is not confirmed. {self.why}"
        )


def footing(lake: Lake, parts_of: Callable[[Table], Parts]) -> Footing:
    """Return whether the folder skipped any time on an index's word and, if so, whether all of it is confirmed."""
    focus = lake.manifest().focus
    skipped = {event.table: skipped_time(parts_of(event.table)) for event in GUIDED_EVENTS if focus}
    if not any(skipped.values()):
        return Footing("scanned")
    doubted = (without(spans, StoredTable(lake, table).confirmed(focus)) for table, spans in skipped.items() if spans)
    if unconfirmed := union(span for spans in doubted for span in spans):
        why = lake.state_file(State.UNCONFIRMED).load().get("why", f"{lake.command('sync')} has yet to check it.")
        return Footing(
            "not confirmed", f"{why} Rows may be missing; {lake.command('sync --scan')} reads every block.", unconfirmed
        )
    return Footing(
        "confirmed", "the balances equal the chain's." if focus.wallets else "the volume equals Polymarket's."
    )


def unfinished_lookups(lake: Lake) -> dict[str, int]:
    """Return, by table, the number of needed facts whose search has not ended."""
    states = {event.name: lake.state_file(State.LOOKUPS, event.name).load() for event in EVENTS if event.fact}
    return {name: state["unfinished"] for name, state in states.items() if state.get("unfinished")}
