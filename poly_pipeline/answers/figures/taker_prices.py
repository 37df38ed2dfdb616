"""The price that a taker would have got, for backtests."""

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures.arguments import Duration, whole_seconds
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.caveats import caveats
from poly_pipeline.answers.planning.completeness import require_window
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.subjects import PLANNED_COLUMNS
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.slices import Slice, Where
from poly_pipeline.answers.session import Session
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import Span, bridged, show_time
from poly_pipeline.base.text import plural
from poly_pipeline.model.schema import SECOND
from poly_pipeline.model.tables.trades import TRADES

_NEAR = 3_600  # Two windows that are this many seconds apart, or fewer, are read as one.
_COLUMNS = ["timestamp", "token_id", "maker_direction", "price", "is_taker_order"]


def require_everyones_trades(folder: Folder, _: Question) -> None:
    """Raise CannotKnow if the folder keeps only some wallets."""
    if folder.focus.wallets:
        raise CannotKnow(
            f"This folder keeps only {folder.focus}, so it lacks other people's trades. `poly-pipeline sync --market "
            "MARKET -d ANOTHER_FOLDER` fetches them."
        )


@answer(Needs(also_reads=(TRADES,), is_limited_to_focus=False, precondition=require_everyones_trades))
def taker_prices(session: Session, orders: pl.DataFrame, delay: Duration, within: Duration) -> pl.DataFrame:
    """Return, for each order's `token_id`, `side` and `timestamp`, the next trade of a taker on that side.

    That is its `price` and `traded_at`, with a `status`: "traded", "no trade", or "unknown" if the folder ends first.
    """
    # The search begins in a later second at least, since an order cannot know its place within its own second.
    soonest = SECOND + max(1, whole_seconds(delay, "delay"))
    patience = whole_seconds(within, "within")
    numbered = orders.select("token_id", maker_direction="side", soonest=soonest).with_row_index("place")
    complete = numbered.drop_nulls()
    windows = bridged((Span(second, second + patience + 1) for second in complete["soonest"].unique()), _NEAR)
    takers = _taker_trades(session, complete["token_id"].unique(), windows).with_columns(soonest=SECOND)
    firsts = takers.unique(["token_id", "maker_direction", "soonest"], keep="first", maintain_order=True)
    priced = complete.sort("soonest").join_asof(
        firsts,
        on="soonest",
        by=["token_id", "maker_direction"],
        strategy="forward",
        tolerance=patience,
        check_sortedness=False,
    )
    status = (
        pl.when(pl.col("price").is_not_null())
        .then(pl.lit("traded"))
        .when(pl.col("soonest") + patience < session.plan.moment)
        .then(pl.lit("no trade"))
        .otherwise(pl.lit("unknown"))
    )
    found = priced.select("place", "price", traded_at="timestamp", status=status)
    if unknown := found.filter(status="unknown").height:
        text = (
            f"For {plural(unknown, 'row')} the search runs past {show_time(session.plan.moment)} UTC, where the data "
            "ends. There a missing price does not mean that nobody traded."
        )
        session.note(Note("ends early", text, "`details=True` tells the two apart.", rows=unknown))
    return numbered.select("place").join(found, on="place", how="left", maintain_order="left").drop("place")


def _taker_trades(session: Session, tokens: pl.Series, windows: list[Span]) -> pl.DataFrame:
    """Return the takers' priced trades of these tokens in these windows, all of which the folder must hold."""
    folder = session.folder
    if folder.focus.markets and (others := set(tokens) - set(folder.focus.keys)):
        cure = folder.lake.command(f"sync --market {min(others)}")
        raise CannotKnow(f"This folder keeps only {folder.focus}. {cure} adds the market of that token.")
    ids, markets = folder.market_ids_of(tokens), None
    where: Where = {"token_id": tokens}
    if len(ids) == len(tokens):
        markets = folder.markets_by_id(ids.unique().to_list(), PLANNED_COLUMNS)
        where["market_id"] = ids.unique()
    found = [TRADES.empty().select(_COLUMNS)]
    for window in (each & session.plan.window for each in windows):
        session.note(*caveats(folder.coverage, TRADES, window))
        require_window(folder, TRADES, window, markets)
        found.append(folder.scan.rows(Slice(TRADES, window, where), _COLUMNS).filter("is_taker_order"))
    return pl.concat(found).drop_nulls("price")
