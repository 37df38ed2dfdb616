"""What the asset checks look at. They read footers, and the rows of new parts only."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import polars as pl

from poly_pipeline.polymarket.schemas import during
from poly_pipeline.progress import Progress
from poly_pipeline.spans import DAY, HOUR, Span, show_duration, show_spans, total_seconds, union
from poly_pipeline.store.catalog import again_if_replaced
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.cursor import unbroken_range
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import (
    IMPORT,
    SUBGRAPH,
    Part,
    PartTable,
    fills_table,
    held,
    missing_spans,
    settled_parts,
    trades_table,
)
from poly_pipeline.sync.trades import mirrored_fills

MOST_UNLABELLED = 0.05
MOST_LAG = 2 * HOUR
LEAST_ACTIVITY = 0.2
NEWEST_HOURS = 3


@dataclass(frozen=True)
class Finding:
    passed: bool
    message: str
    figures: dict[str, int | float] = field(default_factory=dict)


def no_hole(lake: Lake, sees: frozenset[str]) -> Finding:
    manifest, parts = lake.manifest(), settled_parts(lake)
    if manifest.start is None or not parts:
        return Finding(True, "Nothing is held yet.")
    in_csv = unbroken_range(manifest, parts)
    watched = union([Span(manifest.start, parts[-1].end), *([in_csv.span] if in_csv else [])])
    missing = [hole for span in watched for hole in missing_spans(manifest, parts, span, sees)]
    if missing:
        return Finding(
            False,
            f"Not held: {show_spans(missing)}. A run with POLY_START={missing[0].start} fetches it.",
            {"holes": len(missing)},
        )
    return Finding(True, "Everything from the folder's start to its newest row is held.", {"holes": 0})


@again_if_replaced
def unique_keys(lake: Lake) -> Finding:
    table, parts = fills_table(lake), settled_parts(lake)
    overlaps = [f"{a.name} overlaps {b.name}." for a, b in pairwise(parts) if a.extent.overlaps(b.extent)]
    faults, checked = _on_new_parts(lake, "unique_keys", parts, lambda part, _: key_fault(table, part))
    if faults := overlaps + faults:
        return Finding(False, " ".join([*faults[:3], "Run `poly-pipeline verify --offline`."]), {"faults": len(faults)})
    return Finding(True, "No key is held twice.", {"parts checked": checked})


def key_fault(table: PartTable, part: Part) -> str | None:
    """Parts do not overlap, so a key is unique if it is so within its part and its row lies in the part's range."""
    keys = {IMPORT: [], SUBGRAPH: ["transaction_hash", "order_hash", "subgraph_id"]}
    key = keys.get(part.source, ["block_number", "log_index"])
    rows = table.rows_of(part, ["timestamp", *key])
    if not rows.select(during(part.extent).all()).item():
        return f"{table.path(part.name)} holds rows outside its range."
    if key and (doubled := rows.height - rows.n_unique(key)):
        return f"{table.path(part.name)} holds {doubled} keys twice."
    return None


def trades_equal_fills(lake: Lake) -> Finding:
    # Against the fills as the trades step found them: another run may have fetched more since.
    with lake.lock("trades"):
        made = trades_table(lake).parts()
        seen = mirrored_fills(lake)
    trades, fills = sum(part.rows for part in made), sum(seen.values())
    figures: dict[str, int | float] = {"trades": trades, "fills": fills}
    if trades != fills or {part.lineage: part.rows for part in made} != seen:
        return Finding(False, f"{trades:,} trades for {fills:,} fills. Run `poly-pipeline verify --offline`.", figures)
    return Finding(True, "Each fill has one trade.", figures)


