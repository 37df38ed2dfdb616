"""New trades as they land, each once."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.answers.figures.market_data import with_market
from poly_pipeline.answers.planning.caveats import caveats
from poly_pipeline.answers.planning.subjects import Choice, Question, subjects
from poly_pipeline.answers.scanning.scan import Reading, conditions, read
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import ALL_TIME, END_OF_TIME, Span, intersect, parse_time, union
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import SECOND
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

POLL_EVERY = 0.2


class Position(NamedTuple):
    """It counts all trades of the second, so it means the same under any filter."""

    second: int
    passed: int = 0

    @staticmethod
    def parse(text: str) -> "Position":
        found = re.fullmatch(r"([0-9]{1,10})-([0-9]{1,9})", str(text).strip())
        if not found or int(found[1]) >= END_OF_TIME:
            raise PipelineError(f"{text!r} is no position. Give that of the last trade you had, such as 1774958400-3.")
        return Position(int(found[1]), int(found[2]))


def follow(
    lake: Lake, question: Question, min_usd: float, position: str | None, note: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Rows of trades, each with its `question`, and the `position` from which to go on after it."""
    batches = follow_in_batches(lake, question, min_usd, position, note)
    return (trade for batch in batches for trade in batch.iter_rows(named=True))


def follow_in_batches(
    lake: Lake, question: Question, min_usd: float, position: str | None, note: Callable[[str], None]
) -> Iterator[pl.DataFrame]:
    """Where to begin is settled by this call, not by the first step of the iterator. It ends only at `question.end`."""
    if not min_usd >= 0:
        raise PipelineError(f"The least size must be 0 dollars or more, not {min_usd}.")
    return _Tail(Lake(lake.root, for_one_run=True), question, min_usd, position, note).batches()


class _Tail:
    def __init__(
        self, lake: Lake, question: Question, min_usd: float, position: str | None, note: Callable[[str], None]
    ) -> None:
        self._lake, self._min_usd, self._note = lake, min_usd, note
        self._question = question
        self._grows = any(names is not None for names in (question.tag, question.event, question.series))
        self._noted: set[str] = set()
        self._markets: list[Part] = []
        self._choice, reading = read(lake, self._choose)
        self._say(reading.notes)
        if position is not None:
            self._position = Position.parse(position)
        elif question.start is not None:
            self._position = Position(parse_time(question.start))
        else:
            # Not the folder's end: a first fetch, or one that catches up, brings trades that are long past.
            self._position = Position(int(time.time()))

    def batches(self) -> Iterator[pl.DataFrame]:
        stored = StoredTable(self._lake, TRADES)
        while self._position.second < self._choice.window.end:
            listed = stored.parts()
            (rows, reached), reading = read(self._lake, self._next)
            self._say(reading.notes)
            is_waiting, self._position = reached == self._position, reached
            if rows is not None and rows.height:
                yield rows
            while is_waiting and stored.parts() == listed:
                time.sleep(POLL_EVERY)

    def _choose(self, reading: Reading) -> Choice:
        markets, choice = reading.coverage.parts(MARKETS), subjects(reading, self._question)
        self._markets, end = markets, self._question.end
        return choice if end is None else replace(choice, window=Span(0, parse_time(end)))

    def _next(self, reading: Reading) -> tuple[pl.DataFrame | None, Position]:
        """One part's new trades. It never passes time that a run has yet to fill."""
        coverage, second = reading.coverage, self._position.second
        holding = coverage.held(TRADES)
        settled = intersect([*holding, *coverage.scope(FILLS).idle], [Span(0, holding[-1].end if holding else 0)])
        if (end := next((span.end for span in settled if span.start <= second < span.end), None)) is None:
            return None, self._over_a_hole(reading, settled)
        if self._grows and coverage.parts(MARKETS) != self._markets:
            self._choice = replace(self._choice, markets=self._choose(reading).markets)
        window, where = Span(second, min(end, self._choice.window.end)), self._choice.where(TRADES)
        if intersect(holding, [window]):
            reading.note(*caveats(coverage, TRADES, window))
        if self._choice.markets is not None and any(
            part.notes.get("unlabelled") for part in reading.parts(TRADES, window)
        ):
            text = "Some trades are of markets that Gamma has not named yet. A filter by market passes them over."
            reading.note(Note("unlabelled", text))
        if not (parts := reading.parts(TRADES, window, where)):
            return None, Position(window.end)
        window = Span(second, min(window.end, max(parts[0].end, second + 1)))
        rows = reading.rows(TRADES, window, is_optional=True, among=parts[:1])
        return with_market(reading, self._wanted(rows)), Position(window.end)

    def _wanted(self, rows: pl.DataFrame) -> pl.DataFrame:
        place, (second, passed) = pl.col("position"), self._position
        return (
            rows.with_columns(position=pl.int_range(1, pl.len() + 1).over("timestamp"))
            .filter(
                (second < SECOND) | (place > passed),
                pl.col("usd_amount") >= self._min_usd,
                *conditions(TRADES, ALL_TIME, self._choice.where(TRADES)),
            )
            .with_columns(position=pl.format("{}-{}", SECOND, place))
        )

    def _over_a_hole(self, reading: Reading, settled: list[Span]) -> Position:
        """No run fetches what lies before the folder's start, so only that is skipped."""
        coverage, second = reading.coverage, self._position.second
        coming = union([*coverage.folder_time, Span(coverage.manifest.start or 0, END_OF_TIME)])
        if (first := next(span.start for span in coming if second < span.end)) > second:
            text = f"The folder does not hold {Span(second, first)}, so the trades of that time are left out."
            reading.note(Note(f"skipped from {second}", text))
            return Position(first)
        if later := [span.start for span in settled if span.start > second]:
            reading.note(
                Note("waiting", f"Waiting for {reading.lake.command('sync')} to fill {Span(second, later[0])}.")
            )
        return self._position

    def _say(self, notes: list[Note]) -> None:
        """Each kind once, since a lasting lack would be told anew for every few seconds."""
        for note in notes:
            if note.kind not in self._noted:
                self._noted.add(note.kind)
                self._note(str(note))
