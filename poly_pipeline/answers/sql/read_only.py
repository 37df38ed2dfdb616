"""Running a user's SQL only if DuckDB's plan of it is made of operators that are known to write no file.

DuckDB lets a query write wherever it may read, and neither a read-only transaction nor a read-only database stops
COPY. So everything is refused unless it is listed here.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import duckdb

from poly_pipeline.base.errors import PipelineError

_READING_OPERATORS = {
    *("aggregate", "any_join", "asof_join", "chunk_get", "comparison_join", "cross_product", "cte", "cte_scan"),
    *("delim_get", "delim_join", "dependent_join", "distinct", "dummy_scan", "empty_result", "except", "execute"),
    *("expression_get", "filter", "intersect", "limit", "order_by", "pivot", "positional_join", "prepare"),
    *("projection", "rec_cte", "sample", "top_n", "union", "window"),
    "python_arrow_scan",  # Our own views read the edges of a day so, with --as-of.
}
# The connection's database is in memory, and its settings are locked.
_OPERATORS_IN_MEMORY = {
    *("create_table", "create_view", "create_macro", "create_type", "create_index", "create_schema"),
    *("create_sequence", "insert", "update", "delete", "merge_into", "alter", "drop", "set", "reset", "transaction"),
}
_READING_FUNCTIONS = re.compile(
    r"read_(csv|json|ndjson|parquet|text|blob)\w*|parquet_\w+|duckdb_\w+|pragma_\w+|json_each|json_tree|sniff_csv|glob|"
    r"seq_scan|query_table|range|generate_series|repeat|repeat_row|unnest|summary|pg_timezone_names|icu_calendar_names"
)
_TYPES = duckdb.StatementType
_PLANNED_TYPES = (
    *(_TYPES.SELECT, _TYPES.CALL, _TYPES.CREATE, _TYPES.CREATE_FUNC, _TYPES.INSERT, _TYPES.UPDATE, _TYPES.DELETE),
    *(_TYPES.MERGE_INTO, _TYPES.ALTER, _TYPES.DROP, _TYPES.SET, _TYPES.VARIABLE_SET, _TYPES.TRANSACTION),
    *(_TYPES.PREPARE, _TYPES.EXECUTE),
)
_EXPLAIN = re.compile(r"\s*EXPLAIN\b\s*(ANALY[SZ]E\b|\([\w\s,]*\))?", re.IGNORECASE)
_TABLES_AND_COLUMNS = """
SELECT table_name, string_agg('"' || replace(column_name, '"', '""') || '" ' || data_type, ', ' ORDER BY column_index)
FROM system.main.duckdb_columns() WHERE NOT internal AND database_name IN ('memory', 'temp')
GROUP BY database_name, schema_name, table_name
"""
_FINDS_PIVOT_COLUMNS = "CREATE OR REPLACE TEMP TYPE"
PLAN_SETTING = "explain_output"  # it must stay unlocked


def run_read_only(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> duckdb.DuckDBPyRelation | None:
    """Run one statement and return its rows, or None if it has none. Raise PipelineError if it might write a file."""
    _require_reading_functions(connection, statement.query)
    explain, result = "", None
    if statement.type == _TYPES.EXPLAIN or _EXPLAIN.match(statement.query):
        explain, statement = _split_explain(connection, statement.query)
    steps = _expanded(connection, statement) if statement.type in (_TYPES.MULTI, _TYPES.PRAGMA) else [statement]
    for step in steps:
        _require_reading_plan(connection, step)
        result = connection.sql(f"{explain} {step.query}" if explain and step is steps[-1] else step.query)
    return result


def _refusal(what: str) -> PipelineError:
    return PipelineError(f"`sql` only reads, so it takes no {what}. -o FILE saves a result.")


def _require_reading_plan(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> None:
    if statement.type not in _PLANNED_TYPES:
        raise _refusal(f"{statement.type.name} statement")
    # The optimiser may leave out an operator now, and keep it when the statement is run.
    connection.execute(f"SET {PLAN_SETTING} = 'all'")
    try:
        plans = dict(connection.execute(f"EXPLAIN (FORMAT json) {statement.query}").fetchall())
    except duckdb.ParserException:
        raise _refusal("statement that DuckDB cannot show a plan of") from None
    finally:
        connection.execute(f"RESET {PLAN_SETTING}")
    for name in _operators(json.loads(plans["logical_plan"])):
        if name not in _READING_OPERATORS | _OPERATORS_IN_MEMORY and not _READING_FUNCTIONS.fullmatch(name):
            raise _refusal(name.upper())


def _operators(nodes: list[dict[str, Any]]) -> Iterator[str]:
    for node in nodes:
        yield node["name"].strip().lower()
        yield from _operators(node["children"])


def _require_reading_functions(connection: duckdb.DuckDBPyConnection, text: str) -> None:
    """Refuse a call of any other table function, wherever it stands.

    A plan does not show the body of a view or a macro, and `query` can run other text each time that it is planned.
    """
    listed = connection.execute(
        "SELECT function_name FROM system.main.duckdb_functions() WHERE function_type = 'table'"
    ).fetchall()
    others = {name for (name,) in listed if not _READING_FUNCTIONS.fullmatch(name)}
    for token, following in pairwise(_tokens(text)):
        if following.startswith("(") and (name := re.sub(r"\W", "", token).lower()) in others:
            raise _refusal(f"call of {name}")


def _tokens(text: str) -> list[str]:
    """Return the text of each token, without the comments."""
    # The parser takes Unicode's other spaces for plain ones, and the tokenizer does not.
    plain = re.sub(r"[^\w\x00-\x7f]", " ", text)
    edges, encoded = duckdb.tokenize(plain), plain.encode()
    return [
        encoded[start:end].decode().strip()
        for (start, kind), (end, _) in pairwise([*edges, (len(encoded), None)])
        if kind != duckdb.token_type.comment
    ]


def _split_explain(connection: duckdb.DuckDBPyConnection, text: str) -> tuple[str, duckdb.Statement]:
    """Return EXPLAIN with its options, and the statement that it explains."""
    found = _EXPLAIN.match(text)
    explained = connection.extract_statements(text[found.end() :]) if found else []
    if not found or len(explained) != 1:
        raise _refusal("EXPLAIN in that form")
    return found[0], explained[0]


def _expanded(connection: duckdb.DuckDBPyConnection, statement: duckdb.Statement) -> list[duckdb.Statement]:
    """Return the statements that DuckDB makes of a PRAGMA, or of a PIVOT that has to find its own columns.

    Even EXPLAIN would run some of them. So the statement is run on empty tables in a connection that may open no file,
    and that connection's log tells what it became.
    """
    tables = connection.execute(_TABLES_AND_COLUMNS).fetchall()
    failure: duckdb.Error | None = None
    with duckdb.connect() as sealed:
        sealed.execute("CALL enable_logging('QueryLog')")
        sealed.execute("SET python_enable_replacements = false; SET enable_external_access = false")
        for name, columns in tables:
            escaped = name.replace('"', '""')
            sealed.execute(f'CREATE OR REPLACE TABLE "{escaped}" ({columns})')
        sealed.execute("CALL truncate_duckdb_logs()")
        try:
            sealed.execute(statement.query).fetchall()
        except duckdb.PermissionException:
            raise PipelineError(
                "`sql` only reads, and there a PIVOT or a PRAGMA can open no file. Begin with `CREATE TABLE name AS "
                "FROM 'file';`, or list the PIVOT's values with IN (...)."
            ) from None
        except duckdb.Error as error:
            failure = error
        logged = [text for (text,) in sealed.execute("SELECT message FROM duckdb_logs").fetchall()]
    # The last step may fail for want of rows. If an earlier one did, the later ones are not known.
    if failure and (not logged or logged[-1].startswith(_FINDS_PIVOT_COLUMNS)):
        raise failure
    return [step for text in logged for step in connection.extract_statements(text)]
