"""A folder's focus: the wallets, or the markets, whose rows it keeps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from poly_pipeline.base.spans import ALL_TIME, Span

MOST_WALLETS = 500
FolderKind = Literal["everyone", "wallets", "markets"]
_WALLET, _MARKET = "wallet:", "market:"


class FocusMarket(NamedTuple):
    market_id: str
    life: Span  # when it can have rows
    keys: tuple[str, ...] = ()  # what rows call it by: its tokens, its condition and its neg-risk event


@dataclass(frozen=True)
class Focus:
    """It only ever widens. With no member it stands for everything."""

    wallets: tuple[str, ...] = ()
    markets: tuple[FocusMarket, ...] = ()
    events: tuple[str, ...] = ()  # slugs; their markets are in `markets`, and later ones join them
    names: tuple[tuple[str, str], ...] = ()  # how a member was asked for, in lower case, and its address, id or slug

    def __bool__(self) -> bool:
        return bool(self.wallets or self.markets or self.events)

    @property
    def kind(self) -> FolderKind:
        return "wallets" if self.wallets else "markets" if self else "everyone"

    def __str__(self) -> str:
        kinds = (
            ("wallet", self.wallets),
            ("event", self.events),
            ("market", [each.market_id for each in self.markets]),
        )
        return "; ".join(
            f"{kind}{'s' * (len(names) > 1)} {', '.join(names[:5])}" + f" and {len(names) - 5} more" * (len(names) > 5)
            for kind, names in kinds
            if names
        )

    @cached_property
    def members(self) -> dict[str, Span]:
        """By the names that footers hold, each with the time in which a range lacks something without it."""
        # A market that gains a token is a new member, since the ranges that are held lack that token's rows.
        markets = {f"{_MARKET}{each.market_id}/{len(each.keys)}": each.life for each in self.markets}
        return {_WALLET + each: ALL_TIME for each in self.wallets} | markets

    def widened(self, added: "Focus") -> "Focus":
        """A market's life is the newer one's, and it keeps every key."""
        markets = {each.market_id: each for each in self.markets}
        for each in added.markets:
            keys = tuple(sorted({*markets.get(each.market_id, each).keys, *each.keys}))
            markets[each.market_id] = each._replace(keys=keys)
        wallets, events = dict.fromkeys([*self.wallets, *added.wallets]), dict.fromkeys([*self.events, *added.events])
        names = dict([*self.names, *added.names])
        return Focus(tuple(wallets), tuple(markets.values()), tuple(events), tuple(names.items()))

    @cached_property
    def keys(self) -> list[str]:
        return [key for market in self.markets for key in market.keys]

    @staticmethod
    def of_members(names: list[str]) -> "Focus":
        """All that a footer tells of it. The next run asks Gamma for the rest."""
        wallets = tuple(name.removeprefix(_WALLET) for name in names if name.startswith(_WALLET))
        markets = dict.fromkeys(
            name.removeprefix(_MARKET).partition("/")[0] for name in names if name.startswith(_MARKET)
        )
        return Focus(wallets, tuple(FocusMarket(market_id, ALL_TIME) for market_id in markets))

    @staticmethod
    def of_stored(stored: dict[str, Any]) -> "Focus":
        markets = (FocusMarket(name, Span(*life), tuple(keys)) for name, life, keys in stored.get("markets", ()))
        names = tuple((asked, found) for asked, found in stored.get("names", ()))
        return Focus(tuple(stored.get("wallets", ())), tuple(markets), tuple(stored.get("events", ())), names)
