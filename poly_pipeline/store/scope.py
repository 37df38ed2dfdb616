"""Which time parts hold, and which is a hole."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy

from poly_pipeline.base.spans import ALL_TIME, Span, intersect, subtract, union, without
from poly_pipeline.model.events.event import Event
from poly_pipeline.store.parts import Part, Parts


class Scope:
    """What a range of an event must hold to be no hole: each of these contracts while it was live, and with a focus,
    each member's rows during its life. Payers count as contracts."""

    def __init__(
        self,
        event: Event,
        contracts: Collection[str] | None = None,
        members: Mapping[str, Span] | None = None,
        payers: Iterable[str] = (),
    ) -> None:
        self._lives = {each.name: each.life for each in event.contracts if contracts is None or each.name in contracts}
        self._lives |= dict.fromkeys(payers, ALL_TIME)
        self.event_version = event.table.version
        self._members, self.contracts = members, frozenset(self._lives)
        self.focus = ",".join(sorted(members or ()))
        # Nothing can have happened then, so nothing is lacking.
        self.idle = subtract(ALL_TIME, event.live if members is None else intersect(event.live, members.values()))
        self._lacking: dict[tuple[str, ...], list[Span]] = {}

    def for_any_contract(self) -> "Scope":
        """Return the same scope, but one in which a range lacks nothing for want of a contract or a payer."""
        lenient = copy(self)
        lenient._lives, lenient._lacking = dict.fromkeys(self._lives, Span(0, 0)), {}
        return lenient

    def may_replace(self, part: Part) -> bool:
        return self.contracts.issuperset(part.contracts) and bool(part.focus or self._members is None)

    def lacking(self, part: Part) -> list[Span]:
        """When parts like this one lack something, if it may be replaced for that."""
        kind = (str(part.event_version), part.focus, *part.contracts)
        if kind not in self._lacking:
            lives = [self._lives[name] for name in self.contracts.difference(part.contracts)]
            if part.event_version < self.event_version or (part.focus and self._members is None):
                lives.append(ALL_TIME)
            elif part.focus and self._members:
                lives += [self._members[name] for name in self._members.keys() - set(part.focus.split(","))]
            self._lacking[kind] = union(lives) if self.may_replace(part) else []
        return self._lacking[kind]


def held(parts: Iterable[Part], scope: Scope | None = None, *, with_tails: bool = False) -> list[Span]:
    spans: list[tuple[int, int]] = []
    for part in _fewest(parts):
        span = (part.start, part.end + (with_tails and part.tail_rows > 0))
        lacking = scope.lacking(part) if scope else ()
        if part.gaps or any(life.start < span[1] and span[0] < life.end for life in lacking):
            spans += subtract(Span(*span), [*lacking, *(Span(*gap) for gap in part.gaps)])
        else:
            spans.append(span)
    return union(spans)


def covered(parts: Iterable[Part], scope: Scope) -> list[Span]:
    return union([*held(parts, scope), *scope.idle])


def partial_seconds(parts: Iterable[Part]) -> list[Span]:
    return [Span(part.start, part.start + 1) for part in _fewest(parts) if part.partial_start]


def skipped_time(parts: Iterable[Part]) -> list[Span]:
    """What they hold only on an index's word, or on that of an imported file that is silent for long."""
    return union((start, end) for part in parts for start, end in part.skipped)


def holes(parts: list[Part], wanted: Iterable[Span], scope: Scope) -> list[Span]:
    """Wanted minus held."""
    spans = list(wanted)
    return union([*without(spans, covered(parts, scope)), *intersect(partial_seconds(parts), spans)])


def _fewest(parts: Iterable[Part]) -> Iterable[Part]:
    return parts.stretches if isinstance(parts, Parts) else parts
