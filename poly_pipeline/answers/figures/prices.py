"""Each outcome's last price by time."""

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.figures import market_data, market_states
from poly_pipeline.answers.figures.arguments import parse_interval
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.completeness import missing_history
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import Span, to_datetime
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import TIME
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE

_MOST_FILLED_ROWS = 5_000_000


def _require_named_markets(_: Folder, question: Question) -> None:
    if not question.names_markets:
        raise PipelineError("Prices are given for a market, an event, a tag or a series: name one.")


@answer(Needs((CANDLES,), precondition=_require_named_markets))
def prices(
    session: Session,
    interval: str,
    *,
    fill: bool,
    side: int | None = None,
    markets: pl.DataFrame | None = None,
    may_begin_late: bool = False,
) -> pl.DataFrame:
    """Return each interval's last price, with a column for each outcome of one market, or for each of several markets.

    `side` is the index of the outcome. `markets` can be some of the plan's, as `market_states.markets` gives them.
    With `may_begin_late`, as for a chart, a market whose price at the start is not known begins at its first trade.
    """
    bars = market_data.candles(session, interval, markets).select("market_id", "timestamp", "close")
    if markets is None:
        markets = market_states.markets(session, MARKETS.schema.names())
    if fill:
        bars = _fill_idle_intervals(session, bars, markets, parse_interval(interval), may_begin_late)
    is_one_market = markets.height == 1 and session.plan.question.event is None
    sides = [0, 1] if is_one_market and side is None else [side or 0]
    rows, names = [], []
    for index in sides:
        label = _outcome_name(index) if is_one_market else _market_and_outcome_name(index)
        labels = markets.select("market_id", label=label)
        price = (index - pl.col("close")).abs().round(12)
        rows.append(bars.join(labels, on="market_id").select("timestamp", "label", price=price))
        names += labels["label"].to_list()
    return pl.concat(rows).pivot("label", on_columns=names, index="timestamp", values="price").sort("timestamp")


def last_prices_before(folder: Folder, second: int, market_ids: pl.Series) -> pl.DataFrame:
    """Return `market_id` and the first outcome's last price, `close`, for each market that traded before the second."""
    found = DAILY_CLOSE.empty().select("market_id", "close")
    if second == 0:
        return found
    earlier = Slice(DAILY_CLOSE, Span(0, second), {"market_id": market_ids})
    for rows in folder.scan.batches(earlier, [*found.columns, "token_id"]):
        of_first_outcome = rows.filter(pl.col("token_id").is_null()).select(found.columns)
        found = pl.concat([found, of_first_outcome]).unique("market_id", keep="last")
    return found


def _answer_of(side: int) -> pl.Expr:
    return pl.col(f"answer{side + 1}").fill_null(f"outcome {side + 1}")


def _outcome_name(side: int) -> pl.Expr:
    """Return the name of one market's outcome, with its number if both outcomes have the same name."""
    are_alike = pl.col("answer1") == pl.col("answer2")
    return pl.when(are_alike).then(_answer_of(side) + f" {side + 1}").otherwise(_answer_of(side))


def _market_and_outcome_name(side: int) -> pl.Expr:
    """Return a distinct name for each of several markets, with its outcome unless that is Yes or No."""
    outcome, market = _answer_of(side), pl.coalesce("group_item_title", "question", "market_id")
    name = pl.when(outcome.is_in(["Yes", "No"]) | (outcome == market)).then(market).otherwise(market + ": " + outcome)
    is_taken = name.is_duplicated() | (name == "timestamp")
    return pl.when(is_taken).then(name + " (" + pl.col("market_id") + ")").otherwise(name)


def _fill_idle_intervals(
    session: Session, bars: pl.DataFrame, markets: pl.DataFrame, every: str, may_begin_late: bool
) -> pl.DataFrame:
    """Return the bars with each price carried in from before the window, and on to the market's end or the window's."""
    plan = session.plan
    of_markets = Slice(RESOLUTIONS, Span(0, plan.moment), {"condition_id": markets["condition_id"].drop_nulls()})
    resolutions = session.folder.scan.rows(of_markets).select("condition_id", resolved_at="timestamp")
    markets = markets.join(resolutions, on="condition_id", how="left")
    carried_in = _prices_at_the_start(session, bars, markets, every, may_begin_late)
    bars = pl.concat([carried_in, bars]).unique(["market_id", "timestamp"], keep="last")

    lives = bars.group_by("market_id").agg(first=pl.min("timestamp"), newest=pl.max("timestamp"))
    lives = lives.join(markets, on="market_id")
    has_no_closing_time = pl.col("closed") & pl.col("closed_at").is_null() & pl.col("resolved_at").is_null()
    last_second = pl.lit(to_datetime(plan.window.end - 1), TIME)
    end = pl.min_horizontal(last_second, "closed_at", "resolved_at", pl.when(has_no_closing_time).then("newest"))
    until, first = pl.max_horizontal("newest", end), pl.col("first")
    count = lives.select(((until - first) / (first.dt.offset_by(every) - first)).sum()).item()
    if count > _MOST_FILLED_ROWS:
        raise PipelineError(
            f"Filling in would make {count:,.0f} prices. Ask for a longer interval or a shorter window."
        )
    grid = lives.select("market_id", timestamp=pl.datetime_ranges("first", until, every)).explode("timestamp")
    filled = grid.join(bars, on=["market_id", "timestamp"], how="left", maintain_order="left")
    return filled.with_columns(pl.col("close").forward_fill())


def _prices_at_the_start(
    session: Session, bars: pl.DataFrame, markets: pl.DataFrame, every: str, may_begin_late: bool
) -> pl.DataFrame:
    """Return a first bar, with the last earlier price, for each open market that has no trade in the first interval."""
    window = session.plan.window
    if window.start == 0:
        return bars.clear()
    start = pl.lit(to_datetime(window.start), TIME)
    traded_at_once = bars.filter(pl.col("timestamp") <= start)["market_id"].implode()
    has_ended = (pl.min_horizontal("closed_at", "resolved_at") < start).fill_null(False)
    waiting = markets.filter(~has_ended, ~pl.col("market_id").is_in(traded_at_once))
    found = last_prices_before(session.folder, window.start, waiting["market_id"])
    unpriced = waiting.join(found, on="market_id", how="anti")
    if not may_begin_late and (lack := missing_history(session.folder, DAILY_CLOSE, window, unpriced)):
        raise lack.refusal("the last price before the start")
    return found.select("market_id", start.dt.truncate(every).alias("timestamp"), "close")
