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
_DAILY_WITHDRAWAL = 20 * UNIT
_DEPOSIT_LOGS = 4
MARKET_MAKER = 0  # This wallet places the most resting orders, and is the only one to earn liquidity rewards.


class PayingCrowd(Crowd):
    def __init__(self, seed: int, start: int, end: int, markets: int, on: list[Contract]) -> None:
        super().__init__(seed, start, end, markets, on)
        self._cash_random = random.Random(f"cash {seed}")
        self._banks = {wallet: self._cash_hex(20) for wallet in self._wallets}  # where each keeps its other money
        self._cash = Counter[str]()  # each wallet's balance
        self._maker_volume = Counter[str]()  # each wallet's volume as a maker since the last rebates
        self._payday = midnight(start) + DAY + _PAID_AFTER

    def act(self, second: int) -> Logs:
        """Act as `Crowd` does, and also pay the daily rewards when due and now and then make a withdrawal."""
        logs = super().act(second)
        if second >= self._payday:
            logs += self._finish(self._rewards(second))
            # The market maker takes a little out after each payday, so that its statement always has withdrawals.
            maker = self._wallets[MARKET_MAKER]
            logs += self._withdraw(second, maker, min(_DAILY_WITHDRAWAL, self._cash[maker]))
        for fill in (log for log in logs if isinstance(log, Fill) and log.taker != log.exchange):
            self._maker_volume[fill.maker] += fill.taker_amount if fill.maker_asset_id else fill.maker_amount
        wallet = self._cash_random.choice(self._wallets[:10])
        if self._cash_random.random() < 0.03 and self._cash[wallet] > _ROUND_SUM:
            logs += self._withdraw(second, wallet, _ROUND_SUM)
        return logs

    def _withdraw(self, second: int, wallet: str, amount: int) -> Logs:
        """Return the logs of a withdrawal: pUSD is burnt, and USDC.e goes to the wallet's bank."""
        if not amount:
            return []
        withdrawal = self._begin_payment(second)
        withdrawal.pay(wallet, PUSD.address, amount)
        withdrawal.pay(PUSD_VAULT, self._banks[wallet], amount, USDCE.address)
        withdrawal.pay(PUSD.address, NOBODY, amount)
        self._cash[wallet] -= amount
        return self._finish(withdrawal)

    def _rewards(self, second: int) -> Transaction:
        """Return the transaction that pays the day's maker rebates and liquidity reward."""
        batch = self._begin_payment(second)
        maker = self._wallets[MARKET_MAKER]
        rewards = [("maker rebate", wallet, volume // 200) for wallet, volume in self._maker_volume.items()]
        for kind, wallet, amount in (*rewards, ("liquidity reward", maker, self._maker_volume[maker] // 20)):
            batch.pay(_PAYERS[kind], wallet, amount)
            self._cash[wallet] += amount
        self._payday = midnight(second) + DAY + _PAID_AFTER
        self._maker_volume.clear()
        return batch

    def _begin(self, second: int) -> Transaction:
        """Start a transaction, leaving log indexes free before it for the deposits that it may turn out to need."""
        second, block = self._block_at(second)
        return Transaction(second, block, self._next_index.get(block, 0) + 4 * _DEPOSIT_LOGS, self._hex(32))

    def _begin_payment(self, second: int, place: int = 0) -> Transaction:
        """Start a transaction that only moves cash, `place` log indexes after the next free one.

        Its hash comes from a separate random generator, so that the trading is the same whenever midnight falls.
        """
        second, block = self._block_at(second)
        return Transaction(second, block, self._next_index.get(block, 0) + place, self._cash_hex(32))

    def _finish(self, transaction: Transaction) -> Logs:
        """Add the transaction's cash transfers, and return its logs after those of any deposits that it needs."""
        deposits: Logs = []
        for wallet, change in transaction.cash.items():
            if wallet in self._banks and change:
                lacking = -change - self._cash[wallet]
                if lacking > 0:
                    deposits += self._deposit(transaction.logs[0].second, len(deposits), wallet, lacking)
                if change > 0:
                    transaction.pay(CTF.address, wallet, change)
                else:
                    transaction.pay(wallet, CTF.address, -change)
                self._cash[wallet] += change
        return deposits + super()._finish(transaction)

    def _deposit(self, second: int, place: int, wallet: str, lacking: int) -> Logs:
        """Return the logs of a deposit that covers `lacking`: USDC.e comes from the wallet's bank and is wrapped."""
        deposit = self._begin_payment(second, place)
        amount = lacking + -lacking % _ROUND_SUM  # rounded up to a multiple of _ROUND_SUM
        deposit.pay(self._banks[wallet], wallet, amount, USDCE.address)
        deposit.pay(wallet, PUSD.address, amount, USDCE.address)
        deposit.pay(NOBODY, wallet, amount)
        deposit.pay(PUSD.address, PUSD_VAULT, amount, USDCE.address)
        self._cash[wallet] += amount
        return deposit.logs

    def _cash_hex(self, size: int) -> str:
        return "0x" + self._cash_random.randbytes(size).hex()
