"""SQD Portal's finalised stream: the default source, and the only one built for bulk history that needs no key."""

import json
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.json

from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.logs import RAW_LOGS
from poly_pipeline.settings import Settings
from poly_pipeline.sources.chain import Block, ChainSource, LogPage, Stride
from poly_pipeline.sources.http import Http, Transient, WrongShape

# A reply may stop early anyway, so one that runs into a busy stretch is cut here.
ENOUGH_BYTES = 24 * 2**20

# Arrow's reader takes less than half the time of any other, but refuses a line of 1 MB, which a busy block is.
LONGEST_LINE = 900_000

_HEADER = {"number": pa.int64(), "timestamp": pa.int64()}
_LOG = {
    "logIndex": pa.int64(),
    "transactionHash": pa.string(),
    "address": pa.string(),
    "topics": pa.list_(pa.string()),
    "data": pa.string(),
}
_READ = pyarrow.json.ReadOptions(use_threads=False, block_size=4 * 2**20)
_PARSE = pyarrow.json.ParseOptions(
    explicit_schema=pa.schema({"header": pa.struct(_HEADER), "logs": pa.list_(pa.struct(_LOG))}),
    unexpected_field_behavior="ignore",
)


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
            lines = pyarrow.json.read_json(pa.BufferReader(_with_short_lines(reply.body)), _READ, _PARSE)
        except ValueError:
            raise reply.unreadable() from None
        blocks = pl.DataFrame(lines).unnest("header")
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


def _with_short_lines(body: bytes) -> bytes:
    """The same blocks, with each long one as several lines under the same header."""
    half = LONGEST_LINE // 2
    if all(body.find(b"\n", start, start + half) >= 0 for start in range(0, len(body) - half, half)):
        return body
    lines = []
    for line in body.splitlines():
        if len(line) < half:
            lines.append(line)
        else:
            block = json.loads(line)
            lines += [json.dumps({"header": block["header"], "logs": [log]}).encode() for log in block["logs"]]
    return b"\n".join(lines)
