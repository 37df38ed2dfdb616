"""Our own SQL in sql/, as DuckDB's parser and tokenizer read it."""

from functools import cache
from importlib.resources import files
from itertools import pairwise


@cache
def definitions(*scripts: str) -> dict[str, str]:
    """Each `CREATE VIEW name` or `CREATE MACRO name` of these files, by its name."""
    import duckdb

    text = "".join((files(__package__) / "scripts" / f"{name}.sql").read_text(encoding="utf-8") for name in scripts)
    with duckdb.connect() as parser:
        return {words_in(each.query)[2]: each.query for each in parser.extract_statements(text)}


def words_in(statement: str) -> list[str]:
    """Its keywords and names, in lower case. Strings and comments are left out."""
    import duckdb

    text, kinds = statement.encode(), (duckdb.token_type.identifier, duckdb.token_type.keyword)
    tokens = pairwise([*duckdb.tokenize(statement), (len(text), None)])
    return [text[start:end].decode().strip().lower() for (start, kind), (end, _) in tokens if kind in kinds]


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
