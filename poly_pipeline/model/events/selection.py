"""Which logs to ask a source for, and which of their rows to keep."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from poly_pipeline.model.events.contracts import addresses
from poly_pipeline.model.events.decoding import Decoded, decode
from poly_pipeline.model.events.event import Event, Log
from poly_pipeline.model.events.merges import MERGED
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.pool_swaps import SWAPPED
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.splits import SPLIT
from poly_pipeline.model.events.token_ids import deciding_conditions
from poly_pipeline.model.events.transfers import TRANSFERRED
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.payers import with_known

MOST_TOPICS = 1_000  # nodes refuse a filter with more values for one topic
# Decoding a reply doubles its memory, so only two are decoded at once. With just one, the other workers would often all
# wait and leave a core idle.
_DECODING = threading.Semaphore(2)
_NAMING_A_MARKET = ("token_id", "maker_asset_id", "taker_asset_id", "condition_id", "neg_risk_id")


class LogFilter(NamedTuple):
    """A filter as in eth_getLogs. A log matches if its address and each topic are listed, and None matches any."""

    addresses: list[str] | None
    topics: list[list[str] | None]
    whole_transactions: bool = False  # also every other log of a transaction that has a match


@dataclass(frozen=True)
class Selection:
    """The events to fetch, narrowed to a focus or to some keys."""

    events: tuple[Event, ...]
    focus: Focus = Focus()  # noqa: RUF009
    keys: Sequence[str] | None = None  # only logs whose first indexed argument is one of these
    with_ledger: bool = False  # a transaction is in the focus for a transfer too, and not only for a fill
    payers: Sequence[str] = tuple(with_known())  # the addresses for a filter among "payers"
    left_out: Sequence[str] = ()  # addresses of contracts whose logs need not be asked for; they may still come

    @cached_property
    def requests(self) -> list[list[LogFilter]]:
        """The filters of each request that a range takes. They are few, since a JSON-RPC node takes one at a time."""
        wallets = _as_topics(self.focus.wallets)
        if self.keys is not None:
            keys = self._key_topics
            chunks = [keys[first : first + MOST_TOPICS] for first in range(0, len(keys), MOST_TOPICS)]
            wallet_topic = [wallets] if wallets else []
            return [
                [
                    LogFilter(each.addresses, [*each.topics, chunk, *wallet_topic], whole_transactions=bool(wallets))
                    for each in _filters_by_contract(_logs_of(self.events))
                ]
                for chunk in chunks
            ]
        if wallets:
            own = [event for event in self.events if event.is_per_wallet]
            deciding = self._deciding_events if len(own) < len(self.events) else ()
            return [
                [*_filters_by_wallet(deciding, wallets, whole_transactions=True), *_filters_by_wallet(own, wallets)]
            ]
        plain, filtered = [], []
        for log in _logs_of(self._events_to_decode):
            if log.only and log.only.is_sent_to_the_source and log in self._wanted_topics:
                filtered.append(_filter_at(log.place_of(log.only.argument), [log], self._wanted_topics[log]))
            else:
                plain.append(log)
        return [[*_filters_by_contract(plain, self.left_out), *filtered]]

    @property
    def is_narrow(self) -> bool:
        """True if the source picks out only a few logs, so that more blocks hardly make a reply larger."""
        return bool(self.focus.wallets) or self.keys is not None

    def decode(self, logs: pl.DataFrame) -> dict[Event, Decoded]:
        """Decode a reply's raw logs, and return the rows that the selection wants of each event."""
        if self.keys is not None:
            first_argument = pl.col("topics").list.get(1, null_on_oob=True).str.to_lowercase()
            logs = logs.filter(first_argument.is_in(self._key_topics))
        with _DECODING:
            decoded = decode(logs, self._events_to_decode, self._wanted_topics)
        return self.kept(decoded) if self.focus and self.keys is None else decoded

    def kept(self, decoded: dict[Event, Decoded]) -> dict[Event, Decoded]:
        """Return the rows that lie in the focus.

        Most events are kept by whole transactions, so that the ledger's rules apply to them. Events that are asked for
        by wallet are judged row by row, as are fills and facts in a folder of markets.
        """
        filled = {event: found.rows for event, found in decoded.items() if found.rows.height}
        if not filled:
            return {event: decoded[event] for event in self.events}
        hits = [
            rows.filter(self._names_the_focus(event) & (not event.is_per_wallet))["transaction_hash"]
            for event, rows in filled.items()
        ]
        in_a_hit = pl.col("transaction_hash").is_in(pl.concat(hits).implode())
        by_row = [
            event
            for event in self.events
            if event.is_per_wallet or (self.focus.markets and (event is FILLS or event.fact))
        ]
        kept = {event: decoded[event] for event in self.events}
        for event in self.events:
            if event in filled:
                is_kept = self._names_the_focus(event) if event in by_row else in_a_hit
                kept[event] = decoded[event]._replace(rows=filled[event].filter(is_kept))
        return kept

    @cached_property
    def _wanted_topics(self) -> dict[Log, list[str]]:
        """The topics that each log's own filter lets through. Another event's facts come as `keys` instead."""
        filters = {log: log.only for log in _logs_of(self._events_to_decode) if log.only}
        known = {log: only for log, only in filters.items() if not isinstance(only.addresses, Event)}
        return {log: _as_topics(addresses(only.contracts(self.payers))) for log, only in known.items()}

    @cached_property
    def _key_topics(self) -> list[str]:
        return _as_topics(self.keys or ())

    @cached_property
    def _keys_with_related(self) -> list[str]:
        """The focus's keys and their related conditions, since a resolution can be logged under a sibling market."""
        return list({related for key in self.focus.keys for related in deciding_conditions(key)})

    @property
    def _deciding_events(self) -> tuple[Event, ...]:
        """The events whose rows decide whether a transaction is in the focus."""
        if self.with_ledger:
            return FILLS, TRANSFERRED
        # A pool's own log names no market, but the split or merge that goes with it does.
        return (FILLS, SPLIT, MERGED) if self.focus.markets and SWAPPED in self.events else (FILLS,)

    @property
    def _events_to_decode(self) -> tuple[Event, ...]:
        """The events to decode: those selected, and any that are needed to judge the focus."""
        return tuple(
            dict.fromkeys([*self.events, *(self._deciding_events if self.focus and self.keys is None else ())])
        )

    def _names_the_focus(self, event: Event) -> pl.Expr:
        """Return an expression that is true for the event's rows that name a wallet or a market of the focus."""
        names: Iterable[str] = _NAMING_A_MARKET
        if self.focus.wallets:
            is_asked_by_wallet = event in self._deciding_events or event.is_per_wallet
            names = {name for log in event.logs for name in log.wallets} if is_asked_by_wallet else ()
        keys = self._keys_with_related if event is RESOLVED else self.focus.keys
        values = pl.Series([*keys, *self.focus.wallets], dtype=pl.String).implode()
        return pl.any_horizontal(
            pl.lit(False), *(pl.col(name).is_in(values) for name in names if name in event.table.schema)
        )


