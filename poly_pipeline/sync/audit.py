"""Checking the files against each other, with no network."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl

from poly_pipeline.polymarket.aggregates import AGGREGATES
from poly_pipeline.polymarket.markets import LABEL, LABELS
from poly_pipeline.polymarket.schemas import MARKETS, ORDER_FILLED, STORED
from poly_pipeline.polymarket.trades import to_trades
from poly_pipeline.progress import Progress
from poly_pipeline.spans import Span
from poly_pipeline.store import files
from poly_pipeline.store.catalog import Catalog
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.cursor import read_cursor, unbroken_range
from poly_pipeline.store.imported_rows import keep_rows_of_lost_parts
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.market_table import bucket_name
from poly_pipeline.store.parquet import DamagedFile, Footer, read_footer, read_rows
from poly_pipeline.store.parts import fills_table, lost_parts, settled_parts, trades_table
from poly_pipeline.sync import daily, exports
from poly_pipeline.sync.health import key_fault

_NEXT_RUN = "the next run makes it again"


@dataclass
class Audit:
    files: int = 0
    faults: list[str] = field(default_factory=list)
    holes: list[Span] = field(default_factory=list)  # left by faults; only a source can fill them
    behind: list[str] = field(default_factory=list)  # not wrong, only not yet brought up to date


def audit(lake: Lake, csv: bool) -> Audit:
    """Files found wrong are set aside or distrusted, so that the next run makes them again."""
    lake.require_data()
    result = Audit()
    for table in STORED:
        catalog = Catalog(lake, table.name)
        _check_files(catalog, list(catalog.entries()), result)
    _check_fills(lake, result)
    _check_token_lists(lake, result)
    with lake.lock("trades"):
        _check_trades(lake, result)
    _check_daily_tables(lake, result)
    if csv:
        _check_csv_files(lake, result)
    return result


def set_aside_damaged_fills(lake: Lake, spans: list[Span]) -> list[str]:
    """Before a comparison with a source: name what cannot be read, and make its range a hole."""
    table, result = fills_table(lake), Audit()
    unreadable = [name for name, entry in table.entries().items() if entry.footer is None]
    inside = [part.name for part in settled_parts(lake) if any(part.extent.overlaps(span) for span in spans)]
    _check_files(table, [*unreadable, *inside], result)
    keep_rows_of_lost_parts(lake)
    return result.faults


def _check_files(catalog: Catalog, names: list[str], result: Audit) -> None:
    lake, is_fills = catalog.lake, catalog.table == ORDER_FILLED.name
    # Taken for one file at a time, so that a run beside this one can go on.
    locked = lake.committing if is_fills else partial(lake.lock, catalog.table)
    moved: dict[str, Path] = {}
    with Progress(f"Reading {catalog.table}", "files", len(names)) as progress:
        for name in names:
            with locked(), suppress(FileNotFoundError):
                try:
                    rows, footer = catalog.read(name), read_footer(catalog.path(name))
                    if footer["rows"] != rows.height or name != _due_name(catalog.table, rows, footer, name):
                        raise DamagedFile(catalog.path(name), "its footer or its name is wrong")
                except DamagedFile:
                    moved[name] = catalog.set_aside(name)
            result.files += 1
            progress.advance(1)
    with locked():
        lost = {part.name: part.span for part in lost_parts(fills_table(lake))} if is_fills else {}
        gone = lost.keys() if is_fills else _deleted(catalog)
    result.holes += lost.values()
    for name in sorted({*moved, *gone}):
        state = f"is damaged or out of place, and was moved to {moved[name]}" if name in moved else "is missing"
        result.faults.append(
            f"{catalog.path(name)} {state}; {f'{lost[name]} is a hole again' if name in lost else _NEXT_RUN}."
        )


def _deleted(catalog: Catalog) -> list[str]:
    present = catalog.scan()
    # A run that was killed before it saved the index may have renamed a part.
    lineages = {footer.get("lineage") for footer in present.values()}
    gone = {name: entry.footer or {} for name, entry in catalog.indexed().items() if name not in present}
    return [name for name, footer in gone.items() if footer.get("lineage", name) not in lineages]


def _check_token_lists(lake: Lake, result: Audit) -> None:
    with lake.lock("gamma"), lake.lock("trades"):
        for path in lake.state.rglob("*.tokens"):
            try:
                read_rows(path)
            except DamagedFile:
                Checklist.forget_all(lake)
                files.remove(path)
                result.faults.append(f"{path} is damaged, and was removed; {_NEXT_RUN}.")


def _due_name(table: str, rows: pl.DataFrame, footer: Footer, name: str) -> str:
    """Parts have no fixed names; a copy of one shows as an overlap."""
    if table in AGGREGATES:
        return daily.file_name(AGGREGATES[table].table, footer["day"])
    return bucket_name(rows["market_id"][0]) if table == MARKETS.name else name


def _check_fills(lake: Lake, result: Audit) -> None:
    table = fills_table(lake)
    with lake.committing():
        while pair := next((pair for pair in pairwise(table.parts()) if pair[0].extent.overlaps(pair[1].extent)), None):
            first, second = (part.name for part in pair)
            result.faults.append(f"{table.path(second)} overlaps {first}, and was moved to {table.set_aside(second)}.")
        parts = table.parts()
        unbroken = unbroken_range(lake.manifest(), parts)
        if unbroken and read_cursor(lake) != unbroken.cursor:
            result.behind.append(lake.cursor_file.name)
    with Progress("Checking keys", "parts", len(parts)) as progress:
        for part in parts:
            with lake.committing(), suppress(FileNotFoundError):
                if fault := key_fault(table, part):
                    moved = table.set_aside(part.name)
                    result.faults.append(f"{fault} It was moved to {moved}; {part.span} is a hole again.")
                    result.holes.append(part.span)
            progress.advance(1)


def _check_trades(lake: Lake, result: Audit) -> None:
    fills, trades = fills_table(lake), trades_table(lake)
    inputs, made = {part.lineage: part for part in fills.parts()}, trades.parts()
    seen: set[str] = set()
    with Progress("Checking trades", "parts", len(made)) as progress:
        for part in made:
            if part.lineage in inputs and fills.path(inputs[part.lineage].name).exists():
                expected = to_trades(fills.rows_of(inputs[part.lineage]).head(part.rows), pl.DataFrame(schema=LABELS))
                if part.lineage in seen or not trades.rows_of(part).drop(LABEL).equals(expected.drop(LABEL)):
                    trades.set_aside(part.name)
                    result.faults.append(f"{trades.path(part.name)} does not match its fills; {_NEXT_RUN}.")
                seen.add(part.lineage)
            progress.advance(1)
    if [(part.lineage, part.rows) for part in made] != [(part.lineage, part.rows) for part in inputs.values()]:
        result.behind.append(trades.table)


def _check_daily_tables(lake: Lake, result: Audit) -> None:
    for name, aggregate in AGGREGATES.items():
        catalog = Catalog(lake, name)
        with lake.lock(name), lake.lock("trades"):
            made, days = catalog.scan(), daily.inputs_by_file(aggregate.table, trades_table(lake).parts())
            current = {
                file: parts for file, parts in days.items() if made.get(file, {}).get("inputs") == daily.stamps(parts)
            }
            with Progress(f"Checking {name}", "days", len(current)) as progress:
                for file, parts in current.items():
                    expected = daily.day_file(lake, aggregate, parts, [], None)
                    if not _row_hashes(catalog.path(file).read_bytes()).equals(_row_hashes(expected)):
                        catalog.set_aside(file)
                        result.faults.append(f"{catalog.path(file)} does not match its trades; {_NEXT_RUN}.")
                    progress.advance(1)
        if not made.keys() == days.keys() == current.keys():
            result.behind.append(name)


def _row_hashes(content: bytes) -> pl.Series:
    """To compare two files' rows in any order, without holding either in memory."""
    return pl.scan_parquet(content).select(pl.struct(pl.all()).hash()).collect(engine="streaming").to_series().sort()


def _check_csv_files(lake: Lake, result: Audit) -> None:
    for mirror, find_pieces in (exports.fills_export(lake), exports.trades_export(lake), *exports.market_exports(lake)):
        pieces = find_pieces()
        if faults := mirror.faults(pieces):
            mirror.distrust()
            result.faults += [f"{fault}; {_NEXT_RUN}." for fault in faults]
        elif not mirror.is_current(pieces):
            result.behind.append(mirror.path.name)
