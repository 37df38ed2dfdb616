"""The markets that a search has found, each with its state, its price and its volume."""

from dataclasses import dataclass

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures.market_states import as_they_stood, with_states
from poly_pipeline.answers.figures.prices import last_prices_before
from poly_pipeline.answers.figures.proposals import with_proposals
from poly_pipeline.answers.figures.rankings import aggregate_by_market
from poly_pipeline.answers.planning.completeness import missing_history
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session
from poly_pipeline.model.markets import created_before
from poly_pipeline.model.schema import NUMBER, exact_sum
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.daily_volume import DAILY_VOLUME


@dataclass(frozen=True)
class SearchResults:
    """The markets as they stood at the answer's moment."""

    # It adds `state`, `volume_usd`, and the first outcome's `price`: its payout, else its last trade, else Gamma's.
    rows: pl.DataFrame
    has_volume: bool  # It is false in a folder of wallets, which lacks other people's trades.
    is_volume_whole: bool  # It is false where the folder began after one of the markets did.


@answer(Needs(is_limited_to_focus=False, optional=(Needs(also_reads=(DAILY_VOLUME, DAILY_CLOSE)),)))
def search_results(session: Session, found: pl.DataFrame) -> SearchResults:
    """Return the state, the price and the volume of the markets that a search has found."""
    plan, folder = session.plan, session.folder
    if plan.question.as_of is not None:
        found = found.filter(created_before(plan.question.as_of))
    rows = with_states(with_proposals(session, as_they_stood(session, found)))
    has_volume = DAILY_VOLUME in plan.tables
    if has_volume:
        rows = _with_trading(session, rows)
    else:
        rows = rows.with_columns(close=pl.lit(None, NUMBER), volume_usd=pl.lit(None, NUMBER))
    price = pl.when("resolved").then("payout1").otherwise(pl.coalesce("close", "price1"))
    is_whole = not has_volume or missing_history(folder, DAILY_VOLUME, plan.window, found) is None
    largest_first = rows.with_columns(price=price).sort(
        "volume_usd", descending=True, nulls_last=True, maintain_order=True
    )
    return SearchResults(largest_first, has_volume, is_whole)


def _with_trading(session: Session, markets: pl.DataFrame) -> pl.DataFrame:
    """Return the markets with `close` and `volume_usd`. Those are null for a market that the folder does not keep."""
    window, ids = session.plan.window, markets["market_id"]
    if focus := session.folder.focus:
        ids = ids.filter(ids.is_in([market.market_id for market in focus.markets]))
    volume = aggregate_by_market(session, Slice(DAILY_VOLUME, window, {"market_id": ids}), exact_sum("taker_usd"))
    trading = (
        ids.to_frame()
        .join(volume, on="market_id", how="left")
        .join(last_prices_before(session.folder, window.end, ids), on="market_id", how="left")
        .select("market_id", "close", volume_usd=pl.col("taker_usd").fill_null(0))
    )
    return markets.join(trading, on="market_id", how="left", maintain_order="left")
