"""Columns that name markets, events and wallets, and link to their pages."""

from urllib.parse import quote

from poly_pipeline.answers.folder import Folder
from poly_pipeline.explorer.page import Link
from poly_pipeline.explorer.table import Cell, Column, Row
from poly_pipeline.explorer.visit import Visit


def wallet_title(address: str, folder: Folder) -> str:
    """Return the wallet's name, or else its address in short."""
    return f"@{folder.names[address]}" if address in folder.names else in_short(address)


def wallet(visit: Visit) -> Column:
    """Return a column that links each row's `wallet` to its page. Its `name` proves nothing, so the address stays."""

    def cell(row: Row) -> Cell:
        address = in_short(row["wallet"])
        return Cell(f"{address} @{row['name']}" if row["name"] else address, visit.link("wallet", id=row["wallet"]))

    return Column("Wallet", "wallet", cell, "name", also_downloads=("name",))


def in_short(address: str | None) -> str:
    """Return the ends of an address, such as "0x5668…5839"."""
    return f"{address[:6]}…{address[-4:]}" if address else ""


def market(visit: Visit, title: str = "Market", name: str = "question") -> Column:
    """Return a column that shows each row's value of `name`, and links to the page of its market."""

    def cell(row: Row) -> Cell:
        if row["market_id"] is None:
            return Cell("unknown market")
        return Cell(row[name] or row["market_id"], visit.link("market", id=row["market_id"]), colour=row.get("colour"))

    return Column(title, name, cell, "words")


def event(visit: Visit) -> Column:
    """Return a column that links each row's event to its page."""
    return Column("Event", "event_title", lambda row: event_of(visit, row), "name").minor


def event_of(visit: Visit, market: Row) -> Cell:
    """Return a link to the market's event. A title that only repeats the market's question is not shown again."""
    title = market["event_title"] or market["event_slug"]
    if not market["event_id"]:
        return Cell("")
    return Cell(
        "Its event" if title in (None, market["question"]) else title, visit.link("event", id=market["event_id"])
    )


def tags_and_source(visit: Visit, tags: list[str] | None, kind: str, slug: str | None) -> list[Link]:
    """Return a link for each tag, and one to the market or the event on Polymarket's own site."""
    links = [Link(f"#{tag}", visit.link("", tag=tag)) for tag in tags or ()]
    if slug:
        links.append(Link("On Polymarket", f"https://polymarket.com/{kind}/{quote(slug, safe='')}"))
    return links
