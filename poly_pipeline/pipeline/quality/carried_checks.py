"""The checks of `wallet_days`, of the tables that are made with it, and of the positions that it begins with."""

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import flows_of_pnl
from poly_pipeline.answers.planning.completeness import days_to_make, lack_of_opening_positions
from poly_pipeline.answers.planning.stored_days import matching_days
from poly_pipeline.answers.scanning.slices import Slice, Where
from poly_pipeline.base.spans import Span, intersect, show_day, show_spans, total_seconds
from poly_pipeline.base.text import dollars
from poly_pipeline.model.carried_tables import WALLET_DAYS
from poly_pipeline.model.schema import exact_sum
from poly_pipeline.pipeline.quality.status import opening_status
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.runner import Finding
from poly_pipeline.store.checklist import checklist
from poly_pipeline.store.table import again_if_replaced


def days_are_current(run: Run) -> Finding:
    """Check that the carried tables have every day whose P&L the folder can know."""
    folder = Folder.of(run.coverage())
    if behind := intersect(days_to_make(folder), [Span(0, run.head.known or folder.end)]):
        message = f"{WALLET_DAYS.name} is out of date for {show_spans(behind)}. Run {run.lake.command('sync')}."
        return Finding(False, message, {"seconds behind": total_seconds(behind)})
    if not folder.coverage.parts(WALLET_DAYS) and (lack := lack_of_opening_positions(folder)):
        return Finding(True, f"It is empty. {lack.refusal('what wallets owned at its start')}", {"seconds behind": 0})
    return Finding(True, "It covers what the fills do.", {"seconds behind": 0})


def opening_is_whole(run: Run) -> Finding:
    """Check that the opening positions lack no time, if the folder has any or is meant to."""
    coverage = run.coverage()
    if not (coverage.opening or run.settings.opening):
        return Finding(True, "The folder has no opening positions, and POLY_OPENING asks for none.")
    status = opening_status(coverage)
    figures: dict[str, int | float] = {"seconds missing": total_seconds(status.missing)}
    # POLY_KEEP carries forward whatever a folder knows, so positions that nobody asked for may well lack time.
    return Finding(not (status.missing and run.settings.opening), status.describe(run.lake), figures)


@again_if_replaced
def days_equal_flows(run: Run) -> Finding:
    """Check that each new day has the same volume and fees as the flows of that day."""
    folder = Folder.of(run.coverage())
    until, flows = matching_days(folder.coverage).until, flows_of_pnl(folder.coverage)
    own: Where = {"wallet": folder.focus.wallets} if folder.focus.wallets else {}
    with checklist(run.lake, "days_equal_flows", folder.coverage.parts(WALLET_DAYS)) as done:
        pending = [part for part in done.pending() if part.end <= until]
        if not pending:
            return Finding(True, "There are no new days.", {"days checked": 0})
        span = Span(pending[0].start, pending[-1].end)
        days = folder.scan.lazy(Slice(WALLET_DAYS, span)).select("date", "volume_usd", "fee_usd")
        traded = folder.scan.lazy(Slice(flows, span, own)).select(
            "date", volume_usd=-pl.col("bought_usd") - pl.col("sold_usd"), fee_usd=-pl.col("fee_usd")
        )
        gaps = pl.concat([days, traded]).group_by("date").agg(exact_sum("volume_usd"), exact_sum("fee_usd"))
        wrong = (
            gaps.filter(pl.any_horizontal(pl.col("volume_usd", "fee_usd") != 0))
            .sort("date")
            .collect(engine="streaming")
        )
        if wrong.height:
            day, volume, fees = wrong.with_columns(pl.col("date").dt.epoch("s")).row(0)
            message = (
                f"On {show_day(day)} its volume differs from that of {flows.name} by {dollars(volume)}, and its fees "
                f"by {dollars(fees)}. Delete lake/{WALLET_DAYS.name}, and run {run.lake.command('sync')}."
            )
            return Finding(False, message, {"days that differ": wrong.height})
        for part in pending:
            done.tick(part)
    return Finding(True, "Each new day has the volume and the fees of its flows.", {"days checked": len(pending)})
