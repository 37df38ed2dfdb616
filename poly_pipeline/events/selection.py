"""Which logs to ask a source for."""

from typing import NamedTuple

from poly_pipeline.events.event import Event


class LogFilter(NamedTuple):
    """As in eth_getLogs: a log matches if its address is listed, and each topic is. No list means any."""

    addresses: list[str] | None
    topics: list[list[str] | None]
    whole_transactions: bool = False  # also every other log of a transaction that has a match


class Selection(NamedTuple):
    events: tuple[Event, ...]

    def filters(self) -> list[LogFilter]:
        """As few as can be, since a JSON-RPC node takes one in a request. Decoding drops what else they match."""
        pairs = [(each.address, log.topic) for event in self.events for log in event.logs for each in log.contracts]
        named = sorted({address for address, _ in pairs if address})
        topics = [sorted({topic for address, topic in pairs if bool(address) == is_named}) for is_named in (1, 0)]
        return [LogFilter(emitters, [some]) for emitters, some in zip((named, None), topics, strict=True) if some]
