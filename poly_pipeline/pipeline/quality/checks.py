"""The checks of events and trades. To stay cheap they read footers, and read rows only from parts that are new."""

import time
from collections.abc import Callable
from functools import partial
from itertools import chain, groupby

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import (
    DAY,
    HOUR,
    Span,
    intersect,
    show_duration,
    show_spans,
    subtract,
    total_seconds,
    union,
)
from poly_pipeline.model import catalog
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.origins import IMPORT, SUBGRAPH
from poly_pipeline.model.tables.derived import Derived
from poly_pipeline.model.tables.trades import TRADES, TRADES_RECIPE
from poly_pipeline.pipeline.ingest.prices import tokens_to_price
from poly_pipeline.pipeline.poly_data.cursor import csv_range
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.runner import Finding
from poly_pipeline.store.checklist import checklist
from poly_pipeline.store.parts import Part, seconds_of
from poly_pipeline.store.scope import held
from poly_pipeline.store.table import StoredTable, again_if_replaced

MOST_UNLABELLED = 0.05  # This share of the newest trades may lack a market.
MOST_LAG = 2 * HOUR
LEAST_ACTIVITY = 0.2  # The newest hours must have at least this share of the usual fills an hour.
NEWEST_HOURS = 3


def no_hole(event: Event, run: Run) -> Finding:
    """Check that no time is missing from the event's table.

    The fills must be held from the folder's start to their newest row, and in every one-off window that was begun. Any
    other event must be held wherever the fills are.
    """
    coverage = run.coverage()
    manifest = coverage.manifest
    fills = coverage.parts(ORDER_FILLED)
    if manifest.start is None or not (fills or manifest.windows):
        return Finding(True, "Nothing is held yet.")
    if event is not FILLS:
        missing = _before_known_head(run, coverage.behind(event.table))
        cure = f"{run.lake.command('sync')} fetches it."
    else:
        in_csv = csv_range(manifest, fills)
        watched = [Span(manifest.start, fills[-1].end if fills else 0)]
        if in_csv:
            watched.append(in_csv.span)
        missing = [hole for span in union(watched) for hole in coverage.holes(event, [span], run.settings.source)]
        cure = f"A run with POLY_START={missing[0].start} fetches it." if missing else ""
        for window in manifest.windows:
            if left := coverage.holes(event, [window], run.settings.source):
                missing = union([*missing, *left])
                cure = run.lake.command(f"sync --start {window.start} --end {window.end}") + " finishes that window."
    if missing:
        return Finding(False, f"Missing: {show_spans(missing)}. {cure}", {"holes": len(missing)})
    return Finding(True, "Everything from the folder's start to its newest row is stored.", {"holes": 0})


@again_if_replaced
def unique_keys(event: Event, run: Run) -> Finding:
    """Check that no parts overlap, and that no new part has a duplicate key or a row outside its range."""
    table = StoredTable(run.lake, event.table)
    overlaps = [f"{a.name} overlaps {b.name}." for a, b in table.list_files().overlaps]
    faults, checked = on_new_parts(
        run, f"{event.name}.keys", table, partial(key_columns, event), lambda part, rows, _: key_fault(part, rows)
    )
    faults = overlaps + faults
    if faults:
        cure = f"Run {run.lake.command('verify --offline')}."
        return Finding(False, " ".join([*faults[:3], cure]), {"faults": len(faults)})
    return Finding(True, "No key is stored twice.", {"parts checked": checked})


def exactly_once(event: Event, run: Run) -> Finding:
    """Run `no_hole` and `unique_keys` as one check. A hole alone is only a warning."""
    whole = no_hole(event, run)
    unique = unique_keys(event, run)
    findings = [whole, unique]
    failed = [each for each in findings if not each.passed]
    message = " ".join(each.message for each in failed or findings)
    return Finding(not failed, message, whole.figures | unique.figures, only_warns=unique.passed)


def key_columns(event: Event, part: Part) -> list[str]:
    """Return the columns that `key_fault` needs: the timestamp, and then the key of the part's rows.

    The key depends on the part's source. Imported rows are treated as having none.
    """
    keys = {IMPORT: [], SUBGRAPH: ["transaction_hash", "order_hash", "subgraph_id"]}
    return ["timestamp", *keys.get(part.source, event.key)]


