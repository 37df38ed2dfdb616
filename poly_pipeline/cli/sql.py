"""`sql`."""

import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import duckdb
import polars as pl

from poly_pipeline.answers.scanning.scan import Reading, read
from poly_pipeline.answers.sql.confined import ConfinedQuery
from poly_pipeline.answers.sql.view_schemas import PNL_CAVEAT
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spreadsheets import as_spreadsheet_text, csv_header
from poly_pipeline.cli.answering import lake_at, say_notes
from poly_pipeline.cli.terminal import console, say, show_table

SHOWN_ROWS = 50
_PLAIN_TYPES = ("boolean", "double", "float", "decimal", "varchar", "date", "bigint", "integer", "smallint", "tinyint")


def run_sql(text: str, output: Path | None, files: Sequence[Path], data_dir: Path | None) -> None:
    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise PipelineError(f"--output must end in .csv or .parquet, and {output.name} does not.")
    lake, query = lake_at(data_dir), ConfinedQuery(text, files)

    def answer(reading: Reading) -> None:
        # A query that fails half way must not cost the user the file that was there.
        scratch = output and output.with_name(f".{uuid.uuid4().hex}{output.suffix.lower()}")
        with ExitStack() as stack:
            with showing_progress():
                result = stack.enter_context(query.result(reading, scratch))
            say_notes(reading, stderr=True)
            if result is None:
                return
            if output and scratch:
                _save(result, scratch, output)
            elif sys.stdout.isatty():
                _show(result)
            else:
                _write_csv(result, sys.stdout.buffer)

    read(lake, answer)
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


def _flat(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Times, lists and the like as DuckDB spells them, under names that are all different."""
    cells = (f"#{n}" if kind.id in _PLAIN_TYPES else f"#{n}::VARCHAR" for n, kind in enumerate(result.types, start=1))
    return result.project(", ".join(f"{cell} AS c{n}" for n, cell in enumerate(cells)))


def _write_csv(result: duckdb.DuckDBPyRelation, file: BinaryIO) -> None:
    batches = _flat(result).to_arrow_reader(100_000)
    file.write(csv_header(result.columns))
    try:
        for batch in batches:
            rows = pl.DataFrame(batch).with_columns(as_spreadsheet_text(pl.col(pl.String)))
            file.write(rows.write_csv(include_header=False).encode())
    except (OSError, duckdb.Error) as error:
        # Arrow reports a query that fails half way as an I/O error. It cannot start over, with rows already written.
        raise (error if getattr(error, "errno", None) else PipelineError(str(error))) from None
    file.flush()


def _show(result: duckdb.DuckDBPyRelation) -> None:
    rows = _flat(result).limit(SHOWN_ROWS + 1).fetchall()
    numeric = [
        name for name, kind in zip(result.columns, result.types, strict=True) if kind.id.endswith(("int", "double"))
    ]
    cells = [[f"{cell:.10g}" if isinstance(cell, float) else cell for cell in row] for row in rows[:SHOWN_ROWS]]
    show_table(result.columns, cells, right=numeric)
    if len(rows) > SHOWN_ROWS:
        say(f"The first {SHOWN_ROWS} rows are shown. A pipe or --output gets them all.")
