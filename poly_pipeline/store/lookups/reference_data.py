"""What recipes may look up beside their inputs."""

import threading
from collections.abc import Sequence

import polars as pl

from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import TEXT, Table
from poly_pipeline.model.tables.derived import LABELS
from poly_pipeline.store.key_index import rows_with
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

_MOST_REMEMBERED = 500_000


class ReferenceData:
    """The lookup of token labels and facts. Labels are cached, even unknown ones, since parts share their tokens."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._markets = MarketTable(lake)
        self._labels = pl.DataFrame(schema=LABELS)
        self._labelling = threading.Lock()

    def labels(self, tokens: pl.Series) -> pl.DataFrame:
        """Return one row of labels for each token, with nulls where its market is unknown."""
        asked = tokens.drop_nulls().unique().to_frame("token_id")
        with self._labelling:
            labels = self._labels.clear() if self._labels.height > _MOST_REMEMBERED else self._labels
            new = asked.join(labels, on="token_id", how="anti")
            if new.height:
                labels = pl.concat([labels, new.join(self._markets.labels(new["token_id"]), on="token_id", how="left")])
            self._labels = labels
        return labels.join(asked, on="token_id", how="semi")

    def find(self, table: Table, column: str, keys: pl.Series) -> pl.DataFrame:
        """Return the table's rows, of any time, that have one of `keys` in `column`."""
        stored = StoredTable(self._lake, table)
        return rows_with(stored, stored.parts(), column, keys)

    def listed_payouts(self, conditions: Sequence[str]) -> dict[str, list[float]]:
        """Return Gamma's payout for each outcome, for those of the conditions that it has resolved."""
        markets = self.find(MARKETS, "condition_id", pl.Series(conditions, dtype=TEXT)).filter("resolved")
        rows = markets.select("condition_id", "payout1", "payout2", "more_payouts").rows()
        return {condition: [first, second, *(more or ())] for condition, first, second, more in rows}
