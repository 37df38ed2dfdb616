"""The source that reads SQD Portal's finalised stream.

This is the default source, and the only one built for bulk history that needs no key.
"""

from typing import Any

import arro3.io
import polars as pl
import pyarrow as pa

from poly_pipeline.model.events.decoding import RAW_LOGS
from poly_pipeline.model.events.selection import LogFilter, Selection
from poly_pipeline.settings import Settings
from poly_pipeline.sources.chain import ChainSource, Logs
from poly_pipeline.sources.clock import Block
from poly_pipeline.sources.failures import Transient, WrongShape
from poly_pipeline.sources.http import Http
from poly_pipeline.sources.stride import MOST_BLOCKS, Stride
from poly_pipeline.sources.transport import Lines, Reply, unreadable

# A reply may stop early anyway, so one that runs into a busy stretch is cut here.
ENOUGH_BYTES = 64 * 2**20
_BATCH_BYTES = 2**19  # so that the reader's scratch memory fits the processor's cache

_HEADER = {"number": pa.int64(), "timestamp": pa.int64()}
_LOG = {
    "logIndex": pa.int64(),
    "transactionHash": pa.string(),
    "address": pa.string(),
    "topics": pa.list_(pa.string()),
    "data": pa.string(),
}
_BLOCK = pa.schema({"header": pa.struct(_HEADER), "logs": pa.list_(pa.struct(_LOG))})


class SqdSource(ChainSource):
    name = "sqd"
    tells_first_block = True

    def __init__(self, settings: Settings) -> None:
        token = settings.sqd_token.get_secret_value() if settings.sqd_token else None
        super().__init__(Http(self.name, "SQD Portal", settings, (20, 10), token))

    def stride(self, selection: Selection) -> Stride:
        """Return a stride that asks for a little more than a reply is said to hold, as the rate limit sets the pace.

        A reply ends with its chunk of storage at the latest, so a search for a few logs asks for its whole range.
        """
        return Stride(blocks=MOST_BLOCKS if selection.is_narrow else 1_000, rows=70_000, growth=8)

    def _hint(self, second: int, highest: int) -> list[Block]:
        """Return the block that the timestamp route names, and the one before it.

        The route can name a far later block, or none, so it only says where to look first.
        """
        reply = self.http.send(f"/timestamps/{second}/block")
        if reply.status in (204, 404):
            return []
        number = min(int(self._json(self.http.accepted(reply))["block_number"]), highest)
        blocks = self._stream(max(0, number - 1), max(0, number), [])
        return [Block(*row) for row in blocks.select("number", "timestamp").rows()]

    def _newest(self) -> Block:
        number = int(self._json(self.http.accepted(self.http.send("/finalized-head")))["number"])
        return Block(number, self._time_of(number))

    def _time_of(self, number: int) -> int:
        return int(self._stream(number, number, []).filter(number=number)["timestamp"][0])

    def _logs(self, first: int, last: int, filters: list[LogFilter]) -> Logs:
        blocks = self._stream(first, last, filters)
        logs = (
            blocks.explode("logs")
            .drop_nulls("logs")
            .unnest("logs")
            .rename({"number": "block_number", "timestamp": "second"})
            .rename({"logIndex": "log_index", "transactionHash": "transaction_hash"})
        )
        began, reached = (Block(*blocks.select("number", "timestamp").row(place)) for place in (0, -1))
        return Logs(logs.select(RAW_LOGS.names()), reached, began=began if began.number == first else None)

    def _stream(self, first: int, last: int, filters: list[LogFilter]) -> pl.DataFrame:
        """Send one query, and return a row for each block in the reply, with its number, time and logs."""
        query = {
            "type": "evm",
            "fromBlock": first,
            "toBlock": last,
            "logs": list(map(_as_request, filters)),
            "fields": {"block": dict.fromkeys(_HEADER, True), "log": dict.fromkeys(_LOG, True)},
        }
        found: list[pa.Table] = []
        lines = Lines(ENOUGH_BYTES, lambda text: found.append(_blocks_in(text)))
        lines.take(self.http.accepted(self.http.send("/finalized-stream", body=query, lines=lines)).body)
        blocks = pl.DataFrame(pa.concat_tables(found)).unnest("header")
        # The first block covered always appears. Without it, nothing shows that none was skipped.
        if blocks["number"][0] > first or not blocks["number"].is_sorted():
            raise WrongShape(f"the blocks do not go up from {first}")
        return blocks

    @staticmethod
    def _json(reply: Reply) -> Any:
        if (answer := reply.json()) is None:
            raise Transient("it has no answer yet")
        if "error" in answer:
            raise Transient(str(answer["error"]))
        return answer


def _as_request(wanted: LogFilter) -> dict[str, Any]:
    """Convert a filter to SQD's form, leaving out the empty fields."""
    fields = {"address": wanted.addresses, **{f"topic{place}": some for place, some in enumerate(wanted.topics)}}
    return {name: value for name, value in (fields | {"transactionLogs": wanted.whole_transactions}).items() if value}


def _blocks_in(text: bytes) -> pa.Table:
    """Parse JSON lines into blocks. Raise if a line is the server's error, or is no block.

    arro3's reader is used since it speeds up a fetch: see docs/performance.md.
    """
    usual_line = text.find(b"\n", len(text) // 2) - text.rfind(b"\n", 0, len(text) // 2)
    try:
        batches = arro3.io.read_json(text, _BLOCK, batch_size=min(_BATCH_BYTES // max(1, usual_line) + 1, 1_024))
        blocks = pa.RecordBatchReader.from_stream(batches).read_all()
    except ValueError:
        raise unreadable(text) from None
    if not len(blocks) or any(column.null_count for column in blocks["header"].flatten()):
        if b'"error"' in text:
            raise Transient(text[text.rindex(b'"error"') :][:1000].decode(errors="replace"))
        raise WrongShape("a line is not a block with a number and a time")
    return blocks


SOURCE = SqdSource
