"""A client of Polymarket's Data API, an index that says where on the chain to read and what tokens were worth."""

import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, HOUR, Span
from poly_pipeline.settings import Settings
from poly_pipeline.sources.failures import RateLimited, WrongShape
from poly_pipeline.sources.http import Http

T = TypeVar("T")
Row = dict[str, Any]

MOST_IDS = 20
LONGEST_LAG = 2 * DAY  # what the index still does not list after so long, it never will
LONGEST_PRICE_WINDOW = 14 * DAY
LONGEST_WINDOW_BY_THE_MINUTE = 12 * HOUR  # a longer one has coarser prices
_PAGE_SIZE = 1_000
# A run can do without the Data API, so it waits for it less long than for a source.
_TIMEOUT = 20
_RETRY_FOR = 60
_PAUSE_WHEN_BLOCKED = 5.0
_MOST_PAGES = 10_000  # in one listing
_MOST_PAGES_WITH_NOTHING_NEW = 5  # in a row
_MOST_PRICES_A_PAGE = 10_000
_SECONDS_A_BLOCK = 2


class Price(NamedTuple):
    """A price that was observed at some time in the `resolution` seconds from `second` on."""

    second: int
    price: float
    resolution: int

    @property
    def is_payout(self) -> bool:
        """True for the payout that ends a resolved token's prices.

        The API stamps the payout within the window that was asked for, however much later it came.
        """
        return self.resolution == 0


class Trade(NamedTuple):
    second: int
    shares: float


class Resolution(NamedTuple):
    """When a condition was resolved, as far as the index says."""

    block: int | None
    second: int | None


class Position(NamedTuple):
    shares: float
    price: float | None


class Totals(NamedTuple):
    """A wallet's P&L and rewards over all time."""

    second: int  # the time as of which the totals hold
    pnl_usd: float | None
    rewards_usd: float | None


class _Page(NamedTuple, Generic[T]):
    rows: list[Row]
    values: list[T]  # what was read from the rows
    next_cursor: str | None


def trades_listed_since() -> int:
    """Return the earliest time for which a market's trades are surely listed. The API lists three years."""
    return int(time.time()) - 3 * 365 * DAY + DAY


