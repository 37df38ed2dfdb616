"""`sql`."""

import re
import sys
from pathlib import Path
from typing import BinaryIO

import duckdb
import polars as pl

from poly_pipeline.cli.terminal import console, say, show_table, warn
from poly_pipeline.errors import PipelineError
from poly_pipeline.poly_data.formats import as_spreadsheet_text
from poly_pipeline.query import views
from poly_pipeline.query.coverage import Coverage
from poly_pipeline.query.reading import read
from poly_pipeline.query.view_schemas import PNL_CAVEAT
from poly_pipeline.settings import load_settings
from poly_pipeline.store.lake import Lake

SHOWN_ROWS = 50
_PLAIN_TYPES = ("boolean", "double", "float", "decimal", "varchar", "date", "bigint", "integer", "smallint", "tinyint")


def run_sql(query: str, output: Path | None, data_dir: Path | None) -> None:
    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise PipelineError(f"--output must end in .csv or .parquet, and {output.name} does not.")
    lake = Lake(load_settings(data_dir=data_dir).data_dir)
    _, notes = read(lake, lambda reading: views.note_caveats(reading, query))
    warn(notes, stderr=True)
    try:
        with views.connect_frugally(Coverage(lake), keeps_rows=False) as tables:
            if re.search(r"(?i)show|information_schema|duckdb_|pragma|sqlite_|pg_", query):
                tables.define(" ".join(views.VIEW_NAMES))
            elif views.is_about_wallets(query):
                tables.narrow_to_wallets()
            result: duckdb.DuckDBPyRelation | None = tables.sql(query)
            if result is None:
                return
            if output:
                _save(result, output)
            elif sys.stdout.isatty():
                _show(result)
            else:
                _write_csv(result, sys.stdout.buffer)
    except duckdb.CatalogException as error:
        # Only the views that the query names are defined, so DuckDB's guess at a table is one of its own.
        cause = re.sub(r'\nDid you mean "(pg_|sqlite_|duckdb_|information_schema).*', "", str(error))
        raise PipelineError(f"{cause}\nThe views are {', '.join(views.VIEW_NAMES)}.") from None
    except duckdb.Error as error:
        raise PipelineError(str(error)) from None
    if "positions" in query.lower() and not lake.manifest().ledger:
        console(stderr=True).print(PNL_CAVEAT, soft_wrap=True)


def _save(result: duckdb.DuckDBPyRelation, output: Path) -> None:
    # A query that fails half way must not cost the user the file that was there.
    scratch = output.with_name(output.name + ".tmp")
    try:
        with scratch.open("wb") as file:
            if output.suffix.lower() == ".csv":
                _write_csv(result, file)
        if output.suffix.lower() == ".parquet":
            result.write_parquet(str(scratch), compression="zstd")
        scratch.replace(output)
    finally:
        scratch.unlink(missing_ok=True)
    console(stderr=True).print(f"Wrote {output}.", soft_wrap=True)


def _flat(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Times, lists and the like as DuckDB spells them, under names that are all different."""
    cells = (f"#{n}" if kind.id in _PLAIN_TYPES else f"#{n}::VARCHAR" for n, kind in enumerate(result.types, start=1))
    return result.project(", ".join(f"{cell} AS c{n}" for n, cell in enumerate(cells)))


def _write_csv(result: duckdb.DuckDBPyRelation, file: BinaryIO) -> None:
    def write(rows: pl.DataFrame) -> None:
        file.write(rows.with_columns(as_spreadsheet_text(pl.col(pl.String))).write_csv(include_header=False).encode())

    batches = _flat(result).to_arrow_reader(100_000)
    write(pl.DataFrame([result.columns], orient="row"))
    try:
        for batch in batches:
            write(pl.DataFrame(batch))
    except OSError as error:
        # Arrow reports a query that fails half way as an I/O error.
        raise (error if error.errno else PipelineError(str(error))) from None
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
