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

MOST_TOPICS = 1_000  # at one place of a filter: nodes refuse more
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
    payers: Sequence[str] = tuple(with_known())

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
            own = [event for event in self.events if event.is_per_wallet]
            deciding = self._deciding if len(own) < len(self.events) else ()
            return [[*_naming(deciding, wallets, whole_transactions=True), *_naming(own, wallets)]]
        paid = _plain(event for event in self.events if event.is_by_payer)
        by_payer = [LogFilter(each.addresses, [*each.topics, _as_topics(self.payers)]) for each in paid]
        return [[*_plain(event for event in self._decoded if not event.is_by_payer), *by_payer]]

    @property
    def is_narrow(self) -> bool:
        """Whether the source picks out a few logs, so that more blocks hardly make a reply larger."""
        return bool(self.focus.wallets) or self.keys is not None

    def decode(self, logs: pl.DataFrame) -> dict[Event, Decoded]:
        if self.keys is not None:
            first_argument = pl.col("topics").list.get(1, null_on_oob=True).str.to_lowercase()
            logs = logs.filter(first_argument.is_in(self._key_topics))
        with _DECODING:
            decoded = decode(logs, self._decoded)
        for event in (event for event in self.events if event.is_by_payer):
            decoded[event] = decoded[event]._replace(
                rows=decoded[event].rows.filter(pl.col("sender").is_in(self.payers))
            )
        return self.kept(decoded) if self.focus and self.keys is None else decoded

    def kept(self, decoded: dict[Event, Decoded]) -> dict[Event, Decoded]:
        """What lies in the focus: whole transactions, so that the ledger's rules apply to them."""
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

    @cached_property
    def _keys_with_related(self) -> list[str]:
        """A market's resolution can be logged under another market of its event."""
        return list({related for key in self.focus.keys for related in deciding_conditions(key)})

    @property
    def _deciding(self) -> tuple[Event, ...]:
        if self.with_ledger:
            return FILLS, TRANSFERRED
        # A pool's own log names no market, but the split or merge that goes with it does.
        return (FILLS, SPLIT, MERGED) if self.focus.markets and SWAPPED in self.events else (FILLS,)

    @property
    def _decoded(self) -> tuple[Event, ...]:
        return tuple(dict.fromkeys([*self.events, *(self._deciding if self.focus and self.keys is None else ())]))

    def _names_the_focus(self, event: Event) -> pl.Expr:
        names: Iterable[str] = _NAMING_A_MARKET
        if self.focus.wallets:
            is_asked_by_wallet = event in self._deciding or event.is_per_wallet
            names = {name for log in event.logs for name in log.wallets} if is_asked_by_wallet else ()
        keys = self._keys_with_related if event is RESOLVED else self.focus.keys
        values = pl.Series([*keys, *self.focus.wallets], dtype=pl.String).implode()
        return pl.any_horizontal(
            pl.lit(False), *(pl.col(name).is_in(values) for name in names if name in event.table.schema)
        )


def _plain(events: Iterable[Event]) -> list[LogFilter]:
    """Decoding drops whatever else they match."""
    pairs = [(each.address, log.topic) for event in events for log in event.logs for each in log.contracts]
    named = sorted({address for address, _ in pairs if address})
    topics = [sorted({topic for address, topic in pairs if bool(address) == is_named}) for is_named in (True, False)]
    return [LogFilter(emitters, [some]) for emitters, some in zip((named, None), topics, strict=True) if some]


def _naming(events: Iterable[Event], wallets: list[str], *, whole_transactions: bool = False) -> list[LogFilter]:
    """A filter for each place at which a log of these events names a wallet."""
    by_place = defaultdict[int, list[Log]](list)
    for log in (log for event in events for log in event.logs):
        for name in log.wallets:
            by_place[log.place_of(name)].append(log)
    return [
        LogFilter(
            sorted({address for log in logs for address in addresses(log.contracts)}),
            [sorted({log.topic for log in logs}), *[None] * (place - 1), wallets],
            whole_transactions,
        )
        for place, logs in sorted(by_place.items())
    ]


def _as_topics(values: Iterable[str]) -> list[str]:
    return ["0x" + value[2:].zfill(64) for value in values]
