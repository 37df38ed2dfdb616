"""The command `sql`."""

import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, TypeVar

import duckdb
import polars as pl

from poly_pipeline.answers.folder import Folder, read_folder
from poly_pipeline.answers.sql.confined import ConfinedQuery
from poly_pipeline.answers.sql.view_schemas import PNL_CAVEAT
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spreadsheets import as_spreadsheet_text, csv_header
from poly_pipeline.cli.answering import say_notes
from poly_pipeline.cli.json_output import stream_json
from poly_pipeline.cli.terminal import console, say, show_table
from poly_pipeline.store.locations import lake_at

T = TypeVar("T")

SHOWN_ROWS = 50
_ROWS_IN_A_BATCH = 100_000
_PLAIN_TYPES = ("boolean", "double", "float", "decimal", "varchar", "date", "bigint", "integer", "smallint", "tinyint")


def run_sql(
    text: str, *, output: Path | None, files: Sequence[Path], as_of: int | None, as_json: bool, data_dir: str | None
) -> None:
    """Run a user's query, and print its rows or save them to `output`."""
    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise PipelineError(f"--output must end in .csv or .parquet, and {output.name} does not.")
    lake, query = lake_at(data_dir), ConfinedQuery(text, files)

    def answer_from(folder: Folder) -> None:
        # A query that fails half way must not cost the user the file that was there.
        scratch = output and output.with_name(f".{uuid.uuid4().hex}{output.suffix.lower()}")
        plan = query.plan(folder, as_of)
        with ExitStack() as stack:
            with showing_progress():
                result = stack.enter_context(query.result(plan, scratch))
            if as_json:
                stream_json(plan, () if result is None else _each_row(result))
                return
            say_notes(plan.notes, stderr=True)
            if result is None:
                return
            if output and scratch:
                _save(result, scratch, output)
            elif sys.stdout.isatty():
                _show(result)
            else:
                _write_csv(result, sys.stdout.buffer)

    read_folder(lake, answer_from)
    if "positions" in query.names and not lake.manifest().ledger:
        console(stderr=True).print(PNL_CAVEAT, soft_wrap=True)


def _save(result: duckdb.DuckDBPyRelation, scratch: Path, output: Path) -> None:
    try:
        with scratch.open("wb") as file:
            if scratch.suffix == ".csv":
                _write_csv(result, file)
        if scratch.suffix == ".parquet":
            result.write_parquet(str(scratch), compression="zstd", use_tmp_file=False)
        scratch.replace(output)
    finally:
        scratch.unlink(missing_ok=True)
    console(stderr=True).print(f"Wrote {output}.", soft_wrap=True)


def _as_plain_cells(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Return the result with times, lists and the like as DuckDB spells them, and with distinct column names."""
    cells = (f"#{n}" if kind.id in _PLAIN_TYPES else f"#{n}::VARCHAR" for n, kind in enumerate(result.types, start=1))
    return result.project(", ".join(f"{cell} AS c{n}" for n, cell in enumerate(cells)))


def _write_csv(result: duckdb.DuckDBPyRelation, file: BinaryIO) -> None:
    batches = _as_plain_cells(result).to_arrow_reader(_ROWS_IN_A_BATCH)
    file.write(csv_header(result.columns))
    for batch in _with_clear_errors(batches):
        rows = pl.DataFrame(batch).with_columns(as_spreadsheet_text(pl.col(pl.String)))
        file.write(rows.write_csv(include_header=False).encode())
    file.flush()


def _each_row(result: duckdb.DuckDBPyRelation) -> Iterator[dict[str, object]]:
    """Return an iterator of the rows. Columns of the same name get distinct names, so that none is lost."""
    batches = result.project("*").to_arrow_reader(_ROWS_IN_A_BATCH)
    return (row for batch in _with_clear_errors(batches) for row in batch.to_pylist())


def _with_clear_errors(batches: Iterable[T]) -> Iterator[T]:
    """Yield the batches of a result, and raise PipelineError if its query fails half way.

    Arrow reports that as an I/O error. The query cannot start over, since rows have been written already.
    """
    try:
        yield from batches
    except (OSError, duckdb.Error) as error:
        raise PipelineError(str(error)) from None


def _show(result: duckdb.DuckDBPyRelation) -> None:
    rows = _as_plain_cells(result).limit(SHOWN_ROWS + 1).fetchall()
    numeric = [
        name for name, kind in zip(result.columns, result.types, strict=True) if kind.id.endswith(("int", "double"))
    ]
    cells = [[f"{cell:.10g}" if isinstance(cell, float) else cell for cell in row] for row in rows[:SHOWN_ROWS]]
    show_table(result.columns, cells, right=numeric)
    if len(rows) > SHOWN_ROWS:
        say(f"The first {SHOWN_ROWS} rows are shown. A pipe or --output gets them all.")
