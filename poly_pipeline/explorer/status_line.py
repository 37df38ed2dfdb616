"""The line under a page's title that says what it rests on, and the details that unfold from it."""

import time
from typing import NamedTuple

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.headline import headline
from poly_pipeline.answers.planning.basis import BASES
from poly_pipeline.base.spans import DAY, show_duration, show_spans
from poly_pipeline.explorer.page import Page


class StatusLine(NamedTuple):
    """The line itself, the sentences behind it, and the warnings, which are always shown."""

    text: str
    details: list[str]
    warnings: list[str]


def status_line(folder: Folder, page: Page) -> StatusLine:
    """Return the period, the scope and the notes of the page's answer, or of the folder if it has none."""
    coverage, lake = folder.coverage, folder.lake
    text, held = headline(folder, page.plan), coverage.folder_time
    details = [f"{lake.name} has {show_spans(held) or 'no trades yet'}."]
    if held and not coverage.manifest.made_up and (lag := time.time() - held[-1].end) > DAY:
        text += f" The folder ends {show_duration(lag)} ago."
        details.append(f"{lake.command('sync')} fetches anything that came since.")
    if folder.focus:
        details.append(f"It keeps only {folder.focus}. {coverage.footing}")
    if not coverage.manifest.ledger:
        adds = "adds transfers and payouts, and so holders, open interest and rewards."
        details.append(f"{lake.command('sync --ledger')} {adds}")
    if page.plan and page.plan.basis:
        details.append(f"P&L is {BASES[page.plan.basis].meaning}.")
    # A warning's text is shown on the page itself, so only its cure is a detail.
    details += [note.cure if note.is_warning else str(note) for note in page.notes]
    distinct_details = [each for each in dict.fromkeys(details) if each]
    return StatusLine(text, distinct_details, [note.text for note in page.notes if note.is_warning])
