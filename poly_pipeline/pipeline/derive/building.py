"""Making the files of a derived table from its inputs."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import DAY, Span, subtract
from poly_pipeline.model.origins import IMPORT, SUBGRAPH
from poly_pipeline.model.schema import INTEGER, Table, hash_of
from poly_pipeline.model.tables.derived import ByDay, Derived
from poly_pipeline.store import parquet
from poly_pipeline.store.coverage.layout import Layout
from poly_pipeline.store.formats import PART_FORMAT
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.recipe_inputs import FileNotes, RecipeInputs
from poly_pipeline.store.lookups.reference_data import ReferenceData
from poly_pipeline.store.parts import GROUP_ROWS, Part, new_lineage, within
from poly_pipeline.store.table import StoredTable, encode

_MERGE_AT_ROWS = 500_000


class Built(NamedTuple):
    """A file of a derived table that has been made and is not yet written."""

    part: Part
    rows: pl.DataFrame | bytes  # A daily file's rows are held as Parquet bytes, since a busy day has millions.
    awaited: pl.Series  # The recipe looked up these keys and did not find them.


class Builder:
    """The maker of one derived table's files. It reads their inputs and calls the recipe, and writes nothing."""

    def __init__(self, lake: Lake, layout: Layout) -> None:
        self._lake = lake
        self._layout = layout
        self._recipe = layout.recipe
        self._stored = StoredTable(lake, self._recipe.table)
        self._reference_data = ReferenceData(lake)
        self._focus = lake.manifest().focus
        self._columns = {**self._recipe.inputs, **self._recipe.optional}
        self._last_read: dict[Table, tuple[Part, pl.DataFrame]] = {}

    def look_ahead(self, files: list[Part]) -> None:
        """Load the token labels for many files at once, since each lookup opens hundreds of the markets' files."""
        if (tokens := self._recipe.tokens) is not None:
            lead = self._recipe.lead
            parts = [part for file in files for part in self._layout.inputs_of(file.extent)[lead] if part.rows]
            for found in StoredTable(self._lake, lead).gather(parts, lambda rows: rows.select(tokens).unique()):
                self._reference_data.labels(found.to_series())

    def build(self, file: Part, earlier: Part | None = None) -> Built:
        """Make the file that `file` describes.

        If given, `earlier` is a stored file that holds the first rows already. Only the time after it is computed.
        """
        noted = FileNotes(earlier)
        inputs = RecipeInputs(self._recipe, self._reference_data, self._focus, [file], [noted])
        made = self._results_by_part(file, earlier.extent.end if earlier else file.start, inputs)
        build_id = earlier.build_id if earlier and not self._recipe.by_day else new_lineage()
        file = file._replace(build_id=build_id, format_version=PART_FORMAT)
        if self._recipe.by_day:
            return self._build_daily_file(self._recipe.by_day, file, earlier, made, noted)
        first_rows = self._stored.rows_of(earlier) if earlier else self._recipe.table.empty()
        rows = pl.concat([first_rows, *made])
        return Built(file._replace(rows=rows.height, notes=dict(noted.notes)), rows, noted.awaited)

    def size_of(self, file: Part) -> int:
        """Return how many input rows the file reads. A file that must be made alone counts as too large to group."""
        parts = [part for found in self._layout.inputs_of(file.extent).values() for part in found if part.rows]
        # A recipe tells from its input whether rows have blocks and hashes. Imported rows and a subgraph's may lack
        # them, so they must not be mixed with others.
        if file.gaps or any(part.source in (IMPORT, SUBGRAPH) for part in parts):
            return GROUP_ROWS + 1
        return sum(part.rows for part in parts)

    def build_together(self, files: list[Part]) -> Iterator[Built]:
        """Yield what `build` would return for each file, from a single call of the recipe.

        The recipe's fixed cost is most of what a small file costs.
        """
        recipe = self._recipe
        noted = [FileNotes() for _ in files]
        inputs_by_file = [self._layout.inputs_of(file.extent) for file in files]
        inputs = RecipeInputs(recipe, self._reference_data, self._focus, files, noted)
        for table, columns in self._columns.items():
            parts = {part.name: part for each in inputs_by_file for part in each[table] if part.rows}
            read = {
                part.name: rows for part, rows in StoredTable(self._lake, table).each_with_rows(parts.values(), columns)
            }
            found = (
                within(read[part.name], file.extent)
                for file, each in zip(files, inputs_by_file, strict=True)
                for part in each[table]
                if part.rows
            )
            inputs.rows[table] = pl.concat([table.empty().select(columns), *found], rechunk=True)
        made = self._run_recipe(inputs)
        if recipe.by_day:
            made = self._combine_by_key(recipe.by_day, made)
        for file, file_notes, rows in zip(files, noted, _split_by_file(made, files, recipe), strict=True):
            file = file._replace(
                build_id=new_lineage(), format_version=PART_FORMAT, rows=rows.height, notes=file_notes.notes
            )
            yield Built(file, encode(file, rows) if recipe.by_day else rows, file_notes.awaited)

    def _run_recipe(self, inputs: RecipeInputs) -> pl.DataFrame:
        """Return the recipe's result for the inputs. The recipe is not called if they have no rows."""
        table = self._recipe.table
        if all(rows.is_empty() for rows in inputs.rows.values()):
            return table.empty()
        return table.conform(self._recipe.build(inputs))

    def _combine_by_key(self, by_day: ByDay, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows with those that have equal keys combined into one."""
        merged = rows.lazy().group_by(by_day.keys).agg(by_day.combine)
        return self._recipe.table.conform(merged.collect(engine="in-memory"))

    def _combine_summaries(self, by_day: ByDay, summaries: pl.DataFrame) -> pl.DataFrame:
        """Return what `_combine_by_key` would, more quickly, for rows that are several of its results together.

        Most keys occur in only one of those results, and grouping by text is slow, so only keys that may repeat are
        grouped.
        """
        may_repeat = summaries.select(hash_of(*by_day.keys).is_duplicated()).to_series()
        return pl.concat([summaries.filter(~may_repeat), self._combine_by_key(by_day, summaries.filter(may_repeat))])

    def _results_by_part(self, file: Part, start: int, inputs: RecipeInputs) -> Iterator[pl.DataFrame]:
        """Yield the recipe's result for the file's time from `start` on, one part of the first input at a time."""
        parts = self._layout.inputs_of(file.extent)
        for span in subtract(Span(start, file.extent.end), (Span(*gap) for gap in file.gaps)):
            starts = (part.start for part in parts[self._recipe.lead] if span.start < part.start < span.end)
            for piece in (Span(*pair) for pair in pairwise([span.start, *starts, span.end])):
                inputs.rows = {table: self._input_rows(table, found, piece) for table, found in parts.items()}
                yield self._run_recipe(inputs)

    def _input_rows(self, table: Table, parts: list[Part], span: Span) -> pl.DataFrame:
        """Return the rows that these parts of an input have in `span`.

        The last part read is cached for the next call.
        """
        found = [table.empty().select(self._columns[table])]
        for part in parts:
            if part.rows and part.extent.overlaps(span):
                last = self._last_read.get(table)  # This is read only once, since another thread may replace it.
                if last is None or last[0] != part:
                    last = part, StoredTable(self._lake, table).rows_of(part, self._columns[table])
                    self._last_read[table] = last
                found.append(within(last[1], span))
        return pl.concat(found)

    def _build_daily_file(
        self, by_day: ByDay, file: Part, earlier: Part | None, made: Iterator[pl.DataFrame], noted: FileNotes
    ) -> Built:
        """Make a daily file by merging the recipe's results, `made`, into the rows of `earlier`."""
        summarise = partial(self._combine_by_key, by_day)
        content = b""
        count = 0
        if earlier:
            path = self._stored.path(earlier.name)
            parquet.check(path)
            content = path.read_bytes()
            count = earlier.rows
        for later in _in_large_batches(map(summarise, read_ahead(made)), self._recipe.table):
            rest = self._recipe.table.empty().lazy()
            touched = later.clear()
            if content:
                # Only the rows that may share a key with a later one are loaded and grouped again. The rest stream by.
                key = hash_of(*by_day.keys)
                stored = pl.scan_parquet(content).with_row_index("_place")
                touched = stored.filter(key.is_in(later.select(key).to_series().implode())).collect(engine="streaming")
                rest = stored.filter(~pl.col("_place").is_in(touched.drop_in_place("_place").implode())).drop("_place")
            merged = _sort_by_token(self._combine_summaries(by_day, pl.concat([touched, later])))
            count += merged.height - touched.height
            file = file._replace(rows=count, notes=dict(noted.notes))
            content = parquet.encode_stream(pl.concat([rest, merged.lazy()]), file.footer())
        return Built(file, content, noted.awaited)


def _sort_by_token(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with each token's next to each other, which compresses better."""
    return rows.sort(pl.col("token_id").hash()) if "token_id" in rows.columns else rows


def _split_by_file(made: pl.DataFrame, files: list[Part], recipe: Derived) -> list[pl.DataFrame]:
    """Return the rows of a recipe's result that belong to each file, in the order of `files`."""
    if not recipe.by_day:
        return [within(made, file.extent) for file in files]
    time = pl.col("date" if "date" in made.columns else "timestamp")
    days = made.with_columns(_day=time.dt.epoch("d").cast(INTEGER) * DAY).partition_by(
        "_day", as_dict=True, include_key=False
    )
    return [days.get((file.day,), made.clear()) for file in files]


def _in_large_batches(summaries: Iterator[pl.DataFrame], table: Table) -> Iterator[pl.DataFrame]:
    """Yield the summaries joined into large batches, and at least one batch even if there are no summaries.

    Merging a batch costs a pass over all the day's rows so far, which a small one is not worth.
    """
    waiting = table.empty()
    for summary in summaries:
        if waiting.height > _MERGE_AT_ROWS:
            yield waiting
            waiting = table.empty()
        waiting = pl.concat([waiting, summary])
    yield waiting
