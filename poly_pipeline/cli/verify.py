"""The `verify` command. Each public function prints what it finds, and returns whether everything agrees."""

from collections.abc import Callable, Sequence

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.spans import ALL_TIME, Span, parse_time, show_duration, show_spans, show_time, total_seconds
from poly_pipeline.base.text import dollars
from poly_pipeline.cli.terminal import say, show_table
from poly_pipeline.model import catalog
from poly_pipeline.model.schema import Table
from poly_pipeline.pipeline.imports.adoption import adopt, awaits_adoption
from poly_pipeline.pipeline.ingest.markets import hurried, look_up_tokens
from poly_pipeline.pipeline.quality.against_polymarket import ComparedFigure, compare
from poly_pipeline.pipeline.quality.ledger_checks import compare_with_node
from poly_pipeline.pipeline.quality.verify_files import FileVerifier
from poly_pipeline.pipeline.quality.verify_source import Comparison, Difference, Verifier, choose_spans
from poly_pipeline.pipeline.run.run import Run, open_run
from poly_pipeline.pipeline.steps import derive_all
from poly_pipeline.settings import load_settings
from poly_pipeline.store.lake import Lake

_POSITIONS_SHOWN = 20  # the largest that agree; all that differ are shown as well


def verify_offline(
    data_dir: str | None, repair: bool, tables: Sequence[str], start: str | None, end: str | None
) -> bool:
    """Check the folder's files against each other. With `repair`, bring the derived ones up to date."""
    settings = load_settings(data_dir=data_dir)
    first, last = _window(start, end)
    lake = Lake(settings.data_dir)
    window = Span(first or 0, last or ALL_TIME.end)
    lake.require_data()
    chosen = _chosen_tables(tables, catalog.STORED)
    with showing_progress():
        found = FileVerifier(lake, window).verify(chosen, csv=settings.csv)
    for fault in found.faults:
        say(fault, "red")
    holes = found.holes
    if repair and (found.faults or found.behind):
        with showing_progress():
            derive_all(open_run(load_settings(data_dir=data_dir, made_up=lake.manifest().made_up)))
            found = FileVerifier(lake, window).verify(chosen, csv=settings.csv)
        remaining = " These faults remain:" if found.faults else ""
        say(f"Everything that is derived was made again.{remaining}")
        for fault in found.faults:
            say(fault, "red")
    for law in found.broken_laws:
        say(law, "red")
    for note in found.notes:
        say(note)
    if found.behind:
        say(f"Not yet up to date, which is no fault: {', '.join(found.behind)}.")
    if found.faults:
        say(f"Faults found: {len(found.faults)}. {lake.command('sync')} fetches and remakes what they cost.")
    elif holes:
        say(f"Still missing: {show_spans(holes)}. That takes a source: run {lake.command('sync')}.")
    elif not found.broken_laws:
        say(f"All {found.files:,} files are readable and agree with each other.")
    return not (found.faults or found.broken_laws or holes)


def verify_online(
    against: str | None,
    force: bool,
    hours: int,
    data_dir: str | None,
    repair: bool,
    tables: Sequence[str],
    start: str | None,
    end: str | None,
) -> bool:
    """Compare the stored events with a source. With `repair`, replace the ranges that differ."""
    first, last = _window(start, end)
    # A real source would "repair" made-up rows, so the folder's kind must match here too.
    run = open_run(load_settings(data_dir=data_dir, source=against))
    chosen = _chosen_tables(tables, list(catalog.EVENT_OF), " Derived tables are checked with --offline.")
    events = [event for event in run.events() if event.table in chosen]
    if not events:
        raise PipelineError(str(run.why_not_kept(chosen[0])))
    with showing_progress():
        if awaits_adoption(run.lake):
            adopt(run.lake, run.settings.made_up)
        run.lake.require_data()
        spans = choose_spans(run, events[0], first, last, hours)
        # A file that cannot be read is reported, and its range becomes a hole.
        damage = list(
            dict.fromkeys(fault for span in spans for fault in _damage(run.lake, span, [e.table for e in events]))
        )
        # Facts that were only looked up hold no time to compare, and events with senders take requests of their own.
        events = [event for event in events if not event.is_only_looked_up(run.focus)]
        if not events:
            raise PipelineError(
                f"A folder of {run.focus.kind} only looks {chosen[0].name} up, so it has no time to compare."
            )
        groups = [[event for event in events if not event.waits_for], *([event] for event in events if event.waits_for)]
        result = Comparison()
        for group in groups:
            if group:
                Verifier(run, group, result, repair=repair, force=force).compare(spans)
        if repair and (result.differences or damage):
            _update_after_repair(run)
    for fault in damage:
        say(fault, "red")
    length = show_duration(total_seconds(result.checked))
    say(f"Compared {length} with {run.source.name}, {result.rows:,} rows: {show_spans(result.checked)}.")
    if result.differences:
        header = ("from (UTC)", "to, excluded", "missing", "extra", "table", "", "for example, transaction")
        show_table(header, map(_difference_row, result.differences), right=("missing", "extra"))
        missing = sum(each.missing for each in result.differences)
        extra = sum(each.extra for each in result.differences)
        say(f"In all: {missing:,} rows missing from the folder, {extra:,} extra.")
    if result.failures:
        raise PipelineError(f"Not all was compared. {result.failures[0]}")
    if result.refusals:
        say(f"Refused to repair {show_spans([each.span for each in result.unrepaired])}. {result.refusals[0]}", "red")
    elif result.unrepaired and repair:
        say(
            f"{show_spans([each.span for each in result.unrepaired])} still differs: {run.source.name} sees fewer "
            "exchanges than the folder has there, so it may not replace it. Use --against with a chain source."
        )
    elif result.unrepaired or (damage and not repair):
        say("Run the same command with --repair to replace these ranges.")
    else:
        say("Repaired: the folder now agrees with the source." if result.differences else "They agree.", "green")
        return True
    return False


