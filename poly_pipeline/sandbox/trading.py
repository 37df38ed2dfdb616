"""Made-up trading: prices that wander and settle, and matches logged as the exchanges log them."""

import json
import math
import random
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from statistics import NormalDist

from poly_pipeline.base.spans import DAY, to_datetime
from poly_pipeline.model.events.contracts import V1, Contract
from poly_pipeline.sandbox.world import USUAL_BLOCK_TIME, Fill, Market

QUESTIONS = [
    'Will "Café Münchhausen" gross between $40M and $50M on its opening weekend?',
    "Will the Harbour City Otters win the final?",
    "Will the central bank of Ruritania cut its rate?",
    "Will it snow in São Vicente before the new moon?",
    "Will the Zenda bridge open on time?",
    "Will Examplecoin trade above $100?",
    "Will the mayor of Grand Fenwick be re-elected?",
    "Will the Kestrel probe land safely?",
    "Will the Elbonian marathon record fall?",
    "Will Freedonia hold an early election?",
    "Will the Lilliput ferry strike end this month?",
    "Will the Orsinia choir top the charts?",
    "Will the river at Strelsau flood?",
    "Will Acme ship its rocket skates?",
    "Will the chess crown change hands?",
    "Will the Atlantis dig find a harbour wall?",
]
STEPS = 2_000


