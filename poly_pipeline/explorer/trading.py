"""Laying out the sections that the reports on a market, an event and the whole folder share."""

from datetime import datetime

import polars as pl

from poly_pipeline.answers.asking import Refusal
from poly_pipeline.answers.headline import partial_since
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.reports.trading import OpenInterest, PriceLines, Volume
from poly_pipeline.base.spans import time_in_words
from poly_pipeline.base.text import cents, dollars
from poly_pipeline.explorer import naming, table
from poly_pipeline.explorer.charts import Chart
from poly_pipeline.explorer.page import Figure, Page, Section
from poly_pipeline.explorer.table import Column, Table
from poly_pipeline.explorer.visit import Visit

_INTERVALS_IN_WORDS = {
    "1m": "minute",
    "5m": "5 minutes",
    "15m": "15 minutes",
    "1h": "hour",
    "4h": "4 hours",
    "1d": "day",
}


def volume_title(plan: Plan, *, is_whole: bool, title: str = "Volume") -> str:
    """Return the title of a volume, which says since when it is counted if earlier trades are missing."""
    return title + partial_since(plan, is_whole)


def volume_figures(volume: Volume, title: str) -> list[Figure]:
    """Return the volume and the number of trades, as figures for the top of a page."""
    meaning = "The dollars that changed hands, with each trade counted once."
    return [Figure(title, dollars(volume.volume_usd), meaning=meaning), Figure("Trades", f"{volume.matches:,}")]


def add_volume(page: Page, volume: Volume, *, is_half: bool = False) -> None:
    """Add a chart of the volume by day, in which a day that is only partly counted is hatched."""
    is_partial = (~volume.days["complete"]).to_list()
    chart = Chart("bars", volume.days.select("date", Volume="volume_usd"), pale=is_partial)
    caption = "A hatched bar is only part of its day." if any(is_partial) else ""
    page.add(Section("Volume by day", is_half, chart=chart, caption=caption))


def add_prices(
    page: Page, prices: PriceLines | Refusal, colours: list[str], milestones: dict[str, datetime], remark: str = ""
) -> None:
    """Add a chart of prices, with a line in each of the colours. `remark` ends its caption."""
    if isinstance(prices, Refusal):
        page.add(Section("Price", refusal=prices.refused))
        return
    last_prices = prices.rows.drop("timestamp").select(pl.all().drop_nulls().last()).row(0)
    first = prices.rows["timestamp"].first()
    shown = {word: time for word, time in milestones.items() if isinstance(first, datetime) and time >= first}
    chart = Chart("prices", prices.rows, colours, [cents(price) for price in last_prices], milestones=shown)
    caption = f"The last traded price, every {_INTERVALS_IN_WORDS[prices.interval]}. {remark}"
    page.add(Section("Price", chart=chart, caption=caption.strip()))


def add_open_interest(page: Page, locked: OpenInterest | Refusal | None) -> None:
    """Add the open interest as a figure and as a chart, if the folder keeps the ledger."""
    if isinstance(locked, Refusal):
        page.add(Section("Open interest", is_half=True, refusal=locked.refused))
    elif locked is not None:
        title, caption = "Open interest", "The money locked in its shares, at each day's end."
        if locked.is_of_event:
            title += " of its event"
            caption += " It is the whole event's, whose markets share their collateral."
        chart = Chart("lines", locked.days.rename({"usd": "Open interest"}))
        page.add(Section("Open interest", is_half=True, chart=chart, caption=caption))
        page.figures.append(Figure(title, dollars(locked.usd)))


def add_holders(page: Page, visit: Visit, plan: Plan, holders: pl.DataFrame | Refusal | None, *market: Column) -> None:
    """Add one table of all holders, if the folder keeps the ledger. `market` is a column that names the market."""
    if isinstance(holders, Refusal):
        page.add(Section("Holders", refusal=holders.refused))
    elif holders is not None:
        columns = (*market, table.OUTCOME, *_holder_columns(visit))
        page.add(Section("Holders", table=Table(holders, columns), caption=_time_of_holders(plan)))


def add_holders_by_outcome(page: Page, visit: Visit, plan: Plan, holders: pl.DataFrame, outcomes: list[str]) -> None:
    """Add a table of one market's holders for each of these outcomes, and for any other that is held."""
    for outcome in dict.fromkeys([*outcomes, *holders["outcome"].drop_nulls()]):
        rows = Table(holders.filter(outcome=outcome), _holder_columns(visit))
        page.add(Section(f"Holders of {outcome}", is_half=True, table=rows, caption=_time_of_holders(plan)))


def add_largest_trades(page: Page, visit: Visit, trades: pl.DataFrame | Refusal, *market: Column) -> None:
    """Add a table of the largest trades. `market` is a column that names each row's market, where there are several."""
    if isinstance(trades, Refusal):
        page.add(Section("Largest trades", refusal=trades.refused))
        return
    wallet = naming.wallet(visit)
    columns = (
        *market,
        wallet,
        table.text("Side", "side"),
        table.OUTCOME,
        table.price("Price", "price"),
        table.money("Amount", "usd_amount"),
        table.TIME,
        table.TRANSACTION,
    )
    rows = Table(trades.with_columns(pl.col("side").str.to_titlecase()), columns)
    page.add(Section("Largest trades", table=rows, caption=f"The {trades.height} largest, by who took the offer."))


def _holder_columns(visit: Visit) -> tuple[Column, Column]:
    return naming.wallet(visit), table.number("Shares", "shares")


def _time_of_holders(plan: Plan) -> str:
    """Return the caption that says when the shares were held, unless that is the page's own moment."""
    return f"As of {time_in_words(plan.window.end)} UTC." if plan.window.end < plan.moment else ""
