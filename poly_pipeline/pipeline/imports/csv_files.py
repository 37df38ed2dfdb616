"""The import of poly_data's CSV files of fills and of markets."""

import logging
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import read_ahead
from poly_pipeline.base.spans import ALL_TIME, Span
from poly_pipeline.model.events.contracts import V1
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.schema import CASH
from poly_pipeline.pipeline.imports.csv_input import MOST_BAD_LINES, BadLine, CsvBlock, CsvFile, too_many_bad_lines
from poly_pipeline.pipeline.imports.csv_rows import fills_of, markets_of
from poly_pipeline.pipeline.imports.csv_stage import ImportStage, staging
from poly_pipeline.pipeline.imports.intake import Intake
from poly_pipeline.pipeline.imports.silences import doubted_time
from poly_pipeline.pipeline.poly_data.focus_file import FileFocus, adopt_focus_or_refuse, focus_beside
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)

BLOCK_BYTES = 48 * 2**20
FEW_TOKENS = 10  # A file with no more tokens than this has probably been filtered.

# This says which bad lines an import may leave out: none, only a last line that was cut short, or any.
Tolerance = Literal["none", "torn_end", "any"]


@dataclass(frozen=True)
class Imported:
    """The result of an import."""

    spans: list[Span]  # The time that was imported. A file that lies within one second gives an empty span.
    rows: int = 0  # The number of rows that were read.
    added: int = 0  # The number of rows that the lake gained.


def import_fills(
    lake: Lake,
    file: CsvFile,
    tolerate: Tolerance = "none",
    window: Span = ALL_TIME,
    file_focus: FileFocus | None = None,
) -> Imported:
    """Import the fills of a CSV file that lie within `window`.

    Nothing reaches the lake until the whole file has been read, since a later row may belong to any earlier second.
    `file_focus` says whose rows the file holds. By default it is read from the focus file beside the CSV file.
    """
    file_focus = file_focus or focus_beside(file.path)
    adopt_focus_or_refuse(lake, file_focus.focus, file.title)
    intake = Intake(lake, window)
    spans = []
    added = 0
    with staging(intake, file.path) as stage:
        if not stage.notes.get("read"):
            _read_into_stage(lake, file, stage, tolerate)
        rows = sum(run.rows for run in stage.runs)
        if stage.runs:
            start, end = stage.span()
            spans = [span & Span(start, end) for span in intake.wanted([Span(start, end + 1)], file_focus.label)]
        if spans:
            set_start_if_missing(lake, spans[0].start, V1, file.name)
            doubted = [] if file_focus.focus else _doubted_time(lake, file.name, stage)
            with Progress("Placing rows", "rows", rows) as progress:
                for done, new in stage.publish(file_focus.label, doubted):
                    added += new
                    progress.advance(done)
            with StoredTable(lake, ORDER_FILLED).transaction() as fills:
                fills.save_index()
        if count := stage.notes.get("no_hash"):
            cure = lake.command("verify --repair")
            log.warning("%s rows of %s have no transactionHash. %s fetches them.", count, file.name, cure)
        _back_up_bad_lines(lake, file, _bad_lines(stage))
    return Imported(spans, rows, added)


def set_start_if_missing(lake: Lake, second: int, exchanges: frozenset[str], origin: str) -> None:
    """Make `second` the folder's start, unless it already has one.

    `exchanges` are those that a range must cover for the cursor to pass it. `origin` names the import in the log.
    """
    if lake.manifest().start is None:
        lake.change_manifest(
            lambda old: replace(old, start=second, csv_start=second, exchanges=tuple(sorted(exchanges)))
        )
        log.info("The folder starts at the first row of %s.", origin)


def import_markets(lake: Lake, file: CsvFile, tolerate: Tolerance, *, looked_up: bool) -> None:
    """Import a CSV file of markets, and warn about the lines, columns and cells that are left out.

    `looked_up` is true for missing_markets.csv, whose markets were looked up by token instead of being listed.
    """
    table = MarketTable(lake)
    added = 0
    last_good_line = 0
    bad: list[BadLine] = []
    unread: list[str] = []
    with Progress(f"Reading {file.name}", "MB", file.path.stat().st_size / 1e6) as progress:
        for block in file.blocks(16 * 2**20):
            markets, bad_here, unread_here = markets_of(block, looked_up=looked_up)
            bad += bad_here
            unread += unread_here
            if block.rows.height:
                last_good_line = block.rows["line"][-1]
            _refuse_bad_lines(lake, file, bad, last_good_line, tolerate)
            added += table.upsert(markets, "adopted")
            progress.advance(file.bytes_read / 1e6 - progress.done)
    _back_up_bad_lines(lake, file, bad)
    if file.header.others:
        log.warning(
            "These columns of %s are not poly_data's, and are not kept: %s.", file.name, ", ".join(file.header.others)
        )
    if unread:
        log.warning(
            "%s cells of %s cannot be read for sure, and are left empty: %s.",
            len(unread),
            file.name,
            "; ".join(unread[:5]),
        )
    log.info("Adopted %s markets from %s.", f"{added:,}", file.name)