def _logs_of(events: Iterable[Event]) -> list[Log]:
    return [log for event in events for log in event.logs]


def _filters_by_contract(logs: Iterable[Log], left_out: Sequence[str] = ()) -> list[LogFilter]:
    """Return filters for these logs by address and first topic alone. Decoding drops whatever else they match.

    `left_out` lists addresses that are not asked for.
    """
    pairs = [(each.address, log.topic) for log in logs for each in log.contracts]
    named = sorted({address for address, _ in pairs if address and address not in left_out})
    from_named = sorted({topic for address, topic in pairs if address})
    from_any_address = sorted({topic for address, topic in pairs if not address})
    filters = []
    if from_named:
        filters.append(LogFilter(named, [from_named]))
    if from_any_address:
        filters.append(LogFilter(None, [from_any_address]))
    return filters


def _filters_by_wallet(
    events: Iterable[Event], wallets: list[str], *, whole_transactions: bool = False
) -> list[LogFilter]:
    """Return a filter for each topic position at which a log of these events can name one of the wallets."""
    by_place = defaultdict[int, list[Log]](list)
    for log in _logs_of(events):
        for name in log.wallets:
            by_place[log.place_of(name)].append(log)
    filters = (_filter_at(place, logs, wallets) for place, logs in sorted(by_place.items()))
    return [each._replace(whole_transactions=whole_transactions) for each in filters]


def _filter_at(place: int, logs: list[Log], topics: list[str]) -> LogFilter:
    """Return a filter for those logs of these kinds that have one of the topics at this position."""
    emitters = sorted({address for log in logs for address in addresses(log.contracts)})
    return LogFilter(emitters, [sorted({log.topic for log in logs}), *(None for _ in range(1, place)), topics])


def _as_topics(values: Iterable[str]) -> list[str]:
    """Pad hex values to the 32 bytes of a topic."""
    return ["0x" + value[2:].zfill(64) for value in values]
