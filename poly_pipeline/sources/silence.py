"""Judging whether an empty reply is plausible. A node that lags or has lost its index sends one too, with no error."""

from collections import defaultdict, deque
from collections.abc import Hashable

_REPLIES_REMEMBERED = 16
_LEAST_EXPECTED = 0.5  # an empty reply is doubted if at least this many blocks with logs were expected


class LogFrequency:
    """A record of how many blocks had logs in the latest replies to each of a segment's requests."""

    def __init__(self) -> None:
        self._replies = defaultdict[Hashable, deque[tuple[int, int]]](lambda: deque(maxlen=_REPLIES_REMEMBERED))

    def note(self, request: Hashable, blocks: int, with_logs: int) -> None:
        """Record that a reply to `request` covered `blocks` blocks, of which `with_logs` had logs."""
        self._replies[request].append((blocks, with_logs))

    def expects_logs(self, request: Hashable, blocks: int) -> bool:
        """Return whether the latest replies suggest that a reply covering this many blocks should have logs.

        One extra block with logs is assumed, so that an empty reply is trusted only after a longer empty stretch.
        """
        replies = self._replies[request]
        with_logs = 1 + sum(count for _, count in replies)
        return with_logs * blocks >= _LEAST_EXPECTED * sum(searched for searched, _ in replies)

    def expects_any(self, blocks: int) -> bool:
        """Return whether logs are expected in this many blocks for any of the requests."""
        return any(self.expects_logs(request, blocks) for request in self._replies)
