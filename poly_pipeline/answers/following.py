"""New trades as they land, each once."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.answers.folder import Folder, read_folder
from poly_pipeline.answers.planning.caveats import caveats
from poly_pipeline.answers.planning.plan import rows_about
from poly_pipeline.answers.planning.subjects import Subjects, find_subjects
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.slices import Slice, where_filters
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import END_OF_TIME, Span, intersect, parse_time, union
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import SECOND
from poly_pipeline.model.tables.trades import TRADES
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable


class StreamPosition(NamedTuple):
    """A place in the stream of trades: a second, and how many of its trades have been passed.

    It counts all trades of the second, so it means the same under any filter.
    """

    second: int
    passed: int = 0

    @staticmethod
    def parse(text: str) -> "StreamPosition":
        """Return the position that a text such as `1700000000-3` names. Any other text is refused."""
        found = re.fullmatch(r"([0-9]{1,10})-([0-9]{1,9})", str(text).strip())
        if not found or int(found[1]) >= END_OF_TIME:
            raise PipelineError(f"{text!r} is no position. Give that of the last trade you had, such as 1774958400-3.")
        return StreamPosition(int(found[1]), int(found[2]))


def follow(
    lake: Lake, question: Question, min_usd: float, position: str | None, note: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Return an iterator of new trades, each with its `question`, its wallet's `name` and a `position` to resume."""
    batches = follow_in_batches(lake, question, min_usd, position, note)
    return (trade for batch in batches for trade in batch.iter_rows(named=True))


def follow_in_batches(
    lake: Lake, question: Question, min_usd: float, position: str | None, note: Callable[[str], None]
) -> Iterator[pl.DataFrame]:
    """Return an iterator of frames of new trades, which ends only at `question.end`. Notes are passed to `note`.

    Where to begin is settled by this call, and not by the first step of the iterator.
    """
    if not min_usd >= 0:
        raise PipelineError(f"The least size must be 0 dollars or more, not {min_usd}.")
    return _Tail(lake.for_following(), question, min_usd, position, note).batches()


class _Tail:
    """Reads the trades from a position on, one part at a time, and waits for runs to add more."""

    def __init__(
        self, lake: Lake, question: Question, min_usd: float, position: str | None, tell: Callable[[str], None]
    ) -> None:
        self._lake = lake
        self._question = question
        self._min_usd = min_usd
        self._tell = tell
        self._told_kinds: set[str] = set()
        self._market_buckets: list[Part] = []
        self._subjects = read_folder(lake, self._find_subjects)
        self._note(*self._subjects.notes)
        self._end = END_OF_TIME if question.end is None else parse_time(question.end)
        if position is not None:
            self._position = StreamPosition.parse(position)
        elif question.start is not None:
            self._position = StreamPosition(parse_time(question.start))
        else:
            # The folder's end would be wrong here: a first fetch, or one that catches up, brings trades long past.
            self._position = StreamPosition(int(time.time()))

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yield the wanted trades as runs store them, until the question's end."""
        while self._position.second < self._end:
            listed = self._stored_parts()
            rows, reached = read_folder(self._lake, self._read_next_part)
            is_waiting = reached == self._position
            self._position = reached
            if rows is not None and rows.height:
                yield rows
            while is_waiting and self._stored_parts() == listed:
                time.sleep(self._lake.seconds_between_polls)

    def _stored_parts(self) -> list[Part]:
        return StoredTable(self._lake.newest(), TRADES).parts()

    def _find_subjects(self, folder: Folder) -> Subjects:
        subjects = find_subjects(folder, self._question)
        self._market_buckets = folder.coverage.parts(MARKETS)
        return subjects

    def _read_next_part(self, folder: Folder) -> tuple[pl.DataFrame | None, StreamPosition]:
        """Return one part's new trades, and the position after them. Time that a run has yet to fill is not passed."""
        coverage, second, question = folder.coverage, self._position.second, self._question
        held = coverage.held(TRADES)
        settled = intersect([*held, *coverage.scope(FILLS).idle], [Span(0, held[-1].end if held else 0)])
        end = next((span.end for span in settled if span.start <= second < span.end), None)
        if end is None:
            return None, self._position_after_hole(folder, settled)
        can_gain_markets = any(names is not None for names in (question.tag, question.event, question.series))
        if can_gain_markets and coverage.parts(MARKETS) != self._market_buckets:
            self._subjects = self._find_subjects(folder)
        window = Span(second, min(end, self._end))
        if intersect(held, [window]):
            self._note(*caveats(coverage, TRADES, window))
        all_parts = folder.scan.files.parts(Slice(TRADES, window))
        if self._subjects.markets is not None and any(part.notes.get("unlabelled") for part in all_parts):
            text = "Some trades are of markets that Gamma has not named yet. A filter by market passes them over."
            self._note(Note("unlabelled", text))
        where = rows_about(TRADES, self._subjects.markets, self._subjects.wallets)
        parts = folder.scan.files.parts(Slice(TRADES, window, where))
        if not parts:
            return None, StreamPosition(window.end)
        # The position counts every trade of a second, so the part is read whole and filtered afterwards.
        window = Span(max(second, parts[0].start), min(window.end, max(parts[0].end, second + 1)))
        rows = self._after_position(folder.scan.rows(Slice(TRADES, window)))
        wanted = rows.filter(pl.col("usd_amount") >= self._min_usd, *where_filters(where))
        return folder.with_names(folder.join_markets(wanted), "maker"), StreamPosition(window.end)

    def _after_position(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the trades that come after the current position, each with its own `position`."""
        second, passed = self._position
        numbered = rows.with_columns(position=pl.int_range(1, pl.len() + 1).over("timestamp"))
        later = numbered.filter((second < SECOND) | (pl.col("position") > passed))
        return later.with_columns(position=pl.format("{}-{}", SECOND, pl.col("position")))

    def _position_after_hole(self, folder: Folder, settled: list[Span]) -> StreamPosition:
        """Return where to go on from time that is not held. Only time that no run will ever fetch is skipped."""
        coverage, second = folder.coverage, self._position.second
        held_or_coming = union([*coverage.folder_time, Span(coverage.manifest.start or 0, END_OF_TIME)])
        first = next(span.start for span in held_or_coming if second < span.end)
        if first > second:
            text = f"The folder lacks {Span(second, first)}, so the trades of that time are left out."
            self._note(Note(f"skipped from {second}", text))
            return StreamPosition(first)
        if later := [span.start for span in settled if span.start > second]:
            self._note(Note("waiting", f"Waiting for {folder.lake.command('sync')} to fill {Span(second, later[0])}."))
        return self._position

    def _note(self, *notes: Note) -> None:
        """Tell each kind of note once, since a lasting lack would otherwise be told every few seconds."""
        for note in notes:
            if note.kind not in self._told_kinds:
                self._told_kinds.add(note.kind)
                self._tell(str(note))
