"""Whether an empty reply is likely to be true. A node that lags or has lost its index sends one too, with no error."""

from collections import defaultdict, deque
from collections.abc import Hashable

_REPLIES_REMEMBERED = 16
_LEAST_EXPECTED = 0.5  # blocks with logs


class Activity:
    """How often the latest replies to each of a segment's requests have had logs."""

    def __init__(self) -> None:
        self._replies = defaultdict[Hashable, deque[tuple[int, int]]](lambda: deque(maxlen=_REPLIES_REMEMBERED))

    def note(self, request: Hashable, blocks: int, with_logs: int) -> None:
        self._replies[request].append((blocks, with_logs))

    def expects_logs(self, request: Hashable, blocks: int) -> bool:
        """One block with logs is assumed, so that a silence is trusted only after a longer one."""
        replies = self._replies[request]
        with_logs = 1 + sum(count for _, count in replies)
        return with_logs * blocks >= _LEAST_EXPECTED * sum(searched for searched, _ in replies)

    def expects_any(self, blocks: int) -> bool:
        return any(self.expects_logs(request, blocks) for request in self._replies)
