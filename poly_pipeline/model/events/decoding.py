"""Decoding raw logs into the rows of events, a whole page at a time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.model.events.contracts import addresses
from poly_pipeline.model.events.event import AT, EMITTER, KEY, Event, Log
from poly_pipeline.model.events.words import column_name
from poly_pipeline.model.schema import INTEGER, TEXT, TEXTS, as_time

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


class MalformedLog(ValueError):
    """A log that no chain could have made, so the source is at fault."""


class Decoded(NamedTuple):
    rows: pl.DataFrame
    odd_logs: tuple[OddLog, ...] = ()  # true logs whose layout or amount the table cannot take


def decode(
    logs: pl.DataFrame, events: Iterable[Event], wanted_topics: Mapping[Log, Sequence[str]] | None = None
) -> dict[Event, Decoded]:
    """Return each event's rows among `logs`, in chain order and with no log twice. `logs` is shaped as RAW_LOGS.

    `wanted_topics` has, for a kind of log with a filter, the topics that the filter lets through.
    """
    if logs.is_empty():  # most replies from the years before trading began are empty
        return {event: Decoded(event.table.empty()) for event in events}
    logs = _in_chain_order(logs).with_columns(topic=pl.col("topics").list.first().str.to_lowercase())
    by_topic = logs.partition_by("topic", as_dict=True)
    decoded = {}
    for event in events:
        present = (log for log in event.logs if (log.topic,) in by_topic)
        found = [_decode(_wanted(by_topic[log.topic,], log, wanted_topics or {}), log, event) for log in present]
        rows = pl.concat([event.table.empty(), *(each.rows for each in found)])
        odd = sorted((log for each in found for log in each.odd_logs), key=lambda log: [log[name] for name in KEY])
        decoded[event] = Decoded(rows.sort(AT, maintain_order=True) if len(found) > 1 else rows, tuple(odd))
    return decoded


def _in_chain_order(logs: pl.DataFrame) -> pl.DataFrame:
    """Return the logs sorted and without exact repeats. Raise MalformedLog if one is incomplete or two conflict."""
    is_whole = pl.all_horizontal(
        pl.all().is_not_null(),
        pl.col("transaction_hash").str.len_bytes() == 66,
        pl.col("address").str.len_bytes() == 42,
    )
    if not logs.select(is_whole.all()).item():
        raise MalformedLog("a log lacks a field")
    key = logs.select(AT).to_series()
    if (key.diff() > 0).all():
        return logs
    logs = logs.unique().sort(KEY)
    if logs.height != key.n_unique():
        raise MalformedLog("two different logs have the same block number and log index")
    return logs


def _wanted(logs: pl.DataFrame, log: Log, wanted_topics: Mapping[Log, Sequence[str]]) -> pl.DataFrame:
    """Return those of the logs with the topic of `log` that come from its contracts and pass its filter."""
    # This is done here, and not for all logs at once, so that a few rows do not keep the whole page's texts in memory.
    logs = logs.with_columns(pl.col("address", "transaction_hash").str.to_lowercase())
    if all(contract.address for contract in log.contracts):
        logs = logs.filter(pl.col("address").is_in(addresses(log.contracts)))
    if log.only and log in wanted_topics:
        topic = pl.col("topics").list.get(log.place_of(log.only.argument), null_on_oob=True)
        logs = logs.filter(topic.str.to_lowercase().is_in(wanted_topics[log]))
    return logs


def _decode(logs: pl.DataFrame, log: Log, event: Event) -> Decoded:
    """Decode logs of this kind. Any that do not fit the table are returned as odd logs."""
    from poly_pipeline.model.events.abi.arguments import with_arguments  # late, so that queries need no pyarrow

    fitting = with_arguments(logs, log)
    found = fitting.lazy().drop("topics", "data")
    is_sound = pl.all_horizontal(pl.col(name).is_not_null() for name in log.columns if name not in log.may_be_null)
    lists = [column_name(each.name, form) for each, form in log.reads if each.name in log.one_row_per]
    if lists:
        found = found.with_columns(item=pl.int_ranges(pl.col(lists[0]).list.len()))
        found = found.explode(*lists, "item", empty_as_null=True)
        is_sound |= pl.col("item").is_null()
    found = found.with_columns(timestamp=as_time(pl.col("second")), **{event.emitter: pl.col(EMITTER)}, **log.columns)
    rows = found.with_columns(is_sound=is_sound).collect(engine="in-memory")
    if fitting.height == logs.height and rows["is_sound"].all():
        return Decoded(event.table.conform(rows))
    rows = rows.filter(pl.col("is_sound").all().over(KEY))
    odd = logs.join(rows, on=KEY, how="anti").select(RAW_LOGS.names())
    return Decoded(event.table.conform(rows), tuple(odd.to_dicts()))
