"""Made-up trading with its whole ledger: wallets also split, merge, convert, give away and redeem their shares."""

import math
from dataclasses import dataclass, field

from poly_pipeline.base.spans import DAY
from poly_pipeline.model.events.contracts import EXCHANGES, Contract
from poly_pipeline.sandbox.abi import ChainLog
from poly_pipeline.sandbox.trading import Question, Trading
from poly_pipeline.sandbox.transaction import ADAPTER, Condition, Transaction
from poly_pipeline.sandbox.world import Fill, Market

# The tag of each question in trading.QUESTIONS, in the same order.
TAGS = [
    *("culture", "sports", "economy", "weather", "economy", "crypto", "politics", "science"),
    *("sports", "politics", "economy", "culture", "weather", "science", "sports", "science"),
]
ELECTION = {
    "id": "609000",
    "slug": "ruritania-presidential-election",
    "ticker": "ruritania-presidential-election",
    "title": "Ruritania presidential election",
}
CANDIDATES = [
    *("Ada Quill", "Boris Tarn", "Carmen Oduya", "Dmitri Vale", "Elif Marsh"),
    *("Farid Lunde", "Greta Solano", "Hugo Pike", "Imara Voss", "Jonas Reed"),
]
SKILLED = slice(3, 6)  # the wallets that know where prices will go; wallets are in order of how much they trade

Logs = list[Fill | ChainLog]


@dataclass
class _Candidate(Question):
    """A question in an election. The candidate whose walk ends highest wins, and all their prices add up to 1."""

    rivals: list[list[float]] = field(default_factory=list)

    def price(self, second: int) -> float:
        step = self.step(second)
        return 1 / sum(math.exp((walk[step] - self.walk[step]) / 20) for walk in self.rivals)

    @property
    def comes_true(self) -> bool:
        return self.walk[-1] == max(walk[-1] for walk in self.rivals)


