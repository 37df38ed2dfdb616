"""The made-up fills as raw logs, alone or among the ledger's logs."""

from functools import cache

import numpy as np
import polars as pl

from benchmarks import data
from poly_pipeline.model.events.conditions import PREPARATION
from poly_pipeline.model.events.contracts import NEG_RISK_ADAPTER, NOBODY, PUSD_ADAPTERS, USDCE
from poly_pipeline.model.events.decoding import RAW_LOGS
from poly_pipeline.model.events.event import Log
from poly_pipeline.model.events.merges import MERGED
from poly_pipeline.model.events.order_filled import V2_FILL
from poly_pipeline.model.events.redemptions import REDEEMED
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.splits import SPLIT
from poly_pipeline.model.events.transfers import BATCH, SINGLE
from poly_pipeline.model.schema import SECOND

Value = int | str | pl.Expr  # a number, an address, or a column's name or expression with hex text

_BUYS = pl.col("maker_asset_id") == "0"


def logs_of(fills: pl.DataFrame, *, ledger: bool = False) -> pl.DataFrame:
    """Shaped as RAW_LOGS. The ledger's logs have the chain's mix and layouts, but their amounts do not add up."""
    rows = _with_words(fills)
    side = pl.when(_BUYS).then(_word(0)).otherwise(_word(1))
    words = ("order_hash", "maker", "taker", side, "token", "maker_amount", "taker_amount", "fee", 0, 0)
    filled = _logs(rows, V2_FILL, *words).with_columns(address=rows["exchange"])
    if not ledger:
        return filled
    in_matches, apart = _in_matches(rows), _apart(rows)
    logs = pl.concat([*in_matches, filled, *apart]).sort("block_number", "log_index", maintain_order=True)
    return logs.with_columns(log_index=pl.int_range(pl.len()).over("block_number"))


def _in_matches(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """A transfer for each fill, and for three in ten a split through an adapter."""
    mints, adapter = rows.filter((pl.int_range(pl.len()) % 10).is_in([0, 3, 7])), PUSD_ADAPTERS[0]
    sender, receiver = (pl.when(_BUYS).then(a).otherwise(b) for a, b in (("exchange", "maker"), ("maker", "exchange")))
    return [
        _pair(mints, NOBODY, adapter),
        _logs(mints, SPLIT.logs[0], adapter, USDCE.address, 0, "condition", [1, 2], "shares"),
        _pair(mints, adapter, "exchange"),
        _logs(rows, SINGLE, "exchange", sender, receiver, "token", "shares"),
    ]


def _apart(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """Transactions of their own, at the end of each block: so many for a hundred fills."""
    chance = np.random.default_rng([6, rows["block_number"][0]])

    def some(in_a_hundred: float, of: pl.DataFrame = rows) -> pl.DataFrame:
        chosen = of.filter(chance.random(of.height) * 100 * of.height < in_a_hundred * rows.height)
        place = pl.col("log_index") + 1_000 * int(chance.integers(1, 2**40))
        return chosen.with_columns(transaction_hash=data.hashes(chance, chosen.height, 32), log_index=place)

    merges, gifts, prepared, resolved = map(some, (7, 5, 3.5, 3.5))
    # Only what has resolved is redeemed. Any other resolution would be searched for.
    resolved = resolved.unique("condition", keep="first", maintain_order=True)
    of_resolved = rows.join(resolved, on="condition", how="semi", maintain_order="left")
    redemptions, neg_risk = some(20, of_resolved), some(8, of_resolved)
    return [
        _pair(merges, "maker", NOBODY),
        _logs(merges, MERGED.logs[0], "maker", USDCE.address, 0, "condition", [1, 2], "shares"),
        _logs(redemptions, SINGLE, "maker", "maker", NOBODY, "token", "shares"),
        _logs(redemptions, REDEEMED.logs[0], "maker", USDCE.address, 0, "condition", [1, 2], "shares"),
        _pair(neg_risk, "maker", NEG_RISK_ADAPTER.address),
        _logs(neg_risk, REDEEMED.logs[1], "maker", "condition", ["shares", "shares"], "shares"),
        _logs(gifts, SINGLE, "maker", "maker", "taker", "token", "shares"),
        _logs(prepared, PREPARATION, "order_hash", 1, "transaction_hash", 2),
        _logs(resolved, RESOLVED.logs[0], "condition", 1, "transaction_hash", 2, [1, 0]),
    ]


def _pair(rows: pl.DataFrame, sender: str, receiver: str) -> pl.DataFrame:
    return _logs(rows, BATCH, "maker", sender, receiver, ["first", "second_token"], ["shares", "shares"])


def _logs(rows: pl.DataFrame, log: Log, *values: Value | list[Value]) -> pl.DataFrame:
    """As `sandbox.abi.encode`, for every row at once."""
    pairs = list(zip(log.arguments, values, strict=True))
    topics = [pl.lit(log.topic), *("0x" + _word(value) for argument, value in pairs if argument.is_indexed)]
    in_data, head, tail = [value for argument, value in pairs if not argument.is_indexed], [], []
    for value in in_data:
        head.append(_word(32 * (len(in_data) + len(tail)) if isinstance(value, list) else value))
        tail += map(_word, [len(value), *value] if isinstance(value, list) else [])
    return rows.with_columns(
        address=pl.lit(log.contracts[0].address),
        topics=pl.concat_list(topics),
        data=pl.concat_str(pl.lit("0x"), *head, *tail),
    ).select(RAW_LOGS.names())


def _word(value: Value) -> pl.Expr:
    if isinstance(value, int):
        return pl.lit(f"{value:064x}")
    if isinstance(value, str):
        value = pl.lit(value) if value.startswith("0x") else pl.col(value)
    return value.str.strip_prefix("0x").str.pad_start(64, "0")


def _with_words(fills: pl.DataFrame) -> pl.DataFrame:
    amounts = {name: _hex(fills[name]) for name in ("maker_amount", "taker_amount", "fee")}
    rows = fills.with_columns(
        second=SECOND, id=pl.when(_BUYS).then("taker_asset_id").otherwise("maker_asset_id"), **amounts
    )
    rows = rows.with_columns(shares=pl.when(_BUYS).then("taker_amount").otherwise("maker_amount"))
    return rows.join(_token_words(), on="id", maintain_order="left")


def _hex(numbers: pl.Series) -> pl.Series:
    return pl.Series(np.frombuffer(numbers.to_numpy().astype(">u8").tobytes().hex().encode(), "S16")).cast(pl.String)


@cache
def _token_words() -> pl.DataFrame:
    words, place = pl.Series([f"{int(token):x}" for token in data.tokens()]), np.arange(2 * data.TRADED_MARKETS)
    conditions = pl.Series(map(data.condition_of, data.traded_markets().tolist()), dtype=pl.String)
    pair = {"first": words.gather(place // 2 * 2), "second_token": words.gather(place | 1)}
    return pl.DataFrame({"id": data.tokens(), "token": words, "condition": conditions.gather(place // 2), **pair})
