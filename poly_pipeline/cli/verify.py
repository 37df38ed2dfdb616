"""`verify`. Each function returns whether everything agrees."""

from pathlib import Path

from poly_pipeline.cli.terminal import say, show_table, showing_progress
from poly_pipeline.errors import PipelineError
from poly_pipeline.settings import load_settings
from poly_pipeline.spans import parse_time, show_duration, show_spans, show_time, total_seconds
from poly_pipeline.store.lake import Lake
from poly_pipeline.sync.adoption import adopt, awaits_adoption
from poly_pipeline.sync.audit import audit, set_aside_damaged_fills
from poly_pipeline.sync.derive import derive_all
from poly_pipeline.sync.missing_markets import sync_missing_markets
from poly_pipeline.sync.pipeline import Pipeline
from poly_pipeline.sync.verify import Difference, choose_spans, verify


def verify_offline(data_dir: Path | None, repair: bool) -> bool:
    settings = load_settings(data_dir=data_dir)
    lake = Lake(settings.data_dir)
    with showing_progress():
        found = audit(lake, settings.csv)
    for fault in found.faults:
        say(fault, "red")
    holes = found.holes
    if repair and (found.faults or found.behind):
        with showing_progress():
            derive_all(lake, settings.csv)
            found = audit(lake, settings.csv)
        say("Everything that is derived was made again." + " These faults remain:" * bool(found.faults))
        for fault in found.faults:
            say(fault, "red")
    if found.behind:
        say(f"Not yet up to date, which is no fault: {', '.join(found.behind)}.")
    if found.faults:
        say(f"Faults found: {len(found.faults)}. `poly-pipeline sync` fetches and remakes what they cost.")
    elif holes:
        say(f"Still missing: {show_spans(holes)}. That takes a source: run `poly-pipeline sync`.")
    else:
        say(f"All {found.files:,} files are readable and agree with each other.")
    return not (found.faults or holes)


def verify_online(
    data_dir: Path | None, repair: bool, hours: int, start: str | None, end: str | None, against: str | None
) -> bool:
    first = None if start is None else 0 if start.strip().lower() == "all" else parse_time(start)
    last = None if end is None else parse_time(end)
    if first is not None and last is not None and first >= last:
        raise PipelineError("--start must be before --end.")
    # A real source would "repair" made-up rows, so the folder's kind must match here too.
    pipeline = Pipeline(load_settings(data_dir=data_dir, source=against))
    lake = pipeline.lake
    with showing_progress():
        if awaits_adoption(lake):
            adopt(lake, pipeline.settings.made_up)
        lake.require_data()
        spans = choose_spans(pipeline, first, last, hours)
        damage = set_aside_damaged_fills(lake, spans)
        result = verify(pipeline, spans, repair=repair)
        if repair and (result.differences or damage):
            _follow_repair(pipeline)
    for fault in damage:
        say(fault, "red")
    length = show_duration(total_seconds(result.checked))
    say(f"Compared {length} with {pipeline.source.name}, {result.rows:,} rows: {show_spans(result.checked)}.")
    if result.differences:
        header = ("from (UTC)", "to, excluded", "missing", "extra", "", "for example, transaction")
        show_table(header, map(_row, result.differences), right=("missing", "extra"))
        missing, extra = (sum(getattr(each, side) for each in result.differences) for side in ("missing", "extra"))
        say(f"In all: {missing:,} rows missing from the lake, {extra:,} extra.")
    if result.failures:
        raise PipelineError(f"Not all was compared. {result.failures[0]}")
    if result.unrepaired and repair:
        say(
            f"{show_spans([each.span for each in result.unrepaired])} still differs: {pipeline.source.name} sees fewer "
            "exchanges than the lake holds there, so it may not replace it. Use --against with a chain source."
        )
    elif result.unrepaired or (damage and not repair):
        say("Run the same command with --repair to replace these ranges.")
    else:
        say("Repaired: the lake now agrees with the source." if result.differences else "They agree.", "green")
        return True
    return False


def _follow_repair(pipeline: Pipeline) -> None:
    try:
        sync_missing_markets(pipeline)
    finally:
        derive_all(pipeline.lake, pipeline.settings.csv)


def _row(found: Difference) -> tuple[str, ...]:
    kind = "" if found.is_held else "not held"
    return *map(show_time, found.span), f"{found.missing:,}", f"{found.extra:,}", kind, found.example
