"""The demo's crowd. Its results are proposed to the oracle, one of them wrongly, and it trades a recurring series."""

from collections.abc import Callable
from functools import partial

from poly_pipeline.base.spans import HOUR, to_datetime
from poly_pipeline.model.events.contracts import EXCHANGES, PRICE_FEED_RESOLVER, Contract
from poly_pipeline.sandbox.cash import PayingCrowd
from poly_pipeline.sandbox.crowd import Logs, tagged
from poly_pipeline.sandbox.oracle import CHALLENGE_PERIOD, FIRST_OUTCOME, SECOND_OUTCOME, OracleQuestion
from poly_pipeline.sandbox.trading import Question
from poly_pipeline.sandbox.transaction import Condition, Transaction
from poly_pipeline.sandbox.world import Market

SERIES = "examplecoin-up-or-down"
_LENGTH_OF_A_ROUND = 12 * HOUR
_FIRST_IN_THE_SERIES = 700_000


class DemoCrowd(PayingCrowd):
    def __init__(self, seed: int, start: int, end: int, markets: int, on: list[Contract]) -> None:
        super().__init__(seed, start, end, markets, on)
        decided = [each for each in self.questions[:markets] if each.closes < end and self._condition(each).oracle]
        self.disputed = decided[0]
        steps = (step for question in decided for step in self._rounds(question))
        self._oracle_steps = sorted(steps, key=lambda step: step[0])

    def resolve_until(self, second: int) -> Logs:
        """Return the logs of the proposals, disputes and resolutions that are due by `second`, in their order."""
        logs: Logs = []
        while self._oracle_steps and self._oracle_steps[0][0] <= second:
            due, step = self._oracle_steps.pop(0)
            logs += super().resolve_until(due)
            transaction = self._begin(due)
            step(transaction)
            logs += self._finish(transaction)
        return logs + super().resolve_until(second)

    def listed(self, now: int) -> list[Market]:
        listed = super().listed(now)
        for question, market in zip(self.questions, listed, strict=True):
            if question is self.disputed:
                market["umaResolutionStatuses"] = '["proposed", "disputed", "proposed", "resolved"]'
            if question.number >= _FIRST_IN_THE_SERIES:
                market["events"][0]["seriesSlug"] = SERIES
                market |= {"outcomes": '["Up", "Down"]', "eventStartTime": market["createdAt"], **tagged("crypto")}
        return listed

    def _plain_condition(self, question: Question, oracle: str) -> Condition:
        return _put_to_the_oracle(question).condition

    def _recurring_questions(self, start: int, end: int) -> list[Question]:
        questions = []
        for place, opens in enumerate(range(start, end - _LENGTH_OF_A_ROUND + 1, _LENGTH_OF_A_ROUND)):
            text = f"Examplecoin up or down in the 12 hours from {to_datetime(opens):%d %b %H:%M}?"
            number = _FIRST_IN_THE_SERIES + 100 * place  # A number that ends in 00 is traded most.
            question = Question(number, text, EXCHANGES[0], (0, 0), "", opens, opens + _LENGTH_OF_A_ROUND, self._walk())
            self._assign_condition(question, Condition.on_ctf(PRICE_FEED_RESOLVER, number))
            questions.append(question)
        return questions

    def _rounds(self, question: Question) -> list[tuple[int, Callable[[Transaction], None]]]:
        """Return the oracle's steps for a question with their times, and let its price jump at the true proposal."""
        asked = _put_to_the_oracle(question)
        right, wrong = (FIRST_OUTCOME, SECOND_OUTCOME) if question.comes_true else (SECOND_OUTCOME, FIRST_OUTCOME)
        question.known_from = proposed = question.closes - CHALLENGE_PERIOD
        if question is not self.disputed:
            return [(proposed, partial(asked.propose, requested=question.opens, price=right))]
        disputed = proposed - 5 * HOUR
        return [
            (disputed - HOUR, partial(asked.propose, requested=question.opens, price=wrong)),
            (disputed, partial(asked.dispute, requested=question.opens, price=wrong)),
            (proposed, partial(asked.propose, requested=disputed, price=right)),
        ]


def _put_to_the_oracle(question: Question) -> OracleQuestion:
    return OracleQuestion(f"q: title: {question.text} market_id: {question.number}".encode())
