"""The command `watch`."""

import json
import signal
from contextlib import suppress
from datetime import datetime
from typing import Any

import polars as pl

from poly_pipeline.answers.following import follow_in_batches
from poly_pipeline.answers.question import Question
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import parse_time, time_in_words
from poly_pipeline.base.text import dollars, plural, printable
from poly_pipeline.cli.terminal import console, warn
from poly_pipeline.pipeline.follow.notify import Channel
from poly_pipeline.settings import load_settings
from poly_pipeline.store.locations import lake_at

LINES_IN_A_MESSAGE = 8


def run_watch(
    question: Question, min_usd: float, position: str | None, as_json: bool, notify: bool, data_dir: str | None
) -> None:
    """Print each new trade that matches the question, until the command is interrupted."""
    lake = lake_at(data_dir)
    settings = load_settings(data_dir=lake.root)
    if notify and settings.notify_url is None:
        raise PipelineError("--notify needs POLY_NOTIFY_URL, such as ntfys://ntfy.sh/TOPIC.")
    channel = Channel(settings.notify_url) if notify and settings.notify_url else None
    batches = follow_in_batches(lake, question, min_usd, position, _tell)
    _tell(f"Watching {lake.name}. New trades land while {lake.command('sync --follow')} or the sensor runs.")
    if question.start is not None:
        console(stderr=True).print(f"From {time_in_words(parse_time(question.start))} UTC on.")
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            for batch in batches:
                for trade in batch.iter_rows(named=True):
                    position = trade["position"]
                    print(json.dumps(trade, default=datetime.isoformat) if as_json else _line(trade), flush=True)
                if channel:
                    _send(channel, batch)
    finally:
        signal.signal(signal.SIGTERM, usual)
    if position:
        _tell(f"Stopped at position {position}.")


def _tell(note: str) -> None:
    warn([note], stderr=True)


def _line(trade: dict[str, Any]) -> str:
    price = "no price" if trade["price"] is None else f"{trade['price']:.3f}"
    what = trade["question"] or f"unknown market, token {trade['token_id']}"
    who = f"{trade['maker']} @{trade['name']}" if trade["name"] else trade["maker"]
    return printable(
        f"{trade['timestamp']:%Y-%m-%d %H:%M:%S}  {dollars(trade['usd_amount']):>12}  {who}  "
        f"{'taker' if trade['is_taker_order'] else 'maker'}  {trade['maker_direction']:<4} "
        f"{trade['token_amount']:,.2f} {trade['outcome'] or 'shares'} at {price}  {what}"
    )


def _send(channel: Channel, batch: pl.DataFrame) -> None:
    """Send the trades that landed together as one message, since services limit how many messages they take."""
    largest = batch.sort("usd_amount", descending=True, maintain_order=True).head(LINES_IN_A_MESSAGE)
    title = f"poly-pipeline: {plural(batch.height, 'new trade')}"
    lines = [_line(trade) for trade in largest.iter_rows(named=True)]

    def body(listed: int) -> str:
        more = batch.height - listed
        text = "\n".join(lines[:listed])
        return f"{text}\nand {more:,} more, none of them larger" if more else text

    listed = next((n for n in range(len(lines), 1, -1) if len(body(n)) <= channel.max_body_length(title)), 1)
    if not channel.send(title, body(listed)):
        _tell(f"The trades up to position {batch['position'][-1]} were not sent. Check POLY_NOTIFY_URL.")