def key_fault(part: Part, rows: pl.DataFrame) -> str | None:
    """Return what is wrong with the part's keys, or None. `rows` must have the part's `key_columns`.

    Parts do not overlap, so a key is unique in the table if it is unique in its part and its row lies in the part's
    range.
    """
    seconds = seconds_of(rows)
    if ((seconds < part.start) | (seconds >= part.extent.end)).any():
        return "holds rows outside its range"
    key = rows.columns[1:]
    if not key:
        return None
    duplicates = rows.height - rows.n_unique(key)
    return f"holds {duplicates} keys twice" if duplicates else None


def confirmed(run: Run) -> Finding:
    """Check that all the time that was skipped because an index showed nothing there has been confirmed."""
    footing = run.coverage().footing
    figures: dict[str, int | float] = {"seconds unconfirmed": total_seconds(footing.unconfirmed)}
    return Finding(not footing.unconfirmed, str(footing), figures)


def prices_held(run: Run) -> Finding:
    """Check that no token's price history is missing or old."""
    if lacking := len(tokens_to_price(run)):
        message = f"The prices of {lacking:,} tokens are missing or old, so their marks may be stale."
        return Finding(False, f"{message} Run {run.lake.command('sync')}.", {"tokens": lacking})
    return Finding(True, "Every token that was held has its prices.", {"tokens": 0})


def no_odd_logs(run: Run) -> Finding:
    """Check that no log had to be kept out of its table because of an odd layout or amount."""
    coverage = run.coverage()
    counts = {event.name: sum(len(part.odd_logs) for part in coverage.parts(event.table)) for event in catalog.EVENTS}
    found = ", ".join(f"{count:,} of {name}" for name, count in counts.items() if count)
    if found:
        message = f"Logs with an odd layout or amount are kept aside: {found}. {run.lake.command('status')} names them."
        return Finding(False, message, {"odd logs": sum(counts.values())})
    return Finding(True, "Every log is in its table.", {"odd logs": 0})


def up_to_date(recipe: Derived, run: Run) -> Finding:
    """Check that a derived table has caught up with the fills. A failure is only a warning."""
    if behind := _before_known_head(run, run.coverage().behind(recipe.table)):
        message = f"{recipe.name} is out of date for {show_spans(behind)}. Run {run.lake.command('sync')}."
        return Finding(False, message, {"seconds behind": total_seconds(behind)}, only_warns=True)
    return Finding(True, "It covers what the fills do.", {"seconds behind": 0})


def trades_equal_fills(run: Run) -> Finding:
    """Check that each part of trades has as many rows as its part of fills, and that trades are up to date."""
    coverage = run.coverage()
    fills = {part.lineage: part for part in coverage.parts(ORDER_FILLED)}
    trade_parts = coverage.parts(TRADES)
    figures: dict[str, int | float] = {
        "trades": sum(part.rows for part in trade_parts),
        "fills": sum(part.rows for part in fills.values()),
    }
    twins = [(part, fills[part.lineage]) for part in trade_parts if part.lineage in fills]
    if any(
        part.rows != twin.rows and (part.span, part.tail_rows) == (twin.span, twin.tail_rows) for part, twin in twins
    ):
        counts = "{trades:,} trades for {fills:,} fills.".format(**figures)
        return Finding(False, f"{counts} Run {run.lake.command('verify --offline')}.", figures)
    current = up_to_date(TRADES_RECIPE, run)
    message = "Each fill has one trade." if current.passed else current.message
    return Finding(current.passed, message, figures, only_warns=True)


def unlabelled_share(run: Run) -> Finding:
    """Check that few trades lack a market in the new parts, or in the last part if none is new."""
    parts = [part for part in run.coverage().parts(TRADES) if part.rows]
    with checklist(run.lake, "unlabelled_share", parts) as done:
        new = done.pending() or parts[-1:]
        for part in new:
            done.tick(part)
    share = sum(part.notes.get("unlabelled", 0) for part in new) / max(1, sum(part.rows for part in new))
    message = f"{share:.1%} of the newest trades have no market."
    if share > MOST_UNLABELLED:
        message += " Gamma is asked again on later runs; it may never list combos."
    return Finding(share <= MOST_UNLABELLED, message, {"share": share})


@again_if_replaced
def prices_in_range(run: Run) -> Finding:
    """Check that the price of every new trade lies between 0 and 1."""

    def odd_prices(_: Part, rows: pl.DataFrame, done: int) -> str | None:
        prices = rows["price"].to_numpy()[done:]
        out_of_range = ((prices < 0) | (prices > 1)).sum()
        return f"has {out_of_range}" if out_of_range else None

    # Such fills are real and stay in the table, so each is reported only once.
    faults, checked = on_new_parts(
        run, "prices", StoredTable(run.lake, TRADES), lambda _: ["price"], odd_prices, report_once=True
    )
    if faults:
        message = (
            f"New trades are priced outside 0 to 1: {' '.join(faults[:5])} They are kept, and stay out of candles."
        )
        return Finding(False, message, {"parts with such trades": len(faults)})
    return Finding(True, "Every new price is within 0 to 1.", {"parts checked": checked})


