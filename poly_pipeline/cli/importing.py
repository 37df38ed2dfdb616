"""The `import` command, which takes in a CSV file, an archive or another data folder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.completeness import how_to_get_opening, time_missing_from_opening
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import ALL_TIME, Span, parse_time, show_spans, show_time
from poly_pipeline.cli.terminal import say
from poly_pipeline.model import catalog
from poly_pipeline.model.events.contracts import EXCHANGES, names
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.opening_tables import OPENING_POSITIONS
from poly_pipeline.pipeline.imports.adoption import PolyDataArchive, adopt, import_market_files
from poly_pipeline.pipeline.imports.archive_reading import archive_files
from poly_pipeline.pipeline.imports.archive_sums import sum_archive
from poly_pipeline.pipeline.imports.archives import import_archive
from poly_pipeline.pipeline.imports.csv_files import Imported, Tolerance, import_fills, set_start_if_missing
from poly_pipeline.pipeline.imports.csv_input import CsvFile
from poly_pipeline.pipeline.imports.intake import Intake
from poly_pipeline.pipeline.imports.other_folder import import_folder
from poly_pipeline.pipeline.imports.unpacking import tar_members
from poly_pipeline.pipeline.ingest.opening_positions import prepare_opening
from poly_pipeline.pipeline.opening_positions.held_fills import remove_superseded_openings, sum_held_fills
from poly_pipeline.pipeline.opening_positions.summing import Summer, summing
from poly_pipeline.pipeline.poly_data.cursor import write_cursor
from poly_pipeline.pipeline.poly_data.focus_file import adopt_focus_or_refuse
from poly_pipeline.pipeline.poly_data.folder import FILLS_FILE, refuse_wrong_folder
from poly_pipeline.pipeline.poly_data.formats import FILL_HEADER
from poly_pipeline.pipeline.run.focusing import settle_focus
from poly_pipeline.pipeline.run.run import Run, open_run
from poly_pipeline.pipeline.run.start import settle_start
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.pipeline.steps import derive_all
from poly_pipeline.settings import Settings
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.locations import lake_at


def run_import(file: Path | str, skip_bad_lines: bool, settings: Settings, start: str | None, end: str | None) -> None:
    """Import the rows from `start` to `end`. `file` is a local path or, as a string, anything else."""
    first = 0 if start is None or start.strip().lower() == "all" else parse_time(start)
    window = Span(first, ALL_TIME.end if end is None else parse_time(end))
    if not window.seconds:
        raise PipelineError(f"The start must lie before the end, and they are {window}.")
    # What cannot be read at all is refused before the folder is touched.
    if isinstance(file, str) and not file.lower().startswith(("hf://", "https://huggingface.co/datasets/")):
        _from_data_folder(lake_at(file), settings, window)
    elif isinstance(file, str):
        from poly_pipeline.pipeline.imports.hub import HubArchive

        hub = HubArchive(file)
        _from_archive(file, hub.import_into, hub.sum_into, skip_bad_lines, open_run(settings), window)
    elif file.is_dir() and Lake(file).exists():
        _from_data_folder(Lake(file), settings, window)
    elif not (file / FILLS_FILE).is_file() and (archive := archive_files(file)):
        take_in = partial(import_archive, archive=archive, origin=file)
        sum_up = partial(sum_archive, archive=archive, origin=file)
        _from_archive(file, take_in, sum_up, skip_bad_lines, open_run(settings), window)
    else:
        _from_csv_files(file, skip_bad_lines, open_run(settings), window)
        if settings.opening:
            say(f"Opening positions are not made from a CSV file. {how_to_get_opening(Lake(settings.data_dir))}")


def _from_archive(
    origin: Path | str,
    take_in: Callable[[Intake], Imported],
    sum_up: Callable[[Lake, Summer, list[Span]], None],
    skip_bad_lines: bool,
    run: Run,
    window: Span,
) -> None:
    """Import a public archive, and report the result. `take_in` stores its rows, and `sum_up` sums the earlier ones."""
    lake = run.lake
    with showing_progress():
        _prepare(run, "any" if skip_bad_lines else "torn_end")
        wants_opening = run.settings.opening and not run.why_not_kept(OPENING_POSITIONS)
        if wants_opening and not window.start:
            raise PipelineError("--opening sums up the rows before a start. Give one, such as --start 30d.")
        imported = take_in(Intake(lake, window))
        if wants_opening:
            _start_no_later_than(run, window.start)
            _sum_earlier_rows(run, sum_up)
    if imported.spans or not wants_opening:
        _report(lake, origin, window, imported, " for the archive's exchanges, unverified")
        say(f"The archives have no transaction hashes. {lake.command('verify --repair --start all')} fetches them.")
    if wants_opening:
        _report_opening(lake)
    _say_what_follows(lake, imported)


def _start_no_later_than(run: Run, second: int) -> None:
    """Make the folder begin at this second, unless it begins earlier, since its opening positions are for its start."""
    # An archive that ends before that second has brought no row that would set the start.
    set_start_if_missing(run.lake, second, names(EXCHANGES), "the window")
    if second < run.coverage().own_start:
        settle_start(open_run(run.settings.model_copy(update={"start": second, "end": None, "keep": None})))


def _sum_earlier_rows(run: Run, sum_up: Callable[[Lake, Summer, list[Span]], None]) -> None:
    """Ask Gamma which markets were open at the folder's start, and sum the archive's earlier rows of those."""
    of_markets = open_run(run.settings.model_copy(update={"start": None, "end": None}), ["markets", "missing_markets"])
    run_steps(of_markets)
    if missing := prepare_opening(of_markets):
        with summing(run.lake, run.coverage().own_start, missing_since=missing[0].start) as summer:
            sum_up(run.lake, summer, missing)


def _report_opening(lake: Lake) -> None:
    """Print whether the folder now knows what wallets owned at its start."""
    folder = Folder.open(lake)
    if missing := time_missing_from_opening(folder, folder.coverage.own_start):
        say(f"The opening positions still lack {show_spans(missing)}. {how_to_get_opening(lake)}")
    else:
        say(f"The folder knows what wallets owned at its start, {show_time(folder.coverage.own_start)} UTC.")


def _prepare(run: Run, tolerate: Tolerance, elsewhere: Lake | None = None) -> Imported | None:
    """Adopt any poly_data files in the folder, and settle its focus.

    Return what the folder's own orderFilled.csv brought, if it was read just now.
    """
    adopted = adopt(run.lake, run.settings.made_up, tolerate, believe_cursor=False)
    settle_focus(run, elsewhere)
    return adopted


def _from_csv_files(path: Path, skip_bad_lines: bool, run: Run, window: Span) -> None:
    """Import poly_data's files from a CSV file, a folder or a tar archive, and report the result."""
    lake = run.lake
    file = path / FILLS_FILE if path.is_dir() else path
    archive = None
    if not file.is_file():
        refuse_wrong_folder(Lake(path))
        raise PipelineError(
            f"{path} holds no Parquet file and no {FILLS_FILE.as_posix()}, and is no data folder of ours. Name a file."
        )
    if (members := tar_members(file)) is not None:
        archive = PolyDataArchive(file, members)
    fills = archive.fills if archive else CsvFile(file, FILL_HEADER)
    is_own_file = (lake.root / FILLS_FILE).exists() and file.samefile(lake.root / FILLS_FILE)
    at_the_end: Tolerance = "any" if skip_bad_lines else "torn_end"
    with showing_progress():
        imported = _prepare(run, at_the_end)
        if imported is None or not is_own_file:
            imported = import_fills(
                lake, fills, "any" if skip_bad_lines else "none", window, archive.focus if archive else None
            )
        if archive:
            archive.import_markets(lake, at_the_end)
        elif path.is_dir() and not is_own_file:
            import_market_files(lake, path, at_the_end)
    _report(lake, path, window, imported, " for the V1 exchanges, unverified")
    say("The file's first and last seconds may be cut, so a run fetches them again whole.")
    _say_what_follows(lake, imported)


