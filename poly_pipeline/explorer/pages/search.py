"""Whatever the commands take for a wallet, a market or an event, and tags. A sure match opens at once."""

from contextlib import suppress

import polars as pl

from poly_pipeline.answers.planning.lookup import event_markets, exact_markets, search_markets, wallet_address
from poly_pipeline.answers.planning.subjects import Question, chosen_markets
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.answers.summaries import state
from poly_pipeline.answers.valuing import as_they_stood
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.page import Elsewhere, Page
from poly_pipeline.explorer.table import Table
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.markets.naming import address_in, profile_in

_MOST_FOUND = 1_000


def build(page: Page, reading: Reading, visit: Visit) -> None:
    if (text := visit.get("q")) is None:
        raise PipelineError("Type words of a question, a tag, an id, a slug, a Polymarket URL, an address or an @name.")
    page.title = f"Search for {text}"
    if url := _named(reading, visit, text):
        raise Elsewhere(url)
    found, count = search_markets(reading, text, _MOST_FOUND)
    if count == 1:
        raise Elsewhere(visit.link("market", id=found["market_id"][0]))
    if found["event_id"].n_unique() == 1 and event_markets(reading, found["event_id"][0] or "").height == count:
        raise Elsewhere(visit.link("event", id=found["event_id"][0]))
    found = as_they_stood(reading, found)
    with page.section("Markets") as section:
        columns = (naming.market(visit), naming.event(visit), table.text("State", "state", "name"))
        rows = found.with_columns(state=pl.Series(list(map(state, found.to_dicts()))))
        section.table = Table(rows, (*columns, table.count("Lifetime shares", "volume").minor), at_first=50)
        section.caption = f"The {found.height:,} largest of {count:,} that match." * (count > found.height)


def _named(reading: Reading, visit: Visit, text: str) -> str | None:
    if address_in(text) or profile_in(text):
        return visit.link("wallet", id=wallet_address(text, reading.coverage.manifest.focus))
    if (markets := exact_markets(reading, text)).height == 1:
        return visit.link("market", id=markets["market_id"][0])
    if (markets := event_markets(reading, text)).height:
        return visit.link("event", id=markets["event_id"][0] or markets["event_slug"][0])
    with suppress(PipelineError):
        chosen_markets(reading, Question(tag=(tag := text.removeprefix("#"))))
        return visit.link("", tag=tag)
    return None
