"""Polymarket's Data API. It is an index: it says where on the chain to read, and what tokens were worth."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from poly_pipeline.settings import Settings
from poly_pipeline.sources.failures import RateLimited, WrongShape
from poly_pipeline.sources.http import Http
from poly_pipeline.spans import DAY, Span

T = TypeVar("T")
Row = dict[str, Any]

MOST_IDS = 20
LONGEST_PRICE_WINDOW = 14 * DAY
_PAGE_SIZE = 1_000
# All that it tells can be done without, so it is not waited for as long as a source is.
_TIMEOUT, _RETRY_FOR = 20, 60
_PAUSE_WHEN_BLOCKED = 5.0


class Price(NamedTuple):
    second: int
    price: float
    resolution: int


class Position(NamedTuple):
    shares: float
    price: float | None


class Totals(NamedTuple):
    """A wallet's, over all time."""

    second: int  # as of which
    pnl_usd: float | None
    rewards_usd: float | None


def trades_listed_since() -> int:
    """A market's trades are listed for three years."""
    return int(time.time()) - 3 * 365 * DAY + DAY


class DataApi:
    def __init__(self, settings: Settings) -> None:
        patience = {"timeout": min(settings.timeout, _TIMEOUT), "retry_for": min(settings.retry_for, _RETRY_FOR)}
        self.http = Http("data_api", "The Data API", settings.model_copy(update=patience), (10, 1))

    def activity(self, wallet: str, span: Span) -> Iterator[list[tuple[int, str]]]:
        """Pages of the time and the type of each thing that the wallet did, the oldest first."""
        return self._activity(wallet, span, lambda row: (int(row["timestamp"]), str(row.get("type"))))

    def touched(self, wallet: str, span: Span) -> set[str]:
        """The conditions and the tokens that the wallet's steps of that time name."""
        pages = self._activity(wallet, span, lambda row: (row.get("condition_id"), row.get("token_id")))
        return {str(key).lower() for page in pages for keys in page for key in keys if key}

    def _activity(self, wallet: str, span: Span, read: Callable[[Row], T]) -> Iterator[list[T]]:
        # With a start of 0 it would reach back only three years.
        window = {"start": max(1, span.start), "end": span.end - 1, "sort_direction": "ASC"}
        return self._pages("/v2/activity", {"user": wallet, **window, "exclude_deposits_withdrawals": "false"}, read)

    def combo_activity(self, wallet: str) -> Iterator[list[int]]:
        return self._pages("/v2/activity/combos", {"user": wallet}, lambda row: int(row["timestamp"]), limit=100)

    def trades(self, conditions: list[str]) -> Iterator[list[int]]:
        """Pages of the time of each match in at most MOST_IDS markets, the newest first."""
        return self._pages("/v2/trades", {"condition": ",".join(conditions)}, lambda row: int(row["timestamp"]))

    def positions(self, wallet: str) -> dict[str, Position]:
        """By token."""
        query = {"user": wallet, "filter_amount": "0.000001", "include_archived": "true"}
        return dict(row for page in self._pages("/v2/positions", query, _position, limit=100) for row in page)

    def totals(self, wallet: str) -> Totals | None:
        """None for a wallet that it does not know."""

        def ask() -> Totals | None:
            if not (found := (self._answer("/v2/user-stats", {"user": wallet})["data"] or {}).get("all_time_pnl")):
                return None
            return Totals(
                int(found["timestamp"]), *(_amount(found, name) for name in ("position_pnl", "wallet_income"))
            )

        return self.http.retrying(ask)

    def prices(self, token: str, window: Span | None = None) -> list[Price]:
        """Coarse ones of its whole life, or finer ones of a window of at most LONGEST_PRICE_WINDOW."""
        query = {"interval": "max"} if window is None else {"start": window.start, "end": window.end}
        pages = self._pages("/v2/prices-history", {"token_id": token, **query}, _price)
        return [price for page in pages for price in page]

    def resolutions(self, conditions: list[str]) -> dict[str, int | None]:
        """Those that it takes for resolved, each with the block in which that happened, if it says."""
        found: dict[str, int | None] = {}
        for first in range(0, len(conditions), MOST_IDS):
            some = conditions[first : first + MOST_IDS]
            for page in self._pages("/v2/resolutions", {"condition": ",".join(some)}, _resolution, limit=None):
                found |= {
                    condition: block for condition, is_resolved, block in page if is_resolved and condition in some
                }
        return found

    def _pages(
        self, route: str, query: Row, read: Callable[[Row], T], limit: int | None = _PAGE_SIZE
    ) -> Iterator[list[T]]:
        cursor, seen = None, set[str | None]()
        while cursor not in seen:
            seen.add(cursor)
            rows, cursor = self.http.retrying(
                partial(self._page, route, query | {"limit": limit, "cursor": cursor}, read)
            )
            yield rows
        if cursor is not None:
            raise self.http.refusal("its pages go round in a circle", "Try again later.")

    def _answer(self, route: str, query: Row) -> Any:
        reply = self.http.send(route, params=query)
        if reply.status == 429 and not reply.retry_after:  # the CDN's own block, which each request prolongs
            raise RateLimited("HTTP 429", _PAUSE_WHEN_BLOCKED)
        return self.http.accepted(reply).json()

    def _page(self, route: str, query: Row, read: Callable[[Row], T]) -> tuple[list[T], str | None]:
        answer = self._answer(route, query)
        rows, paging = answer["data"] or [], answer.get("pagination") or {}
        if "user" in query and any((row.get("proxy_wallet") or query["user"]).lower() != query["user"] for row in rows):
            raise WrongShape("it sent rows of another wallet")
        if paging.get("has_more") and not paging.get("next_cursor"):
            raise WrongShape("it has more rows, and no cursor to them")
        return list(map(read, rows)), paging["next_cursor"] if paging.get("has_more") else None


def _amount(row: Row, name: str) -> float | None:
    return None if row.get(name) is None else float(row[name])


def _position(row: Row) -> tuple[str, Position]:
    return str(int(row["token_id"])), Position(float(row["current_size"]), _amount(row, "current_price"))


def _price(row: Row) -> Price:
    if not 0 <= (price := float(row["price"])) <= 1:
        raise WrongShape(f"a price of {price} came")
    return Price(int(row["timestamp"]), price, int(row.get("resolution_seconds") or 0))


def _resolution(row: Row) -> tuple[str, bool, int | None]:
    block = int(row["resolved_block"]) if row.get("resolved_block") else None
    return str(row.get("condition_id")).lower(), bool(block) or row.get("status") == "resolved", block
