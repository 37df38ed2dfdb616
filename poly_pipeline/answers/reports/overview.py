"""The report on all markets together, or on those of a tag or a series."""

from dataclasses import dataclass, replace

import polars as pl

from poly_pipeline.answers.asking import Refusal, answer
from poly_pipeline.answers.figures import market_data, rankings
from poly_pipeline.answers.reports import trading
from poly_pipeline.answers.session import Session


@dataclass(frozen=True)
class Overview:
    """The trading in a window. Both rankings have every market that traded, each with its event."""

    volume: trading.Volume
    is_volume_whole: bool  # It is false where no start was given, and the folder began after one of the markets did.
    by_volume: pl.DataFrame
    by_move: pl.DataFrame
    largest_trades: pl.DataFrame | Refusal


@answer(replace(rankings.top_markets.needs, optional=(rankings.top_trades.needs,)))
def overview(session: Session) -> Overview:
    """Return the volume, the top markets and the largest trades of the plan's markets."""
    volume = trading.sum_volume(session.plan, market_data.volume(session))
    markets = rankings.top_markets(session, "volume", volume.markets)
    markets = session.folder.join_markets(markets, ("event_id", "event_slug", "event_title"))
    return Overview(
        volume,
        market_data.is_volume_whole(session.plan),
        markets,
        rankings.rank_markets(markets, "move"),
        trading.largest_trades(session),
    )
