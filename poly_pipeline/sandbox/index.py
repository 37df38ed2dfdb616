"""What Polymarket's index knows of a made-up chain. Plain transfers and the funding of pools are not in it."""

import json
from collections import Counter, defaultdict
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from poly_pipeline.model.events.contracts import SPONSORS, SYSTEM_ADDRESSES, addresses
from poly_pipeline.model.events.conversions import CONVERTED
from poly_pipeline.model.events.merges import MERGED
from poly_pipeline.model.events.order_filled import V1_FILL, V2_FILL
from poly_pipeline.model.events.pool_funding import FUNDED
from poly_pipeline.model.events.pool_swaps import SWAPPED
from poly_pipeline.model.events.redemptions import REDEEMED
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.splits import SPLIT
from poly_pipeline.model.events.token_ids import deciding_conditions
from poly_pipeline.model.payers import with_known
from poly_pipeline.model.schema import UNIT
from poly_pipeline.sandbox.abi import ChainLog, address_in, words_of
from poly_pipeline.sandbox.holdings import movements
from poly_pipeline.sandbox.world import World

Row = dict[str, Any]

_KINDS = (("CONVERSION", CONVERTED), ("REDEEM", REDEEMED), ("MERGE", MERGED), ("SPLIT", SPLIT))
_POOL_TOPICS = {log.topic for event in (SWAPPED, FUNDED) for log in event.logs}
_TYPES = {"holding reward": "YIELD", "liquidity reward": "REWARD"}
_REWARD_TYPES = {payer: _TYPES.get(kind, kind.upper().replace(" ", "_")) for payer, kind in with_known().items()}
_REWARD_TYPES |= dict.fromkeys(addresses(SPONSORS), "REWARD")
_UNKNOWN_CONDITION = "0x" + "00" * 32
_RESOLUTION_TOPICS = {log.topic for log in RESOLVED.logs}


class Result(NamedTuple):
    """A condition's resolution, with each outcome's payout."""

    log: ChainLog
    payouts: list[float]
    is_derived: bool = False  # True if the condition has no log of its own, and `log` is that of its event's winner


class Index:
    def __init__(self, world: World) -> None:
        self.activity = defaultdict[str, list[Row]](list)  # by wallet, oldest first
        self.trades: list[Row] = []
        self.paid_in = Counter[str]()  # by wallet, its net payments in millionths, rewards included
        self.income = Counter[str]()  # by wallet, its rewards in millionths
        self.resolutions: dict[str, Result] = {}  # by condition
        self.converted = Counter[str]()  # by wallet, the shares that it got from conversions, in millionths
        self.tokens: dict[str, list[str]] = {}  # by token, all the tokens of its market
        self._conditions: dict[str, str] = {}
        for market in world.markets:
            for tokens in (json.loads(market.get("clobTokenIds") or "[]"), market.get("positionIds") or []):
                self.tokens |= dict.fromkeys(tokens, tokens)
                self._conditions |= dict.fromkeys(tokens, market.get("conditionId") or _UNKNOWN_CONDITION)
        self._pools = {log.address for log in world.logs if _POOL_TOPICS.intersection(log.topics[:1])}
        logs = (log for log in world.between(0, 2**40) if log.topics)
        for _, together in groupby(logs, attrgetter("transaction_hash")):
            self._index_transaction(list(together))

    def condition_of(self, token: object) -> str:
        return self._conditions.get(str(token), _UNKNOWN_CONDITION)

    def _index_transaction(self, logs: list[ChainLog]) -> None:
        """Index the logs of one transaction."""
        topics = {log.topics[0] for log in logs}
        for log in logs:
            if log.topics[0] in _RESOLUTION_TOPICS:
                self._index_resolution(log)
        fills = [log for log in logs if log.topics[0] in (V1_FILL.topic, V2_FILL.topic)]
        for fill in fills:
            self._index_fill(fill)
        if fills or topics.intersection(log.topic for log in FUNDED.logs):
            return
        kinds = [kind for kind, event in _KINDS if topics.intersection(log.topic for log in event.logs)]
        moved = [(wallet, token, change) for log in logs for (_, wallet, token), change in movements(log)]
        of_wallets = [each for each in moved if each[0] not in SYSTEM_ADDRESSES and each[0] not in self._pools]
        if kinds:
            for wallet, token, change in {each[0]: each for each in of_wallets if each[1] is not None}.values():
                size = abs(change) / UNIT
                traded = {"token_id": str(token), "side": "BUY" if change > 0 else "SELL", "size": size, "price": 0.5}
                kind = "TRADE" if topics & _POOL_TOPICS else kinds[0]
                self._add(logs[0], wallet, kind, size, condition_id=self.condition_of(token), **traded)
                if kind == "CONVERSION":
                    self.converted[wallet] += abs(change)
        elif not self._pools.intersection(wallet for wallet, _, _ in moved):
            self._index_payment(logs[0], [(wallet, change) for wallet, token, change in of_wallets if token is None])

    def _index_resolution(self, log: ChainLog) -> None:
        words, condition = words_of(log), log.topics[1]
        numerators = words[3:] if log.topics[0] == RESOLVED.logs[0].topic else words[2:]
        self.resolutions[condition] = Result(log, [each / (sum(numerators) or 1) for each in numerators])
        if self.resolutions[condition].payouts[:1] == [1]:
            for loser in deciding_conditions(condition):
                self.resolutions.setdefault(loser, Result(log, [0, 1], is_derived=True))

    def _index_payment(self, log: ChainLog, changes: list[tuple[str, int]]) -> None:
        """Index a transaction that only moves cash. A wrap changes no wallet's total, so it is not listed."""
        net = Counter[str]()
        for wallet, change in changes:
            net[wallet] += change
        reward = next((_REWARD_TYPES[wallet] for wallet in net if wallet in _REWARD_TYPES), None)
        for wallet, change in net.items():
            if not change:
                continue
            kind = "WITHDRAWAL"
            if change > 0:
                kind = reward or "DEPOSIT"
            self._add(log, wallet, kind, abs(change) / UNIT)
            self.paid_in[wallet] += change
            self.income[wallet] += change if reward else 0

    def _index_fill(self, log: ChainLog) -> None:
        # The first two words are the two asset ids in V1, and the side and the token in V2.
        first, second, given, got = words_of(log)[:4]
        token = (first or second) if log.topics[0] == V1_FILL.topic else second
        cash, shares = (got, given) if first else (given, got)
        traded = {
            "token_id": str(token),
            "condition_id": self.condition_of(token),
            "side": "SELL" if first else "BUY",
            "size": shares / UNIT,
            "price": cash / (shares or 1),
        }
        row = self._add(log, address_in(log.topics[2]), "TRADE", cash / UNIT, **traded)
        self.trades.append(row | {"is_taker": address_in(log.topics[3]) == log.address})

    def _add(self, log: ChainLog, wallet: str, kind: str, usd: float, **more: object) -> Row:
        """Append a row to the wallet's activity, and return it."""
        row = {"proxy_wallet": wallet, "timestamp": log.second, "transaction_hash": log.transaction_hash}
        row = row | {"type": kind, "usdc_size": usd, **more}
        self.activity[wallet].append(row)
        return row
