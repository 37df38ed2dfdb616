"""What the token contracts of a made-up chain hold for each address, worked out from its logs."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter

from poly_pipeline.model.events.cash_transfers import CASH_TRANSFER
from poly_pipeline.model.events.transfers import BATCH, SINGLE
from poly_pipeline.sandbox.abi import ChainLog, address_in, words_of
from poly_pipeline.sandbox.world import World

Holding = tuple[str, str, int | None]  # a token contract, an address, and for shares their id


def movements(log: ChainLog) -> Iterator[tuple[Holding, int]]:
    """Yield the holding and its change for both sides of each transfer in the log."""
    topic = log.topics[0] if log.topics else ""
    moved: list[tuple[int | None, int]] = []
    if topic == CASH_TRANSFER.topic and len(log.topics) == 3:
        moved = [(None, words_of(log)[0])]
    elif topic == SINGLE.topic:
        moved = [(words_of(log)[0], words_of(log)[1])]
    elif topic == BATCH.topic:
        words = words_of(log)
        count = words[2]
        if count:
            moved = list(zip(words[3 : 3 + count], words[-count:], strict=True))
    for token, amount in moved:
        yield (log.address, address_in(log.topics[-2]), token), -amount
        yield (log.address, address_in(log.topics[-1]), token), amount


class Holdings:
    """The history of every balance. An address that spends what no log gave it is taken to have had that all along."""

    def __init__(self, world: World) -> None:
        self._history = defaultdict[Holding, list[tuple[int, int]]](lambda: [(-1, 0)])
        for log in world.logs:
            for holding, change in movements(log):
                history = self._history[holding]
                history.append((log.block, history[-1][1] + change))

    def at(self, holding: Holding, block: int) -> int:
        """Return a holding's balance at the end of `block`."""
        history = self._history.get(holding, [(-1, 0)])
        opening = -min(held for _, held in history)
        return opening + history[bisect_right(history, block, key=itemgetter(0)) - 1][1]

    def cash_gained(self, wallet: str) -> int:
        """Return the net cash that the wallet has received in all logs."""
        return sum(
            history[-1][1] for (_, owner, token), history in self._history.items() if (owner, token) == (wallet, None)
        )

    def shares_of(self, wallet: str, block: int) -> dict[int, int]:
        """Return the wallet's shares at the end of `block`, by token."""
        theirs = (holding for holding in self._history if holding[1] == wallet)
        return {holding[2]: self.at(holding, block) for holding in theirs if holding[2] is not None}
