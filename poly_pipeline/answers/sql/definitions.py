"""Reading the SQL definitions in scripts/, with DuckDB's own parser and tokenizer."""

from functools import cache
from importlib.resources import files
from itertools import pairwise


@cache
def definitions(*scripts: str) -> dict[str, str]:
    """Return each statement of these scripts, by the name of the view, table or macro that it creates."""
    import duckdb

    text = "".join((files(__package__) / "scripts" / f"{name}.sql").read_text(encoding="utf-8") for name in scripts)
    with duckdb.connect() as parser:
        return {words_in(each.query)[2]: each.query for each in parser.extract_statements(text)}


def words_in(statement: str) -> list[str]:
    """Return the statement's keywords and names, in lower case. Strings and comments are left out."""
    import duckdb

    text, kinds = statement.encode(), (duckdb.token_type.identifier, duckdb.token_type.keyword)
    tokens = pairwise([*duckdb.tokenize(statement), (len(text), None)])
    return [text[start:end].decode().strip().lower() for (start, kind), (end, _) in tokens if kind in kinds]
