"""What a page rests on: one line, and the details that unfold from it."""

import time
from typing import NamedTuple

from poly_pipeline.answers.figures.pnl import BASES
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.spans import DAY, END_OF_TIME, show_day, show_duration, show_spans, show_time


class Footing(NamedTuple):
    line: list[str]
    details: list[str]
    warnings: list[str]  # they change the figures


def footing_of(reading: Reading) -> Footing:
    coverage, lake = reading.coverage, reading.lake
    manifest, held, focus = coverage.manifest, coverage.folder_time, coverage.manifest.focus
    line = [f"As of {show_time(reading.moment)} UTC"] if reading.moment < END_OF_TIME else ["No fills yet"]
    details = [f"{lake.root} holds {show_spans(held) or 'no fills yet'}."]
    if manifest.made_up:
        line.append("made-up data")
    elif held and (lag := time.time() - held[-1].end) > DAY:
        line[0] += f", {show_duration(lag)} ago"
        details.append(f"{lake.command('sync')} fetches anything that came since.")
    if focus:
        count, kind = next(
            each
            for each in ((len(focus.wallets), "wallet"), (len(focus.events), "event"), (len(focus.markets), "market"))
            if each[0]
        )
        line += [f"{count:,} {kind}{'s' * (count > 1)}", coverage.footing.kind]
        details.append(f"It keeps only {focus}. It is {coverage.footing}")
    elif held:
        line.append(f"everyone since {show_day(held[0].start)}")
    if not manifest.ledger:
        details.append(
            f"{lake.command('sync --ledger')} adds the ledger: holders, open interest, rewards and exact P&L."
        )
    if reading.basis:
        line.append(f"P&L basis: {reading.basis}")
        details.append(f"P&L counts {BASES[reading.basis]}.")
    details += [str(note) if not note.is_warning else note.cure for note in reading.notes]
    return Footing(
        line, list(dict.fromkeys(filter(None, details))), [note.text for note in reading.notes if note.is_warning]
    )