def labelled_share(lake: Lake) -> Finding:
    parts = [part for part in trades_table(lake).parts() if part.rows]
    with lake.lock("labelled_share"):
        checklist = Checklist(lake, "labelled_share", parts)
        new = checklist.pending() or parts[-1:]
        for part in new:
            checklist.tick(part)
        checklist.save()
    share = sum(part.unlabelled for part in new) / max(1, sum(part.rows for part in new))
    message = f"{share:.1%} of the newest trades have no market."
    if share > MOST_UNLABELLED:
        return Finding(
            False, f"{message} Gamma is asked again on later runs; it may never list combos.", {"share": share}
        )
    return Finding(True, message, {"share": share})


@again_if_replaced
def prices_in_range(lake: Lake) -> Finding:
    table = trades_table(lake)

    def odd_prices(part: Part, done: int) -> str | None:
        odd = table.rows_of(part, ["price"])[done:].filter(~pl.col("price").is_between(0, 1)).height
        return f"{odd} in {part.name}" if odd else None

    # Such fills are real and stay, so each is reported once.
    faults, checked = _on_new_parts(lake, "prices", table.parts(), odd_prices, report_once=True)
    if faults:
        message = (
            f"New trades are priced outside 0 to 1: {', '.join(faults[:5])}. They are kept, and stay out of candles."
        )
        return Finding(False, message, {"parts with such trades": len(faults)})
    return Finding(True, "Every new price is within 0 to 1.", {"parts checked": checked})


def freshness(lake: Lake, end: int | None) -> Finding:
    if not (holding := held(fills_table(lake).parts())):
        return Finding(False, "Nothing is held yet.")
    lag = max(0, int(min(time.time(), end or time.time())) - holding[-1].end)
    message = f"The data is {show_duration(lag)} behind {'the clock' if end is None else 'POLY_END'}."
    cure = " The source may have stopped following the chain: try another POLY_SOURCE."
    return Finding(lag <= MOST_LAG, message + cure * (lag > MOST_LAG), {"lag seconds": lag})


def activity(lake: Lake) -> Finding:
    """The alarm for the next migration: a pipeline that watches retired exchanges succeeds, with no rows."""
    parts = fills_table(lake).parts()
    if not (holding := held(parts)):
        return Finding(True, "Nothing is held yet.")
    end = holding[-1].end
    newest = Span((end - 1) // HOUR * HOUR - (NEWEST_HOURS - 1) * HOUR, end)
    before = Span(newest.start - 7 * DAY, newest.start)

    def rate(window: Span) -> tuple[float, int]:
        near = (part for part in parts if part.extent.overlaps(window))
        rows = sum(count for part in near for hour, count in part.hours if window.start <= hour < window.end)
        seconds = total_seconds(span & window for span in holding)
        return rows * HOUR / max(1, seconds), seconds

    (now, _), (usual, usual_seconds) = rate(newest), rate(before)
    figures = {"fills an hour, newest hours": round(now, 1), "fills an hour, days before": round(usual, 1)}
    if now > 0 and (usual_seconds < NEWEST_HOURS * HOUR or now >= LEAST_ACTIVITY * usual):
        return Finding(True, f"The newest hours have {now:,.0f} fills an hour.", figures)
    found = "no fills" if now == 0 else f"{now:,.0f} fills an hour, against {usual:,.0f} in the days before"
    return Finding(
        False,
        f"The newest hours held have {found}. The likely cause is a new exchange that Polymarket has moved to. "
        "Upgrade poly-pipeline, or add its row to polymarket/exchanges.py. A subgraph sees only the V1 exchanges.",
        figures,
    )


def _on_new_parts(
    lake: Lake,
    name: str,
    parts: list[Part],
    find_fault: Callable[[Part, int], str | None],
    *,
    report_once: bool = False,
) -> tuple[list[str], int]:
    faults = []
    with lake.lock(name):
        checklist = Checklist(lake, name, parts)
        pending = checklist.pending()
        with Progress(f"Checking {name}", "parts", len(pending)) as progress:
            for part in pending:
                if fault := find_fault(part, checklist.rows_done(part)):
                    faults.append(fault)
                if report_once or not fault:
                    checklist.tick(part)
                progress.advance(1)
        checklist.save()
    return faults, len(pending)
