"""The search page. It takes tags, and whatever the commands take for a wallet, a market or an event."""

from contextlib import suppress

from poly_pipeline.answers.asking import ask_folder
from poly_pipeline.answers.figures import market_states
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.lookup import event_markets, exact_markets, search_markets, wallet_address
from poly_pipeline.answers.planning.subjects import find_markets
from poly_pipeline.answers.question import Question
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.page import Elsewhere, Page, Section
from poly_pipeline.explorer.table import Table
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.markets.naming import address_in, profile_in

_MOST_FOUND = 1_000


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the markets that match the search. Raise Elsewhere if it names one wallet, market, event or tag."""
    text = visit.get("q")
    if text is None:
        raise PipelineError("Type words of a question, a tag, an id, a slug, a Polymarket URL, an address or an @name.")
    page.title = f"Search for {text}"
    if url := _url_of_exact_match(folder, visit, text):
        raise Elsewhere(url)
    found, count = search_markets(folder, text, _MOST_FOUND)
    if count == 1:
        raise Elsewhere(visit.link("market", id=found["market_id"][0]))
    if found["event_id"].n_unique() == 1 and event_markets(folder, found["event_id"][0] or "").height == count:
        raise Elsewhere(visit.link("event", id=found["event_id"][0]))
    rows = page.present(ask_folder(folder, Question(), market_states.search_results, found))
    columns = (
        naming.market(visit),
        naming.event(visit),
        table.text("State", "state", "name"),
        table.count("Lifetime shares", "volume").minor,
    )
    caption = f"The {rows.height:,} largest of {count:,} that match." if count > rows.height else ""
    page.add(Section("Markets", table=Table(rows, columns, at_first=50), caption=caption))


def _url_of_exact_match(folder: Folder, visit: Visit, text: str) -> str | None:
    if address_in(text) or profile_in(text):
        return visit.link("wallet", id=wallet_address(text, folder))
    if (markets := exact_markets(folder, text)).height == 1:
        return visit.link("market", id=markets["market_id"][0])
    if (markets := event_markets(folder, text)).height:
        return visit.link("event", id=markets["event_id"][0] or markets["event_slug"][0])
    tag = text.removeprefix("#")
    with suppress(PipelineError):  # No market has that tag.
        find_markets(folder, Question(tag=tag))
        return visit.link("", tag=tag)
    return None
