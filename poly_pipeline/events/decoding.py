"""Raw logs to the rows of events, a whole page at a time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.events import words
from poly_pipeline.events.contracts import addresses
from poly_pipeline.events.event import KEY, Event, Log
from poly_pipeline.schema import INTEGER, TEXT, TEXTS, as_time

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

OddLog = dict[str, Any]  # a row of RAW_LOGS

_WORDS_OF_DATA = (pl.col("data").str.len_bytes().cast(INTEGER) - 2) // 64


class MalformedLog(ValueError):
    """A log that no chain could have made, so the source is at fault."""


class Decoded(NamedTuple):
    rows: pl.DataFrame
    odd_logs: tuple[OddLog, ...] = ()  # true logs whose layout or amount the table cannot take


def decode(logs: pl.DataFrame, events: Iterable[Event]) -> dict[Event, Decoded]:
    """Each event's rows among `logs` (shaped as RAW_LOGS), in chain order, each key once."""
    logs = _in_chain_order(logs).with_columns(
        pl.col("address", "transaction_hash").str.to_lowercase(), topic=_topic(0).str.to_lowercase()
    )
    by_topic = logs.partition_by("topic", as_dict=True)
    decoded = {}
    for event in events:
        found = [_decode(by_topic[log.topic,], log, event) for log in event.logs if (log.topic,) in by_topic]
        rows = pl.concat([event.table.empty(), *(each.rows for each in found)])
        odd = sorted((log for each in found for log in each.odd_logs), key=lambda log: [log[name] for name in KEY])
        decoded[event] = Decoded(rows.sort(event.key) if len(found) > 1 else rows, tuple(odd))
    return decoded


def _in_chain_order(logs: pl.DataFrame) -> pl.DataFrame:
    is_whole = pl.all_horizontal(
        pl.all().is_not_null(),
        pl.col("transaction_hash").str.len_bytes() == 66,
        pl.col("address").str.len_bytes() == 42,
    )
    if not logs.select(is_whole.all()).item():
        raise MalformedLog("a log lacks a field")
    key = logs["block_number"] * 2**24 + logs["log_index"]
    if (key.diff() > 0).all():
        return logs
    logs = logs.unique().sort(KEY)
    if logs.height != key.n_unique():
        raise MalformedLog("two different logs have the same block number and log index")
    return logs


def _decode(logs: pl.DataFrame, log: Log, event: Event) -> Decoded:
    if all(contract.address for contract in log.contracts):
        logs = logs.filter(pl.col("address").is_in(addresses(log.contracts)))
    arguments, fits = _arguments(log)
    found = _with_list_places(logs.lazy(), log).select(
        *KEY, "second", "transaction_hash", "address", fits=fits, **arguments
    )
    is_sound = pl.all_horizontal(pl.col(*log.columns).is_not_null())
    if log.one_row_per:
        found = _exploded(found, log.one_row_per)
        is_sound |= pl.col("item").is_null()
    found = found.with_columns(timestamp=as_time(pl.col("second")), **{event.emitter: pl.col("address")}, **log.columns)
    rows = found.with_columns(is_sound=pl.col("fits") & is_sound).collect(engine="in-memory")
    if rows["is_sound"].all():
        return Decoded(event.table.conform(rows))
    odd = logs.join(rows.filter(~pl.col("is_sound")), on=KEY, how="semi").select(RAW_LOGS.names())
    return Decoded(event.table.conform(rows.filter(pl.col("is_sound").all().over(KEY))), tuple(odd.to_dicts()))


def _exploded(logs: pl.LazyFrame, lists: tuple[str, ...]) -> pl.LazyFrame:
    lengths = [pl.col(name).list.len() for name in lists]
    agree = pl.min_horizontal(lengths) == pl.max_horizontal(lengths)
    logs = logs.with_columns(pl.when(agree & pl.col("fits")).then(pl.col(*lists)), fits=agree & pl.col("fits"))
    return logs.with_columns(item=pl.int_ranges(lengths[0])).explode(*lists, "item", empty_as_null=True)


def _with_list_places(logs: pl.LazyFrame, log: Log) -> pl.LazyFrame:
    """For each list, the word that holds its length, and that length. As columns, they are parsed only once."""
    for place, each in enumerate(each for each in log.arguments if not each.is_indexed):
        if each.kind.endswith("[]"):
            start, count = f"start of {each.name}", f"count of {each.name}"
            logs = logs.with_columns((words.integer(_word(pl.lit(place))).clip(0, 2**30) // 32).alias(start))
            logs = logs.with_columns(words.integer(_word(pl.col(start))).clip(0, 2**30).alias(count))
    return logs


def _arguments(log: Log) -> tuple[dict[str, pl.Expr], pl.Expr]:
    """Each argument's word or words, and whether a log has this layout."""
    indexed = [each for each in log.arguments if each.is_indexed]
    in_data = [each for each in log.arguments if not each.is_indexed]
    found = {each.name: _topic(place).str.slice(2) for place, each in enumerate(indexed, start=1)}
    fits = [word.str.len_bytes() == 64 for word in found.values()]
    is_static = True
    for place, each in enumerate(in_data):
        is_static &= not each.kind.endswith(("[]", "bytes"))
        if each.kind.endswith("[]"):
            start, count = pl.col(f"start of {each.name}"), pl.col(f"count of {each.name}")
            found[each.name] = pl.col("data").str.slice(2 + 64 * (start + 1), 64 * count).str.extract_all("[!-~]{64}")
            fits.append(start + count < _WORDS_OF_DATA)
        elif each.kind != "bytes":
            found[each.name] = _word(pl.lit(place))
    fits.append(pl.col("data").str.len_bytes() == 2 + 64 * len(in_data) if is_static else len(in_data) < _WORDS_OF_DATA)
    return found, pl.all_horizontal(fits).fill_null(False)


def _topic(index: int) -> pl.Expr:
    return pl.col("topics").list.get(index, null_on_oob=True)


def _word(index: pl.Expr) -> pl.Expr:
    return pl.col("data").str.slice(2 + 64 * index, 64)
