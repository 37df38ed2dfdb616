"""One made-up transaction: the logs that Polymarket's contracts write for each step, in their order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from poly_pipeline.model.events import contracts
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFER
from poly_pipeline.model.events.conditions import PREPARATION
from poly_pipeline.model.events.contracts import NOBODY, PUSD_ADAPTERS
from poly_pipeline.model.events.conversions import CONVERTED
from poly_pipeline.model.events.event import Log
from poly_pipeline.model.events.merges import MERGED
from poly_pipeline.model.events.neg_risk_markets import NEG_RISK_PREPARED
from poly_pipeline.model.events.redemptions import REDEEMED
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.splits import SPLIT
from poly_pipeline.model.events.token_ids import binary_condition, collateral_of, ctf_token, position_condition
from poly_pipeline.model.events.transfers import BATCH, SINGLE
from poly_pipeline.sandbox.abi import ChainLog, encode
from poly_pipeline.sandbox.world import Fill

CTF, ADAPTER = contracts.CTF.address, contracts.NEG_RISK_ADAPTER.address
UNKNOWN_MODULE = "0x" + "40" * 20
_BOTH = [1, 2]


@dataclass(frozen=True)
class Condition:
    id: str
    tokens: tuple[int, int]
    oracle: str | None = None  # None on Protocol V2
    question: int = 0

    @classmethod
    def on_ctf(cls, oracle: str, question: int) -> "Condition":
        """Return the condition of Conditional Tokens for this oracle and question, with its real ids."""
        named = binary_condition(oracle, f"0x{question:064x}")
        yes, no = (int(ctf_token(named, outcome, collateral_of(oracle))) for outcome in range(2))
        return cls(named, (yes, no), oracle, question)

    @classmethod
    def in_module(cls, yes: int) -> "Condition":
        """Return the Protocol V2 condition whose Yes token is `yes`."""
        return cls(position_condition(str(yes)), (yes, yes + 1))

    @property
    def module(self) -> str:
        """The address of its Protocol V2 module."""
        known = dict(enumerate(contracts.addresses(contracts.MODULES), start=1))
        return known.get(self.tokens[0] >> 248, UNKNOWN_MODULE)

    @property
    def is_neg_risk(self) -> bool:
        return self.oracle == ADAPTER

    @property
    def neg_risk_id(self) -> int:
        return self.question >> 8 << 8


class Transaction:
    """A builder of one transaction's logs. Each method appends those of one action."""

    def __init__(self, second: int, block: int, first_index: int, transaction_hash: str) -> None:
        self.logs: list[Fill | ChainLog] = []
        self.cash = Counter[str]()  # each actor's change of cash, which is logged only if the caller uses `pay`
        self.second = second
        self._place = (second, block)
        self._first_index = first_index
        self._hash = transaction_hash

    def log(self, kind: Log, contract: str, *values: Any) -> None:
        index = self._first_index + len(self.logs)
        self.logs.append(ChainLog(*self._place, index, self._hash, contract, *encode(kind, *values)))

    def pay(self, sender: str, receiver: str, amount: int, token: str = contracts.PUSD.address) -> None:
        self.log(CASH_TRANSFER, token, sender, receiver, amount)

    def prepare(self, condition: Condition) -> None:
        if condition.is_neg_risk and condition.question == condition.neg_risk_id:
            self.log(NEG_RISK_PREPARED.logs[0], ADAPTER, condition.neg_risk_id, NOBODY, 0, [])
        if condition.oracle:
            self.log(PREPARATION, CTF, condition.id, condition.oracle, condition.question, 2)
        if condition.is_neg_risk:
            place = condition.question - condition.neg_risk_id
            self.log(NEG_RISK_PREPARED.logs[1], ADAPTER, condition.neg_risk_id, condition.question, place, [])

    def resolve(self, condition: Condition, winner: int) -> None:
        if condition.oracle:
            named = (condition.id, condition.oracle, condition.question)
            self.log(RESOLVED.logs[0], CTF, *named, 2, [1 - winner, winner])
        else:
            self.log(RESOLVED.logs[1], condition.module, condition.id, [(1 - winner) * 10**6, winner * 10**6])

    def transfer(
        self, condition: Condition, operator: str, sender: str, receiver: str, token: int, shares: int
    ) -> None:
        contract = CTF if condition.oracle else contracts.POSITION_MANAGER.address
        self.log(SINGLE, contract, operator, sender, receiver, token, shares)

    def split(self, condition: Condition, actor: str, amount: int) -> None:
        self.cash[actor] -= amount
        if not condition.oracle:
            for token in condition.tokens:
                self.transfer(condition, condition.module, NOBODY, actor, token, amount)
            self.log(SPLIT.logs[2], condition.module, actor, condition.id, actor, actor, amount)
        elif condition.is_neg_risk and actor != ADAPTER:
            self.split(condition, ADAPTER, amount)
            self._move_sets(condition, ADAPTER, actor, amount)
            self.log(SPLIT.logs[1], ADAPTER, actor, condition.id, amount)
        else:
            self._move_sets(condition, NOBODY, actor, amount)
            self.log(SPLIT.logs[0], CTF, actor, collateral_of(condition.oracle), 0, condition.id, _BOTH, amount)

    def merge(self, condition: Condition, actor: str, amount: int) -> None:
        self.cash[actor] += amount
        if not condition.oracle:
            for token in condition.tokens:
                self.transfer(condition, actor, actor, condition.module, token, amount)
                self.transfer(condition, condition.module, condition.module, NOBODY, token, amount)
            self.log(MERGED.logs[2], condition.module, actor, condition.id, actor, amount)
        elif condition.is_neg_risk and actor != ADAPTER:
            self._move_sets(condition, actor, ADAPTER, amount)
            self.merge(condition, ADAPTER, amount)
            self.log(MERGED.logs[1], ADAPTER, actor, condition.id, amount)
        else:
            self._move_sets(condition, actor, NOBODY, amount)
            self.log(MERGED.logs[0], CTF, actor, collateral_of(condition.oracle), 0, condition.id, _BOTH, amount)

    def redeem(self, condition: Condition, actor: str, held: list[int], winner: int) -> None:
        self.redeem_at(condition, actor, held, (1 - winner, winner))

    def redeem_at(self, condition: Condition, actor: str, held: list[int], payouts: Sequence[float]) -> None:
        """Redeem the shares `held` of each outcome, at these payouts per share."""
        paid = [int(shares * payout) for shares, payout in zip(held, payouts, strict=True)]
        self.cash[actor] += sum(paid)
        burnt = [
            (token, shares, cash) for token, shares, cash in zip(condition.tokens, held, paid, strict=True) if shares
        ]
        if not condition.oracle:
            for token, shares, cash in burnt:
                self.transfer(condition, actor, actor, condition.module, token, shares)
                self.transfer(condition, condition.module, condition.module, NOBODY, token, shares)
                self.log(REDEEMED.logs[2], condition.module, actor, token, actor, shares, cash)
        elif condition.is_neg_risk and actor != ADAPTER:
            self.log(BATCH, CTF, ADAPTER, actor, ADAPTER, list(condition.tokens), held)
            self.redeem_at(condition, ADAPTER, held, payouts)
            self.log(REDEEMED.logs[1], ADAPTER, actor, condition.id, held, sum(paid))
        else:
            for token, shares, _ in burnt:
                self.transfer(condition, actor, actor, NOBODY, token, shares)
            self.log(REDEEMED.logs[0], CTF, actor, collateral_of(condition.oracle), 0, condition.id, _BOTH, sum(paid))

    def convert(self, given: list[Condition], others: list[Condition], wallet: str, amount: int) -> None:
        """Convert No shares of each `given` question into Yes shares of all the `others`."""
        for condition in others:
            self.split(condition, ADAPTER, amount)
        for sender, receiver, tokens in (
            (wallet, contracts.CONVERTED_NO, [each.tokens[1] for each in given]),
            (ADAPTER, contracts.CONVERTED_NO, [each.tokens[1] for each in others]),
            (ADAPTER, wallet, [each.tokens[0] for each in others]),
        ):
            self.log(BATCH, CTF, ADAPTER, sender, receiver, tokens, [amount] * len(tokens))
        self.cash[wallet] += (len(given) - 1) * amount
        places = sum(1 << each.question - each.neg_risk_id for each in given)
        self.log(CONVERTED.logs[0], ADAPTER, wallet, given[0].neg_risk_id, places, amount)

    def match(self, condition: Condition, fills: list[Fill]) -> None:
        """Log a match with its transfers. The last of `fills` is the aggressor's.

        V1 passes all shares through the exchange. Later exchanges do that only to mint or merge.
        """
        *resting, last = fills
        exchange = last.exchange
        token, total, buys = _terms(last)
        is_direct = not last.is_v1 and all(_terms(fill)[2] != buys for fill in resting)

        def send(sender: str, receiver: str, asset: int, shares: int) -> None:
            self.transfer(condition, exchange, sender, receiver, asset, shares)

        if not buys and not is_direct:
            send(last.maker, exchange, token, total)
        for fill in resting:
            asset, shares, maker_buys = _terms(fill)
            other = last.maker if is_direct else exchange
            if buys and maker_buys:
                self._split_for_exchange(condition, last, shares)
            if maker_buys:
                send(other, fill.maker, asset, shares)
            else:
                send(fill.maker, other, asset, shares)
            if not buys and not maker_buys:
                self._merge_for_exchange(condition, last, shares)
            self._add_fill(fill)
        if buys and not is_direct:
            fee = last.fee if last.is_v1 else 0
            send(exchange, last.maker, token, total - fee)
            if fee:
                send(exchange, contracts.FEE_MODULES[condition.is_neg_risk].address, token, fee)
        self._add_fill(last)

    def _split_for_exchange(self, condition: Condition, fill: Fill, amount: int) -> None:
        actor = _actor(condition, fill)
        self.split(condition, actor, amount)
        if actor != fill.exchange:
            self._move_sets(condition, actor, fill.exchange, amount)

    def _merge_for_exchange(self, condition: Condition, fill: Fill, amount: int) -> None:
        actor = _actor(condition, fill)
        if actor != fill.exchange:
            self._move_sets(condition, fill.exchange, actor, amount)
        self.merge(condition, actor, amount)

    def _move_sets(self, condition: Condition, sender: str, receiver: str, amount: int) -> None:
        """Transfer `amount` shares of both outcomes in one batch."""
        operator = receiver if sender == NOBODY else sender
        self.log(BATCH, CTF, operator, sender, receiver, list(condition.tokens), [amount, amount])

    def _add_fill(self, fill: Fill) -> None:
        """Append a fill to the logs, and count its maker's change of cash."""
        is_sale = bool(fill.maker_asset_id)
        if is_sale:
            self.cash[fill.maker] += fill.taker_amount - fill.fee
        elif fill.is_v1:  # V1 takes a buyer's fee in shares.
            self.cash[fill.maker] -= fill.maker_amount
        else:
            self.cash[fill.maker] -= fill.maker_amount + fill.fee
        self.logs.append(replace(fill, log_index=self._first_index + len(self.logs), transaction_hash=self._hash))


def _terms(fill: Fill) -> tuple[int, int, bool]:
    """Return a fill's token, its number of shares, and whether its maker buys them."""
    if fill.maker_asset_id:
        return fill.maker_asset_id, fill.maker_amount, False
    return fill.taker_asset_id, fill.taker_amount, True


def _actor(condition: Condition, fill: Fill) -> str:
    """Return who splits or merges for a fill's exchange.

    A V2 exchange reaches Conditional Tokens through an adapter.
    """
    return PUSD_ADAPTERS[condition.is_neg_risk] if condition.oracle and not fill.is_v1 else fill.exchange
