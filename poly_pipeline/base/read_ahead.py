"""Keeping a second core busy while the first waits for the disk, or runs Python."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, making the next in another thread while the caller works on this one.

    None may not be an item.
    """
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def work_ahead(jobs: Iterable[Callable[[], T]], at_once: int) -> Generator[T, None, None]:
    """Yield the jobs' results in order. Up to `at_once` jobs run in other threads while the caller works."""
    with ThreadPoolExecutor(at_once) as pool:
        coming = deque[Future[T]]()
        for job in jobs:
            coming.append(pool.submit(job))
            if len(coming) > at_once:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
