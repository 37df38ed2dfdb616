"""A wallet's history, written step by step: each step is a transaction, with the transfers of its cash."""

import json
from collections import Counter
from contextlib import contextmanager
from itertools import count

from poly_pipeline.base.spans import parse_time
from poly_pipeline.model.events.contracts import CTF, EXCHANGES, PUSD, V1
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.schema import UNIT
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.oracle import OracleQuestion
from poly_pipeline.sandbox.transaction import ADAPTER, Condition, Transaction
from poly_pipeline.sandbox.world import Fill, World
from poly_pipeline_tests.builders import iso, market, resolved, some_hash

START = parse_time("2026-10-01")
WALLET, OTHER, BANK, ORACLE = ("0x" + digits * 20 for digits in ("a1", "b2", "ba", "0c"))
EVENT = "the-event"
YES, NO = 0, 1
_EXCHANGES = {each.name: each for each in EXCHANGES}


def millionths(amount):
    return round(amount * UNIT)


class Story:
    """Blocks are 2 seconds apart from 1970 on, so every step must be at an even second."""

    def __init__(self):
        self._logs, self._numbers, self._logs_in_block = [], count(1), Counter()
        self._listed, self._payouts, self._traded = {}, {}, []

    @contextmanager
    def at(self, second):
        """A transaction. The cash that its steps move is then paid in pUSD."""
        assert second % 2 == 0
        step = Transaction(second, second // 2, self._logs_in_block[second], some_hash(f"step {next(self._numbers)}"))
        yield step
        for wallet in (WALLET, OTHER, BANK):
            if step.cash[wallet] > 0:
                step.pay(CTF.address, wallet, step.cash[wallet])
            elif step.cash[wallet] < 0:
                step.pay(wallet, CTF.address, -step.cash[wallet])
        self._logs += step.logs
        self._logs_in_block[second] += len(step.logs)

    def market(self, second=START, *, neg_risk=False):
        """A market on Conditional Tokens. All that are `neg_risk` are questions of one event."""
        if neg_risk:
            condition = Condition.on_ctf(ADAPTER, 256 + sum(each.is_neg_risk for each in self._listed))
        else:
            condition = Condition.on_ctf(ORACLE, len(self._listed))
        with self.at(second) as step:
            step.prepare(condition)
        fields = {"negRisk": True, "negRiskMarketID": f"0x{256:064x}"} if neg_risk else {}
        return self.list_on_gamma(condition, second, **fields)

    def asked_market(self, second=START, **fields):
        """A market whose question is put to UMA's oracle. Returns that question and the condition."""
        asked = OracleQuestion(f"q: title: Question {len(self._listed) + 1}?".encode() * 3)
        return asked, self.list_on_gamma(asked.condition, second, **fields)

    def propose(self, second, asked, price, requested=START):
        with self.at(second) as step:
            asked.propose(step, requested, price)

    def dispute(self, second, asked, price, requested=START):
        with self.at(second) as step:
            asked.dispute(step, requested, price)

    def list_on_gamma(self, condition, second=START, **fields):
        known = {"conditionId": condition.id, "createdAt": iso(second), "events": [{"id": "1", "slug": EVENT}]}
        version = {} if condition.oracle else {"version": "v2"}
        self._listed[condition] = market(len(self._listed) + 1, condition.tokens, **known | version | fields)
        return condition

    def deposit(self, second, usd, token=PUSD.address):
        with self.at(second) as step:
            step.pay(BANK, WALLET, millionths(usd), token)

    def buy(self, second, condition, outcome, shares, usd, fee=0, wallet=WALLET):
        """Against an order for the other outcome, so that a pair is minted."""
        size, cash = millionths(shares), millionths(usd)
        resting, own = (0, condition.tokens[1 - outcome], size - cash, size), (0, condition.tokens[outcome], cash, size)
        self._match(second, condition, (BANK if wallet == OTHER else OTHER, resting), (wallet, own), fee)

    def sell(self, second, condition, outcome, shares, usd, fee=0, wallet=WALLET):
        token, size, cash = condition.tokens[outcome], millionths(shares), millionths(usd)
        self._match(
            second,
            condition,
            (BANK if wallet == OTHER else OTHER, (0, token, cash, size)),
            (wallet, (token, 0, size, cash)),
            fee,
        )

    def redeem(self, second, condition, shares):
        """So many shares of each outcome, at the payouts that it was resolved with."""
        held, (_, payouts) = list(map(millionths, shares)), self._payouts[condition]
        with self.at(second) as step:
            step.redeem_at(condition, WALLET, held, payouts)

    def transfer(self, second, condition, outcome, shares, sender, receiver):
        with self.at(second) as step:
            step.transfer(condition, sender, sender, receiver, condition.tokens[outcome], millionths(shares))

    def resolve(self, second, condition, payouts=(1, 0), *, is_logged=True):
        self._payouts[condition] = second, payouts
        numerators = list(map(millionths, payouts))
        with self.at(second) as step:
            if is_logged and condition.oracle:
                named = (condition.id, condition.oracle, condition.question)
                step.log(RESOLVED.logs[0], CTF.address, *named, 2, numerators)
            elif is_logged:
                step.log(RESOLVED.logs[1], condition.module, condition.id, numerators)

    def world(self, until, gamma_lag=0):
        """The chain with its head at `until`, and Gamma's markets as they were so many seconds before that."""
        fills, logs = ([log for log in self._logs if isinstance(log, kind)] for kind in (Fill, ChainLog))
        world = World(fills, self.markets(until - gamma_lag), {0: 0}, logs=logs)
        world.head = until // 2
        return world

    def move_on(self, world, until, gamma_lag=0):
        world.head, world.markets = until // 2, self.markets(until - gamma_lag)

    def markets(self, second):
        found = []
        for condition, listed in self._listed.items():
            volume = sum(shares for when, traded, shares in self._traded if traded == condition and when <= second)
            listed = listed | {"volume": str(volume)}
            resolved_at, payouts = self._payouts.get(condition, (second + 1, None))
            if resolved_at <= second:
                listed |= resolved(at=resolved_at) | {"outcomePrices": json.dumps(list(map(str, payouts)))}
            found.append(listed | {"updatedAt": iso(min(second, resolved_at))})
        return found

    def _match(self, second, condition, resting, taking, fee):
        """Each order is its owner, and what it gives and gets: the two assets, and then the two amounts."""
        exchange = _EXCHANGES["v3" if not condition.oracle else "v2_neg_risk" if condition.is_neg_risk else "v2_ctf"]

        def fill(owner, terms, taker, paid=0):
            place = (second, second // 2, 0, exchange.address, "", some_hash(f"order {next(self._numbers)}"))
            return Fill(*place, owner, taker, *terms, millionths(paid), exchange.name in V1)

        with self.at(second) as step:
            step.match(condition, [fill(*resting, taking[0]), fill(*taking, exchange.address, fee)])
        self._traded.append((second, condition, resting[1][-1] / UNIT))
