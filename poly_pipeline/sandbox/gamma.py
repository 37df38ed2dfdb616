"""A made-up Gamma."""

import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from typing import Any

from poly_pipeline.model.market_parsing import parse_gamma_time
from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import Market, World

LONGEST_URL = 4_600
CACHE_SECONDS = 300

_IDENTIFIERS: dict[str, Callable[[Market], list[Any]]] = {
    "id": lambda market: [market["id"]],
    "slug": lambda market: [market.get("slug")],
    "condition_ids": lambda market: [market.get("conditionId")],
    "clob_token_ids": lambda market: json.loads(market.get("clobTokenIds") or "[]"),
    "position_ids": lambda market: market.get("positionIds") or [],
}


class Gamma:
    def __init__(self, world: World) -> None:
        self.unlisted: set[str] = set()  # ids that only a lookup finds
        self.fails_on: set[str] = set()  # a lookup that names one of these gets HTTP 500
        self.junk: list[Any] = []  # sent on every page, among the markets
        self.goes_in_circles = False  # whether a listing's cursors repeat for ever
        self.profiles: list[dict[str, Any]] = []
        self._world = world
        self._cache: dict[str, tuple[float, Response]] = {}

    def answer(self, request: Request) -> Response:
        if request.route == "/public-search":
            return self._search(request.query)
        if request.route == "/public-profile":
            (address,) = request.query["address"]
            own = [each for each in self.profiles if each["proxyWallet"].lower() == address.lower()]
            return as_json(own[0]) if own else as_json({"type": "not found error", "error": "profile not found"}, 404)
        if request.route.startswith("/events/"):
            field = "slug" if "/slug/" in request.route else "id"
            found = self._events(field, request.route.rpartition("/")[2])
            return as_json(found[0]) if found else as_json({"type": "not found error", "error": "not found"}, 404)
        if request.route == "/events":
            (parent,) = request.query["parent_event_id"]
            return as_json([*self._events("id", parent), *self._events("parentEventId", parent)])
        if request.route != "/markets/keyset":
            return as_json({"error": "not found"}, 404)
        if len(request.target) > LONGEST_URL:
            return Response(414, b"URI too long")
        now = time.monotonic()
        self._cache = {target: kept for target, kept in self._cache.copy().items() if now - kept[0] < CACHE_SECONDS}
        return self._cache.setdefault(request.target, (now, self._page(request.query)))[1]

    def _search(self, query: dict[str, list[str]]) -> Response:
        """Answer a search for profiles. As in the real Gamma, it is fuzzy and paged, and an empty list is null."""
        found = [each for each in self.profiles if query["q"][0].lower()[:4] in each["name"].lower()]
        size = min(int(query.get("limit_per_type", ["5"])[0]), 20)
        page = int(query.get("page", ["1"])[0])
        profiles = found[size * (page - 1) : size * page]
        paging = {"hasMore": len(found) > size * page}
        return as_json({"events": None, "tags": None, "profiles": profiles or None, "pagination": paging})

    def _events(self, field: str, value: str) -> list[dict[str, Any]]:
        """Return the events whose `field` equals `value`, each with its markets nested in it."""
        events: dict[object, dict[str, Any]] = {}
        for market in self._world.markets:
            event = (market.get("events") or [{}])[0]
            if str(event.get(field)) == value:
                nested = {name: market[name] for name in market if name not in ("events", "tags")}
                listed = events.setdefault(event.get("id"), {"tags": market.get("tags"), **event, "markets": []})
                listed["markets"].append(nested)
        return list(events.values())

    def _page(self, query: dict[str, list[str]]) -> Response:
        """Answer a request to the keyset listing of markets."""

        def one(name: str, default: str) -> str:
            return query.get(name, [default])[0]

        asked = {name: set(query[name]) for name in _IDENTIFIERS if name in query}
        closed = one("closed", "false")
        if "offset" in query or (closed == "any" and not asked) or {"clob_token_ids", "position_ids"} <= asked.keys():
            return as_json({"error": "unprocessable"}, 422)
        if any(values & self.fails_on for values in asked.values()):
            return as_json({"error": "internal server error"}, 500)
        order = one("order", "id").split(",")
        ascending = one("ascending", "true") == "true"
        found = [
            (_sort_key(market, order), market)
            for market in self._world.markets
            if closed in ("any", str(bool(market.get("closed"))).lower())
            and market.get("version", "v1") in query.get("version", ["v1"])
            and (asked or market["id"] not in self.unlisted)
            and all(values.intersection(_IDENTIFIERS[name](market)) for name, values in asked.items())
        ]
        found.sort(key=lambda pair: pair[0], reverse=not ascending)
        if cursor := one("after_cursor", ""):
            try:
                after = json.loads(urlsafe_b64decode(cursor))
            except ValueError:
                return as_json({"error": "invalid cursor"}, 422)
            found = [pair for pair in found if (pair[0] > after if ascending else pair[0] < after)]
        page = found[: min(int(one("limit", "20")), 100)]
        answer: dict[str, Any] = {"markets": [*self.junk, *(market for _, market in page)]}
        if self.goes_in_circles and not asked:
            # The cursor alternates between two keys, both of which sort after every market.
            is_first_of_two = not cursor or json.loads(urlsafe_b64decode(cursor)) == [1e19]
            turn = [1.1e19 if is_first_of_two else 1e19]
            return as_json(answer | {"next_cursor": urlsafe_b64encode(json.dumps(turn).encode()).decode()})
        if len(found) > len(page):
            answer["next_cursor"] = urlsafe_b64encode(json.dumps(page[-1][0]).encode()).decode()
        return as_json(answer)


def _sort_key(market: Market, order: list[str]) -> list[float]:
    """Return the key by which a market is listed. As in Postgres, a missing time sorts after every other."""
    times = {name: parse_gamma_time(market.get(name)) for name in order if name != "id"}
    return [*(moment.timestamp() if moment else 1e18 for moment in times.values()), int(market["id"])]
