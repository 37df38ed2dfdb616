"""What a table is. Its columns drive its files, its view, Dagster's column docs and the data dictionary."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import xor
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.spans import Span, to_datetime

TEXT, INTEGER, NUMBER, FLAG, DATE = pl.String(), pl.Int64(), pl.Float64(), pl.Boolean(), pl.Date()
TIME = pl.Datetime("us", "UTC")
WIDE = pl.Decimal(38, 0)  # for amounts that anyone can make larger than 64 bits
TEXTS, INTEGERS, WIDES, NUMBERS = pl.List(TEXT), pl.List(INTEGER), pl.List(WIDE), pl.List(NUMBER)

# What the docs call each type, and what DuckDB does.
_TYPE_NAMES: dict[pl.DataType, tuple[str, str]] = {
    TEXT: ("text", "VARCHAR"),
    INTEGER: ("integer", "BIGINT"),
    WIDE: ("38-digit integer", "DECIMAL(38, 0)"),
    NUMBER: ("float", "DOUBLE"),
    FLAG: ("boolean", "BOOLEAN"),
    DATE: ("date", "DATE"),
    TIME: ("UTC time", "TIMESTAMPTZ"),
    TEXTS: ("list of text", "VARCHAR[]"),
    INTEGERS: ("list of integers", "BIGINT[]"),
    WIDES: ("list of 38-digit integers", "DECIMAL(38, 0)[]"),
    NUMBERS: ("list of floats", "DOUBLE[]"),
}

CASH = "0"  # the asset id that stands for cash in a fill
UNIT = 1_000_000  # cash and shares both have 6 decimals
SECOND = pl.col("timestamp").dt.epoch("s")
DAY_OF_ROW = pl.col("timestamp").dt.date().alias("date")

# Globs that match our files and no copy of one, such as "part-… (1).parquet".
ANY_DAY = "[0-9]" * 4 + "-[0-9][0-9]-[0-9][0-9]"
PART_FILES = f"date={ANY_DAY}/part-{'[0-9]' * 10}-{'[0-9a-f]' * 8}.parquet"


def as_time(seconds: pl.Expr) -> pl.Expr:
    """Return Unix seconds as times in UTC."""
    return (seconds * 1_000_000).cast(TIME)


def during(span: Span) -> pl.Expr:
    """Return the condition that a row's `timestamp` lies in the span."""
    return pl.col("timestamp").is_between(to_datetime(span.start), to_datetime(span.end), closed="left")


def from_raw(raw: pl.Expr) -> pl.Expr:
    """Convert millionths to dollars or shares."""
    # Polars divides by a constant through its reciprocal, which would turn 5.7 into 5.699999999999999.
    return raw / (raw * 0 + UNIT)


def to_raw(amount: pl.Expr) -> pl.Expr:
    """Convert dollars or shares to whole millionths.

    They stay floats, whose sums are exact in any order up to 9 billion dollars, and never wrap around.
    """
    return (amount * UNIT).round()


def exact_sum(name: str) -> pl.Expr:
    """Sum a column in whole millionths, so that the order of the rows cannot change the result."""
    return from_raw(to_raw(pl.col(name)).sum())


def hash_of(*names: str) -> pl.Expr:
    """Return one hash of these columns together."""
    return reduce(xor, (pl.col(name).hash(seed) for seed, name in enumerate(names)))


class Column(NamedTuple):
    name: str
    dtype: pl.DataType
    meaning: str

    @property
    def kind(self) -> str:
        """The name of the column's type in the docs."""
        return _TYPE_NAMES[self.dtype][0]

    @property
    def sql_type(self) -> str:
        return _TYPE_NAMES[self.dtype][1]


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]
    files: tuple[str, ...] = (PART_FILES,)
    indexed: tuple[str, ...] = ()  # columns with a Bloom filter, by which a query can skip files
    # Raising the version makes an event's older rows be fetched again. In any table, files of an older version may lack
    # columns.
    version: int = 1

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema({column.name: column.dtype for column in self.columns})

    def empty(self) -> pl.DataFrame:
        return self._null_row.clear()

    @cached_property
    def _null_row(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.schema).clear(1)

    def conform(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` with exactly this table's columns and types. Columns that they lack are null."""
        found = rows.to_dict()
        return pl.DataFrame(
            [
                _as_type(found[name], dtype) if name in found else self._null_row[name].new_from_index(0, rows.height)
                for name, dtype in self.schema.items()
            ]
        )


def _as_type(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    return column if column.dtype == dtype else column.cast(dtype)


def table(
    name: str,
    description: str,
    *columns: tuple[str, pl.DataType, str],
    files: tuple[str, ...] = (PART_FILES,),
    indexed: tuple[str, ...] = (),
    version: int = 1,
) -> Table:
    """Return a Table whose columns are given as (name, type, meaning)."""
    return Table(name, description, tuple(Column(*column) for column in columns), files, indexed, version)


TIMESTAMP = ("timestamp", TIME, "The block's time.")
BLOCK = ("block_number", INTEGER, "Polygon block. Null for rows from a subgraph or a CSV file.")
LOG_INDEX = ("log_index", INTEGER, "Place of the log in its block. Null for rows from a subgraph or a CSV file.")
TRANSACTION = (
    "transaction_hash",
    TEXT,
    "The transaction, as lower-case hex. Null for fills from an archive that lacks it.",
)
MAKER = ("maker", TEXT, "Owner of the order that this row describes. The row belongs to this wallet alone.")
TAKER = ("taker", TEXT, "The aggressor; on the aggressor's own row, the exchange.")
MARKET = ("market_id", TEXT, "Gamma's market id. Null while the token's market is unknown.")
CONDITION = ("condition_id", TEXT, "The condition: the market's id on the chain.")
TOKEN = ("token_id", TEXT, "The outcome token, as decimal text.")
OUTCOME = ("outcome", TEXT, "The token's answer, such as Yes. Null while the market is unknown.")
SIDE = ("nonusdc_side", TEXT, "token1 or token2: which of the market's tokens. Null while the market is unknown.")
UTC_DAY = ("date", DATE, "The UTC day.")
