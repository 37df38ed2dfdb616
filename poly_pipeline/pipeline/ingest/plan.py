"""Planning a fetch: which of the wanted time is missing, and which events can share its requests."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.spans import (
    ALL_TIME,
    DAY,
    Span,
    intersect,
    show_duration,
    show_spans,
    show_time,
    subtract,
    total_seconds,
    union,
    without,
)
from poly_pipeline.model.events.event import Event
from poly_pipeline.model.events.oracle_logs import PROPOSED
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.pipeline.ingest.estimates import estimate_for
from poly_pipeline.pipeline.ingest.guide import add_moments_or_scan, guided_by_cash, to_read_again
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.poly_data.cursor import csv_range
from poly_pipeline.pipeline.poly_data.exports import protect_csv_if_imports_lost
from poly_pipeline.pipeline.run.focusing import refresh_focus
from poly_pipeline.pipeline.run.keep import drop_old_days
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.run.start import prepare_folder, wanted_span
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.scope import Scope, held
from poly_pipeline.store.table import StoredTable

log = logging.getLogger(__name__)

_MOST_TABLES_NAMED = 4

_GAMMA_TIMEOUT = 10


@dataclass(frozen=True)
class FetchPlan:
    """The time that a fetch wants, and the holes that it must fill for that."""

    wanted: list[Span]
    # These tables must hold the wanted time afterwards. Any other table in `holes` only shares their requests.
    scopes: dict[str, Scope]
    holes: list[Hole]


def plan_fills(run: Run) -> FetchPlan:
    """Prepare the folder, drop its old days, and return the plan for the missing fills. Log what is to be fetched."""
    prepare_folder(run, to_fetch=True)
    head = run.head()
    settings = run.settings
    drop_old_days(run)  # This comes before the fetch, so that a full disk gets room.
    _look_for_new_members(run)
    wanted = wanted_span(run)
    protect_csv_if_imports_lost(run.lake)
    planned = _plan(run, [wanted], [FILLS], _other_events(run))
    run.lake.change_manifest(lambda manifest: _with_exchanges_and_window(run, manifest, wanted, bool(planned.holes)))
    run.hook.after_commit(ORDER_FILLED)
    if not wanted.seconds:
        log.warning(
            "Nothing to fetch: the start, %s UTC, is not before the end, %s UTC. An earlier POLY_START moves it.",
            *map(show_time, wanted),
        )
    elif not planned.holes:
        log.info("Nothing to fetch: the folder already has %s.", wanted)
    if settings.end is not None and settings.end > head:
        log.warning("POLY_END is past the source's newest block, of %s UTC, so this run ends there.", show_time(head))
    _announce(run, planned.holes, "To fetch")
    _announce_later_work(run)
    return planned


def plan_other_events(run: Run) -> FetchPlan:
    """Return the plan for the events other than fills. Each is to hold the same time as the fills do.

    Proposals share these requests. Time that only they lack is left to `plan_last_event`, since no table waits for it.
    """
    events = _other_events(run)
    sharing = [event for event in events if event is PROPOSED]
    return _plan_for_time_of_fills(run, [event for event in events if event not in sharing], sharing)


def plan_last_event(run: Run, event: Event) -> FetchPlan:
    """Return the plan for the time of the fills that an event still lacks at the end of a run."""
    return _plan_for_time_of_fills(run, [event], [])


def _plan_for_time_of_fills(run: Run, leading: list[Event], sharing: list[Event]) -> FetchPlan:
    if not leading:
        return FetchPlan([], {}, [])
    wanted = time_of_other_events(run)
    if not run.includes(FILLS.name):
        prepare_folder(run, to_fetch=True)
        wanted = union([*wanted, wanted_span(run)])
    if _find_holes(run, wanted, leading, []):  # An import can reach past this source's head.
        wanted = intersect(wanted, [Span(0, run.head())])
    planned = _plan(run, wanted, leading, sharing)
    _announce(run, planned.holes, "To fetch")
    return planned


def plan_by_senders(run: Run, event: Event, wanted: list[Span]) -> FetchPlan:
    """Return the plan for an event that can be asked for only once its senders are known."""
    return _plan(run, wanted, [event], [], partial(guided_by_cash, event))


def all_holes(run: Run) -> list[Hole]:
    """Return the holes of the fills and the other events, without asking the index. Nothing is stored."""
    wanted = wanted_span(run)
    later = without(intersect(time_of_other_events(run), [Span(0, run.head())]), [wanted])
    return _find_holes(run, later, _other_events(run), []) + _find_holes(
        run, [wanted], [FILLS, *_other_events(run)], []
    )


def _look_for_new_members(run: Run) -> None:
    """Add any new markets and tokens of the focus's events and markets to the focus.

    Fills wait for Gamma only if a market has no keys yet. Otherwise Gamma gets one short try.
    """
    # A focus that was recovered from the parts' footers has only its markets' ids.
    if not all(market.keys for market in run.focus.markets):
        refresh_focus(run)
    elif run.focus.markets:
        with suppress(PipelineError), run.gamma.http.hurried(_GAMMA_TIMEOUT, 0, "fills are waiting"):
            refresh_focus(run)


def _other_events(run: Run) -> list[Event]:
    """Return the events that the run fetches, except the fills and those that must wait for their senders."""
    return [event for event in run.events() if event is not FILLS and not event.waits_for]


def time_of_other_events(run: Run) -> list[Span]:
    """Return the time that the other events should hold: that of the stored fills, within the run's limits."""
    window = wanted_span(run) if run.is_one_off else Span(0, run.settings.end or ALL_TIME.end)
    return intersect(held(run.coverage().parts(ORDER_FILLED)), [window])


