"""Checking the time that was skipped on the index's word against independent data, and fetching what is missing.

A folder of wallets is compared with the chain's balances, and a folder of markets with Gamma's volumes.
"""

import logging
import time

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span, intersect, without
from poly_pipeline.pipeline.ingest.asking_again import (
    ask_again,
    is_time_to_ask,
    note_what_was_listed,
    time_to_ask_about,
)
from poly_pipeline.pipeline.ingest.balance_proof import prove_balances
from poly_pipeline.pipeline.ingest.guide import stored_moments
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.ingest.rereading import read_skipped
from poly_pipeline.pipeline.ingest.volume_proof import has_a_volume_changed, prove_volumes
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.state import State

log = logging.getLogger(__name__)

_PAUSE_AFTER_A_FAILURE = 600


def confirm_skipped_time(run: Run, fetched: list[Hole]) -> None:
    """Ask the index again about the time that was skipped lately, and check whatever time is not confirmed.

    `fetched` are the holes that the run has just filled. Time that cannot be confirmed does not fail the run: the
    folder records the reason, and a later run tries again.
    """
    if not run.focus or run.reads_subgraph or run.coverage().footing.kind == "scanned":
        return
    note_what_was_listed(run, fetched)
    may_compare = time.monotonic() >= run.services.proof_failed_at + _PAUSE_AFTER_A_FAILURE
    try:
        unsure = without(time_to_ask_about(run), (hole.span for hole in fetched))
        if unsure and ((may_compare and run.coverage().footing.unconfirmed) or is_time_to_ask(run)):
            ask_again(run, unsure)
        if not may_compare:
            return
        why = _compare(run)
    except PipelineError as error:
        why = str(error)
        if not run.coverage().footing.unconfirmed:
            log.warning("%s The next run asks it again about the time that was skipped lately.", why)
    if run.coverage().footing.unconfirmed:
        run.services.proof_failed_at = time.monotonic()
        run.lake.state_file(State.UNCONFIRMED).save({"why": why})
    else:
        run.lake.state_file(State.UNCONFIRMED).remove()


def _compare(run: Run) -> str:
    """Confirm what agrees. Return the likely reason for any time that is then still not confirmed."""
    doubted = run.coverage().footing.unconfirmed
    if doubted:
        # A run that was killed may have stored a transaction in the tables that are compared, and not in the others.
        read_skipped(run, intersect(doubted, (Span(each, each + 1) for each in stored_moments(run, doubted))))
    if run.focus.wallets:
        if doubted:
            prove_balances(run, doubted)
        return "The node lags, or another run was writing, so a later sync checks it."
    if doubted or has_a_volume_changed(run):
        prove_volumes(run, [*doubted, *time_to_ask_about(run)])
    return "Polymarket's own volume does not count the newest trades yet, so a later sync checks them."
