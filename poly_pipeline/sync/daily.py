"""The tables that have one file a day: new trades are merged in, and a day is remade only if old ones changed."""

from collections.abc import Iterator
from itertools import groupby

import polars as pl

from poly_pipeline.polymarket.aggregates import AGGREGATES, Aggregate
from poly_pipeline.polymarket.schemas import Table
from poly_pipeline.progress import Progress
from poly_pipeline.spans import show_day
from poly_pipeline.store import parquet
from poly_pipeline.store.catalog import Catalog, again_if_replaced
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part, trades_table

_MERGE_AT_ROWS = 250_000


@again_if_replaced
def sync_daily(lake: Lake, table: Table) -> int:
    """Returns the rows added."""
    aggregate, catalog = AGGREGATES[table.name], Catalog(lake, table.name)
    with lake.lock(table.name):
        catalog.set_aside_unreadable()
        with lake.lock("trades"):
            days = inputs_by_file(table, trades_table(lake).parts())
        made = catalog.scan()
        for name in made.keys() - days.keys():
            catalog.remove(name)
        stale = {name: parts for name, parts in days.items() if made.get(name, {}).get("inputs") != stamps(parts)}
        with Progress(f"Making {table.name}", "days", len(stale)) as progress:
            for name, parts in stale.items():
                taken = _rows_taken(made[name]["inputs"], parts) if name in made else None
                earlier = parquet.read_checked(catalog.path(name)) if taken else None
                catalog.put(name, day_file(lake, aggregate, parts, taken or [], earlier))
                progress.advance(1)
        catalog.save_index()
        return sum(footer["rows"] for footer in catalog.scan().values()) - sum(old["rows"] for old in made.values())


def inputs_by_file(table: Table, trades: list[Part]) -> dict[str, list[Part]]:
    days = groupby((part for part in trades if part.rows), key=lambda part: part.day)
    return {file_name(table, day): list(parts) for day, parts in days}


def stamps(parts: list[Part]) -> list[list[str | int]]:
    return [[part.version, part.rows] for part in parts]


def day_file(lake: Lake, aggregate: Aggregate, parts: list[Part], taken: list[int], earlier: bytes | None) -> bytes:
    """The file for a day's parts. `earlier` is the file for the first `taken[i]` rows of each part i.

    A busy day has millions of wallet flows, so the day so far is only ever held packed.
    """
    content, footer = earlier or b"", {"day": parts[0].day, "inputs": stamps(parts)}
    for later in _summaries(lake, aggregate, parts, taken):
        if content:
            content = parquet.encode_stream(*aggregate.merge(pl.scan_parquet(content), later), footer)
        else:
            content = parquet.encode(aggregate.regroup(later.lazy()), footer)
    return content


def _summaries(lake: Lake, aggregate: Aggregate, parts: list[Part], taken: list[int]) -> Iterator[pl.DataFrame]:
    trades, waiting = trades_table(lake), []
    for index, part in enumerate(parts):
        skip = taken[index] if index < len(taken) else 0
        if skip < part.rows:
            waiting.append(aggregate.summarise(trades.rows_of(part, aggregate.inputs)[skip:]))
        if waiting and (part is parts[-1] or sum(summary.height for summary in waiting) > _MERGE_AT_ROWS):
            yield pl.concat(waiting)
            waiting = []


def _rows_taken(inputs: list[list[str | int]], parts: list[Part]) -> list[int] | None:
    """How many rows of each part a file was made from, if the day has only grown at its end since."""
    if not 0 < len(inputs) <= len(parts):
        return None
    *earlier, (version, rows) = inputs
    last = parts[len(earlier)]
    if earlier != stamps(parts[: len(earlier)]) or version != last.version or int(rows) > last.rows:
        return None
    return [int(rows) for _, rows in inputs]


def file_name(table: Table, midnight: int) -> str:
    day = show_day(midnight)
    # A folder named date= would clash with a column of that name in tools that read it as a partition.
    return f"{day[:4]}/{day}.parquet" if "date" in table.schema else f"date={day}/{table.name}.parquet"
