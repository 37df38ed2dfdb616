"""Gamma's keyset listing of markets."""

import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.polymarket.exchanges import is_position_id
from poly_pipeline.polymarket.markets import parse_markets, token_labels
from poly_pipeline.polymarket.schemas import MARKETS
from poly_pipeline.settings import Settings
from poly_pipeline.sources.http import Http, Transient, WrongShape

PAGE_SIZE = 100
LOOKUP_SIZE = 40  # about 50 token ids make a URL that Gamma refuses as too long


class MarketPage(NamedTuple):
    markets: pl.DataFrame
    cursor: str | None  # None on the last page


class Gamma:
    def __init__(self, settings: Settings) -> None:
        self.http = Http("gamma", "Gamma", settings)

    def newest_first(self, *, closed: bool, order: str, cursor: str | None) -> Iterator[MarketPage]:
        return self._pages({"closed": str(closed).lower(), "order": order, "ascending": "false"}, cursor)

    def by_tokens(self, tokens: list[str]) -> pl.DataFrame:
        """The markets of at most LOOKUP_SIZE tokens. Gamma takes the two kinds of id in separate requests."""
        positions = [token for token in tokens if is_position_id(token)]
        hashed = [token for token in tokens if token not in positions]
        return pl.concat([self._look_up("clob_token_ids", hashed), self._look_up("position_ids", positions)])

    def by_ids(self, market_ids: list[str]) -> pl.DataFrame:
        return self._look_up("id", market_ids)

    def _look_up(self, parameter: str, values: list[str]) -> pl.DataFrame:
        found = [MARKETS.empty()]
        # `closed` defaults to false, and its value "any" has not always been accepted.
        for closed in ("false", "true"):
            for page in self._pages({"closed": closed, parameter: values}, None) if values else []:
                if parameter == "id":
                    keys = page.markets.select("market_id", key="market_id")
                else:
                    keys = token_labels(page.markets).select("market_id", key="token_id")
                hits = keys.filter(pl.col("key").is_in(values))
                found.append(page.markets.join(hits, on="market_id", how="semi"))
                values = sorted(set(values) - set(hits["key"]))
                # A filter that Gamma does not know is ignored, and the pages would run through every market.
                if hits.is_empty() or not values:
                    break
        return pl.concat(found)

    def _pages(self, filters: dict[str, Any], cursor: str | None) -> Iterator[MarketPage]:
        # A parameter never seen before gets past the CDN's cache. That is undocumented, so walks also overlap.
        query = {**filters, "version": ["v1", "v2"], "limit": PAGE_SIZE, "include_tag": "true", "_": uuid.uuid4().hex}
        while True:
            page = self.http.retrying(partial(self._page, query, cursor))
            yield page
            if (cursor := page.cursor) is None:
                return

    def _page(self, query: dict[str, Any], cursor: str | None) -> MarketPage:
        answer = self.http.accepted(self.http.send("/markets/keyset", params={**query, "after_cursor": cursor})).json()
        if "markets" not in answer and "error" in answer:
            raise Transient(str(answer["error"]))
        following = answer.get("next_cursor") or None
        if following is not None and following == cursor:
            raise WrongShape("it sends the same page again and again")
        return MarketPage(parse_markets(answer["markets"] or []), following)
