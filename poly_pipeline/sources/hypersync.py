"""Envio's HyperSync, over its JSON route."""

from typing import Any

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.events.decoding import RAW_LOGS
from poly_pipeline.events.selection import LogFilter
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import REORG_MARGIN
from poly_pipeline.sources.chain import Block, ChainSource, Logs, quantity
from poly_pipeline.sources.failures import Transient
from poly_pipeline.sources.http import Http

_TOPICS = ["topic0", "topic1", "topic2", "topic3"]
_BLOCK_FIELDS = ["number", "timestamp"]
_LOG_FIELDS = ["block_number", "log_index", "transaction_hash", "address", "data", *_TOPICS]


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
        number = quantity(self._ask("/height")["height"])
        return Block(number, self._time_of(number))

    def _time_of(self, number: int) -> int:
        answer = self._query(number, number, include_all_blocks=True, field_selection={"block": _BLOCK_FIELDS})
        return _block_times(answer)[number]

    def _logs(self, first: int, last: int, filters: list[LogFilter]) -> Logs:
        answer = self._query(
            first,
            last,
            logs=[
                {"address": each.addresses or [], "topics": [some or [] for some in each.topics]} for each in filters
            ],
            field_selection={"block": _BLOCK_FIELDS, "log": _LOG_FIELDS},
            **({"join_mode": "JoinAll"} if any(each.whole_transactions for each in filters) else {}),
        )
        times, reached = _block_times(answer), quantity(answer["next_block"]) - 1
        rows = [
            (
                block := quantity(log["block_number"]),
                times[block],
                quantity(log["log_index"]),
                log["transaction_hash"],
                log["address"],
                [log.get(topic) for topic in _TOPICS],
                log["data"],
            )
            for batch in answer["data"]
            for log in batch.get("logs") or []
        ]
        end = Block(reached, times[reached]) if reached in times else self._block(reached)
        return Logs(pl.DataFrame(rows, schema=RAW_LOGS, orient="row"), end)

    def _query(self, first: int, last: int, **selection: Any) -> Any:
        answer = self._ask("/query", {"from_block": first, "to_block": last + 1, **selection})
        if quantity(answer["next_block"]) <= first:
            raise Transient(f"it does not have block {first} yet")
        return answer

    def _ask(self, route: str, body: Any = None) -> Any:
        answer = self.http.accepted(self.http.send(route, body=body)).json()
        if answer.get("error"):
            raise Transient(str(answer["error"]))
        return answer


def _block_times(answer: Any) -> dict[int, int]:
    blocks = (block for batch in answer["data"] for block in batch.get("blocks") or [])
    return {quantity(block["number"]): quantity(block["timestamp"]) for block in blocks}


SOURCE = HyperSyncSource
