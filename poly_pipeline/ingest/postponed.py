"""Failures that must not hold up the steps after them. The last of those steps reports them, and fails the run.

Steps may run in other processes, so the failures are kept in a state file, by run.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from poly_pipeline.errors import PipelineError
from poly_pipeline.run.opening import Run
from poly_pipeline.store.state import State

log = logging.getLogger(__name__)

_RUNS_KEPT = 10


@contextmanager
def postponing(run: Run, about: str, reporter: str | None) -> Iterator[None]:
    """With no `reporter`, no step waits for this one, and it fails itself."""
    try:
        yield
    except PipelineError as error:
        if reporter is None:
            raise
        log.warning("%s The run goes on without it, and fails at its end.", error)
        with run.lake.lock("postponed"):
            stored = (file := run.lake.state_file(State.POSTPONED)).load()
            stored[run.id] = stored.get(run.id, {}) | {about: [reporter, str(error)]}
            file.save(dict(list(stored.items())[-_RUNS_KEPT:]))


def failure_of(run: Run, about: str) -> str | None:
    failure: str | None = _of(run).get(about, (None, None))[1]
    return failure


def report(run: Run, step: str) -> None:
    if messages := [message for reporter, message in _of(run).values() if reporter == step]:
        raise PipelineError(" ".join(dict.fromkeys(messages)))


def _of(run: Run) -> dict[str, list[str]]:
    failures: dict[str, list[str]] = run.lake.state_file(State.POSTPONED).load().get(run.id, {})
    return failures
