"""Drawn histories of a wallet, synced while the index lags, against a scan and against a plain calculation."""

import random
from collections import Counter

import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.events.contracts import USDC, USDCE
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline_tests.story import BANK, NO, OTHER, START, WALLET, YES, Story, millionths

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
END = START + 3 * DAY
SEEDS = [
    0,
    *(pytest.param(seed, marks=pytest.mark.slow if seed < 3 else pytest.mark.very_slow) for seed in range(1, 20)),
]


class DrawnWallet:
    """Writes a history, and keeps its own books: the shares and the gain of each outcome, and the cash paid in."""

    def __init__(self, chance):
        self.story, self._chance = Story(), chance
        self.plain = [self.story.market() for _ in range(2)]
        self.event = [self.story.market(neg_risk=True) for _ in range(3)]
        self.shares, self.cash, self.payouts = Counter(), Counter(), {}  # by token
        self.deposits = self.swaps = 0
        self._deposit(START + 60, 5_000)
        steps = [self._buy, self._buy, self._sell, self._split, self._merge, self._convert, self._transfer, self._swap]
        times = sorted(chance.sample(range(START + 2 * HOUR, END - 6 * HOUR, HOUR), 40))
        for second in times[:30]:
            chance.choice(steps)(second, chance.choice([*self.plain, *self.event]), chance.randrange(2))
        winner = chance.choice(self.event)
        for second, condition in zip(times[30:], [*self.plain, *self.event], strict=False):
            yes = float(condition is winner) if condition.is_neg_risk else chance.choice([0, 1, 0.5, 0.125, 0.75])
            self.story.resolve(second, condition, (yes, 1 - yes))
            self.payouts |= dict(zip(condition.tokens, (yes, 1 - yes), strict=True))
        for second, condition in zip(times[35:], [*self.plain, *self.event], strict=True):
            chance.choice([self._redeem, self._redeem, self._sell, lambda *_: None])(second, condition, YES)

    def gains(self):
        return {str(token): self.cash[token] + shares * self.payouts[token] for token, shares in self.shares.items()}

    def _book(self, token, shares, cash):
        self.shares[token] += shares
        self.cash[token] += cash

    def _some_of(self, *tokens):
        held = min(self.shares[token] for token in tokens)
        return self._chance.choice([held, held // 2])

    def _deposit(self, second, usd, **token):
        self.story.deposit(second, usd, **token)
        self.deposits += usd

    def _buy(self, second, condition, outcome):
        shares, cents, fee = self._chance.randint(10, 99), self._chance.randint(5, 95), self._chance.choice([0, 0.25])
        if self._chance.random() < 0.3:  # its cash then does not show that anything happened
            self._deposit(second - 120, shares * cents / 100 + fee)
        self.story.buy(second, condition, outcome, shares, shares * cents / 100, fee)
        self._book(condition.tokens[outcome], shares, -shares * cents / 100 - fee)

    def _sell(self, second, condition, outcome):
        if shares := self._some_of(condition.tokens[outcome]):
            usd = shares * self._chance.randint(5, 95) / 100
            self.story.sell(second, condition, outcome, shares, usd)
            self._book(condition.tokens[outcome], -shares, usd)

    def _split(self, second, condition, _):
        with self.story.at(second) as step:
            step.split(condition, WALLET, millionths(sets := self._chance.randint(10, 99)))
        for token in condition.tokens:
            self._book(token, sets, -sets / 2)

    def _merge(self, second, condition, _):
        if sets := self._some_of(*condition.tokens):
            with self.story.at(second) as step:
                step.merge(condition, WALLET, millionths(sets))
            for token in condition.tokens:
                self._book(token, -sets, sets / 2)

    def _convert(self, second, *_):
        given = [each for each in self.event if self.shares[each.tokens[NO]]][:2]
        if given and (shares := self._some_of(*(each.tokens[NO] for each in given))):
            others = [each for each in self.event if each not in given]
            with self.story.at(second) as step:
                step.convert(given, others, WALLET, millionths(shares))
            for each in given:
                self._book(each.tokens[NO], -shares, shares * (len(given) - 1) / len(given))
            for each in others:
                self._book(each.tokens[YES], shares, 0)

    def _transfer(self, second, condition, outcome):
        """Someone else trades shortly before, which sets the price that the shares count at."""
        token, price = condition.tokens[outcome], self._chance.randint(5, 95) / 100
        self.story.buy(second - 2_400, condition, outcome, 200, 200 * price, wallet=OTHER)
        if self._chance.random() < 0.5:
            shares = self._chance.randint(100, 199)
            self.story.transfer(second, condition, outcome, shares, OTHER, WALLET)
            self._book(token, shares, -shares * price)
        elif shares := self.shares[token] // 3:
            self.story.transfer(second, condition, outcome, shares, WALLET, BANK)
            self._book(token, -shares, shares * price)

    def _swap(self, second, *_):
        self._deposit(second - 120, 1_000, token=USDC.address)
        self.swaps += (difference := self._chance.choice([-3, -1, 2]))
        with self.story.at(second) as step:
            step.pay(WALLET, BANK, millionths(1_000), USDC.address)
            step.pay(BANK, WALLET, millionths(1_000 + difference), USDCE.address)

    def _redeem(self, second, condition, _):
        if any(held := [self.shares[token] for token in condition.tokens]):
            self.story.redeem(second, condition, held)
            for token, shares in zip(condition.tokens, held, strict=True):
                self._book(token, -shares, shares * self.payouts[token])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_folder_ends_as_a_scanned_one_and_its_books_are_the_plain_calculation(serve, seed):
    chance = random.Random(seed)
    wallet = DrawnWallet(chance)
    rig = serve(wallet.story.world(START + DAY), CHUNKS, start=None, csv=False, focus_wallets=WALLET)
    index = rig.sandbox.data_api
    index.admits_lag = chance.random() < 0.25
    for until in sorted(chance.sample(range(START + DAY, END, HOUR), 3)):
        index.lag = chance.randrange(0, DAY, 2)
        wallet.story.move_on(rig.world, until, gamma_lag=index.lag)
        rig.run()
    index.lag = 0
    wallet.story.move_on(rig.world, END)
    assert rig.run().status()["rests_on"]["kind"] == "confirmed"
    rig.sandbox.sqd.chunks = {0: 10**12}
    scanned = rig.beside("scanned").run(scan=True)
    ours, theirs = rig.tables(), scanned.tables()
    assert [name for name in ours if ours[name] != theirs[name]] == []

    reader = Reader(rig.folder)
    positions, account = reader.positions(), reader.statement().iloc[0]
    expected = {token: gain for token, gain in wallet.gains().items() if gain or token in set(positions["token_id"])}
    assert dict(zip(positions["token_id"], positions["pnl_usd"], strict=True)) == pytest.approx(expected, abs=1e-5)
    assert reader.lots()["gain_usd"].sum() == pytest.approx(account["pnl_usd"], abs=1e-4)
    assert account["pnl_usd"] == pytest.approx(sum(expected.values()), abs=1e-4)
    paid = account[["deposits_usd", "swaps_usd", "withdrawals_usd", "unclear_usd"]].to_list()
    assert paid == pytest.approx([wallet.deposits, wallet.swaps, 0, 0])
