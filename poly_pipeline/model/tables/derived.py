"""What a derived table is: its columns, its inputs, and a recipe with a version."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from poly_pipeline.base.spans import DAY, Span
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.schema import ANY_DAY, INTEGER, NUMBER, TEXT, Table, exact_sum

LABEL = ("market_id", "nonusdc_side", "condition_id", "outcome")
LABELS = pl.Schema(dict.fromkeys(("token_id", *LABEL), TEXT))

# A folder named date= would clash with a column of that name in tools that read it as a partition.
DAY_FILES = (f"{'[0-9]' * 4}/{ANY_DAY}.parquet",)


class Inputs(Protocol):
    """What a recipe is given: the inputs' rows of some whole seconds, in order, and what is known from elsewhere.

    They may be of many days. Each row of the result must keep its input's `timestamp`, or its `date`.
    """

    @property
    def focus(self) -> Focus: ...

    def __getitem__(self, table: Table) -> pl.DataFrame: ...

    def lacks(self, table: Table) -> list[Span]:
        """Return the time for which this optional input is not held."""

    def labels(self, tokens: pl.Series) -> pl.DataFrame:
        """Return LABELS for the tokens whose market is known. The file is made again when another's market turns up."""

    def find(self, table: Table, keys: pl.Series, *, awaits: bool = True) -> pl.DataFrame:
        """Return the rows, of any time, that have these keys in a table named in the recipe's `finds`.

        With `awaits`, the file is made again when a key that was not found turns up.
        """

    def listed_payouts(self, conditions: Sequence[str]) -> dict[str, list[float]]:
        """Return Gamma's payouts for those of the conditions that it has resolved. A later change remakes nothing."""

    def in_focus(self, wallet: str | None, *naming_a_market: str) -> pl.Expr:
        """Return an expression that is true for the rows that are about the folder's focus.

        `wallet` is the column that holds a row's wallet, if any. The other columns hold token, condition or neg-risk
        ids.
        """

    def report(self, fault: str, *transactions: pl.Series) -> None:
        """Count these transactions in the file's footer, with an example."""

    def count(self, what: str, rows: pl.DataFrame) -> None:
        """Add these rows, which have a timestamp, to a figure in the file's footer."""


@dataclass(frozen=True)
class ByDay:
    """The rule for a table with one file a day.

    Rows with equal `keys` are merged by `combine`, whose result must not depend on how they were batched.
    """

    keys: tuple[str, ...]
    combine: tuple[pl.Expr, ...]

    @property
    def grain(self) -> int:
        """The seconds that a row sums up: a UTC day, or else a minute."""
        return DAY if "date" in self.keys else 60


@dataclass(frozen=True, eq=False)
class Derived:
    """A derived table and the recipe that makes it.

    Without `by_day`, the table has a file for each part of its first input, and new rows are appended.
    """

    table: Table
    version: int  # raise it with any change to the result, and every file is made again
    inputs: Mapping[Table, Sequence[str]]  # each with the columns read; the table covers only what all of these cover
    build: Callable[[Inputs], pl.DataFrame]
    optional: Mapping[Table, Sequence[str]] = field(default_factory=dict)  # it is made again when these arrive
    by_day: ByDay | None = None
    tokens: pl.Expr | None = None  # selects, from the first input, the tokens whose labels the recipe asks for
    finds: Mapping[Table, str] = field(default_factory=dict)  # tables to look rows up in, each with its key column
    asset: str | None = None  # the name of its Dagster asset, where that differs from the table's
    files_at_once: int = 1  # more where the recipe is many small steps, which leave cores idle
    needs_everyone: bool = False  # it is about whole markets, so a folder of some wallets cannot have it

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def looks_up(self) -> bool:
        """True if the recipe looks up labels or facts beside its inputs."""
        return self.tokens is not None or bool(self.finds)

    @property
    def lead(self) -> Table:
        """The first input."""
        return next(iter(self.inputs))


def sums(table: Table) -> tuple[pl.Expr, ...]:
    """Return an expression that sums each float column of the table exactly, and one for each integer column."""
    kinds = table.schema.items()
    return (
        *(exact_sum(name) for name, dtype in kinds if dtype == NUMBER),
        *(pl.col(name).sum() for name, dtype in kinds if dtype == INTEGER),
    )


def only(condition: pl.Expr, amount: pl.Expr) -> pl.Expr:
    """Return `amount` where the condition holds, and 0 elsewhere."""
    return pl.when(condition).then(amount).otherwise(0.0)
