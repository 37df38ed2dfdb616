"""Columns that name markets, events and wallets, and link to their pages."""

from poly_pipeline.explorer.table import Cell, Column, Row
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.model.focus import Focus

EVENT_COLUMNS = ("event_id", "event_slug", "event_title")


def wallet_name(address: str, focus: Focus) -> str:
    """The name that the folder was synced by, or else the address in short."""
    names = (name for name, known in focus.names if known == address and name.startswith("@"))
    return next(names, f"{address[:6]}…{address[-4:]}")


def wallet(visit: Visit, focus: Focus) -> Column:
    return Column(
        "Wallet", "wallet", lambda row: Cell(wallet_name(row["wallet"], focus), visit.link("wallet", id=row["wallet"]))
    )


def market(visit: Visit, title: str = "Market", name: str = "question") -> Column:
    def cell(row: Row) -> Cell:
        if row["market_id"] is None:
            return Cell("unknown market")
        return Cell(row[name] or row["market_id"], visit.link("market", id=row["market_id"]), colour=row.get("colour"))

    return Column(title, name, cell, "words")


def event(visit: Visit) -> Column:
    return Column("Event", "event_title", lambda row: event_of(visit, row), "name").minor


def event_of(visit: Visit, market: Row) -> Cell:
    title = market["event_title"] or market["event_slug"]
    is_telling = market["event_id"] and title not in (None, market["question"])  # a lone market's event only repeats it
    return Cell(title, visit.link("event", id=market["event_id"])) if is_telling else Cell("")
