"""Made-up histories of one wallet or one event, on a chain with Polygon's length and an uneven pace."""

import random
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count

from poly_pipeline.base.spans import DAY, HOUR, parse_time, to_datetime
from poly_pipeline.model.events.contracts import EXCHANGES, V1
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.transaction import Condition, Transaction
from poly_pipeline.sandbox.world import Fill, Market, World

WALLET, _MAKER, _ORACLE = ("0x" + digits * 20 for digits in ("a1", "b2", "c3"))
EVENT = "made-up-event"
SHARES = 10 * 10**6
_GENESIS, _FASTER_FROM = parse_time("2020-05-30"), parse_time("2026-06-01")
_DAILY_DRIFT = 0.005


class History:
    """Each day's pace differs from the day's before by about half a percent."""

    def __init__(self, end: int, seed: int = 0) -> None:
        self.chance, self._numbers = random.Random(seed), count(1)
        self._times, block, drift = dict[int, int](), 0, 0.0
        for day in range(_GENESIS, end + 3 * DAY, DAY):
            self._times[block], drift = day, 0.95 * drift + self.chance.gauss(0, _DAILY_DRIFT)
            block += round(DAY / ((2.2 if day < _FASTER_FROM else 1.5) * (1 + drift)))
        self._chain = World([], block_times=self._times)
        self._logs: list[Fill | ChainLog] = []
        self._markets: dict[Condition, Market] = {}

    def market(self, opens: int) -> Condition:
        number = 700_000 + len(self._markets)
        condition = Condition.on_ctf(_ORACLE, number)
        self._markets[condition] = {
            "id": str(number),
            "question": f"Question {number}?",
            "slug": f"question-{number}",
            "conditionId": condition.id,
            "outcomes": '["Yes", "No"]',
            "outcomePrices": '["0.6", "0.4"]',
            "clobTokenIds": '["{}", "{}"]'.format(*condition.tokens),
            "closed": False,
            "volume": "0",
            "createdAt": to_datetime(opens).isoformat(),
            "updatedAt": to_datetime(opens).isoformat(),
            "events": [{"id": "1", "slug": EVENT}],
        }
        self._act(opens, lambda transaction: transaction.prepare(condition))
        return condition

    def buy(self, condition: Condition, seconds: Iterable[int]) -> None:
        """The wallet buys Yes against an order for No."""
        for second in seconds:
            place, exchange = self._place(second), EXCHANGES[0 if second < EXCHANGES[2].life.start else 2]
            made = Fill(
                *place,
                0,
                exchange.address,
                "",
                f"0x{next(self._numbers):064x}",
                _MAKER,
                WALLET,
                0,
                condition.tokens[1],
                SHARES * 4 // 10,
                SHARES,
                0,
                exchange.name in V1,
            )
            taken = replace(
                made,
                maker=WALLET,
                taker=exchange.address,
                taker_asset_id=condition.tokens[0],
                maker_amount=SHARES * 6 // 10,
            )
            self._act(second, lambda transaction: transaction.match(condition, [made, taken]))  # noqa: B023
            market = self._markets[condition]
            market |= {
                "volume": str(float(market["volume"]) + SHARES / 10**6),
                "updatedAt": to_datetime(second).isoformat(),
            }

    def resolve_and_redeem(self, condition: Condition, second: int) -> None:
        market, closed = self._markets[condition], to_datetime(self._place(second)[0]).isoformat()
        market |= {"closed": True, "closedTime": closed, "updatedAt": closed}
        market |= {"umaResolutionStatus": "resolved", "outcomePrices": '["1", "0"]'}
        self._act(second, lambda transaction: transaction.resolve(condition, 0))
        held = [round(float(market["volume"]) * 10**6), 0]
        self._act(second + self.chance.randrange(HOUR, DAY), lambda each: each.redeem(condition, WALLET, held, 0))

    def open_market(self, second: int) -> Condition:
        return next((each for each, market in self._markets.items() if not market["closed"]), None) or self.market(
            second
        )

    def moments(self, start: int, end: int, how_many: int) -> list[int]:
        return sorted(self.chance.randrange(start, end) for _ in range(how_many))

    def world(self, until: int) -> World:
        fills, logs = ([log for log in self._logs if isinstance(log, kind)] for kind in (Fill, ChainLog))
        world = World(fills, [dict(each) for each in self._markets.values()], self._times, logs=logs)
        world.head = world.block_at(until)
        return world

    def _place(self, second: int) -> tuple[int, int]:
        return self._chain.time_of(block := self._chain.block_at(second)), block

    def _act(self, second: int, step: Callable[[Transaction], None]) -> None:
        number = next(self._numbers)
        step(transaction := Transaction(*self._place(second), 20 * number, f"0x{number:064x}"))
        self._logs += transaction.logs


def wallet_history(start: int, end: int, markets: int, purchases: int, until: int) -> History:
    """In each market it buys so many times within ten days, and redeems after the resolution."""
    history = History(until)
    for opens in history.moments(start, end - 12 * DAY, markets):
        condition = history.market(opens)
        history.buy(condition, history.moments(opens + 60, opens + 10 * DAY, purchases))
        history.resolve_and_redeem(condition, opens + 10 * DAY + 60)
    return history


def event_history(start: int, end: int, markets: int, trades: int, until: int) -> History:
    history = History(until)
    for condition in [history.market(start) for _ in range(markets)]:
        history.buy(condition, history.moments(start + 60, end, trades // markets))
    return history
