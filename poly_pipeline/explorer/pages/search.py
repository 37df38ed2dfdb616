"""The search page. It takes tags, and whatever the commands take for a wallet, a market or an event."""

from contextlib import suppress

import polars as pl

from poly_pipeline.answers.asking import ask_folder
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.lookup import event_markets, exact_markets, similar_wallet_name, wallet_address
from poly_pipeline.answers.planning.subjects import find_markets
from poly_pipeline.answers.planning.word_search import Matches, is_title, search_markets
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports.search import search_results
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.explorer import naming, table, trading
from poly_pipeline.explorer.page import Elsewhere, Link, Page, Section
from poly_pipeline.explorer.table import Table
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.markets.naming import address_in, not_a_wallet_error, profile_in

_MOST_FOUND = 1_000
_SHORTEST_HASH = 55  # Hex digits that are fewer than this were meant as an address, and not as a condition's id.


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the markets that match the search. Raise Elsewhere if it names one wallet, market, event or tag."""
    text = visit.get("q")
    if text is None:
        raise PipelineError("Type words of a question, a tag, a Polymarket URL, an id, an address or a wallet's name.")
    page.title = f"Search for {text}"
    if url := _url_of_exact_match(folder, visit, text):
        raise Elsewhere(url)
    others = _wallet_and_tag_named(folder, visit, text)
    try:
        matches = search_markets(folder, text, _MOST_FOUND)
    except PipelineError:
        if others:
            raise Elsewhere(str(others[0].url)) from None
        if text.lower().startswith("0x") and len(text) < _SHORTEST_HASH:
            raise not_a_wallet_error(text) from None
        if similar := similar_wallet_name(text, folder):
            raise PipelineError(f"Nothing matches {text!r}. Did you mean the wallet {similar}?") from None
        raise
    if not others and (url := _url_of_the_only_match(folder, visit, text, matches)):
        raise Elsewhere(url)
    page.details += others
    _add_results(page, folder, visit, matches)


def _add_results(page: Page, folder: Folder, visit: Visit, matches: Matches) -> None:
    answered = ask_folder(folder, Question(), search_results, matches.rows)
    results = page.present(answered)
    if results.has_volume:
        volume = table.money(trading.volume_title(answered.plan, is_whole=results.is_volume_whole), "volume_usd")
    else:
        volume = table.count("Shares traded", "volume")
    columns = (
        naming.market(visit),
        naming.event(visit),
        table.text("State", "state", "name"),
        table.text("Price of", "answer1", "name"),
        table.price("Price", "price"),
        volume,
    )
    caption = "A price is the payout, the last trade in this folder, or else Polymarket's own at the last sync."
    if matches.count_in_all > results.rows.height:
        caption += f" These are the {results.rows.height:,} largest of {matches.count_in_all:,} that match."
    page.add(Section("Markets", table=Table(results.rows, columns, at_first=50), caption=caption))


def _url_of_exact_match(folder: Folder, visit: Visit, text: str) -> str | None:
    is_own_wallets_name = f"@{text.lower()}" in dict(folder.focus.names)
    if address_in(text) or profile_in(text) or is_own_wallets_name:
        return visit.link("wallet", id=wallet_address(text, folder))
    if (markets := exact_markets(folder, text)).height == 1:
        return visit.link("market", id=markets["market_id"][0])
    if (markets := event_markets(folder, text)).height:
        return visit.link("event", id=markets["event_id"][0] or markets["event_slug"][0])
    return None


def _wallet_and_tag_named(folder: Folder, visit: Visit, text: str) -> list[Link]:
    """Return a link to the wallet and to the tag that have this name, as far as there are any."""
    links, tag = [], text.removeprefix("#")
    with suppress(PipelineError):  # No wallet has that name.
        links.append(Link(f"The wallet @{text}", visit.link("wallet", id=wallet_address(text, folder))))
    with suppress(PipelineError):  # No market has that tag.
        find_markets(folder, Question(tag=tag))
        links.append(Link(f"All markets with the tag #{tag}", visit.link("", tag=tag)))
    return links


def _url_of_the_only_match(folder: Folder, visit: Visit, text: str, matches: Matches) -> str | None:
    """Return the URL of the one market or event that the words stand for, or None if they could mean several."""
    found = matches.rows
    if matches.may_be_a_mistyped_id:
        return None
    titled = found.filter(is_title(pl.col("event_title"), text))["event_id"].drop_nulls().unique()
    if len(titled) == 1 and event_markets(folder, titled[0]).height > 1:
        return visit.link("event", id=titled[0])
    if matches.is_sure:
        return visit.link("market", id=found["market_id"][0])
    event_id = found["event_id"][0]
    if found["event_id"].n_unique() == 1 and event_markets(folder, event_id or "").height == matches.count_in_all:
        return visit.link("event", id=event_id)
    return None
