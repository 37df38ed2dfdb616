"""The ways in which wallets can be ranked. The commands read these before they load anything slow."""

from dataclasses import dataclass
from typing import NamedTuple


class Order(NamedTuple):
    """A figure to rank by. A ratio has minimums by default, since one lucky trade would otherwise lead."""

    column: str
    title: str
    min_volume: float = 0
    min_markets: int = 0


ORDERS = {
    "pnl": Order("pnl_usd", "P&L"),
    "total": Order("total_usd", "P&L + rewards"),
    "rewards": Order("rewards_usd", "Rewards"),
    "volume": Order("volume_usd", "Volume"),
    "roi": Order("roi", "Return", min_volume=1_000),
    "win-rate": Order("win_rate", "Win rate", min_volume=1_000, min_markets=5),
    "sharpe": Order("sharpe", "Sharpe", min_volume=1_000),
}


@dataclass(frozen=True)
class Ranking:
    """Which wallets to list, and in what order. A minimum of None means the order's own."""

    by: str = "pnl"  # A key of ORDERS.
    ascending: bool = False
    min_volume: float | None = None
    min_markets: int | None = None  # Of markets that the wallet traded and that resolved in the period.
