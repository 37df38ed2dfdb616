"""The page of an event, with its outcomes side by side."""

import polars as pl

from poly_pipeline.answers.asking import ask_folder
from poly_pipeline.answers.figures.proposals import first_milestones
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.reports.event import event_report_with_charts
from poly_pipeline.base.text import cents, dollars
from poly_pipeline.explorer import naming, table, trading
from poly_pipeline.explorer.charts import MOST_LINES, colours_of
from poly_pipeline.explorer.page import Figure, Page, Section
from poly_pipeline.explorer.table import Table
from poly_pipeline.explorer.visit import Visit

_MILESTONES = {"Proposed": "proposed_at", "Disputed": "disputed_at"}


def build(page: Page, folder: Folder, visit: Visit) -> None:
    """Fill in the page of the event that the URL names."""
    question = visit.question(event=visit.named("event"))
    answered = ask_folder(folder, question, event_report_with_charts, MOST_LINES)
    (report, charts), plan = page.present(answered), answered.plan
    event, outcomes = report.event, report.outcomes
    page.title = event["event_title"] or event["event_slug"] or visit.named("event")
    page.details += naming.tags_and_source(visit, event["tags"], "event", event["event_slug"])
    total_title = trading.volume_title(plan, is_whole=report.is_volume_whole, title="Total volume")
    if report.winner:
        page.figures.append(Figure("Result", f"{report.winner} won", "result"))
    elif favourite := report.favourite:
        page.figures.append(Figure(f"Favourite, with a {favourite['price']:.0%} chance", favourite["outcome"]))
    page.figures += trading.volume_figures(report.volume, total_title)
    page.figures.append(Figure("Outcomes", f"{outcomes.height:,}"))

    colours, drawn = colours_of(charts.drawn_markets), charts.drawn_markets
    remark = f"These are the {len(drawn)} leading of {outcomes.height:,} outcomes."
    proposed = first_milestones(outcomes, plan.window.end)
    trading.add_prices(
        page, charts.prices, [colours[each] for each in drawn], proposed, remark if len(drawn) < outcomes.height else ""
    )
    columns = (
        naming.market(visit, "Outcome", "outcome"),
        table.text("Price of", "price_of", "name"),
        table.price("Price", "price"),
        table.money(trading.volume_title(plan, is_whole=report.is_volume_whole), report.volume_column),
        table.text("State", "state", "name"),
        *(table.time(title, name).minor for title, name in _MILESTONES.items() if outcomes[name].count()),
    )
    coloured = outcomes.with_columns(
        colour=pl.col("market_id").replace_strict(colours, default=None, return_dtype=pl.String)
    )
    total = f"{total_title}: {dollars(report.volume.volume_usd)}."
    if report.has_one_winner and not report.winner and not outcomes["price"].has_nulls():
        total += f" The prices add up to {cents(float(outcomes['price'].sum()))}."
    page.add(Section("Outcomes", table=Table(coloured, columns, at_first=20), caption=total))
    trading.add_volume(page, report.volume, is_half=charts.open_interest is not None)
    trading.add_open_interest(page, charts.open_interest)
    trading.add_holders(page, visit, plan, charts.holders, naming.market(visit, name="market"))
    trading.add_largest_trades(page, visit, charts.largest_trades, naming.market(visit, name="market"))