def verify_balances(data_dir: str | None) -> bool:
    """Compare a sample of the ledger's balances with those that a node reports."""
    run = open_run(load_settings(data_dir=data_dir))
    run.lake.require_data()
    with showing_progress():
        sampled, different = compare_with_node(run)
    if different:
        show_table(("wallet", "token", "ours", "the chain's"), different, right=("ours", "the chain's"))
    say(
        f"{sampled - len(different):,} of {sampled:,} sampled balances equal the chain's.",
        "red" if different else "green",
    )
    if not sampled:
        say("No balance is complete: each token is older than the ledger. `sync --start all` fetches their history.")
    return bool(sampled) and not different


def verify_against_polymarket(data_dir: str | None) -> bool:
    """Compare each focused wallet's totals and positions with Polymarket's own figures."""
    run = open_run(load_settings(data_dir=data_dir))
    run.lake.require_data()
    if not run.focus.wallets:
        raise PipelineError(
            "That compares a folder of wallets: `poly-pipeline sync --wallet ADDRESS -d ANOTHER_FOLDER`."
        )
    agree = True
    for wallet in run.focus.wallets:
        found = compare(run.lake, run.services.data_api, run.gamma, wallet)
        agree = agree and found.agrees
        different = [each for each in found.positions if each.remark or not each.agrees]
        largest = sorted(set(found.positions) - set(different), key=lambda each: -each.ours)[:_POSITIONS_SHOWN]
        rows = [_figure_row(each, dollars) for each in found.totals]
        rows += [_figure_row(each, "{:,.2f} shares".format) for each in (*different, *largest)]
        say(wallet, "bold")
        show_table(("", "ours", "Polymarket's", "agree", ""), rows, right=("ours", "Polymarket's"))
        say(f"{len(found.positions) - len(different):,} of {len(found.positions):,} positions have the same shares.")
        for remark in found.remarks:
            say(remark, "dim")
    if agree:
        say("They agree, but for differences of known kinds.", "green")
    else:
        say(f"They differ. If the wallet has acted since, run {run.lake.command('sync')} and compare again.", "red")
    return agree


def _figure_row(figure: ComparedFigure, show: Callable[[float], str]) -> tuple[str, ...]:
    """Return a table row with our figure beside Polymarket's, both formatted by `show`."""
    theirs = "none" if figure.theirs is None else show(figure.theirs)
    return figure.name, show(figure.ours), theirs, "yes" if figure.agrees else "NO", figure.remark


def _window(start: str | None, end: str | None) -> tuple[int | None, int | None]:
    """Parse --start and --end into Unix seconds. One that was not given stays None."""
    first = None
    if start is not None:
        first = 0 if start.strip().lower() == "all" else parse_time(start)
    last = None if end is None else parse_time(end)
    if first is not None and last is not None and first >= last:
        raise PipelineError("--start must be before --end.")
    return first, last


def _chosen_tables(names: Sequence[str], tables: Sequence[Table], advice: str = "") -> list[Table]:
    """Return the tables that --table names, or all of them if it names none."""
    if unknown := set(names) - {table.name for table in tables}:
        raise PipelineError(f"--table takes {', '.join(table.name for table in tables)}, not {min(unknown)!r}.{advice}")
    return [table for table in tables if not names or table.name in names]


def _damage(lake: Lake, span: Span, tables: list[Table]) -> list[str]:
    """Check the files of these tables in `span`, and return their faults."""
    verifier = FileVerifier(lake, span)
    for table in tables:
        verifier.check_files(table)
    return verifier.report.faults


def _update_after_repair(run: Run) -> None:
    """Look up the tokens of repaired rows, and update the derived tables even if that lookup fails."""
    try:
        with hurried(run):
            look_up_tokens(run)
    finally:
        derive_all(run)


def _difference_row(found: Difference) -> tuple[str, ...]:
    kind = "" if found.is_held else "never fetched"
    return *map(show_time, found.span), f"{found.missing:,}", f"{found.extra:,}", found.table, kind, found.example