def freshness(run: Run) -> Finding:
    """Check that the fills are at most MOST_LAG behind the clock or POLY_END, not counting idle time."""
    holding = held(run.coverage().parts(ORDER_FILLED))
    if not holding:
        return Finding(False, "Nothing is held yet.")
    end = run.settings.end
    since = Span(holding[-1].end, max(holding[-1].end, int(min(time.time(), end or time.time()))))
    lag = total_seconds(subtract(since, run.scope(FILLS).idle))
    message = f"The data is {show_duration(lag)} behind {'the clock' if end is None else 'POLY_END'}."
    if lag > MOST_LAG:
        message += " The source may have stopped following the chain: try another POLY_SOURCE."
    return Finding(lag <= MOST_LAG, message, {"lag seconds": lag})


def exchanges_active(run: Run) -> Finding:
    """Check that the newest hours have fills, and not far fewer than the week before.

    This is the alarm for Polymarket's next move to new exchanges. A pipeline that watches only retired exchanges would
    otherwise keep succeeding, with no rows.
    """
    if run.focus:
        return Finding(True, "The folder keeps chosen wallets or markets, which may well be quiet.")
    parts = run.coverage().parts(ORDER_FILLED)
    if not (holding := held(parts)):
        return Finding(True, "Nothing is held yet.")
    end = holding[-1].end
    newest = Span((end - 1) // HOUR * HOUR - (NEWEST_HOURS - 1) * HOUR, end)
    before = Span(newest.start - 7 * DAY, newest.start)

    def rate(window: Span) -> tuple[float, int]:
        """Return the fills an hour in the held time of `window`, and the seconds of it that are held."""
        near = (part for part in parts if part.end >= window.start)
        rows = sum(count for part in near for hour, count in part.hours if window.start <= hour < window.end)
        seconds = total_seconds(span & window for span in holding)
        return rows * HOUR / max(1, seconds), seconds

    now, _ = rate(newest)
    usual, usual_seconds = rate(before)
    figures = {"fills an hour, newest hours": round(now, 1), "fills an hour, days before": round(usual, 1)}
    if now > 0 and (usual_seconds < NEWEST_HOURS * HOUR or now >= LEAST_ACTIVITY * usual):
        return Finding(True, f"The newest hours have {now:,.0f} fills an hour.", figures)
    found = "no fills" if now == 0 else f"{now:,.0f} fills an hour, against {usual:,.0f} in the days before"
    return Finding(
        False,
        f"The newest hours have {found}. The likely cause is a new exchange that Polymarket has moved to. "
        "Upgrade poly-pipeline, or add its row to events/contracts.py. A subgraph sees only the V1 exchanges.",
        figures,
    )


def on_new_parts(
    run: Run,
    name: str,
    table: StoredTable,
    columns_of: Callable[[Part], list[str]],
    find_fault: Callable[[Part, pl.DataFrame, int], str | None],
    *,
    report_once: bool = False,
) -> tuple[list[str], int]:
    """Run `find_fault` on each part with unchecked rows, and return the faults and the number of parts read.

    `find_fault` receives the part, its rows, and how many of those have passed before. The progress is saved under
    `name`. A faulty part is checked again next time, unless `report_once` is set.
    """
    faults = []
    with checklist(run.lake, name, table.parts()) as done:
        pending = done.pending()
        read = (table.each_with_rows(alike, columns) for columns, alike in groupby(pending, columns_of))
        with Progress(f"Checking {name}", "parts", len(pending)) as progress:
            for part, rows in chain.from_iterable(read):
                if fault := find_fault(part, rows, done.rows_done(part)):
                    faults.append(f"{part.name} {fault}.")
                if report_once or not fault:
                    done.tick(part)
                progress.advance(1)
    return faults, len(pending)


def _before_known_head(run: Run, behind: list[Span]) -> list[Span]:
    """Return `behind` without the time after the newest second that this run knows of.

    A concurrent run may have fetched newer fills, and will bring the other tables up to date with them itself.
    """
    return intersect(behind, [Span(0, run.head.known)]) if run.head.known else behind
