"""SQD Portal's finalised stream: the default source, and the only one built for bulk history that needs no key."""

from typing import Any

import polars as pl

from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.logs import RAW_LOGS
from poly_pipeline.polymarket.schemas import INTEGER, TEXT, TEXTS
from poly_pipeline.settings import Settings
from poly_pipeline.sources.chain import Block, ChainSource, LogPage, Stride
from poly_pipeline.sources.http import Http, Transient, WrongShape

# A reply may stop early anyway, so one that runs into a busy stretch is cut here.
ENOUGH_BYTES = 24 * 2**20

_HEADER = {"number": INTEGER, "timestamp": INTEGER}
_LOG = {"logIndex": INTEGER, "transactionHash": TEXT, "address": TEXT, "topics": TEXTS, "data": TEXT}
_LINE = pl.Schema({"header": pl.Struct(_HEADER), "logs": pl.List(pl.Struct(_LOG))})


class SqdSource(ChainSource):
    name = "sqd"

    def __init__(self, settings: Settings) -> None:
        token = settings.sqd_token.get_secret_value() if settings.sqd_token else None
        super().__init__(Http(self.name, "SQD Portal", settings, token))
        self._first_blocks: dict[int, int] = {}

    def block_at(self, second: int) -> int:
        if second not in self._first_blocks:
            self._first_blocks[second] = self.http.retrying(lambda: self._ask_block_at(second))
        return self._first_blocks[second]

    def _ask_block_at(self, second: int) -> int:
        reply = self.http.send(f"/timestamps/{second}/block")
        if reply.status == 404:
            # Nothing past the head is asked for, so this replica lags the one that gave the head.
            raise Transient(f"it has no block at second {second} yet")
        return int(self._json(self.http.accepted(reply).json())["block_number"])

    def _newest(self) -> Block:
        number = int(self._json(self.http.accepted(self.http.send("/finalized-head")).json())["number"])
        return Block(number, self._time_of(number))

    def _time_of(self, number: int) -> int:
        return int(self._stream(number, number)["timestamp"][0])

    def _logs(self, first: int, last: int, stride: Stride) -> LogPage:
        blocks = self._stream(first, last)
        logs = (
            blocks.explode("logs")
            .drop_nulls("logs")
            .unnest("logs")
            .rename({"number": "block_number", "timestamp": "second"})
            .rename({"logIndex": "log_index", "transactionHash": "transaction_hash"})
        )
        return LogPage(logs.select(RAW_LOGS.names()), Block(blocks["number"][-1], blocks["timestamp"][-1]))

    def _stream(self, first: int, last: int) -> pl.DataFrame:
        query = {
            "type": "evm",
            "fromBlock": first,
            "toBlock": last,
            "logs": [{"address": exchanges.addresses(), "topic0": exchanges.topics()}],
            "fields": {"block": dict.fromkeys(_HEADER, True), "log": dict.fromkeys(_LOG, True)},
        }
        reply = self.http.accepted(self.http.send("/finalized-stream", body=query, enough=ENOUGH_BYTES))
        try:
            # Arrow's reader takes half the time, but refuses a line over 1 MB, which a busy block is.
            blocks = pl.read_ndjson(reply.body, schema=_LINE).unnest("header")
        except pl.exceptions.PolarsError:
            raise reply.unreadable() from None
        if blocks.is_empty() or blocks["number"].null_count() or blocks["timestamp"].null_count():
            if b'"error"' in reply.body:
                raise Transient(reply.body[reply.body.rindex(b'"error"') :][:1000].decode(errors="replace"))
            raise WrongShape("a line is not a block with a number and a time")
        # The first block covered always appears. Without it, nothing shows that none was skipped.
        if blocks["number"][0] > first or not blocks["number"].is_sorted():
            raise WrongShape(f"the blocks do not go up from {first}")
        return blocks

    @staticmethod
    def _json(answer: Any) -> Any:
        if "error" in answer:
            raise Transient(str(answer["error"]))
        return answer
