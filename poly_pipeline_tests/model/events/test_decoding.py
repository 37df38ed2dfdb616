import polars as pl
import pytest

from poly_pipeline.model.events.decoding import RAW_LOGS, MalformedLog, decode
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.token_ids import is_position_id
from poly_pipeline_tests.builders import V2_EXCHANGE, YES, M, order, placed


def raw(fill, **changes):
    topics, data = fill.log()
    values = (fill.block, fill.second, fill.log_index, fill.transaction_hash, fill.exchange, topics, data)
    return dict(zip(RAW_LOGS, values, strict=True)) | changes


def decoded(*logs):
    return decode(pl.DataFrame(list(logs), schema=RAW_LOGS), [FILLS])[FILLS]


def test_both_layouts_give_the_same_columns():
    fills = placed([order(0, side=side, fee=0.5, **on) for on in ({}, {"on": V2_EXCHANGE}) for side in ("BUY", "SELL")])
    rows = decoded(*map(raw, fills)).rows
    columns = ("maker", "maker_asset_id", "taker_asset_id", "maker_amount", "taker_amount", "fee")
    buy, sell = (M, "0", str(YES), 60_000_000, 10**8, 500_000), (M, str(YES), "0", 10**8, 60_000_000, 500_000)
    assert rows.select(columns).rows() == [buy, sell, buy, sell]
    assert rows["builder"].to_list() == [None, None, "0x" + "0" * 64, "0x" + "0" * 64]


def test_logs_are_put_in_order_and_hex_in_lower_case():
    first, second = placed([order(0), order(1)])
    shouted = raw(second, address="0x" + second.exchange[2:].upper(), data="0x" + second.log()[1][2:].upper())
    assert decoded(shouted, raw(first)).rows.equals(decoded(raw(first), raw(second)).rows)


@pytest.mark.parametrize(
    "damage",
    [
        lambda log: {"data": log["data"][:-64]},
        lambda log: {"data": log["data"][:130] + "1" + log["data"][131:]},
        lambda log: {"data": log["data"][:178] + "f" * 16 + log["data"][194:]},
        lambda log: {"topics": log["topics"][:3]},
    ],
)
def test_a_log_that_the_table_cannot_take_is_kept_aside_whole(damage):
    good, log = map(raw, placed([order(0), order(0)]))
    rows, odd_logs = decoded(good, log | damage(log))
    assert (rows["log_index"].to_list(), odd_logs) == ([0], (log | damage(log),))


@pytest.mark.parametrize("field", list(RAW_LOGS))
def test_a_log_that_lacks_a_field_is_the_sources_fault(field):
    with pytest.raises(MalformedLog):
        decoded(raw(placed([order(0)])[0]) | {field: None})


def test_two_different_logs_with_one_key_are_refused():
    first, second = placed([order(0), order(0)])
    with pytest.raises(MalformedLog, match="same block number and log index"):
        decoded(raw(first), raw(second, log_index=first.log_index))


def test_a_hash_that_begins_like_a_position_id_is_none():
    assert is_position_id("570881180728066165713942631868546024741099301937556435312016145437589241857")
    assert not is_position_id(str(1 << 248 | 0xFEDC << 60))
