"""Reading the SQL definitions in scripts/, with DuckDB's own parser and tokenizer."""

from functools import lru_cache
from importlib.resources import files
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

_parsed_scripts: dict[str, dict[str, str]] = {}


def definitions(script: str, parser: "duckdb.DuckDBPyConnection") -> dict[str, str]:
    """Return each statement of a script, by the name of the view, table or macro that it creates."""
    if script not in _parsed_scripts:
        text = (files(__package__) / "scripts" / f"{script}.sql").read_text(encoding="utf-8")
        _parsed_scripts[script] = {words_in(each.query)[2]: each.query for each in parser.extract_statements(text)}
    return _parsed_scripts[script]


@lru_cache(256)
def words_in(statement: str) -> tuple[str, ...]:
    """Return the statement's keywords and names, in lower case. Strings and comments are left out."""
    import duckdb

    text, kinds = statement.encode(), (duckdb.token_type.identifier, duckdb.token_type.keyword)
    tokens = pairwise([*duckdb.tokenize(statement), (len(text), None)])
    return tuple(text[start:end].decode().strip().lower() for (start, kind), (end, _) in tokens if kind in kinds)
