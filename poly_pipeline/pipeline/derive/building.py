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
    part: Part
    rows: pl.DataFrame | bytes  # a day's are only ever held packed, since a busy day has millions
    awaited: pl.Series


class Builder:
    def __init__(self, lake: Lake, layout: Layout) -> None:
        self._lake, self._layout, self._recipe = lake, layout, layout.recipe
        self._stored, self._known = StoredTable(lake, self._recipe.table), ReferenceData(lake)
        self._focus = lake.manifest().focus
        self._columns = {**self._recipe.inputs, **self._recipe.optional}
        self._last_read: dict[Table, tuple[Part, pl.DataFrame]] = {}

    def look_ahead(self, files: list[Part]) -> None:
        """Fetches the labels for many files at once, since each lookup opens hundreds of the markets' files."""
        if (tokens := self._recipe.tokens) is not None:
            lead = self._recipe.lead
            parts = [part for file in files for part in self._layout.inputs_of(file.extent)[lead] if part.rows]
            for found in StoredTable(self._lake, lead).gather(parts, lambda rows: rows.select(tokens).unique()):
                self._known.labels(found.to_series())

    def build(self, file: Part, earlier: Part | None = None) -> Built:
        """`earlier` is a stored file with the rows of the beginning of that time."""
        inputs = RecipeInputs(self._recipe, self._known, self._focus, [file], [noted := FileNotes(earlier)])
        made = self._slices(file, earlier.extent.end if earlier else file.start, inputs)
        build_id = earlier.build_id if earlier and not self._recipe.by_day else new_lineage()
        file = file._replace(build_id=build_id, format_version=PART_FORMAT)
        if self._recipe.by_day:
            return self._merged(self._recipe.by_day, file, earlier, made, noted)
        rows = pl.concat([self._stored.rows_of(earlier) if earlier else self._recipe.table.empty(), *made])
        return Built(file._replace(rows=rows.height, notes=dict(noted.notes)), rows, noted.awaited)

    def size_of(self, file: Part) -> int:
        """The rows that are read for it. One that is best made alone counts as large."""
        parts = [part for found in self._layout.inputs_of(file.extent).values() for part in found if part.rows]
        # A recipe tells from the rows that it is given whether they have blocks and hashes.
        is_plain = not file.gaps and all(part.source not in (IMPORT, SUBGRAPH) for part in parts)
        return sum(part.rows for part in parts) if is_plain else GROUP_ROWS + 1

    def build_together(self, files: list[Part]) -> Iterator[Built]:
        """The same as `build` for each, from one call of the recipe, whose fixed cost is most of a small file's."""
        recipe, noted, wanted = (
            self._recipe,
            [FileNotes() for _ in files],
            [self._layout.inputs_of(f.extent) for f in files],
        )
        inputs = RecipeInputs(recipe, self._known, self._focus, files, noted)
        for table, columns in self._columns.items():
            parts = {part.name: part for each in wanted for part in each[table] if part.rows}
            read = {
                part.name: rows for part, rows in StoredTable(self._lake, table).each_with_rows(parts.values(), columns)
            }
            found = (
                within(read[part.name], file.extent)
                for file, each in zip(files, wanted, strict=True)
                for part in each[table]
                if part.rows
            )
            inputs.rows[table] = pl.concat([table.empty().select(columns), *found], rechunk=True)
        made = self._made_from(inputs)
        if recipe.by_day:
            made = self._regrouped(recipe.by_day, made)
        for file, about, rows in zip(files, noted, _by_file(made, files, recipe), strict=True):
            file = file._replace(
                build_id=new_lineage(), format_version=PART_FORMAT, rows=rows.height, notes=about.notes
            )
            yield Built(file, encode(file, rows) if recipe.by_day else rows, about.awaited)

    def _made_from(self, inputs: RecipeInputs) -> pl.DataFrame:
        table = self._recipe.table
        return table.conform(self._recipe.build(inputs)) if any(map(len, inputs.rows.values())) else table.empty()

    def _regrouped(self, by_day: ByDay, rows: pl.DataFrame) -> pl.DataFrame:
        merged = rows.lazy().group_by(by_day.keys).agg(by_day.combine)
        return self._recipe.table.conform(merged.collect(engine="in-memory"))

    def _joined(self, by_day: ByDay, summaries: pl.DataFrame) -> pl.DataFrame:
        """As `_regrouped`, for its own results. Most keys are in one of them alone, and grouping by text is slow."""
        may_repeat = summaries.select(hash_of(*by_day.keys).is_duplicated()).to_series()
        return pl.concat([summaries.filter(~may_repeat), self._regrouped(by_day, summaries.filter(may_repeat))])

    def _slices(self, file: Part, start: int, inputs: RecipeInputs) -> Iterator[pl.DataFrame]:
        """The recipe's result for a part's worth of time at once."""
        parts = self._layout.inputs_of(file.extent)
        for span in subtract(Span(start, file.extent.end), (Span(*gap) for gap in file.gaps)):
            starts = (part.start for part in parts[self._recipe.lead] if span.start < part.start < span.end)
            for piece in (Span(*pair) for pair in pairwise([span.start, *starts, span.end])):
                inputs.rows = {table: self._rows(table, found, piece) for table, found in parts.items()}
                yield self._made_from(inputs)

    def _rows(self, table: Table, parts: list[Part], span: Span) -> pl.DataFrame:
        found = [table.empty().select(self._columns[table])]
        for part in parts:
            if part.rows and part.extent.overlaps(span):
                last = self._last_read.get(table)  # another thread may replace it
                if last is None or last[0] != part:
                    last = part, StoredTable(self._lake, table).rows_of(part, self._columns[table])
                    self._last_read[table] = last
                found.append(within(last[1], span))
        return pl.concat(found)

    def _merged(
        self, by_day: ByDay, file: Part, earlier: Part | None, made: Iterator[pl.DataFrame], noted: FileNotes
    ) -> Built:
        regrouped = partial(self._regrouped, by_day)
        content, count = b"", 0
        if earlier:
            parquet.check(path := self._stored.path(earlier.name))
            content, count = path.read_bytes(), earlier.rows
        for later in _in_large_batches(map(regrouped, read_ahead(made)), self._recipe.table):
            rest, touched = self._recipe.table.empty().lazy(), later.clear()
            if content:
                # Only those rows of the day so far that the later ones may touch are loaded and grouped again.
                key = hash_of(*by_day.keys)
                stored = pl.scan_parquet(content).with_row_index("_place")
                touched = stored.filter(key.is_in(later.select(key).to_series().implode())).collect(engine="streaming")
                rest = stored.filter(~pl.col("_place").is_in(touched.drop_in_place("_place").implode())).drop("_place")
            merged = _tokens_together(self._joined(by_day, pl.concat([touched, later])))
            count += merged.height - touched.height
            file = file._replace(rows=count, notes=dict(noted.notes))
            content = parquet.encode_stream(pl.concat([rest, merged.lazy()]), file.footer())
        return Built(file, content, noted.awaited)


def _tokens_together(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorts a token's rows next to each other, which packs better."""
    return rows.sort(pl.col("token_id").hash()) if "token_id" in rows.columns else rows


def _by_file(made: pl.DataFrame, files: list[Part], recipe: Derived) -> list[pl.DataFrame]:
    if not recipe.by_day:
        return [within(made, file.extent) for file in files]
    time = pl.col("date" if "date" in made.columns else "timestamp")
    days = made.with_columns(_day=time.dt.epoch("d").cast(INTEGER) * DAY).partition_by(
        "_day", as_dict=True, include_key=False
    )
    return [days.get((file.day,), made.clear()) for file in files]


def _in_large_batches(summaries: Iterator[pl.DataFrame], table: Table) -> Iterator[pl.DataFrame]:
    """Joins summaries into batches that are worth a pass over the day so far. There is at least one."""
    waiting = table.empty()
    for summary in summaries:
        if waiting.height > _MERGE_AT_ROWS:
            yield waiting
            waiting = table.empty()
        waiting = pl.concat([waiting, summary])
    yield waiting
