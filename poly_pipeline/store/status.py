"""What a folder holds, from footers alone."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from poly_pipeline.polymarket.schemas import STORED
from poly_pipeline.spans import Span, total_seconds, union
from poly_pipeline.store import verified
from poly_pipeline.store.catalog import Catalog
from poly_pipeline.store.cursor import Cursor, unbroken_range
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part, held, missing_spans


@dataclass(frozen=True)
class HeldRange:
    start: int
    end: int
    source: str
    exchanges: list[str]
    rows: int
    verified_seconds: int


@dataclass(frozen=True)
class Status:
    data_dir: str
    made_up: bool
    start: int | None
    ranges: list[HeldRange]
    holes: list[Span]
    verified: dict[str, list[Span]]
    rows: dict[str, int]
    cursor: Cursor | None
    lag_seconds: int | None
    unlabelled_trades: int
    damaged_files: list[str]
    disk_bytes: dict[str, int]


def read_status(lake: Lake, sees: frozenset[str]) -> Status:
    """Takes no lock and writes nothing. Holes are those of a source that sees these exchanges."""
    manifest = lake.manifest()
    entries = {table.name: Catalog(lake, table.name).entries() for table in STORED}
    footers = {table: {n: e.footer for n, e in found.items() if e.footer} for table, found in entries.items()}
    parts = sorted((Part(name, **footer) for name, footer in footers["order_filled"].items()), key=lambda p: p.span)
    holding, unbroken = held(parts), unbroken_range(manifest, parts)
    first = min([span.start for span in holding[:1]] + ([] if manifest.start is None else [manifest.start]), default=0)
    csv_files = (lake.fills_csv, lake.trades_csv, lake.markets_csv, lake.missing_markets_csv)
    return Status(
        data_dir=str(lake.root),
        made_up=manifest.made_up,
        start=manifest.start,
        ranges=_ranges(parts, verified.spans(lake)),
        holes=missing_spans(manifest, parts, Span(first, holding[-1].end), sees) if holding else [],
        verified=verified.by_source(lake),
        rows={table: sum(footer["rows"] for footer in found.values()) for table, found in footers.items()},
        cursor=unbroken.cursor if unbroken else None,
        lag_seconds=max(0, int(time.time()) - holding[-1].end) if holding else None,
        unlabelled_trades=sum(footer["unlabelled"] for footer in footers["trades"].values()),
        damaged_files=[
            f"{table}/{name}" for table in entries for name in entries[table].keys() - footers[table].keys()
        ],
        disk_bytes={
            "lake": sum(entry.size for found in entries.values() for entry in found.values()) + _size(lake.state),
            "csv": sum(path.stat().st_size for path in csv_files if path.exists()),
            "backup": _size(lake.backups),
        },
    )


def _ranges(parts: list[Part], agreed: list[Span]) -> list[HeldRange]:
    kinds: dict[tuple[str, tuple[str, ...]], list[Part]] = defaultdict(list)
    for part in parts:
        kinds[part.source, tuple(part.exchanges)].append(part)
    ranges = [
        HeldRange(
            *span,
            source,
            list(exchanges),
            rows=sum(part.rows for part in members if span.start <= part.start <= span.end),
            verified_seconds=total_seconds(span & each for each in agreed),
        )
        for (source, exchanges), members in kinds.items()
        for span in union(part.span for part in members)
    ]
    return sorted(ranges, key=lambda each: each.start)


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a run's scratch file
                total += Path(parent, name).stat().st_size
    return total
