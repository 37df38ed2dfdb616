"""Taking an orderFilled.csv into the lake."""

import logging
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.polymarket.exchanges import V1
from poly_pipeline.polymarket.poly_data import FILL_HEADER
from poly_pipeline.polymarket.schemas import CASH, ORDER_FILLED
from poly_pipeline.progress import Progress
from poly_pipeline.read_ahead import read_ahead
from poly_pipeline.spans import DAY, HOUR, Span, parse_time, show_spans
from poly_pipeline.store import files
from poly_pipeline.store.csv_input import BadLine, Block, CsvFile
from poly_pipeline.store.import_stage import ImportStage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part, fills_table
from poly_pipeline.store.poly_data_rows import fills_of

log = logging.getLogger(__name__)

BLOCK_BYTES = 48 * 2**20
MOST_SKIPPED = 10_000
FEW_TOKENS = 10
# Before this, whole days passed with no fill.
_BUSY_SINCE = parse_time("2024-01-01")

Tolerance = Literal["none", "torn_end", "any"]


@dataclass(frozen=True)
class Imported:
    span: Span | None  # None for a file with no rows
    rows: int = 0
    added: int = 0


def import_fills(lake: Lake, path: Path, tolerate: Tolerance = "none") -> Imported:
    """Nothing reaches the lake until the whole file has been read: a later row may belong to any earlier second."""
    file = CsvFile(path, FILL_HEADER)
    with lake.lock("import"):
        stage = ImportStage(lake, path)
        if not stage.notes.get("read"):
            _read(file, stage, tolerate)
        if not stage.runs:
            keep_bad_lines(lake, path, _bad_lines(stage))
            stage.discard()
            return Imported(None)
        span, rows, added = stage.span(), sum(run.rows for run in stage.runs), 0
        with lake.committing():
            if (manifest := lake.manifest()).start is None:
                lake.save_manifest(replace(manifest, start=span.start, anchor=span.start, exchanges=tuple(sorted(V1))))
                log.info("The folder starts at the first row of %s.", path.name)
        with Progress("Placing rows", "rows", rows) as progress:
            for done, new in stage.publish():
                added += new
                progress.advance(done)
        with lake.committing():
            fills_table(lake).save_index()
        keep_bad_lines(lake, path, _bad_lines(stage))
        _warn_if_filtered(path, stage.runs, len(stage.notes["tokens"]))
        stage.discard()
    return Imported(span, rows, added)


def keep_bad_lines(lake: Lake, path: Path, bad: list[BadLine]) -> None:
    if bad:
        target = lake.backup_path(f"{path.name}.bad-lines.txt")
        files.replace(target, "".join(f"line {line.number}: {line.cause}\n{line.text}\n" for line in bad).encode())
        log.warning("%s lines of %s are torn or unreadable, and left out. They are kept in %s.", len(bad), path, target)


def refuse_bad_lines(path: Path, bad: list[BadLine], last_good_line: int, tolerate: Tolerance) -> None:
    torn_end = len(bad) == 1 and bad[0].cut_short and bad[0].number > last_good_line
    if not bad or (tolerate == "any" and len(bad) <= MOST_SKIPPED) or (tolerate == "torn_end" and torn_end):
        return
    if tolerate == "any":
        cure = f"Over {MOST_SKIPPED:,} lines are bad, which is too many to skip."
    else:
        cure = "The file is cut short: get it again" if torn_end else "Mend the line"
        cure += ", or leave bad lines out with `poly-pipeline import --skip-bad-lines FILE`."
    raise PipelineError(f"{path}, line {bad[0].number}: {bad[0].cause}. Nothing was taken from the file. {cure}")


def _bad_lines(stage: ImportStage) -> list[BadLine]:
    return [BadLine(*line) for line in stage.notes.get("bad", [])]


def _read(file: CsvFile, stage: ImportStage, tolerate: Tolerance) -> None:
    notes = stage.notes
    if resume := notes.get("resume"):
        log.info("Resuming the import of %s after line %s.", file.path.name, f"{resume[0]:,}")

    def take(block: Block) -> None:
        fills, bad = fills_of(block)
        notes["bad"] = [*_bad_lines(stage), *bad]
        if fills.height:
            notes["last_good_line"] = fills["line"][-1]
        refuse_bad_lines(file.path, _bad_lines(stage), notes.get("last_good_line", 0), tolerate)
        if len(tokens := set(notes.get("tokens", []))) <= FEW_TOKENS:
            tokens |= set(pl.concat([fills["maker_asset_id"], fills["taker_asset_id"]]).unique().head(FEW_TOKENS + 2))
            notes["tokens"] = sorted(tokens - {CASH})
        stage.add(fills.drop("line"))
        notes["resume"] = [block.last_line, block.end]
        stage.save()

    with Progress(f"Reading {file.path.name}", "MB", file.path.stat().st_size / 1e6) as progress:
        for block in read_ahead(file.blocks(BLOCK_BYTES, tuple(resume) if resume else None)):
            take(block)
            progress.advance(file.bytes_read / 1e6 - progress.done)
    refuse_bad_lines(file.path, _bad_lines(stage), notes.get("last_good_line", 0), tolerate)
    stage.add(ORDER_FILLED.empty(), last=True)
    notes["read"] = True
    stage.save()


def _warn_if_filtered(path: Path, runs: list[Part], tokens: int) -> None:
    hours = sorted({hour for run in runs for hour, _ in run.hours})
    gaps = (Span(earlier + HOUR, later) for earlier, later in pairwise(hours))
    silences = [gap for gap in gaps if gap.seconds >= (3 * HOUR if gap.start >= _BUSY_SINCE else 3 * DAY)]
    signs = [f"it holds only {tokens} tokens"] if tokens <= FEW_TOKENS else []
    signs += [f"it has long silences ({show_spans(silences, 3)})"] if silences else []
    if signs:
        log.warning(
            "%s looks filtered: %s. Its range counts as held all the same, so rows that it lacks are not fetched. "
            "`poly-pipeline verify --repair`, with --start and --end, fetches them.",
            path.name,
            " and ".join(signs),
        )
