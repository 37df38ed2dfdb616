"""The data dictionary, made from the schemas: `make dictionary` writes it to docs/."""

from poly_pipeline.answers.sql.view_schemas import MARKETS_VIEW, VIEWS
from poly_pipeline.model.catalog import STORED
from poly_pipeline.model.markets import MARKETS

_INTRODUCTION = """\
# Data dictionary

Made from the tables' own definitions by `make dictionary`. Times are UTC. Hashes and addresses are lower-case
`0x` text. Market and token ids are decimal text, since a token id has up to 78 digits. Where the files are, and why the
raw rows mislead, is in [The data](data.md).

In SQL, each stored table with a `date` also has the column `complete`. It is false where the folder holds only part of
that day, such as its first or its last.
"""


def data_dictionary() -> str:
    """Return the dictionary's page as Markdown."""
    lines = [_INTRODUCTION]
    for table in (*(MARKETS_VIEW if each is MARKETS else each for each in STORED), *VIEWS):
        lines += [f"## {table.name}", "", table.description, "", "| Column | Type | Meaning |", "|---|---|---|"]
        lines += [*(f"| `{column.name}` | {column.kind} | {column.meaning} |" for column in table.columns), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(data_dictionary(), end="")
