"""Merging new sums into the stored opening positions, one file at a time, and replacing all files in one step."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import to_datetime
from poly_pipeline.model.opening_tables import OPENING_POSITIONS, OPENING_PRICES, OPENING_TABLES, SUMS
from poly_pipeline.model.schema import NUMBER, TEXT, from_raw, to_raw
from poly_pipeline.pipeline.opening_positions.open_tokens import OpenTokens
from poly_pipeline.store import files
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.coverage.opening import Opening
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part, new_lineage
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, Transaction, encode

_DIGITS = "0123456789abcdef"
_AMOUNTS = [name for name in SUMS if OPENING_POSITIONS.schema[name] == NUMBER]
_PRICE_COLUMNS = ("market_id", "token_id", "close", "traded_at")


class Sums(NamedTuple):
    """What some fills add to the opening positions."""

    flows: pl.DataFrame  # `wallet`, the `digit` that it begins with, `token_id`, and SUMS in millionths.
    prices: pl.DataFrame  # As `last_prices` gives them.


@dataclass(frozen=True)
class Base:
    """The stored opening that new sums are added to. It can be of an earlier second, or lie in another folder."""

    lake: Lake
    opening: Opening

    def positions(self, digit: str) -> Iterable[pl.DataFrame]:
        """Yield the rows of the wallets whose addresses begin with this digit, with amounts in millionths."""
        stored = StoredTable(self.lake, OPENING_POSITIONS)
        for part in self.opening.parts_of(digit):
            yield stored.rows_of(part, ["wallet", "token_id", *SUMS]).with_columns(to_raw(pl.col(_AMOUNTS)))

    def prices(self) -> Iterable[pl.DataFrame]:
        """Yield the prices, if there is anything stored."""
        if self.opening.parts:
            yield StoredTable(self.lake, OPENING_PRICES).rows_of(Part(self.opening.prices_file))


def last_prices(found: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return the newest price of each market or token among these. Within a second, the later row counts."""
    prices = pl.concat(rows.select(_PRICE_COLUMNS) for rows in (OPENING_PRICES.empty(), *found))
    return prices.sort("traded_at", maintain_order=True).unique(["market_id", "token_id"], keep="last")


def save_opening(
    lake: Lake, opening: Opening, new: Sequence[Sums], base: Base, replaced: Opening, tokens: OpenTokens
) -> Opening:
    """Store the base with the new sums added, as `opening` describes them, and return what was stored.

    `replaced` is what the folder had for that second. A base from an earlier second loses the tokens that have paid
    out since.
    """
    held_at = pl.lit(to_datetime(opening.until)).alias("held_at")
    with StoredTable(lake, OPENING_POSITIONS).transaction() as table:
        if Coverage(lake).opening_at(opening.until).id != replaced.id:
            raise PipelineError("Another run has changed the opening positions meanwhile. Run again to go on.")
        merged: dict[str, Path] = {}
        lineage = new_lineage()
        added = pl.concat(each.flows for each in new) if new else None
        digits = {digit for digit in _DIGITS if base.opening.parts_of(digit)} | {_DIGITS[0]}
        digits.update(() if added is None else added["digit"].unique())
        notes = opening.footer_notes(len(digits))
        for digit in sorted(digits):
            found = list(base.positions(digit))
            if base.opening.until < opening.until:
                found = [_still_open(rows, tokens) for rows in found]
            if added is not None:
                found.append(added.filter(digit=digit).drop("digit").cast({"wallet": TEXT, "token_id": TEXT}))
            part = Part(opening.positions_file(digit, lineage), lineage=lineage, notes=notes)
            merged[part.name] = lake.state_path(State.SCRATCH, f"{table.name}-{digit}")
            files.write_durably(merged[part.name], encode(part, _summed(found, held_at)))
        # The prices come first. Newer ones do no harm to the positions that a kill would leave.
        newest = last_prices([*base.prices(), *Base(lake, replaced).prices(), *(each.prices for each in new)])
        newest = newest.filter(pl.col("market_id").is_in(tokens.markets.implode()) | pl.col("market_id").is_null())
        with StoredTable(lake, OPENING_PRICES).transaction() as prices_table:
            prices_table.write(Part(opening.prices_file), OPENING_PRICES.conform(newest.with_columns(held_at)))
            prices_table.save_index()
        table.replace(_files_at(table, opening.until), merged)
        table.save_index()
        return replace(opening, parts=Coverage(lake).opening_at(opening.until).parts)


def finish_interrupted_save(lake: Lake) -> None:
    """Finish a replacement of the opening positions' files that a kill cut short. Until then they look lost."""
    if lake.state_path(State.JOURNAL, OPENING_POSITIONS.name).exists():
        with StoredTable(lake, OPENING_POSITIONS).transaction() as table:
            table.save_index()


def remove_openings(lake: Lake, is_unwanted: Callable[[int], bool]) -> None:
    """Remove the files of each opening for whose second the function is true."""
    for table in OPENING_TABLES:
        stored = StoredTable(lake, table)
        for second in filter(is_unwanted, {_second_of(part) for part in stored.parts()}):
            with stored.transaction() as transaction:
                transaction.replace(_files_at(transaction, second), {})
                transaction.save_index()


def _still_open(rows: pl.DataFrame, tokens: OpenTokens) -> pl.DataFrame:
    return rows.filter(pl.col("token_id").is_in(tokens.among(rows["token_id"]).implode()))


def _summed(found: list[pl.DataFrame], held_at: pl.Expr) -> pl.DataFrame:
    """Return the rows, whose amounts are in millionths, as those of `opening_positions`."""
    if not found:
        return OPENING_POSITIONS.empty()
    sums = pl.concat(found).group_by("wallet", "token_id").sum()
    return OPENING_POSITIONS.conform(sums.with_columns(held_at, *(from_raw(pl.col(name)) for name in _AMOUNTS)))


def _files_at(table: Transaction, second: int) -> list[str]:
    return [part.name for part in table.parts() if _second_of(part) == second]


def _second_of(part: Part) -> int:
    return int(part.name.partition("/")[0])
