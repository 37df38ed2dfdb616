"""Figures of a market, an event and a wallet."""

import io
import textwrap
import warnings
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import matplotlib as mpl
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from poly_pipeline.answers.asking import Answer, answer
from poly_pipeline.answers.figures import holdings, market_data, market_states, pnl, prices, statement
from poly_pipeline.answers.figures.pnl_notes import margin_of, note_estimate
from poly_pipeline.answers.figures.proposals import first_milestones, milestones
from poly_pipeline.answers.planning.basis import BASES
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reports import trading
from poly_pipeline.answers.session import Session
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import show_spans, show_time
from poly_pipeline.base.text import dollars, estimate, printable
from poly_pipeline.model.tables.candles import CANDLES

_MOST_BARS = 250
_MOST_LINES = 10
_INTERVALS = {"1m": 1, "5m": 5, "15m": 15, "1h": 60, "4h": 240, "1d": 1440, "1w": 10_080}
_BLUE, _GREY, _GREEN, _RED = "#1f5fbf", "#8a94a3", "#2e8b57", "#c0392b"
# A question with two dollar signs would otherwise be set as a formula.
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
}


class Plot(Figure):
    """A matplotlib figure that a notebook shows inline, although it was not made through pyplot."""

    def _repr_png_(self) -> bytes:
        self._draw_into(image := io.BytesIO())
        return image.getvalue()

    def save(self, path: Path) -> None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
            raise PipelineError(f"--plot must end in .png, .svg, .pdf or .jpg, and {path.name} does not.")
        self._draw_into(path)

    @mpl.rc_context(_STYLE)
    def _draw_into(self, target: Path | io.BytesIO) -> None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The font may lack a letter.
            self.savefig(target, dpi=110)


def plot_for(question: Question) -> Answer[[], Plot]:
    """Return the plot that suits the question: a wallet's P&L, or else the prices of a market or an event."""
    if question.wallet is not None:
        return pnl_plot
    if question.market is None and question.event is None:
        raise PipelineError("A plot is of a market, an event or a wallet: name one.")
    return price_plot


@answer(Needs((CANDLES,), optional=(holdings.open_interest.needs,)))
def price_plot(session: Session) -> Plot:
    """Return a plot of one market's price, volume and open interest, or of several markets' prices."""
    return _titled_plot(session, _draw_prices)


@answer(pnl.by_day.needs)
def pnl_plot(session: Session) -> Plot:
    """Return a plot of one wallet's P&L by day."""
    return _titled_plot(session, _draw_pnl)


@answer(statement.statement.needs)
def worth_plot(session: Session) -> Plot:
    """Return a plot of one wallet's worth against its net deposits."""
    return _titled_plot(session, _draw_worth)


@mpl.rc_context(_STYLE)
def _titled_plot(session: Session, draw: Callable[[Session, Plot], str]) -> Plot:
    """Return a figure that `draw` has filled, with a time axis and with the title that `draw` returned."""
    figure = Plot(figsize=(10, 5.5), layout="constrained")
    title = printable(draw(session, figure))
    axis, locator = figure.axes[-1].xaxis, AutoDateLocator(tz=UTC)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))
    axis.set_label_text(f"UTC, as of {show_time(session.plan.moment)[:-3]}")
    if session.folder.coverage.manifest.made_up:
        title += " (made-up data)"
    if any(note.is_warning for note in session.notes):
        title += " (partial data)"  # The picture travels without the warnings that came with it.
    figure.suptitle(textwrap.fill(title, 95, max_lines=3), x=0.01, ha="left", weight="bold")
    return figure


def _draw_prices(session: Session, figure: Plot) -> str:
    question = session.plan.question
    markets, candles = market_states.markets(session), market_data.candles(session, "1m")
    # Several markets' prices can be carried in from before the start, even if none has traded since.
    if candles.is_empty() and (markets.height <= 1 or question.start is None):
        holding = show_spans(session.folder.coverage.folder_time) or "nothing"
        raise PipelineError(f"Nothing to draw: there is no trade here. The folder has {holding}.")
    interval = _interval_for(candles) if candles.height else "1h"
    market = markets.row(0, named=True)
    if markets.height > 1:
        axes = figure.subplots()
        _draw_outcomes(prices.prices(session, interval, fill=True, markets=markets, may_begin_late=True), axes)
        _draw_milestones(first_milestones(markets, session.plan.window.end), axes)
        return str(market["event_title"] or market["event_slug"]) if question.event else "Prices"
    locked = trading.open_interest(session)
    if isinstance(locked, trading.OpenInterest) and locked.days.height:
        price_axes, volume_axes, locked_axes = figure.subplots(3, sharex=True, height_ratios=[3, 1, 1])
        _draw_market(market, market_data.resample(candles, interval), interval, price_axes, volume_axes)
        locked_axes.set_xlim(volume_axes.get_xlim())
        _draw_open_interest(locked, locked_axes)
    else:
        price_axes, volume_axes = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        _draw_market(market, market_data.resample(candles, interval), interval, price_axes, volume_axes)
    _draw_milestones(milestones(market, session.plan.window.end), price_axes)
    return str(market["question"])


def _interval_for(candles: pl.DataFrame) -> str:
    """Return the shortest interval at which the candles' time makes few enough bars."""
    minutes = candles.select((pl.col("timestamp").max() - pl.col("timestamp").min()).dt.total_minutes()).item()
    return next((name for name, length in _INTERVALS.items() if minutes / length <= _MOST_BARS), "1w")


