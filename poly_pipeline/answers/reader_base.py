"""The part of `Reader` that opens a folder, hands out its whole tables, and turns an answer into a frame."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ParamSpec

import pandas as pd
import polars as pl

from poly_pipeline.answers.asking import Answer, ask, ask_folder, describe
from poly_pipeline.answers.figures import market_states, tokens
from poly_pipeline.answers.folder import Folder, read_folder
from poly_pipeline.answers.frames import to_pandas
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.stored_tokens import are_tokens_current
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.days_held import ranges_held
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.sql import public_views
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import TimeLike, parse_time
from poly_pipeline.model import catalog
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.locations import lake_at

if TYPE_CHECKING:
    import duckdb

P = ParamSpec("P")


class ReaderBase:
    """What every call of `Reader` builds on. Use `Reader` itself."""

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        max_bytes: int | None = None,
        as_of: TimeLike | None = None,
    ) -> None:
        self._lake = lake_at(data_dir)
        self._max_bytes = max_bytes
        self._as_of = None if as_of is None else max(1, parse_time(as_of))
        self._lake.require_data()

    def coverage(self) -> pd.DataFrame:
        """Return one row for each range of time that a table holds."""
        return self._frame(Question(), ranges_held)

    def table(self, name: str) -> pl.LazyFrame:
        """Return a stored table as polars scans it, from the files that it has now."""
        tables = {table.name: table for table in catalog.STORED}
        if name not in tables:
            raise PipelineError(f"There is no stored table {name!r}. There are: {', '.join(tables)}.")

        def scan_in(folder: Folder) -> tuple[pl.LazyFrame, Plan]:
            plan = public_views.plan_for_views(folder, self._as_of, [name])
            if tables[name] is MARKETS and self._as_of is not None:
                then = ask_folder(folder, Question(as_of=self._as_of), market_states.markets, MARKETS.schema.names())
                return then.value.lazy(), plan
            if tables[name] is MARKET_TOKENS and not (self._as_of is None and are_tokens_current(folder.coverage)):
                return ask_folder(folder, self._with_limits(Question()), tokens.all_tokens).value.lazy(), plan
            return folder.scan.lazy(Slice(tables[name], plan.window)), plan

        rows, plan = read_folder(self._lake, scan_in, self._max_bytes)
        warn_of(plan.notes, stacklevel=3)
        return rows

    def connect(self) -> "duckdb.DuckDBPyConnection":
        """Return a DuckDB connection, in UTC, with a view for every table, and those that the data dictionary lists."""

        def connect_to(folder: Folder) -> tuple["duckdb.DuckDBPyConnection", Plan]:
            plan = public_views.plan_for_views(folder, self._as_of)
            return public_views.connect(plan), plan

        connection, plan = read_folder(self._lake, connect_to)
        warn_of(plan.notes, stacklevel=3)
        return connection

    def _with_limits(self, question: Question) -> Question:
        return replace(question, as_of=self._as_of, max_bytes=self._max_bytes)

    def _frame(
        self, question: Question, wanted: Answer[P, pl.DataFrame], /, *args: P.args, **kwargs: P.kwargs
    ) -> pd.DataFrame:
        """Return an answer as a pandas frame with its `attrs`, and warn of the notes that put it in doubt."""
        answered = ask(self._lake, self._with_limits(question), wanted, *args, **kwargs)
        warn_of(answered.notes, stacklevel=4)
        frame = to_pandas(answered.value)
        frame.attrs.update(describe(answered.plan, answered.notes).items())
        return frame


def warn_of(notes: Sequence[Note], stacklevel: int) -> None:
    """Give a Python warning for each note that puts the figures in doubt."""
    for note in notes:
        if note.is_warning:
            warnings.warn(str(note), stacklevel=stacklevel)
