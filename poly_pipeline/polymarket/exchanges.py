"""The exchange contracts. A new exchange is one more row of `EXCHANGES`."""

from collections.abc import Collection
from typing import NamedTuple

from poly_pipeline.spans import parse_time

V1_TOPIC = "0xd0a08e8c493f9c94f29311604c9de1b4e8c8d4c06bd0c789af57f2d65bfec0f6"
V2_TOPIC = "0xd543adfd945773f1a62f74f0ee55a5e3b9b1a28262980ba90b1a89f2ea84d8ee"

FIRST_FILL_DAY = parse_time("2022-11-21")


class Exchange(NamedTuple):
    name: str  # stored in every part's footer: never rename one
    address: str
    topic: str  # of its OrderFilled event, which also tells the layout
    first_day: str


EXCHANGES = [
    Exchange("v1_ctf", "0x4bfb41d5b3570defd03c39a9a4d8de6bd8b8982e", V1_TOPIC, "1970-01-01"),
    Exchange("v1_neg_risk", "0xc5d563a36ae78145c45a50134d48a1215220f80a", V1_TOPIC, "1970-01-01"),
    Exchange("v2_ctf", "0xe111180000d2663c0091e4f400237545b87b996b", V2_TOPIC, "2026-03-30"),
    Exchange("v2_neg_risk", "0xe2222d279d744050d28e00520010520000310f59", V2_TOPIC, "2026-03-30"),
    Exchange("v2_neg_risk_2", "0xe2222d002000ba0053cef3375333610f64600036", V2_TOPIC, "2026-03-30"),
    Exchange("v3", "0xe3333700ca9d93003f00f0f71f8515005f6c00aa", V2_TOPIC, "2026-03-30"),
]

V1 = frozenset({"v1_ctf", "v1_neg_risk"})


def every_exchange() -> frozenset[str]:
    return frozenset(exchange.name for exchange in EXCHANGES)


def addresses(names: Collection[str] | None = None) -> list[str]:
    return [exchange.address for exchange in EXCHANGES if names is None or exchange.name in names]


def topics() -> list[str]:
    return sorted({exchange.topic for exchange in EXCHANGES})


def first_live(names: Collection[str]) -> int | None:
    """The first second at which any of these exchanges could trade."""
    return min((parse_time(exchange.first_day) for exchange in EXCHANGES if exchange.name in names), default=None)


def is_position_id(token: str) -> bool:
    """Whether a token id has V3's structure. The module byte alone would also match 1.2% of hashed ids."""
    number = int(token)
    return number >> 248 in (1, 2, 3) and (number >> 40) % 2**64 == 0