class DataApi:
    def __init__(self, settings: Settings) -> None:
        patience = {"timeout": min(settings.timeout, _TIMEOUT), "retry_for": min(settings.retry_for, _RETRY_FOR)}
        self.http = Http("data_api", "The Data API", settings.model_copy(update=patience), (10, 1))

    def lag(self) -> int | None:
        """Return how many seconds the index says that it is behind the chain, or None if it does not say."""

        def ask() -> int | None:
            reply = self.http.send("/v2/status")
            if reply.status in (404, 503):  # 503 stands for "not measured yet"
                return None
            status = self.http.accepted(reply).json()["data"]
            if (serving := status["serving"].get("lag_seconds")) is None:
                return None
            # One stream of logs can be behind the others, or have stopped for good with its contract.
            blocks = ((status.get("ingestion") or {}).get("most_lagged") or {}).get("behind_max") or 0
            return max(0, int(status.get("age_seconds") or 0) + int(serving) + min(DAY, _SECONDS_A_BLOCK * int(blocks)))

        try:
            return self.http.retrying(ask)
        except PipelineError:
            return None

    def activity(self, wallet: str, span: Span) -> Iterator[list[tuple[int, str]]]:
        """Yield pages of the time and the type of each thing that the wallet did, the oldest first."""
        return self._activity(wallet, span, lambda row: (int(row["timestamp"]), str(row.get("type"))))

    def tips(self, wallet: str, span: Span) -> Iterator[list[int]]:
        """Yield pages of the times of the wallet's tips, which `activity` leaves out."""
        return self._activity(wallet, span, lambda row: int(row["timestamp"]), type="TIP")

    def touched(self, wallet: str, span: Span) -> set[str]:
        """Return the ids of the conditions and tokens that the wallet's activity in `span` names."""
        pages = self._activity(wallet, span, lambda row: (row.get("condition_id"), row.get("token_id")))
        return {str(key).lower() for page in pages for keys in page for key in keys if key}

    def _activity(self, wallet: str, span: Span, read: Callable[[Row], T], **filters: str) -> Iterator[list[T]]:
        # With a start of 0, the API would reach back only three years.
        window = {"start": max(1, span.start), "end": span.end - 1, "sort_direction": "ASC", **filters}
        return self._pages("/v2/activity", {"user": wallet, **window, "exclude_deposits_withdrawals": "false"}, read)

    def combo_activity(self, wallet: str) -> Iterator[list[int]]:
        """Yield pages of the times of the wallet's activity in combos."""
        return self._pages("/v2/activity/combos", {"user": wallet}, lambda row: int(row["timestamp"]), limit=100)

    def trades(self, conditions: list[str]) -> Iterator[list[Trade]]:
        """Yield pages of the matches in at most MOST_IDS markets, the newest first."""
        return self._pages("/v2/trades", {"condition": ",".join(conditions)}, _trade)

    def positions(self, wallet: str) -> dict[str, Position]:
        """Return the wallet's current positions by token id."""
        query = {"user": wallet, "filter_amount": "0.000001", "include_archived": "true"}
        return dict(row for page in self._pages("/v2/positions", query, _position, limit=100) for row in page)

    def totals(self, wallet: str) -> Totals | None:
        """Return the wallet's all-time totals, or None if the API does not know the wallet."""

        def ask() -> Totals | None:
            stats = self._answer("/v2/user-stats", {"user": wallet})["data"] or {}
            found = stats.get("all_time_pnl")
            if not found:
                return None
            return Totals(int(found["timestamp"]), _amount(found, "position_pnl"), _amount(found, "wallet_income"))

        return self.http.retrying(ask)

    def prices(self, token: str, window: Span | None = None) -> list[Price]:
        """Return a token's prices: coarse ones for its whole life, or finer ones for `window`.

        The window may be at most LONGEST_PRICE_WINDOW long.
        """
        query = {"interval": "max"} if window is None else {"start": window.start, "end": window.end}
        pages = self._pages("/v2/prices-history", {"token_id": token, **query}, _price, _MOST_PRICES_A_PAGE)
        return [price for page in pages for price in page]

    def resolutions(self, conditions: list[str]) -> dict[str, Resolution]:
        """Return the resolution of each of these conditions that the API lists as resolved."""
        found: dict[str, Resolution] = {}
        for first in range(0, len(conditions), MOST_IDS):
            some = conditions[first : first + MOST_IDS]
            for page in self._pages("/v2/resolutions", {"condition": ",".join(some)}, _resolution, limit=None):
                found |= {condition: each for condition, each in page if each and condition in some}
        return found

    def _pages(
        self, route: str, query: Row, read: Callable[[Row], T], limit: int | None = _PAGE_SIZE
    ) -> Iterator[list[T]]:
        """Yield each page's rows. A listing that does not end, or stops bringing new rows, is refused."""
        cursor: str | None = None
        seen: set[str | None] = set()
        previous: list[Row] = []
        with_nothing_new = 0
        while cursor not in seen and len(seen) < _MOST_PAGES and with_nothing_new < _MOST_PAGES_WITH_NOTHING_NEW:
            seen.add(cursor)
            page = self.http.retrying(partial(self._page, route, query | {"limit": limit, "cursor": cursor}, read))
            yield page.values
            if (cursor := page.next_cursor) is None:
                return
            with_nothing_new = with_nothing_new + 1 if page.rows in ([], previous) else 0
            previous = page.rows
        raise self.http.refusal(f"the pages of {route} do not end", "Try again later.")

    def _answer(self, route: str, query: Row) -> Any:
        """Send one request, and return the JSON of its reply."""
        reply = self.http.send(route, params=query)
        # A 429 without Retry-After is a block by the CDN, which each further request prolongs.
        if reply.status == 429 and not reply.retry_after:
            raise RateLimited("HTTP 429", _PAUSE_WHEN_BLOCKED)
        return self.http.accepted(reply).json()

    def _page(self, route: str, query: Row, read: Callable[[Row], T]) -> _Page[T]:
        """Fetch and check one page, and convert each of its rows with `read`."""
        answer = self._answer(route, query)
        rows = answer["data"] or []
        paging = answer.get("pagination") or {}
        if "user" in query and any((row.get("proxy_wallet") or query["user"]).lower() != query["user"] for row in rows):
            raise WrongShape("it sent rows of another wallet")
        if paging.get("has_more") and not paging.get("next_cursor"):
            raise WrongShape("it has more rows, and no cursor to them")
        return _Page(rows, list(map(read, rows)), paging["next_cursor"] if paging.get("has_more") else None)


def _amount(row: Row, name: str) -> float | None:
    return None if row.get(name) is None else float(row[name])


def _position(row: Row) -> tuple[str, Position]:
    return str(int(row["token_id"])), Position(float(row["current_size"]), _amount(row, "current_price"))


def _trade(row: Row) -> Trade:
    return Trade(int(row["timestamp"]), float(row["size"]))


def _price(row: Row) -> Price:
    if not 0 <= (price := float(row["price"])) <= 1:
        raise WrongShape(f"a price of {price} came")
    return Price(int(row["timestamp"]), price, int(row.get("resolution_seconds") or 0))


def _resolution(row: Row) -> tuple[str, Resolution | None]:
    """Return a row's condition id with its resolution, which is None if the condition is unresolved."""
    block = int(row["resolved_block"]) if row.get("resolved_block") else None
    second = int(datetime.fromisoformat(row["resolved_at"]).timestamp()) if row.get("resolved_at") else None
    is_resolved = block is not None or row.get("status") == "resolved"
    return str(row.get("condition_id")).lower(), Resolution(block, second) if is_resolved else None