def _plan(
    run: Run,
    wanted: list[Span],
    leading: list[Event],
    sharing: list[Event],
    guide: Callable[[Run, list[Hole]], list[Hole]] = add_moments_or_scan,
) -> FetchPlan:
    """Tidy the events' tables, and return the plan that fills the holes of `leading`.

    The events in `sharing` are fetched by the same requests where they lack that time too. `guide` gives holes their
    moments.
    """
    for event in (*leading, *sharing):
        with StoredTable(run.lake, event.table).transaction() as table:
            table.tidy()
    scopes = {event.name: run.scope(event) for event in leading}
    if run.focus:
        # Time that the index guides is checked for all its events at once, so all their holes are fetched now.
        leading = [*leading, *sharing]
        sharing = []
    return FetchPlan(wanted, scopes, guide(run, _find_holes(run, wanted, leading, sharing)))


def _find_holes(run: Run, wanted: list[Span], leading: list[Event], sharing: list[Event]) -> list[Hole]:
    """Return the holes of the `leading` events. Each also names the `sharing` events that lack its time."""
    coverage = run.coverage()
    source = run.settings.source
    missing = {event: coverage.holes(event, wanted, source) for event in leading}
    if run.settings.scan or not run.focus:  # Without a focus, skipped time can only come from an import.
        missing = {
            event: union([*spans, *to_read_again(coverage, event, wanted, source)]) for event, spans in missing.items()
        }
    to_fetch = union(span for spans in missing.values() for span in spans)
    missing |= {event: coverage.holes(event, to_fetch, source) for event in sharing}
    return shared_holes(missing)


def shared_holes(missing: dict[Event, list[Span]]) -> list[Hole]:
    """Return the events' missing time as holes, cut so that the same events lack the whole of each hole."""
    edges = sorted({edge for spans in missing.values() for span in spans for edge in span})
    holes = (
        Hole(span, tuple(event.name for event, spans in missing.items() if any(map(span.overlaps, spans))))
        for span in (Span(*pair) for pair in pairwise(edges))
    )
    return [hole for hole in holes if hole.tables]


def _with_exchanges_and_window(run: Run, manifest: Manifest, wanted: Span, has_holes: bool) -> Manifest:
    """Return the manifest with the exchanges that the cursor now requires, and with a one-off run's window."""
    contracts = run.scope(FILLS).contracts
    described = csv_range(manifest, run.coverage().parts(ORDER_FILLED))
    # A narrower run must not pull the cursor back over ranges that it is not going to replace.
    if described is None or contracts <= set(manifest.exchanges) or not subtract(described.span, [wanted]):
        manifest = replace(manifest, exchanges=tuple(sorted(contracts)))
    if has_holes and run.is_one_off:
        manifest = replace(manifest, windows=tuple(union([*manifest.windows, wanted])))
    return manifest


def _announce_later_work(run: Run) -> None:
    """Log what the other events lack of the time whose fills are held. For over a day, also log what that costs."""
    holes = _find_holes(run, intersect(time_of_other_events(run), [Span(0, run.head())]), _other_events(run), [])
    _announce(run, holes, "After the trades, to fetch")
    if total_seconds(hole.span for hole in holes) > DAY and not run.focus:
        with suppress(PipelineError):  # The fetch itself reports such a failure.
            size = estimate_for(run, holes)
            skip = ",".join(dict.fromkeys(name for hole in holes for name in hole.tables))
            cost = f"{show_duration(size.seconds)} and {show_bytes(size.disk)}"
            log.info("That takes about %s. It can be stopped and resumed, and POLY_SKIP=%s leaves it out.", cost, skip)


def _announce(run: Run, holes: list[Hole], opening: str) -> None:
    """Log the time and the tables of the holes, if there are any, in a line that begins with `opening`."""
    if spans := union(hole.span for hole in holes):
        names = list(dict.fromkeys(name for hole in holes for name in hole.tables))
        tables = ", ".join(names) if len(names) <= _MOST_TABLES_NAMED else f"{len(names)} kinds of event"
        length = show_duration(total_seconds(spans))
        log.info("%s from %s: %s (%s), for %s.", opening, run.source.name, length, show_spans(spans), tables)
