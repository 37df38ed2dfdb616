"""A client of Gamma, Polymarket's API for markets, events and profiles."""

import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.settings import Settings
from poly_pipeline.sources.failures import Transient, WrongShape
from poly_pipeline.sources.http import Http

PAGE_SIZE = 100
MOST_SEARCH_PAGES = 40
LONGEST_NAME = 100
_MOST_PAGES = 500_000  # in one listing
_MOST_PAGES_WITH_NOTHING_NEW = 20  # in a row


class MarketPage(NamedTuple):
    objects: list[Any]
    cursor: str | None  # None on the last page


class LookupFailed(PipelineError):
    """A lookup that Gamma fails on, because of something that it names, while other requests succeed."""


class Gamma:
    def __init__(self, settings: Settings) -> None:
        self.http = Http("gamma", "Gamma", settings, (300, 10))

    def newest_first(self, *, closed: bool, order: str, cursor: str | None) -> Iterator[MarketPage]:
        """Yield pages of the open or the closed markets in descending `order`, starting after `cursor`."""
        return self._pages({"closed": str(closed).lower(), "order": order, "ascending": "false"}, cursor)

    def matching(self, parameter: str, values: list[str], *, closed: bool) -> Iterator[MarketPage]:
        """Yield pages of the open or the closed markets that match any of `values` in the filter `parameter`."""
        return self._pages({"closed": str(closed).lower(), parameter: values}, None, is_lookup=True)

    def event(self, slug_or_id: str) -> dict[str, Any] | None:
        """Return Gamma's JSON for an event, or None if it has no such event."""

        def ask() -> dict[str, Any] | None:
            prefix = "/events/" if slug_or_id.isdigit() else "/events/slug/"
            route = prefix + quote(slug_or_id, safe="")
            reply = self.http.send(route, params={"_": uuid.uuid4().hex})
            return None if reply.status in (404, 422) else dict(self.http.accepted(reply).json())

        return self.http.retrying(ask)

    def child_events(self, event_id: str) -> list[dict[str, Any]]:
        """Return an event's child events, such as a game's spreads and totals.

        Gamma ignores a filter that it does not know, so each event's parent is checked here.
        """

        def ask(closed: str) -> list[dict[str, Any]]:
            family = {"parent_event_id": event_id, "include_children": "true", "closed": closed}
            reply = self.http.send("/events", params=family | {"limit": PAGE_SIZE, "_": uuid.uuid4().hex})
            events = [] if reply.status in (404, 422) else self.http.accepted(reply).json()
            return [each for each in events if isinstance(each, dict) and str(each.get("parentEventId")) == event_id]

        return [each for closed in ("false", "true") for each in self.http.retrying(partial(ask, closed))]

    def profiles(self, name: str) -> Iterator[list[dict[str, Any]]]:
        """Yield the pages of profiles that a fuzzy search for `name` finds."""

        def ask(page: int) -> tuple[list[dict[str, Any]], bool]:
            query = {"q": name, "search_profiles": "true", "limit_per_type": 50, "page": page}
            answer = self.http.accepted(self.http.send("/public-search", params=query)).json()
            found = [each for each in answer.get("profiles") or () if isinstance(each, dict)]
            return found, bool(found and (answer.get("pagination") or {}).get("hasMore"))

        for page in range(1, MOST_SEARCH_PAGES + 1):
            found, has_more = self.http.retrying(partial(ask, page))
            yield found
            if not has_more:
                return

    def name_of(self, wallet: str) -> str | None:
        """Return the name that Polymarket shows for this wallet, or None if it has no profile or no name."""

        def ask() -> dict[str, Any]:
            reply = self.http.send("/public-profile", params={"address": wallet})
            return {} if reply.status == 404 else dict(self.http.accepted(reply).json())

        profile = self.http.retrying(ask)
        # The address of a user's signer finds the profile too, though another wallet trades under that name.
        if str(profile.get("proxyWallet")).lower() != wallet:
            return None
        name = profile.get("pseudonym" if profile.get("displayUsernamePublic") is False else "name")
        # A user who chose no name is given the wallet's address for one.
        if not isinstance(name, str) or name.lower().startswith(wallet):
            return None
        return name.encode(errors="replace").decode().strip()[:LONGEST_NAME] or None

    def _pages(self, filters: dict[str, Any], cursor: str | None, *, is_lookup: bool = False) -> Iterator[MarketPage]:
        """Yield the pages of the keyset listing of markets. A listing that does not end is refused."""
        # A parameter never seen before gets past the CDN's cache. That is undocumented, so walks also overlap.
        query = {**filters, "version": ["v1", "v2"], "limit": PAGE_SIZE, "include_tag": "true", "_": uuid.uuid4().hex}
        seen: set[str | None] = set()
        previous: list[Any] = []
        with_nothing_new = 0
        while len(seen) < _MOST_PAGES and with_nothing_new < _MOST_PAGES_WITH_NOTHING_NEW:
            seen.add(cursor)
            page = self.http.retrying(partial(self._page, query | {"after_cursor": cursor}, seen, is_lookup))
            # An empty page would end the walk, so it is believed only the second time.
            if not page.objects and not is_lookup:
                again = query | {"after_cursor": cursor, "_": uuid.uuid4().hex}
                page = self.http.retrying(partial(self._page, again, seen, is_lookup))
            yield page
            if (cursor := page.cursor) is None:
                return
            with_nothing_new = with_nothing_new + 1 if page.objects in ([], previous) else 0
            previous = page.objects
        raise self.http.refusal("its pages do not end", "Try again later.")

    def _page(self, query: dict[str, Any], seen: set[str | None], is_lookup: bool) -> MarketPage:
        """Fetch one page of markets. `seen` holds the cursors used so far, to detect a loop."""
        send = partial(self.http.send, "/markets/keyset")
        reply = send(params=query)
        if is_lookup and reply.status == 500:
            # If a plain request succeeds and the lookup fails again, then the lookup is at fault, and not Gamma.
            self.http.accepted(send(params={"limit": 1, "_": uuid.uuid4().hex}))
            reply = send(params=query)
            if reply.status == 500:
                raise LookupFailed(f"{self.http.title} answers HTTP 500 to a lookup.")
        answer = self.http.accepted(reply).json()
        if "markets" not in answer and "error" in answer:
            raise Transient(str(answer["error"]))
        following = answer.get("next_cursor") or None
        if following is not None and following in seen:
            raise WrongShape("its pages go round in a circle")
        return MarketPage(list(answer["markets"] or []), following)
