"""A folder's focus: the wallets, or the markets, whose rows it keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.base.text import plural

MOST_WALLETS = 500
_MOST_NAMED = 3
FolderKind = Literal["everyone", "wallets", "markets"]
_WALLET, _MARKET = "wallet:", "market:"


class FocusMarket(NamedTuple):
    market_id: str
    life: Span  # the time in which it can have rows
    keys: tuple[str, ...] = ()  # the ids by which rows refer to it: its tokens, its condition and its neg-risk event


@dataclass(frozen=True)
class Focus:
    """The wallets or markets to which a folder is limited. It only ever widens, and an empty one means everything."""

    wallets: tuple[str, ...] = ()
    markets: tuple[FocusMarket, ...] = ()
    events: tuple[str, ...] = ()  # slugs; their markets are in `markets`, and later ones join them
    names: tuple[tuple[str, str], ...] = ()  # how a member was asked for, in lower case, and its address, id or slug

    def __bool__(self) -> bool:
        return bool(self.wallets or self.markets or self.events)

    @property
    def kind(self) -> FolderKind:
        if self.wallets:
            return "wallets"
        return "markets" if self else "everyone"

    def __str__(self) -> str:
        market_ids = [each.market_id for each in self.markets]
        if self.events:
            return f"{_named('event', self.events)} ({plural(len(market_ids), 'market')} in all)"
        return _named("wallet", self.wallets) or _named("market", market_ids)

    @cached_property
    def members(self) -> dict[str, Span]:
        """The time in which each member can have rows, keyed by the name under which footers list the member."""
        # A market that gains a token is a new member, since the ranges that are held lack that token's rows.
        markets = {f"{_MARKET}{each.market_id}/{len(each.keys)}": each.life for each in self.markets}
        return {_WALLET + each: ALL_TIME for each in self.wallets} | markets

    def widened(self, added: "Focus") -> "Focus":
        """Return this focus with the members of `added`. A market in both takes the added life, and keeps all keys."""
        markets = {each.market_id: each for each in self.markets}
        for each in added.markets:
            keys = tuple(sorted({*markets.get(each.market_id, each).keys, *each.keys}))
            markets[each.market_id] = each._replace(keys=keys)
        wallets = dict.fromkeys([*self.wallets, *added.wallets])
        events = dict.fromkeys([*self.events, *added.events])
        names = dict([*self.names, *added.names])
        return Focus(tuple(wallets), tuple(markets.values()), tuple(events), tuple(names.items()))

    @cached_property
    def keys(self) -> list[str]:
        """The token, condition and neg-risk ids of all the markets."""
        return [key for market in self.markets for key in market.keys]

    @staticmethod
    def of_members(names: list[str]) -> "Focus":
        """Return as much of a focus as the member names in a footer tell. The next run asks Gamma for the rest."""
        wallets = tuple(name.removeprefix(_WALLET) for name in names if name.startswith(_WALLET))
        markets = dict.fromkeys(
            name.removeprefix(_MARKET).partition("/")[0] for name in names if name.startswith(_MARKET)
        )
        return Focus(wallets, tuple(FocusMarket(market_id, ALL_TIME) for market_id in markets))

    @staticmethod
    def of_stored(stored: dict[str, Any]) -> "Focus":
        """Return the focus that a manifest stores as JSON."""
        markets = (FocusMarket(name, Span(*life), tuple(keys)) for name, life, keys in stored.get("markets", ()))
        names = tuple((asked, found) for asked, found in stored.get("names", ()))
        return Focus(tuple(stored.get("wallets", ())), tuple(markets), tuple(stored.get("events", ())), names)


def _named(kind: str, names: Sequence[str]) -> str:
    """Return a phrase such as "market 7" or "markets 7, 8, 9 and 2 more". It is empty if there are no names."""
    if len(names) <= 1:
        return "".join(f"{kind} {name}" for name in names)
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"{kind}s {', '.join(names[:_MOST_NAMED])}{rest}"
