"""What the services will send, prepared block by block so that serving it costs next to nothing."""

import json
import struct
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import polars as pl
from isal.isal_zlib import crc32_combine

from benchmarks import data
from benchmarks.logs import logs_of

MOST_LOGS = 67_000  # SQD's replies have been reported to average this many
BLOCKS_AT_ONCE = 1_400


class Deflated(NamedTuple):
    """A piece of a gzip stream that depends on no other piece."""

    packed: bytes
    checksum: int
    size: int


def deflated(text: bytes) -> Deflated:
    packer = zlib.compressobj(1, wbits=-15)
    return Deflated(packer.compress(text) + packer.flush(zlib.Z_FULL_FLUSH), zlib.crc32(text), len(text))


def gzipped(pieces: list[Deflated]) -> bytes:
    checksum = 0
    for piece in pieces:
        checksum = crc32_combine(checksum, piece.checksum, piece.size)
    end = b"\x03\x00" + struct.pack("<II", checksum, sum(piece.size for piece in pieces))
    return b"".join([b"\x1f\x8b\x08\0\0\0\0\0\0\xff", *(piece.packed for piece in pieces), end])


def sqd_line(block: int, logs: str = "") -> Deflated:
    return deflated(f'{{"header":{{"number":{block},"timestamp":{data.time_of(block)}}},"logs":[{logs}]}}\n'.encode())


@dataclass
class Prepared:
    head: int = data.FIRST_BLOCK
    latency: float = 0
    pace: int = 0  # blocks by which the head moves on whenever SQD is asked for it
    chunk: int = 0  # if set, a reply of SQD covers at most so many blocks
    blocks: list[int] = field(default_factory=list)  # those with logs
    counts: list[int] = field(default_factory=list)
    texts: list = field(default_factory=list)  # each block's logs, in the form of one source
    keys: list[tuple[int, str]] = field(default_factory=list)  # of a subgraph's events
    events: list[str] = field(default_factory=list)
    markets: dict[str, dict] = field(default_factory=dict)  # Gamma's, by token

    def reply(self, first: int, last: int) -> tuple[slice, int]:
        """Which of `blocks` fit in one reply, and the last block that it covers."""
        low, high = bisect_left(self.blocks, first), bisect_right(self.blocks, last)
        fitting = low + bisect_right(list(accumulate(self.counts[low:high])), MOST_LOGS)
        return slice(low, fitting), last if fitting == high else self.blocks[fitting - 1]


def busy_chain(source: str, blocks: int, first: int = data.FIRST_BLOCK, *, ledger: bool = False) -> Prepared:
    end = first + blocks
    fills = (data.fills(start, min(BLOCKS_AT_ONCE, end - start)) for start in range(first, end, BLOCKS_AT_ONCE))
    return chain(source, (logs_of(rows, ledger=ledger) for rows in fills), end)


def chain(source: str, logs: Iterable[pl.DataFrame], head: int) -> Prepared:
    prepared = Prepared(head)
    for some in logs:
        texts = some.select("block_number", text=pl.struct(**_fields(source, some)).struct.json_encode())
        by_block = texts.group_by("block_number", maintain_order=True).agg(pl.len(), pl.col("text").str.join(","))
        for block, count, text in by_block.iter_rows():
            prepared.blocks.append(block)
            prepared.counts.append(count)
            prepared.texts.append(sqd_line(block, text) if source == "sqd" else text.encode())
    return prepared


def _fields(source: str, logs: pl.DataFrame) -> dict[str, str | pl.Expr]:
    shared = {"address": "address", "data": "data"}
    if source == "hypersync":
        topics = {f"topic{place}": pl.col("topics").list.get(place, null_on_oob=True) for place in range(4)}
        return shared | topics | {name: name for name in ("block_number", "log_index", "transaction_hash")}
    shared |= {"topics": "topics", "transactionHash": "transaction_hash"}
    if source == "sqd":
        return shared | {"logIndex": "log_index"}
    numbers = {"blockNumber": "block_number", "blockTimestamp": "second", "logIndex": "log_index"}
    numbers["transactionIndex"] = "log_index"
    in_hex = {
        name: pl.col(column).replace_strict({number: hex(number) for number in logs[column].unique()})
        for name, column in numbers.items()
    }
    return (
        shared
        | in_hex
        | {"blockHash": pl.col("transaction_hash").first().over("block_number"), "removed": pl.lit(False)}
    )


def gamma_market(market: int, created: str) -> dict:
    tokens = json.dumps([data.token_of(market, side) for side in (0, 1)])
    return {"id": str(market), "createdAt": created, "conditionId": data.condition_of(market), "clobTokenIds": tokens}


def subgraph(events: int, *, uneven: bool) -> Prepared:
    """With `uneven`, nine tenths of the events lie in the sixth tenth of the time."""
    rows = data.fills(data.FIRST_BLOCK, -(-events // data.FILLS_A_BLOCK)).head(events)
    share = np.arange(events) // data.FILLS_A_BLOCK * data.FILLS_A_BLOCK / events
    share = np.interp(share, [0, 0.5 / 9, 0.5 / 9 + 0.9, 1], [0, 0.5, 0.6, 1]) if uneven else share
    length = events // 5
    rows = rows.select(
        id=pl.col("transaction_hash") + "_" + pl.col("order_hash"),
        timestamp=pl.Series(data.DAY_ONE + (share * length).astype(np.int64)),
        transactionHash="transaction_hash",
        orderHash="order_hash",
        maker="maker",
        taker="taker",
        makerAssetId="maker_asset_id",
        takerAssetId="taker_asset_id",
        makerAmountFilled="maker_amount",
        takerAmountFilled="taker_amount",
        fee="fee",
    ).sort("timestamp", "id")
    return Prepared(
        head=data.block_at(data.DAY_ONE + length + 300),
        latency=0.15,
        keys=rows.select("timestamp", "id").rows(),
        events=rows.cast(pl.String).write_ndjson().splitlines(),
    )
