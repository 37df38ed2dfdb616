"""Checking the files against each other, with no network."""

from dataclasses import dataclass, field
from itertools import pairwise

import polars as pl

from poly_pipeline.polymarket.aggregates import AGGREGATES
from poly_pipeline.polymarket.markets import LABEL, LABELS
from poly_pipeline.polymarket.schemas import MARKETS, STORED
from poly_pipeline.polymarket.trades import to_trades
from poly_pipeline.progress import Progress
from poly_pipeline.spans import Span, subtract
from poly_pipeline.store.catalog import Catalog
from poly_pipeline.store.cursor import read_cursor, unbroken_range
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.market_table import bucket_name
from poly_pipeline.store.parquet import DamagedFile, Footer
from poly_pipeline.store.parts import Part, fills_table, held, trades_table
from poly_pipeline.sync import daily, exports
from poly_pipeline.sync.health import key_fault

_NEXT_RUN = "the next run makes it again"


@dataclass
class Audit:
    files: int = 0
    faults: list[str] = field(default_factory=list)
    behind: list[str] = field(default_factory=list)  # not wrong, only not yet brought up to date


def audit(lake: Lake, csv: bool) -> Audit:
    """Files found wrong are set aside or distrusted, so that the next run makes them again."""
    lake.require_data()
    result = Audit()
    with lake.committing():
        pass
    for table in STORED:
        with lake.lock(table.name):
            _check_files(Catalog(lake, table.name), result)
    with lake.committing():
        _check_fills(lake, result)
    with lake.lock("trades"):
        _check_trades(lake, result)
    _check_daily_tables(lake, result)
    if csv:
        _check_csv_files(lake, result)
    return result


def set_aside_damaged_fills(lake: Lake, spans: list[Span]) -> list[str]:
    """Before a comparison with a source: name what cannot be read, and make its range a hole."""
    table, result = fills_table(lake), Audit()
    with lake.committing():
        unreadable = [name for name, entry in table.entries().items() if entry.footer is None]
        inside = [part.name for part in table.parts() if any(part.extent.overlaps(span) for span in spans)]
        _check_files(table, result, [*unreadable, *inside])
    return result.faults


def _check_files(catalog: Catalog, result: Audit, names: list[str] | None = None) -> None:
    indexed, entries = catalog.indexed(), catalog.entries()
    is_fills = catalog.table == "order_filled"

    def consequence(name: str) -> str:
        known = entries.get(name)
        footer = (known and known.footer) or (indexed[name].footer if name in indexed else None)
        return f"{Part(name, **footer).span} is a hole again" if is_fills and footer else _NEXT_RUN

    names = list(entries) if names is None else [name for name in names if name in entries]
    with Progress(f"Reading {catalog.table}", "files", len(names)) as progress:
        for name in names:
            try:
                rows, footer = catalog.read(name), entries[name].footer
                if footer is None or footer["rows"] != rows.height:
                    raise DamagedFile(catalog.path(name), "its footer is wrong")
                if name != _due_name(catalog.table, rows, footer, name):
                    moved = catalog.set_aside(name)
                    result.faults.append(f"{catalog.path(name)} is a stray copy, and was moved to {moved}.")
            except DamagedFile:
                moved = catalog.set_aside(name)
                result.faults.append(f"{catalog.path(name)} is damaged and was moved to {moved}; {consequence(name)}.")
            result.files += 1
            progress.advance(1)
    present = {footer.get("lineage") for footer in catalog.scan().values()}
    holding = held(fills_table(catalog.lake).parts()) if is_fills else []
    for name in indexed.keys() - entries.keys():
        footer = indexed[name].footer or {}
        # A run that was killed before it saved the index may have replaced the file itself.
        replaced = footer.get("lineage", name) in present or (
            is_fills and bool(footer) and not subtract(Part(name, **footer).span, holding)
        )
        if not replaced:
            result.faults.append(f"{catalog.path(name)} is missing; {consequence(name)}.")


def _due_name(table: str, rows: pl.DataFrame, footer: Footer, name: str) -> str:
    """Parts have no fixed names; a copy of one shows as an overlap."""
    if table in AGGREGATES:
        return daily.file_name(AGGREGATES[table].table, footer["day"])
    return bucket_name(rows["market_id"][0]) if table == MARKETS.name else name


def _check_fills(lake: Lake, result: Audit) -> None:
    table = fills_table(lake)
    while overlap := next((pair for pair in pairwise(table.parts()) if pair[0].extent.overlaps(pair[1].extent)), None):
        first, second = overlap
        moved = table.set_aside(second.name)
        result.faults.append(f"{table.path(second.name)} overlaps {first.name}, and was moved to {moved}.")
    parts = table.parts()
    with Progress("Checking keys", "parts", len(parts)) as progress:
        for part in parts:
            if fault := key_fault(table, part):
                result.faults.append(
                    f"{fault} It was moved to {table.set_aside(part.name)}; {part.span} is a hole again."
                )
            progress.advance(1)
    unbroken = unbroken_range(lake.manifest(), table.parts())
    if unbroken and read_cursor(lake) != unbroken.cursor:
        result.behind.append(lake.cursor_file.name)


def _check_trades(lake: Lake, result: Audit) -> None:
    fills, trades = fills_table(lake), trades_table(lake)
    inputs, made = {part.lineage: part for part in fills.parts()}, trades.parts()
    seen: set[str] = set()
    with Progress("Checking trades", "parts", len(made)) as progress:
        for part in made:
            if part.lineage in inputs:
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
                    expected = daily.summarise_day(lake, aggregate, parts, [])
                    if not catalog.read(file).sort(aggregate.keys).equals(expected.sort(aggregate.keys)):
                        catalog.set_aside(file)
                        result.faults.append(f"{catalog.path(file)} does not match its trades; {_NEXT_RUN}.")
                    progress.advance(1)
        if not made.keys() == days.keys() == current.keys():
            result.behind.append(name)


def _check_csv_files(lake: Lake, result: Audit) -> None:
    for mirror, find_pieces in (exports.fills_export(lake), exports.trades_export(lake), *exports.market_exports(lake)):
        pieces = find_pieces()
        if faults := mirror.faults(pieces):
            mirror.distrust()
            result.faults += [f"{fault}; {_NEXT_RUN}." for fault in faults]
        elif not mirror.is_current(pieces):
            result.behind.append(mirror.path.name)
