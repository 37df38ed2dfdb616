"""`import`."""

from pathlib import Path

from poly_pipeline.cli.terminal import say, showing_progress
from poly_pipeline.errors import PipelineError
from poly_pipeline.poly_data.adoption import PolyDataArchive, adopt
from poly_pipeline.poly_data.csv_input import CsvFile, tar_members
from poly_pipeline.poly_data.cursor import write_cursor
from poly_pipeline.poly_data.folder import FILLS_FILE, refuse_mixing
from poly_pipeline.poly_data.formats import FILL_HEADER
from poly_pipeline.poly_data.importing import import_fills
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import show_time
from poly_pipeline.store.lake import Lake


def run_import(file: Path, skip_bad_lines: bool, data_dir: Path | None) -> None:
    settings = load_settings(data_dir=data_dir)
    lake = Lake(settings.data_dir, for_one_run=True)
    refuse_mixing(lake, settings.made_up)
    # A file of another kind is refused before the folder is touched.
    archive = None if (members := tar_members(file)) is None else PolyDataArchive(file, members)
    fills = archive.fills if archive else CsvFile(file, FILL_HEADER)
    is_own_file = (lake.root / FILLS_FILE).exists() and file.samefile(lake.root / FILLS_FILE)
    with showing_progress():
        imported = adopt(lake, settings.made_up, "any" if skip_bad_lines else "torn_end", believe_cursor=False)
        if imported is None or not is_own_file:
            imported = import_fills(lake, fills, "any" if skip_bad_lines else "none")
        if archive:
            archive.import_markets(lake, "any" if skip_bad_lines else "torn_end")
        write_cursor(lake)
    if imported.span is None:
        raise PipelineError(f"{file} has a header and no rows, so nothing was imported.")
    left_alone = imported.rows - imported.added
    say(f"Read {imported.rows:,} rows and added {imported.added:,}.")
    if left_alone:
        say(f"The other {left_alone:,} lie in time that the lake already held, which was left alone.")
    say(f"{imported.span} now counts as held for the V1 exchanges, unverified: `poly-pipeline verify` checks it.")
    say("The file's first and last seconds may be cut, so a run fetches them again whole.")
    start = lake.manifest().start
    if start is not None and imported.span.end < start:
        say(
            f"The folder starts later, at {show_time(start)} UTC. To fill the time between, run with "
            f"POLY_START={imported.span.start}."
        )
    say("`poly-pipeline sync` carries on from there, and makes the trades and the CSV files.")