def _from_data_folder(source: Lake, settings: Settings, window: Span) -> None:
    """Import the events and markets of another data folder, and make the derived tables."""
    source.require_data()
    if why := source.why_withheld(FILLS.table):
        raise PipelineError(why)
    theirs = source.manifest()
    lake = Lake(settings.data_dir)
    if lake.root.exists() and source.root.samefile(lake.root):
        raise PipelineError(f"{source.name} cannot be imported into itself. Name another folder with -d.")
    # Unless the settings say otherwise, a new folder keeps the ledger if the one that it is made from does.
    keeps_ledger = settings.ledger
    if keeps_ledger is None and lake.manifest().start is None and theirs.ledger:
        keeps_ledger = True
    run = open_run(settings.model_copy(update={"made_up": theirs.made_up, "ledger": keeps_ledger}))
    with showing_progress():
        _prepare(run, "torn_end", source)
        adopt_focus_or_refuse(run.lake, theirs.focus, source.name)
        run.lake.change_manifest(lambda manifest: replace(manifest, ledger=run.keeps_ledger))
        events = [event for event in catalog.EVENTS if event is FILLS or not run.why_not_kept(event.table)]
        events = [event for event in events if not source.why_withheld(event.table)]
        intake = Intake(run.lake, window)
        imported = import_folder(intake, source, events, lambda folder, event: Coverage(folder).scope(event))
        if imported.spans and not run.why_not_kept(OPENING_POSITIONS):
            sum_held_fills(run.lake, run.coverage().own_start, source)
            remove_superseded_openings(run.lake)
        if imported.spans:
            derive_all(run)
    _report(run.lake, source.name, window, imported, "")
    if run.coverage().opening:
        _report_opening(run.lake)
    say(f"Other events and markets came too, and the tables are made. {lake.command('sync')} carries on from there.")


def _report(lake: Lake, origin: Path | str, window: Span, imported: Imported, how: str) -> None:
    """Write the cursor and print what was imported, or raise if nothing was.

    `how` qualifies "counts as held" for rows that are unverified, and is otherwise empty.
    """
    write_cursor(lake)
    focus = lake.manifest().focus
    if not imported.spans:
        limits = ""
        if window != ALL_TIME:
            limits += f" from {window}"
        if focus.markets:
            limits += f" in the time of {focus}"
        raise PipelineError(f"{origin} has no rows{limits}, so nothing was imported.")
    say(f"Read {imported.rows:,} rows and added {imported.added:,}.")
    left = imported.rows - imported.added
    if left > 0:
        outside = " or outside what was asked for" if focus or window != ALL_TIME else ""
        say(f"The other {left:,} lie in time that the folder already had, which was left alone{outside}.")
    if focus:
        say(f"The folder keeps only {focus}.")
    say(
        f"{show_spans(imported.spans)} is now in the folder{how}"
        + (f": {lake.command('verify')} checks it." if how else ".")
    )


def _say_what_follows(lake: Lake, imported: Imported) -> None:
    start = lake.manifest().start
    if start is not None and imported.spans and imported.spans[-1].end < start:
        say(
            f"The folder starts later, at {show_time(start)} UTC. To fill the time between, run with "
            f"POLY_START={imported.spans[0].start}."
        )
    say(f"{lake.command('sync')} carries on from there, and makes the trades and the CSV files.")