@dataclass
class Question:
    """A made-up market.

    Its price is the chance that a random walk ends above zero, so it wanders, and is drawn to 0 or 1 at the end.
    """

    number: int
    text: str
    exchange: Contract
    tokens: tuple[int, int]
    condition: str
    opens: int
    closes: int
    walk: list[float]
    shares_traded: int = 0
    known_from: int | None = None  # From this second on, everyone knows the result.

    def price(self, second: int) -> float:
        if self.known_from is not None and second >= self.known_from:
            return float(self.comes_true)
        step = self.step(second)
        return NormalDist().cdf(self.walk[step] / math.sqrt(STEPS - step))

    def step(self, second: int) -> int:
        """Return the place in the walk that corresponds to `second`."""
        return min((second - self.opens) * STEPS // (self.closes - self.opens), STEPS - 1)

    @property
    def comes_true(self) -> bool:
        return self.walk[-1] > 0

    def as_market(self, now: int) -> Market:
        """Return the market as Gamma would list it at `now`."""
        closed = self.closes <= now
        is_v2 = self.exchange.name == "v3"
        price = float(self.comes_true) if closed else round(self.price(now), 3)
        slug = re.sub(r"[^a-z0-9]+", "-", self.text.lower().translate(str.maketrans("éüã", "eua"))).strip("-")
        tokens = list(map(str, self.tokens))
        market = {
            "id": str(self.number),
            "question": self.text,
            "slug": slug,
            "conditionId": self.condition,
            "outcomes": '["Yes", "No"]',
            "outcomePrices": json.dumps([f"{price:g}", f"{1 - price:g}"]),
            "closed": closed,
            "volume": str(self.shares_traded / 1e6),
            "negRisk": "neg_risk" in self.exchange.name,
            "version": "v2" if is_v2 else "v1",
            "createdAt": f"{to_datetime(self.opens):%Y-%m-%dT%H:%M:%SZ}",
            "updatedAt": f"{to_datetime(min(now, self.closes)):%Y-%m-%dT%H:%M:%SZ}",
            "endDate": f"{to_datetime(self.closes):%Y-%m-%dT%H:%M:%SZ}",
            "events": [{"id": str(self.number + 9000), "slug": f"{slug}-event", "ticker": f"{slug}-event"}],
            **({"positionIds": tokens} if is_v2 else {"clobTokenIds": json.dumps(tokens)}),
        }
        if closed:
            market["closedTime"] = f"{to_datetime(self.closes):%Y-%m-%d %H:%M:%S}+00"
            market["resolutionStatus" if is_v2 else "umaResolutionStatus"] = "resolved"
        return market


class Trading:
    """A seeded generator of markets and of the fills in them, spread over the exchanges `on`."""

    def __init__(self, seed: int, start: int, end: int, markets: int, on: list[Contract]) -> None:
        self._chance = random.Random(seed)
        self._start = start
        self._first_block = 50_000_000
        self._wallets = [self._hex(20) for _ in range(60)]
        self._held: dict[tuple[str, int], int] = defaultdict(int)
        self._next_log: dict[int, int] = defaultdict(int)
        self.questions = [self._question(index, start, end, on[index % len(on)]) for index in range(markets)]

    def match(self, second: int) -> list[Fill]:
        """Return the fills of one aggressor against a few resting orders, each a swap, a mint or a merge."""
        chance = self._chance
        second, block = self._block_at(second)
        live = [question for question in self.questions if question.opens <= second < question.closes]
        question = chance.choices(live, [1 / (1 + question.number % 100) for question in live])[0]
        exchange = self._exchange(question, second)
        transaction = self._hex(32)
        is_v1 = exchange.name in V1
        side = chance.randrange(2)
        aggressor = self._wallet()
        sizes = [
            round(chance.lognormvariate(3.5, 1.1) * 100 + 100) * 10_000 for _ in range(chance.choice([1, 1, 1, 2, 3]))
        ]
        buys = self._held[aggressor, question.tokens[side]] < sum(sizes) or chance.random() < 0.3
        informed = self._informed_outcome(aggressor, question, second)
        if informed is not None:
            side = informed
            buys = True
        token, other = question.tokens[side], question.tokens[1 - side]

        def order(wallet: str, taker: str, asset: int, buying: bool, shares: int, cash: int, fee: int = 0) -> Fill:
            if not buying:
                self._held[wallet, asset] -= shares
            elif is_v1:  # V1 takes a buyer's fee in shares.
                self._held[wallet, asset] += shares - fee
            else:
                self._held[wallet, asset] += shares
            self._next_log[block] += 2
            gives, gets = ((0, cash), (asset, shares)) if buying else ((asset, shares), (0, cash))
            place = (second, block, self._next_log[block], exchange.address, transaction, self._hex(32))
            return Fill(*place, wallet, taker, gives[0], gets[0], gives[1], gets[1], fee, is_v1)

        fills = []
        total_cash = 0
        fair = abs(side - question.price(second))
        for depth, shares in enumerate(sizes):
            cents = min(99, max(1, round(100 * fair + (depth + 0.5) * (1 if buys else -1))))
            cash = shares * cents // 100
            maker = self._wallet()
            total_cash += cash
            # A resting order sells only what its owner holds; else it buys, which mints a pair against a buyer.
            can_sell = self._held[maker, token if buys else other] >= shares
            if can_sell == buys:
                fills.append(order(maker, aggressor, token, not buys, shares, cash))
            else:
                fills.append(order(maker, aggressor, other, buys, shares, shares - cash))
        question.shares_traded += sum(sizes)
        fee = 0
        if question.number % 2:  # Every other market charges a fee.
            fee = (sum(sizes) if buys and is_v1 else total_cash) // 200
        return [*fills, order(aggressor, exchange.address, token, buys, sum(sizes), total_cash, fee)]

    def listed(self, now: int) -> list[Market]:
        """Return all markets as Gamma would list them at `now`."""
        return [question.as_market(now) for question in self.questions]

    def _block_at(self, second: int) -> tuple[int, int]:
        """Return the time and the number of the last block at or before `second`."""
        made = (second - self._start) // USUAL_BLOCK_TIME
        return self._start + made * USUAL_BLOCK_TIME, self._first_block + made

    def _exchange(self, question: Question, second: int) -> Contract:
        return question.exchange

    def _informed_outcome(self, wallet: str, question: Question, second: int) -> int | None:
        """Return the outcome that this wallet knows to buy, or None. In plain trading no wallet knows."""
        return None

    def _question(self, index: int, start: int, end: int, exchange: Contract) -> Question:
        chance = self._chance
        length = end - start
        text = QUESTIONS[index % len(QUESTIONS)]
        text = text if index < len(QUESTIONS) else f"{text[:-1]} in round {index // len(QUESTIONS) + 1}?"
        closes = start + int(length * chance.uniform(0.7, 0.95)) if index % 3 == 0 else end + max(length, 30 * DAY)
        if exchange.name == "v3":
            first = 1 << 248 | chance.getrandbits(144) << 104
            tokens = (first, first + 1)
        else:
            tokens = (chance.getrandbits(256), chance.getrandbits(256))
        walk = self._walk()
        return Question(500_000 + index, text, exchange, tokens, self._hex(32), start - 60, closes, walk)

    def _walk(self) -> list[float]:
        gauss = self._chance.gauss
        return list(accumulate((gauss(0, 1) for _ in range(STEPS - 1)), initial=gauss(0, 12)))

    def _wallet(self) -> str:
        """Pick a wallet at random, favouring those early in the list."""
        return self._wallets[int(len(self._wallets) * self._chance.random() ** 2)]

    def _hex(self, size: int) -> str:
        """Return `size` random bytes as hex text."""
        return "0x" + self._chance.randbytes(size).hex()
