"""OrderFilled logs to rows, a whole page at a time."""

from functools import lru_cache

import polars as pl

from poly_pipeline.polymarket import exchanges
from poly_pipeline.polymarket.schemas import INTEGER, ORDER_FILLED, TEXT, TEXTS, as_time

RAW_LOGS = pl.Schema(
    {
        "block_number": INTEGER,
        "second": INTEGER,
        "log_index": INTEGER,
        "transaction_hash": TEXT,
        "address": TEXT,
        "topics": TEXTS,
        "data": TEXT,
    }
)

_IS_V1 = pl.col("topic0") == exchanges.V1_TOPIC
_ZERO_WORD = "0" * 64


class MalformedLog(ValueError):
    """A log that has an OrderFilled topic but not its layout."""


def decode_logs(logs: pl.DataFrame) -> pl.DataFrame:
    """The fills among `logs` (shaped as RAW_LOGS), in chain order, each key once."""
    logs = logs.select(
        pl.exclude("topics", "address"),
        *(_topic(index).alias(f"topic{index}") for index in range(4)),
        exchange=pl.col("address").str.to_lowercase(),
    )
    if logs["exchange"].null_count() or logs["topic0"].null_count():
        raise MalformedLog("a log has no address or no topics")
    logs = logs.filter(pl.col("exchange").is_in(exchanges.addresses()), pl.col("topic0").is_in(exchanges.topics()))
    logs = _in_chain_order(logs).with_columns(
        first=_word(0), second_word=_word(1), maker_amount=_amount(2), taker_amount=_amount(3), fee=_amount(4)
    )
    _refuse_malformed(logs)
    # V1 names both assets; later exchanges give a side (0 buys) and the token.
    buys = pl.col("first") == _ZERO_WORD
    rows = logs.select(
        "block_number",
        "log_index",
        "exchange",
        "maker_amount",
        "taker_amount",
        "fee",
        timestamp=as_time(pl.col("second")),
        transaction_hash=pl.col("transaction_hash").str.to_lowercase(),
        order_hash="topic1",
        maker="0x" + pl.col("topic2").str.slice(26),
        taker="0x" + pl.col("topic3").str.slice(26),
        maker_asset_id=pl.when(_IS_V1 | buys).then("first").otherwise("second_word"),
        taker_asset_id=pl.when(_IS_V1 | buys).then("second_word").otherwise(pl.lit(_ZERO_WORD)),
        builder=pl.when(~_IS_V1).then("0x" + _word(5).str.to_lowercase()),
    )
    return ORDER_FILLED.conform(_with_decimal_assets(rows))


def _topic(index: int) -> pl.Expr:
    return pl.col("topics").list.get(index, null_on_oob=True).str.to_lowercase()


def _word(index: int) -> pl.Expr:
    return pl.col("data").str.slice(2 + 64 * index, 64)


def _amount(index: int) -> pl.Expr:
    """Null where the word is not hex or does not fit 64 bits."""
    word = _word(index)
    return pl.when(word.str.starts_with("0" * 48)).then(word.str.slice(48).str.to_integer(base=16, strict=False))


def _in_chain_order(logs: pl.DataFrame) -> pl.DataFrame:
    key = logs["block_number"] * 2**24 + logs["log_index"]
    if key.null_count():
        raise MalformedLog("a log has no block number or no log index")
    if (key.diff() > 0).all():
        return logs
    logs = logs.unique().sort("block_number", "log_index")
    if logs.height != key.n_unique():
        raise MalformedLog("two different logs have the same block number and log index")
    return logs


def _refuse_malformed(logs: pl.DataFrame) -> None:
    sound = pl.all_horizontal(
        pl.col("data").str.len_bytes() == 2 + 64 * pl.when(_IS_V1).then(5).otherwise(7),
        pl.col("transaction_hash", "topic1", "topic2", "topic3").str.len_bytes() == 66,
        pl.col("second", "maker_amount", "taker_amount", "fee").is_not_null(),
        _IS_V1 | pl.col("first").is_in([_ZERO_WORD, f"{1:064x}"]),
    )
    bad = logs.select("block_number", "log_index", sound=sound.fill_null(False)).filter(~pl.col("sound"))
    if bad.height:
        block, index, _ = bad.row(0)
        raise MalformedLog(f"log {index} of block {block} lacks a field, has an unknown layout or an amount over 2^63")


@lru_cache(maxsize=100_000)
def _decimal(word: str) -> str:
    return str(int(word, 16))


def _with_decimal_assets(rows: pl.DataFrame) -> pl.DataFrame:
    # 256-bit numbers need Python, so each distinct one is converted once.
    words = pl.concat([rows["maker_asset_id"], rows["taker_asset_id"]]).unique()
    decimals = pl.Series(list(map(_decimal, words.to_list())), dtype=TEXT)
    return rows.with_columns(
        pl.col("maker_asset_id", "taker_asset_id").replace_strict(words, decimals, return_dtype=TEXT)
    )
