"""An event's outcomes together."""

import polars as pl

from poly_pipeline.answers import summaries
from poly_pipeline.answers.figures import market_data
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.explorer import naming, table, trading
from poly_pipeline.explorer.charts import MOST_LINES, colours_of
from poly_pipeline.explorer.page import Figure, Page
from poly_pipeline.explorer.pages.market import links_of
from poly_pipeline.explorer.table import Table, cents
from poly_pipeline.explorer.visit import Visit


def build(page: Page, reading: Reading, visit: Visit) -> None:
    question = visit.question(event=visit.named("event"))
    markets = market_data.existing_markets(reading, question)
    first = markets.row(0, named=True)
    page.title = first["event_title"] or first["event_slug"] or visit.named("event")
    page.details += links_of(visit, first, "event", first["event_slug"])
    states = markets.select("market_id", state=pl.Series(list(map(summaries.state, markets.to_dicts()))))
    outcomes = summaries.outcomes(reading, question).join(states, on="market_id", maintain_order="left")
    outcomes = outcomes.with_columns(colour=pl.col("market_id").replace_strict(colours_of(markets["market_id"])))
    volume, total = market_data.volume(reading, question), summaries.volume_column(reading, question)
    if markets["neg_risk"].all():  # just one can win
        page.figures += _winner_or_favourite(outcomes)
    page.figures += [*trading.volume_figures(volume, total), Figure("Outcomes", f"{markets.height:,}")]

    busiest = outcomes.top_k(MOST_LINES, by=[total, "market_id"])["market_id"].implode()
    drawn = outcomes.filter(pl.col("market_id").is_in(busiest))
    trading.add_prices(page, reading, question, volume, drawn)
    if drawn.height < markets.height:
        page.sections[-1].caption += f" These are the {drawn.height} most traded of {markets.height:,} outcomes."
    with page.section("Outcomes") as section:
        columns = (
            *(naming.market(visit, "Outcome", "outcome"), table.text("Price of", "price_of", "name").minor),
            *(table.price("Price", "price"), table.money("Volume", total), table.text("State", "state", "name").minor),
        )
        section.table = Table(outcomes, columns, at_first=20)
    trading.add_volume(page, reading, question, volume, is_half=reading.coverage.manifest.ledger)
    if reading.coverage.manifest.ledger:
        trading.add_open_interest(page, reading, question)
        trading.add_holders(page, reading, visit, question, naming.market(visit, name="market"))
    trading.add_largest_trades(page, reading, visit, question, naming.market(visit, name="market"))


def _winner_or_favourite(outcomes: pl.DataFrame) -> list[Figure]:
    if winners := outcomes.filter(payout=1)["outcome"].to_list():
        return [Figure("Result", f"{winners[0]} won", "result")]
    favourites = outcomes.drop_nulls("price").head(1).to_dicts()
    return [Figure(f"Favourite, at {cents(row['price'])}", row["outcome"]) for row in favourites]