def _back_up_bad_lines(lake: Lake, file: CsvFile, bad: list[BadLine]) -> None:
    """Save the lines that were left out in the backup folder, and warn about them."""
    if bad:
        target = lake.backup_path(f"{file.name}.bad-lines.txt")
        files.replace(target, "".join(f"line {line.number}: {line.cause}\n{line.text}\n" for line in bad).encode())
        log.warning(
            "%s lines of %s are torn or unreadable, and left out. They are kept in %s.", len(bad), file.title, target
        )


def _refuse_bad_lines(lake: Lake, file: CsvFile, bad: list[BadLine], last_good_line: int, tolerate: Tolerance) -> None:
    """Raise PipelineError if the file has bad lines that `tolerate` does not allow, or too many to skip."""
    torn_end = len(bad) == 1 and bad[0].cut_short and bad[0].number > last_good_line
    if len(bad) > MOST_BAD_LINES:
        raise too_many_bad_lines(file.title, bad[0])
    if not bad or tolerate == "any" or (tolerate == "torn_end" and torn_end):
        return
    cure = "The file is cut short: get it again" if torn_end else "Mend the line"
    cure += f", or leave bad lines out with {lake.command('import --skip-bad-lines FILE')}."
    raise PipelineError(f"{file.title}, line {bad[0].number}: {bad[0].cause}. Nothing was taken from the file. {cure}")


def _bad_lines(stage: ImportStage) -> list[BadLine]:
    return [BadLine(*line) for line in stage.notes.get("bad", [])]


def _read_into_stage(lake: Lake, file: CsvFile, stage: ImportStage, tolerate: Tolerance) -> None:
    """Read the file into the stage, saving after each block so that an interrupted import can resume."""
    notes = stage.notes
    if resume := notes.get("resume"):
        log.info("Resuming the import of %s after line %s.", file.name, f"{resume[0]:,}")

    def stage_block(block: CsvBlock) -> None:
        fills, bad = fills_of(block)
        notes["bad"] = [*_bad_lines(stage), *bad]
        if fills.height:
            notes["last_good_line"] = fills["line"][-1]
        _refuse_bad_lines(lake, file, _bad_lines(stage), notes.get("last_good_line", 0), tolerate)
        tokens = set(notes.get("tokens", []))
        if len(tokens) <= FEW_TOKENS:
            tokens |= set(pl.concat([fills["maker_asset_id"], fills["taker_asset_id"]]).unique().head(FEW_TOKENS + 2))
            notes["tokens"] = sorted(tokens - {CASH})
        notes["no_hash"] = notes.get("no_hash", 0) + fills["transaction_hash"].null_count()
        stage.add(fills.drop("line"))
        notes["resume"] = [block.last_line, block.end]
        stage.save()

    with Progress(f"Reading {file.name}", "MB", file.path.stat().st_size / 1e6) as progress:
        for block in read_ahead(file.blocks(BLOCK_BYTES, tuple(resume) if resume else None)):
            stage_block(block)
            progress.advance(file.bytes_read / 1e6 - progress.done)
    _refuse_bad_lines(lake, file, _bad_lines(stage), notes.get("last_good_line", 0), tolerate)
    stage.add(ORDER_FILLED.empty(), last=True)
    notes["read"] = True
    stage.save()


def _doubted_time(lake: Lake, name: str, stage: ImportStage) -> list[Span]:
    """Return the time of the file's long silences. Also warn if it has so few tokens that it looks filtered."""
    tokens = len(stage.notes["tokens"])
    if tokens <= FEW_TOKENS:
        log.warning(
            "%s looks filtered: it holds only %s tokens. Its range counts as held all the same, so rows that it lacks "
            "are not fetched. %s, with --start and --end, fetches them.",
            name,
            tokens,
            lake.command("verify --repair"),
        )
    return doubted_time(lake, name, sorted({hour for run in stage.runs for hour, _ in run.hours}), [stage.span()])
