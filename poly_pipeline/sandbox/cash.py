"""A made-up crowd whose cash is logged too: it pays for its steps, deposits, withdraws and earns rewards."""

import random
from collections import Counter

from poly_pipeline.base.spans import DAY, midnight
from poly_pipeline.model.events.contracts import CTF, NOBODY, PUSD, PUSD_VAULT, USDCE, Contract
from poly_pipeline.model.payers import with_known
from poly_pipeline.model.schema import UNIT
from poly_pipeline.sandbox.crowd import Crowd, Logs
from poly_pipeline.sandbox.transaction import Transaction
from poly_pipeline.sandbox.world import Fill

_PAYERS = {kind: payer for payer, kind in with_known().items()}
_PAID_AFTER = 600  # seconds from midnight
_ROUND_SUM = 500 * UNIT
_DEPOSIT_LOGS = 4
MARKET_MAKER = 0  # its place among the wallets. It rests most orders, and alone earns liquidity rewards.


class PayingCrowd(Crowd):
    def __init__(self, seed: int, start: int, end: int, markets: int, on: list[Contract]) -> None:
        super().__init__(seed, start, end, markets, on)
        self._luck = random.Random(f"cash {seed}")
        self._banks = {wallet: self._some_hex(20) for wallet in self._wallets}  # where each keeps its other money
        self._cash, self._rested = Counter[str](), Counter[str]()  # the second since the last rebates
        self._payday = midnight(start) + DAY + _PAID_AFTER

    def act(self, second: int) -> Logs:
        logs = super().act(second)
        logs += self._finish(self._rewards(second)) if second >= self._payday else []
        for fill in (log for log in logs if isinstance(log, Fill) and log.taker != log.exchange):
            self._rested[fill.maker] += fill.taker_amount if fill.maker_asset_id else fill.maker_amount
        wallet = self._luck.choice(self._wallets[:10])
        if self._luck.random() < 0.03 and self._cash[wallet] > _ROUND_SUM:
            withdrawal = self._begin_payment(second)
            withdrawal.pay(wallet, PUSD.address, _ROUND_SUM)
            withdrawal.pay(PUSD_VAULT, self._banks[wallet], _ROUND_SUM, USDCE.address)
            withdrawal.pay(PUSD.address, NOBODY, _ROUND_SUM)
            self._cash[wallet] -= _ROUND_SUM
            logs += self._finish(withdrawal)
        return logs

    def _rewards(self, second: int) -> Transaction:
        batch, maker = self._begin_payment(second), self._wallets[MARKET_MAKER]
        rewards = [("maker rebate", wallet, volume // 200) for wallet, volume in self._rested.items()]
        for kind, wallet, amount in (*rewards, ("liquidity reward", maker, self._rested[maker] // 20)):
            batch.pay(_PAYERS[kind], wallet, amount)
            self._cash[wallet] += amount
        self._payday = midnight(second) + DAY + _PAID_AFTER
        self._rested.clear()
        return batch

    def _begin(self, second: int) -> Transaction:
        """Leaves room before it for the deposits that it will turn out to need."""
        second, block = self._block_at(second)
        return Transaction(second, block, self._next_index.get(block, 0) + 4 * _DEPOSIT_LOGS, self._hex(32))

    def _begin_payment(self, second: int, place: int = 0) -> Transaction:
        """Its hash comes from other dice, so that the trading is the same whenever midnight falls."""
        second, block = self._block_at(second)
        return Transaction(second, block, self._next_index.get(block, 0) + place, self._some_hex(32))

    def _finish(self, transaction: Transaction) -> Logs:
        deposits: Logs = []
        for wallet, change in transaction.cash.items():
            if wallet in self._banks and change:
                if (lacking := -change - self._cash[wallet]) > 0:
                    deposits += self._deposit(transaction.logs[0].second, len(deposits), wallet, lacking)
                transaction.pay(*((CTF.address, wallet) if change > 0 else (wallet, CTF.address)), abs(change))
                self._cash[wallet] += change
        return deposits + super()._finish(transaction)

    def _deposit(self, second: int, place: int, wallet: str, lacking: int) -> Logs:
        """USDC.e comes from its bank, and is wrapped."""
        deposit, amount = self._begin_payment(second, place), lacking + -lacking % _ROUND_SUM
        deposit.pay(self._banks[wallet], wallet, amount, USDCE.address)
        deposit.pay(wallet, PUSD.address, amount, USDCE.address)
        deposit.pay(NOBODY, wallet, amount)
        deposit.pay(PUSD.address, PUSD_VAULT, amount, USDCE.address)
        self._cash[wallet] += amount
        return deposit.logs

    def _some_hex(self, size: int) -> str:
        return "0x" + self._luck.randbytes(size).hex()
