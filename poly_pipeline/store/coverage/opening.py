"""Which opening positions a folder has, and which of the earlier time they sum up.

They are split into files by the first digit of the wallet's address. All files are replaced together, and each footer
describes them all, so a lost file makes the others count for nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from poly_pipeline.base.spans import ALL_TIME, Span, subtract, union
from poly_pipeline.model.events.contracts import EXCHANGES, FIRST_FILL_DAY, Contract
from poly_pipeline.store.parts import Part


@dataclass(frozen=True)
class Opening:
    """The positions at one second, as far as they have been summed."""

    until: int
    summed: Mapping[str, Sequence[Span]] = field(default_factory=dict)  # The time that is in the sums, by exchange.
    # Where only the markets known at the time were summed, these were summed too although Gamma lists them nowhere:
    # the ids of markets that a lookup found, and the tokens of markets that none did.
    unlisted: Sequence[str] | None = None
    needed_since: int = 0  # No market that was open is known to be older, so earlier gaps do no harm.
    parts: tuple[Part, ...] = ()

    @property
    def id(self) -> str:
        """A text that changes whenever the sums do."""
        return self.parts[0].lineage if self.parts else ""

    @property
    def prices_file(self) -> str:
        """The name of the file in `opening_prices` that goes with these positions."""
        return f"{self.until:010d}/prices.parquet"

    def positions_file(self, digit: str, lineage: str) -> str:
        """Return the name of the file for the wallets whose addresses begin with this digit."""
        return f"{self.until:010d}/wallets-{digit}-{lineage}.parquet"

    def parts_of(self, digits: Iterable[str]) -> list[Part]:
        """Return the files of the wallets whose addresses begin with one of these digits."""
        names = {self.positions_file(digit, self.id) for digit in digits}
        return [part for part in self.parts if part.name in names]

    def unsummed(self, exchange: str, span: Span) -> list[Span]:
        """Return the part of this time, before `until`, whose fills on this exchange are not in the sums."""
        return subtract(span & Span(0, self.until), self.summed.get(exchange, ()))

    @property
    def gaps(self) -> list[Span]:
        """The time before `until` in which an exchange was live whose fills are not in the sums."""
        return self.gaps_of(EXCHANGES)

    def gaps_of(self, exchanges: Iterable[Contract], within: Span = ALL_TIME) -> list[Span]:
        """Return the gaps of just these exchanges, within some time."""
        since_the_first_fill = within & Span(FIRST_FILL_DAY, self.until)
        return union(gap for each in exchanges for gap in self.unsummed(each.name, since_the_first_fill & each.life))

    def with_summed(self, exchanges: Iterable[str], spans: Iterable[Span]) -> "Opening":
        """Return the opening as it is once these exchanges' fills of this time are in the sums too."""
        before = [span & Span(0, self.until) for span in spans]
        added = {name: union([*self.summed.get(name, ()), *before]) for name in exchanges}
        return replace(self, summed={**self.summed, **added})

    def footer_notes(self, file_count: int) -> dict[str, object]:
        """Return what each file's footer says of the whole."""
        of_markets = {"unlisted": self.unlisted, "needed_since": self.needed_since}
        return {"until": self.until, "summed": self.summed, "files": file_count, **of_markets}


def stored_openings(positions: Iterable[Part], prices: Iterable[Part]) -> list[Opening]:
    """Return each opening of which no file is missing, the earliest first, given the parts of the two tables."""
    by_lineage = defaultdict[str, list[Part]](list)
    for part in positions:
        by_lineage[part.lineage].append(part)
    prices_files = {part.name for part in prices}
    found = []
    for parts in by_lineage.values():
        notes = parts[0].notes
        summed = {exchange: union(spans) for exchange, spans in notes["summed"].items()}
        opening = Opening(notes["until"], summed, notes["unlisted"], notes["needed_since"], tuple(parts))
        if len(parts) == notes["files"] and opening.prices_file in prices_files:
            found.append(opening)
    return sorted(found, key=lambda opening: opening.until)
