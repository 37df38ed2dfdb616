"""Which time a table's parts hold, and which time is a hole."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy

from poly_pipeline.base.spans import ALL_TIME, Span, intersect, subtract, union, without
from poly_pipeline.model.events.event import Event
from poly_pipeline.store.parts import Part, Parts


class Scope:
    """What a range of an event must hold in order not to be a hole.

    It must hold each of the contracts while that was live and, with a focus, each member's rows during its life. The
    addresses that a log's filter lets through count as contracts.
    """

    def __init__(
        self,
        event: Event,
        contracts: Collection[str] | None = None,
        members: Mapping[str, Span] | None = None,
        payers: Collection[str] = (),
    ) -> None:
        self._lives = {each.name: each.life for each in event.contracts if contracts is None or each.name in contracts}
        filters = (log.only for log in event.logs if log.only)
        self._lives |= {each.name: each.life for only in filters for each in only.contracts(payers)}
        self.event_version = event.table.version
        self._members = members
        self.contracts = frozenset(self._lives)
        self.focus = ",".join(sorted(members or ()))
        # In idle time no contract or no member was live, so no rows can be lacking.
        self.idle = subtract(ALL_TIME, event.live if members is None else intersect(event.live, members.values()))
        self._lacking: dict[tuple[str, ...], list[Span]] = {}

    def for_any_contract(self) -> "Scope":
        """Return the same scope, but one in which a range lacks nothing for want of a contract or a payer."""
        lenient = copy(self)
        lenient._lives = dict.fromkeys(self._lives, Span(0, 0))
        lenient._lacking = {}
        return lenient

    def may_replace(self, part: Part) -> bool:
        """Return whether rows fetched for this scope may replace the part.

        The scope must have all of the part's contracts, and rows of a focus never replace everyone's rows.
        """
        return self.contracts.issuperset(part.contracts) and bool(part.focus or self._members is None)

    def lacking(self, part: Part) -> list[Span]:
        """Return the time in which a part of this kind lacks rows of the scope, or none if it may not be replaced."""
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
    """Return the time that the parts hold. With a scope, leave out the time in which they lack some of it.

    With `with_tails`, the second of a tail counts as held.
    """
    spans: list[tuple[int, int]] = []
    for part in _merged(parts):
        span = (part.start, part.end + 1 if with_tails and part.tail_rows > 0 else part.end)
        lacking = scope.lacking(part) if scope else ()
        if part.gaps or any(life.start < span[1] and span[0] < life.end for life in lacking):
            spans += subtract(Span(*span), [*lacking, *(Span(*gap) for gap in part.gaps)])
        else:
            spans.append(span)
    return union(spans)


def covered(parts: Iterable[Part], scope: Scope) -> list[Span]:
    """Return the time that is held for the scope, together with the time in which nothing can have happened."""
    return union([*held(parts, scope), *scope.idle])


def partial_seconds(parts: Iterable[Part]) -> list[Span]:
    """Return the first second of each part that may lack some rows of that second."""
    return [Span(part.start, part.start + 1) for part in _merged(parts) if part.partial_start]


def skipped_time(parts: Iterable[Part]) -> list[Span]:
    """Return the time that counts as held only because an index, or a long silence in an import, showed no rows."""
    return union((start, end) for part in parts for start, end in part.skipped)


def holes(parts: list[Part], wanted: Iterable[Span], scope: Scope) -> list[Span]:
    """Return the wanted time that the parts do not cover in full."""
    spans = list(wanted)
    return union([*without(spans, covered(parts, scope)), *intersect(partial_seconds(parts), spans)])


def _merged(parts: Iterable[Part]) -> Iterable[Part]:
    """Return the parts with alike neighbours merged, where that is cached, so that there are fewer to go through."""
    return parts.stretches if isinstance(parts, Parts) else parts
