"""Made-up questions to UMA's oracle, with the logs of their proposals and disputes."""

from dataclasses import dataclass

from poly_pipeline.base.spans import HOUR
from poly_pipeline.model.events.contracts import DIRECT_UMA_ADAPTERS, UMA_ORACLES, USDCE
from poly_pipeline.model.events.oracle_logs import DISPUTE, PROPOSAL
from poly_pipeline.model.events.words import keccak256
from poly_pipeline.sandbox.transaction import Condition, Transaction

FIRST_OUTCOME, SECOND_OUTCOME, BOTH, TOO_EARLY = 10**18, 0, 10**18 // 2, -(2**255)
PROPOSER, DISPUTER = "0x" + "9a" * 20, "0x" + "d1" * 20
CHALLENGE_PERIOD = 2 * HOUR
_IDENTIFIER = "0x" + b"YES_OR_NO_QUERY".ljust(32, b"\0").hex()


@dataclass(frozen=True)
class OracleQuestion:
    """A text that an adapter puts to the oracle. Each round of it is named by the second at which it was requested."""

    text: bytes
    adapter: str = DIRECT_UMA_ADAPTERS[-1].address
    oracle: str = UMA_ORACLES[-1].address

    @property
    def hash(self) -> str:
        return "0x" + keccak256(self.text).hex()

    @property
    def condition(self) -> Condition:
        """The condition on which the adapter reports, if it is one that does so itself."""
        return Condition.on_ctf(self.adapter, int(self.hash, 16))

    def propose(self, transaction: Transaction, requested: int, price: int) -> None:
        request = (_IDENTIFIER, requested, self.text, price)
        expires = transaction.second + CHALLENGE_PERIOD
        transaction.log(PROPOSAL, self.oracle, self.adapter, PROPOSER, *request, expires, USDCE.address)

    def dispute(self, transaction: Transaction, requested: int, price: int) -> None:
        request = (_IDENTIFIER, requested, self.text, price)
        transaction.log(DISPUTE, self.oracle, self.adapter, PROPOSER, DISPUTER, *request)
