"""Which logs to ask a source for, and which of their rows to keep."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from poly_pipeline.events.decoding import Decoded, decode
from poly_pipeline.events.event import Event
from poly_pipeline.events.order_filled import FILLS
from poly_pipeline.events.transfers import TRANSFERRED
from poly_pipeline.focus import Focus

MOST_TOPICS = 2_000  # in one request
# Decoding a reply doubles its memory. With one at a time, the other workers often all wait, and a core is idle.
_DECODING = threading.Semaphore(2)
_NAMING_A_MARKET = ("token_id", "maker_asset_id", "taker_asset_id", "condition_id", "neg_risk_id")


class LogFilter(NamedTuple):
    """As in eth_getLogs: a log matches if its address is listed, and each topic is. No list means any."""

    addresses: list[str] | None
    topics: list[list[str] | None]
    whole_transactions: bool = False  # also every other log of a transaction that has a match


@dataclass(frozen=True)
class Selection:
    events: tuple[Event, ...]
    focus: Focus = Focus()  # noqa: RUF009
    keys: Sequence[str] | None = None  # only logs whose first indexed argument is one of these
    with_ledger: bool = False  # a transaction is in the focus for a transfer too, and not only for a fill

    @cached_property
    def requests(self) -> list[list[LogFilter]]:
        """The filters of each request that a range takes. They are few, since a JSON-RPC node takes one at a time."""
        wallets = _as_topics(self.focus.wallets)
        if self.keys is not None:
            keys, whole = self._key_topics, bool(wallets)
            lists = [keys[first : first + MOST_TOPICS] for first in range(0, len(keys), MOST_TOPICS)]
            return [
                [
                    LogFilter(each.addresses, [*each.topics, some, *[wallets] * whole], whole)
                    for each in _plain(self.events)
                ]
                for some in lists
            ]
        if wallets:
            # A fill's maker and taker, and a transfer's sender and receiver, are the last two topics.
            ((addresses, (topics,), _),) = _plain(self._deciding)
            places = ([None, wallets], [None, None, wallets])[: 1 + self.with_ledger]
            return [[LogFilter(addresses, [topics, *place], True) for place in places]]
        return [_plain(self._decoded)]

    def decode(self, logs: pl.DataFrame) -> dict[Event, Decoded]:
        if self.keys is not None:
            first_argument = pl.col("topics").list.get(1, null_on_oob=True).str.to_lowercase()
            logs = logs.filter(first_argument.is_in(self._key_topics))
        with _DECODING:
            decoded = decode(logs, self._decoded)
        return self.kept(decoded) if self.focus and self.keys is None else decoded

    def kept(self, decoded: dict[Event, Decoded]) -> dict[Event, Decoded]:
        """What lies in the focus: whole transactions, so that the ledger's rules apply to them."""
        filled = {event: found.rows for event, found in decoded.items() if found.rows.height}
        if not filled:
            return {event: decoded[event] for event in self.events}
        hits = [rows.filter(self._names_the_focus(event))["transaction_hash"] for event, rows in filled.items()]
        in_a_hit = pl.col("transaction_hash").is_in(pl.concat(hits).implode())
        by_row = [event for event in self.events if self.focus.markets and (event is FILLS or event.fact)]
        return {
            event: decoded[event]._replace(
                rows=filled[event].filter(self._names_the_focus(event) if event in by_row else in_a_hit)
            )
            if event in filled
            else decoded[event]
            for event in self.events
        }

    @cached_property
    def _key_topics(self) -> list[str]:
        return _as_topics(self.keys or ())

    @property
    def _deciding(self) -> tuple[Event, ...]:
        return (FILLS, TRANSFERRED) if self.with_ledger else (FILLS,)

    @property
    def _decoded(self) -> tuple[Event, ...]:
        return tuple(dict.fromkeys([*self.events, *(self._deciding if self.focus and self.keys is None else ())]))

    def _names_the_focus(self, event: Event) -> pl.Expr:
        names: Iterable[str] = _NAMING_A_MARKET
        if self.focus.wallets:
            names = ("maker", "sender", "receiver") if event in self._deciding else ()
        values = pl.Series([*self.focus.keys, *self.focus.wallets], dtype=pl.String).implode()
        return pl.any_horizontal(
            pl.lit(False), *(pl.col(name).is_in(values) for name in names if name in event.table.schema)
        )


def _plain(events: Iterable[Event]) -> list[LogFilter]:
    """Decoding drops whatever else they match."""
    pairs = [(each.address, log.topic) for event in events for log in event.logs for each in log.contracts]
    named = sorted({address for address, _ in pairs if address})
    topics = [sorted({topic for address, topic in pairs if bool(address) == is_named}) for is_named in (True, False)]
    return [LogFilter(emitters, [some]) for emitters, some in zip((named, None), topics, strict=True) if some]


def _as_topics(values: Iterable[str]) -> list[str]:
    return ["0x" + value[2:].zfill(64) for value in values]
