"""The source that reads logs from Envio's HyperSync, over its JSON route."""

from typing import Any

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model.events.decoding import RAW_LOGS
from poly_pipeline.model.events.selection import LogFilter
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import REORG_MARGIN
from poly_pipeline.sources.chain import ChainSource, Logs, items, quantities, quantity
from poly_pipeline.sources.clock import Block
from poly_pipeline.sources.failures import Transient, WrongShape
from poly_pipeline.sources.http import Http
from poly_pipeline.sources.transport import Reply

_TOPICS = ["topic0", "topic1", "topic2", "topic3"]
_BLOCK_FIELDS = ["number", "timestamp"]
_LOG_FIELDS = ["block_number", "log_index", "transaction_hash", "address", "data", *_TOPICS]
_BATCH = {
    name: pl.List(pl.Struct(dict.fromkeys(fields, pl.String)))
    for name, fields in (("blocks", _BLOCK_FIELDS), ("logs", _LOG_FIELDS))
}
_ANSWER = {"data": pl.List(pl.Struct(_BATCH)), "next_block": pl.String}


class HyperSyncSource(ChainSource):
    name = "hypersync"

    def __init__(self, settings: Settings) -> None:
        if settings.hypersync_token is None:
            raise PipelineError(
                "HyperSync needs a token. Set POLY_HYPERSYNC_TOKEN (Envio has a free tier), or use POLY_SOURCE=sqd, "
                "which needs none."
            )
        token = settings.hypersync_token.get_secret_value()
        super().__init__(Http(self.name, "HyperSync", settings, (100, 60), token))

    def head(self) -> int:
        return super().head() + 1 - REORG_MARGIN

    def _newest(self) -> Block:
        number = quantity(self._json(self.http.send("/height"))["height"])
        return Block(number, self._time_of(number))

    def _time_of(self, number: int) -> int:
        _, times, _ = self._query(number, number, include_all_blocks=True, field_selection={"block": _BLOCK_FIELDS})
        return times[number]

    def _logs(self, first: int, last: int, filters: list[LogFilter]) -> Logs:
        logs, times, reached = self._query(
            first,
            last,
            logs=[
                {"address": each.addresses or [], "topics": [some or [] for some in each.topics]} for each in filters
            ],
            field_selection={"block": _BLOCK_FIELDS, "log": _LOG_FIELDS},
            **({"join_mode": "JoinAll"} if any(each.whole_transactions for each in filters) else {}),
        )
        logs = logs.with_columns(quantities("block_number"), quantities("log_index"), topics=pl.concat_list(_TOPICS))
        logs = logs.with_columns(second=pl.col("block_number").replace_strict(times, return_dtype=pl.Int64))
        end = Block(reached, times[reached]) if reached in times else self.clock.block(reached)
        return Logs(logs.select(RAW_LOGS.names()), end)

    def _query(self, first: int, last: int, **selection: Any) -> tuple[pl.DataFrame, dict[int, int], int]:
        """Send one query, and return its logs, their blocks' times by number, and the last block covered."""
        reply = self.http.send("/query", body={"from_block": first, "to_block": last + 1, **selection})
        if (answer := reply.columns(_ANSWER)) is None or answer["data"].has_nulls():
            self._json(reply)
            raise WrongShape("its data is not a list of batches")
        if (reached := quantity(answer["next_block"][0]) - 1) < first:
            raise Transient(f"it does not have block {first} yet")
        batches = items(answer["data"])
        times = {quantity(number): quantity(second) for number, second in items(batches["blocks"]).iter_rows()}
        return items(batches["logs"]), times, reached

    def _json(self, reply: Reply) -> Any:
        """Return a reply's JSON, or raise the error that it reports."""
        answer = self.http.accepted(reply).json()
        if answer.get("error"):
            raise Transient(str(answer["error"]))
        return answer


SOURCE = HyperSyncSource