def _draw_open_interest(locked: trading.OpenInterest, axes: Any) -> None:
    day_ends = [day + timedelta(days=1) for day in locked.days["date"]]
    axes.step(day_ends, locked.days["usd"], where="post", color=_GREEN)
    axes.set(ylabel="Open interest\nof its event" if locked.is_of_event else "Open interest", ylim=(0, None))
    axes.yaxis.set_major_formatter("${x:,.0f}")


def _draw_market(market: dict[str, Any], bars: pl.DataFrame, interval: str, price: Any, volume: Any) -> None:
    times, width = bars["timestamp"].to_list(), timedelta(minutes=_INTERVALS[interval])
    # A band for each bar, so that none is drawn across time with no trades.
    band = {"width": width, "align": "edge", "color": _BLUE, "alpha": 0.18, "lw": 0, "label": "low to high"}
    price.bar(times, bars["high"] - bars["low"], bottom=bars["low"], **band)
    price.step(times, bars["close"], where="post", color=_BLUE, label="close", marker="o" if len(bars) < 3 else None)
    if market["resolved"]:
        price.axhline(market["payout1"], color=_GREEN, ls="--", lw=1, label=f"payout: {market['payout1']:g}")
    price.set(ylim=(-0.03, 1.03), ylabel=textwrap.fill(f"Price of {printable(market['answer1'])} ($)", 40))
    price.legend(loc="best", frameon=False)
    volume.bar(times, bars["shares"], width=width * 0.85, align="edge", color=_GREY)
    volume.set_ylabel(f"Shares / {interval}")
    volume.yaxis.set_major_formatter("{x:,.0f}")


def _draw_milestones(times: dict[str, datetime], axes: Any) -> None:
    """Draw a labelled vertical line at each time that is not before the drawn prices."""
    for height, (word, time) in zip((0.6, 0.35), times.items(), strict=False):
        if date2num(time) >= axes.get_xlim()[0]:
            axes.axvline(time, color=_RED if word == "disputed" else _GREY, ls=":", lw=1.2)
            place = {"xycoords": axes.get_xaxis_transform(), "xytext": (-3, 0), "textcoords": "offset points"}
            axes.annotate(word, (date2num(time), height), rotation=90, ha="right", va="center", fontsize=9, **place)


def _draw_outcomes(rows: pl.DataFrame, axes: Axes) -> None:
    """Draw a line of prices for each of the outcomes whose price went highest."""
    peaks = rows.drop("timestamp").max().fill_null(0).row(0, named=True)
    names = sorted(peaks, key=lambda name: -peaks[name])[:_MOST_LINES]
    lines = [axes.step(rows["timestamp"].to_list(), rows[name].to_numpy(), where="post")[0] for name in names]
    labels = [textwrap.shorten(printable(name), 40) for name in names]
    title = f"The top {_MOST_LINES} of {len(peaks)}" if len(peaks) > _MOST_LINES else None
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, title=title)
    axes.set(ylim=(-0.03, 1.03), ylabel="Price ($)")


def _draw_pnl(session: Session, figure: Plot) -> str:
    wallets, basis = session.plan.wallets or [], str(session.plan.basis)
    if len(wallets) != 1:
        raise PipelineError("A plot is of one wallet.")
    history = pnl.by_day(session)
    if history.is_empty():
        raise PipelineError(f"Nothing to draw: {wallets[0]} has no trades here.")
    axes: Any = figure.subplots()
    days, amounts = history["date"].to_numpy(), history["pnl_usd"].to_numpy()
    axes.plot(days, amounts, color=_BLUE, marker="o" if len(days) < 60 else None, markersize=3)
    for side, colour in ((amounts >= 0, _GREEN), (amounts < 0, _RED)):
        axes.fill_between(days, amounts, where=side, interpolate=True, color=colour, alpha=0.15, lw=0)
    axes.axhline(0, color=_GREY, lw=1)
    if len(days) < 7:
        axes.set_xlim(history["date"][0] - timedelta(days=3), history["date"][-1] + timedelta(days=3))
    axes.set_ylabel("P&L at each day's close")
    axes.yaxis.set_major_formatter(lambda amount, _: dollars(amount).removesuffix(".00"))
    figure.supxlabel(f"{BASES[basis].in_short}.", fontsize=9, color="#555555")
    note_estimate(session, history.tail(1).with_columns(wallet=pl.lit(wallets[0])))
    return f"{wallets[0]}: {estimate(amounts[-1], margin_of(session.notes))}"


def _draw_worth(session: Session, figure: Plot) -> str:
    days, axes = statement.statement(session, "day"), figure.subplots()
    times, worth, put_in = (column.to_numpy() for column in statement.worth_by_day(days).iter_columns())
    axes.plot(times, worth, color=_BLUE, label="worth")
    axes.plot(times, put_in, color=_GREY, label="net deposits, with the opening worth and transfers")
    for side, colour in ((worth >= put_in, _GREEN), (worth < put_in, _RED)):
        axes.fill_between(times, worth, put_in, where=list(side), interpolate=True, color=colour, alpha=0.15, lw=0)
    axes.legend(frameon=False)
    axes.yaxis.set_major_formatter(lambda amount, _: dollars(amount).removesuffix(".00"))
    return f"{days['wallet'][0]}: worth {dollars(worth[-1])}"
