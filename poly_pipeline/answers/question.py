"""A question as the user asked it, before any name is looked up."""

from collections.abc import Iterable
from dataclasses import dataclass

from poly_pipeline.base.spans import TimeLike

Names = str | int | Iterable[str | int] | None


@dataclass(frozen=True)
class Question:
    """The markets, wallets and time that an answer is about. None means no limit."""

    market: Names = None
    wallet: Names = None
    start: TimeLike | None = None
    end: TimeLike | None = None
    event: Names = None
    tag: Names = None
    series: Names = None
    basis: str | None = None  # What P&L counts. None means the folder's default.
    as_of: int | None = None  # The answer knows only what came before this Unix second.
    max_bytes: int | None = None  # A larger result is refused. None means a share of the free memory.

    @property
    def names_markets(self) -> bool:
        """True if the question is limited to some markets, by their names or by an event, a tag or a series."""
        return any(names is not None for names in (self.market, self.event, self.tag, self.series))


def as_list(names: Names) -> list[str]:
    """Return one name, or several, as a list of strings."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        return [str(names)]
    return [str(name) for name in names]
