"""The line on top of a page that says what it rests on, and the details that unfold from it."""

import time
from typing import NamedTuple

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import BASES
from poly_pipeline.base.spans import DAY, END_OF_TIME, show_day, show_duration, show_spans, show_time
from poly_pipeline.base.text import plural
from poly_pipeline.explorer.page import Page
from poly_pipeline.model.focus import Focus


class StatusLine(NamedTuple):
    """A few short facts, the sentences behind them, and the warnings, which are always shown."""

    facts: list[str]
    details: list[str]
    warnings: list[str]


def status_line(folder: Folder, page: Page) -> StatusLine:
    """Return the moment, the scope, the basis and the notes of the page's answer, or of the folder if it has none."""
    coverage, lake = folder.coverage, folder.lake
    moment, held = page.plan.moment if page.plan else folder.end, coverage.folder_time
    facts = [f"As of {show_time(moment)} UTC" if moment < END_OF_TIME else "No fills yet"]
    details = [f"{lake.name} holds {show_spans(held) or 'no fills yet'}."]
    if coverage.manifest.made_up:
        facts.append("made-up data")
    elif held and (lag := time.time() - held[-1].end) > DAY:
        facts[0] += f", {show_duration(lag)} ago"
        details.append(f"{lake.command('sync')} fetches anything that came since.")
    if lake.fingerprint:
        facts.append(f"version {lake.fingerprint}")
    if folder.focus:
        facts += [_size_of(folder.focus), coverage.footing.kind]
        details.append(f"It keeps only {folder.focus}. It is {coverage.footing}")
    elif held:
        facts.append(f"everyone since {show_day(held[0].start)}")
    if not coverage.manifest.ledger:
        adds = "adds the ledger: holders, open interest, rewards and exact P&L."
        details.append(f"{lake.command('sync --ledger')} {adds}")
    if page.plan and page.plan.basis:
        facts.append(f"P&L basis: {page.plan.basis}")
        details.append(f"P&L counts {BASES[page.plan.basis]}.")
    # A warning's text is shown on the page itself, so only its cure is a detail.
    details += [note.cure if note.is_warning else str(note) for note in page.notes]
    distinct_details = [text for text in dict.fromkeys(details) if text]
    return StatusLine(facts, distinct_details, [note.text for note in page.notes if note.is_warning])


def _size_of(focus: Focus) -> str:
    if focus.wallets:
        return plural(len(focus.wallets), "wallet")
    if focus.events:
        return plural(len(focus.events), "event")
    return plural(len(focus.markets), "market")