class Crowd(Trading):
    """Trading with every movement of shares logged, and with an election beside the plain markets.

    Every market is prepared at `start`, so a folder that begins then has complete balances.
    """

    def __init__(self, seed: int, start: int, end: int, markets: int, on: list[Contract]) -> None:
        native = [each for each in on if each.name == "v3"]
        super().__init__(seed, start, end, markets, [EXCHANGES[0], EXCHANGES[0], EXCHANGES[0], *native])
        self._end = end
        self._next_index: dict[int, int] = {}  # the next free log index, by block
        self._conditions: dict[int, Condition] = {}  # by token
        oracle = self._hex(20)
        event = self._chance.getrandbits(248) << 8
        for question in self.questions:
            question.opens, question.closes = start, self._block_at(question.closes)[0]
            is_native = question.exchange in native
            on_ctf = self._plain_condition(question, oracle)
            self._assign_condition(question, Condition.in_module(question.tokens[0]) if is_native else on_ctf)
        self.questions += self._recurring_questions(start, end)
        walks = [self._walk() for _ in CANDIDATES]
        for place, (name, walk) in enumerate(zip(CANDIDATES, walks, strict=True)):
            text = f"Will {name} win the {ELECTION['title']}?"
            closes = end + max(end - start, 30 * DAY)
            candidate = _Candidate(600_002 + place, text, EXCHANGES[1], (0, 0), "", start, closes, walk, rivals=walks)
            self._assign_condition(candidate, Condition.on_ctf(ADAPTER, event + place))
            self.questions.append(candidate)
        self._election = [self._condition(each) for each in self.questions[-len(CANDIDATES) :]]
        self._unprepared = list(map(self._condition, self.questions))
        self._unresolved = sorted(self.questions, key=lambda question: question.closes)
        self._unredeemed: list[tuple[Question, str]] = []

    def act(self, second: int) -> Logs:
        """Return the logs of one match, of any resolutions that are due, and now and then of another action."""
        logs = self.resolve_until(self._block_at(second)[0])
        transaction = self._begin(second)
        while self._unprepared:
            transaction.prepare(self._unprepared.pop(0))
        logs += self._finish(transaction)

        fills = self.match(second)
        transaction = self._begin(second)
        condition = self._conditions[fills[0].maker_asset_id or fills[0].taker_asset_id]
        transaction.match(condition, fills)
        logs += self._finish(transaction)

        transaction = self._begin(second)
        luck = self._chance.random()
        if luck < 0.08:
            step = self._chance.choices([self._split, self._merge, self._convert, self._give], [3, 3, 3, 1])[0]
            step(transaction, condition, fills[0].maker)
        elif luck < 0.4 and self._unredeemed:
            self._redeem(transaction, *self._unredeemed.pop(self._chance.randrange(len(self._unredeemed))))
        return logs + self._finish(transaction)

    def resolve_until(self, second: int) -> Logs:
        """Resolve the questions that have closed by `second`, and return the logs."""
        logs: Logs = []
        while self._unresolved and self._unresolved[0].closes <= second:
            question = self._unresolved.pop(0)
            transaction = self._begin(question.closes)
            transaction.resolve(self._condition(question), int(not question.comes_true))
            logs += self._finish(transaction)
            # Some wallets never redeem their shares.
            self._unredeemed += [(question, wallet) for wallet in self._wallets if self._chance.random() < 0.8]
        return logs

    def listed(self, now: int) -> list[Market]:
        listed = super().listed(now)
        for place, market in enumerate(listed[: -len(CANDIDATES)]):
            market["events"][0]["title"] = market["question"]
            market |= tagged(TAGS[place % len(TAGS)])
        event = f"0x{self._election[0].neg_risk_id:064x}"
        for name, market in zip(CANDIDATES, listed[-len(CANDIDATES) :], strict=True):
            market |= {"events": [dict(ELECTION)], "groupItemTitle": name, "negRiskMarketID": event}
            market |= tagged("politics", "elections")
        return listed

    def _plain_condition(self, question: Question, oracle: str) -> Condition:
        """Return the condition of a market that is on Conditional Tokens, and no candidate in the election."""
        return Condition.on_ctf(oracle, int(question.condition, 16))

    def _recurring_questions(self, start: int, end: int) -> list[Question]:
        """Return the markets of a recurring series, with their conditions assigned. A plain crowd has none."""
        return []

    def _split(self, transaction: Transaction, condition: Condition, wallet: str) -> None:
        amount = self._chance.randint(1, 20) * 10**7
        transaction.split(condition, wallet, amount)
        self._add_shares(wallet, list(condition.tokens), amount)

    def _merge(self, transaction: Transaction, condition: Condition, wallet: str) -> None:
        if amount := min(self._held[wallet, token] for token in condition.tokens):
            transaction.merge(condition, wallet, amount)
            self._add_shares(wallet, list(condition.tokens), -amount)

    def _convert(self, transaction: Transaction, condition: Condition, wallet: str) -> None:
        given = [each for each in self._election if self._held[wallet, each.tokens[1]]][:3]
        if condition.is_neg_risk and given:
            others = [each for each in self._election if each not in given]
            amount = min(self._held[wallet, each.tokens[1]] for each in given)
            transaction.convert(given, others, wallet, amount)
            self._add_shares(wallet, [each.tokens[1] for each in given], -amount)
            self._add_shares(wallet, [each.tokens[0] for each in others], amount)

    def _give(self, transaction: Transaction, condition: Condition, wallet: str) -> None:
        token = self._chance.choice(condition.tokens)
        friend = self._chance.choice(self._wallets)
        shares = self._held[wallet, token] // 2
        if shares and friend != wallet:
            transaction.transfer(condition, wallet, wallet, friend, token, shares)
            self._add_shares(wallet, [token], -shares)
            self._add_shares(friend, [token], shares)

    def _redeem(self, transaction: Transaction, question: Question, wallet: str) -> None:
        held = [self._held.pop((wallet, token), 0) for token in question.tokens]
        if any(held):
            transaction.redeem(self._condition(question), wallet, held, int(not question.comes_true))

    def _add_shares(self, wallet: str, tokens: list[int], shares: int) -> None:
        """Add `shares`, which may be negative, to the wallet's balance of each token."""
        for token in tokens:
            self._held[wallet, token] += shares

    def _exchange(self, question: Question, second: int) -> Contract:
        """Return the newest exchange of the question's kind that is live at `second`."""
        kind = question.exchange.name.removeprefix("v1")
        return [each for each in EXCHANGES if each.name.endswith(kind) and each.life.start <= second][-1]

    def _informed_outcome(self, wallet: str, question: Question, second: int) -> int | None:
        """Return the outcome whose price will rise, most of the time, if the wallet is a skilled one."""
        if wallet not in self._wallets[SKILLED] or self._chance.random() < 0.2:
            return None
        later = self._end if second < self._end else second + DAY
        return int(question.price(later) < question.price(second))

    def _assign_condition(self, question: Question, condition: Condition) -> None:
        """Give the question this condition's id and tokens."""
        question.condition, question.tokens = condition.id, condition.tokens
        self._conditions |= dict.fromkeys(condition.tokens, condition)

    def _condition(self, question: Question) -> Condition:
        return self._conditions[question.tokens[0]]

    def _begin(self, second: int) -> Transaction:
        second, block = self._block_at(second)
        return Transaction(second, block, self._next_index.get(block, 0), self._hex(32))

    def _finish(self, transaction: Transaction) -> Logs:
        """Return the transaction's logs, and mark their log indexes as used."""
        if transaction.logs:
            last = transaction.logs[-1]
            self._next_index[last.block] = last.log_index + 1
        return transaction.logs


def tagged(*tags: str) -> Market:
    """Return the fields with which Gamma gives a market these tags."""
    return {"category": tags[0].title(), "tags": [{"slug": tag, "label": tag.title()} for tag in tags]}
