"""Which tokens could still gain or lose at some second. Only their positions need be carried past it."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from poly_pipeline.base.spans import DAY
from poly_pipeline.markets.unknown_tokens import unknown_tokens
from poly_pipeline.model.events.token_ids import combos_among
from poly_pipeline.model.market_parsing import LABEL_INPUTS, one_label_each, token_labels
from poly_pipeline.model.markets import MARKETS, paid_out_before
from poly_pipeline.store.keys import keys_of
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import Keys, MarketTable

# The chain can resolve a market after Gamma has closed it, and trades can follow both.
GRACE = 3 * DAY


class OpenTokens:
    """The tokens of a folder's markets that had not paid out by `until`, with their labels.

    A combo has no market, and always counts as open. With `with_unknown` so does any token whose market the folder
    lacks. That suits fills which a folder has held, since it has looked their markets up. In other fills, such a market
    closed before the folder's start, unless the folder's own fills have the token too.
    """

    def __init__(self, lake: Lake, until: int, *, with_unknown: bool) -> None:
        table = MarketTable(lake)
        # These are read first, so that a market which another run adds meanwhile is not taken for one that has ended.
        self._known_keys = None
        if with_unknown:
            self._known_keys = np.sort(np.concatenate([np.zeros(0, np.uint64), *map(table.token_keys, table.parts())]))
        columns = [*LABEL_INPUTS, "created_at", "looked_up"]
        found = table.gather(table.parts(), lambda rows: rows.filter(~paid_out_before(until - GRACE)).select(columns))
        markets = pl.concat([MARKETS.empty().select(columns), *found])
        created = pl.col("created_at").dt.epoch("s").fill_null(0)
        self.markets = markets["market_id"]
        unknown = unknown_tokens(table)
        self._of_no_market = unknown.filter(~unknown.is_in(combos_among(unknown).implode()))
        self.unlisted: list[str] = [*markets.filter("looked_up", created < until)["market_id"], *self._of_no_market]
        labels = one_label_each(token_labels(markets))
        self._labels = labels.sort(keys_of(labels["token_id"])).rechunk()
        self._keys = keys_of(self._labels["token_id"]).to_numpy()

    def labels(self, tokens: pl.Series) -> pl.DataFrame:
        """Return a row of labels for each of these distinct tokens that is open."""
        # A join would go through all open tokens at each call, and there can be a million.
        keys = keys_of(tokens).to_numpy()
        return self._labels[self._keys.searchsorted(keys[_is_among(keys, self._keys)])]

    def among(self, tokens: pl.Series) -> pl.Series:
        """Return the open ones among these tokens."""
        distinct = tokens.unique().drop_nulls().alias("token_id")
        if self._known_keys is not None:
            others = distinct.filter(~_is_among(keys_of(distinct).to_numpy(), self._known_keys))
        else:
            others = pl.concat([combos_among(distinct), distinct.filter(distinct.is_in(self._of_no_market.implode()))])
        return pl.concat([self.labels(distinct)["token_id"], others])


def _is_among(keys: Keys, ordered: Keys) -> NDArray[np.bool_]:
    return ordered.searchsorted(keys, side="right") > ordered.searchsorted(keys)
