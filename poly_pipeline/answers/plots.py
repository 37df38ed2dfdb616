"""Figures of a market, an event and a wallet."""

import io
import textwrap
import warnings
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, timedelta
from pathlib import Path
from typing import Any

import matplotlib as mpl
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from poly_pipeline.answers.figures import holdings, market_data, pnl, prices
from poly_pipeline.answers.figures.statement import statement, worth_by_day
from poly_pipeline.answers.planning.subjects import Question, listed, subjects
from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow
from poly_pipeline.base.spans import show_spans, show_time
from poly_pipeline.base.text import dollars, printable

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
    """A notebook shows it inline, though pyplot knows nothing of it."""

    def _repr_png_(self) -> bytes:
        self._draw_into(image := io.BytesIO())
        return image.getvalue()

    def save(self, path: Path) -> None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
            raise PipelineError(f"--plot must end in .png, .svg, .pdf or .jpg, and {path.name} does not.")
        self._draw_into(path)

    @mpl.rc_context(_STYLE)
    def _draw_into(self, target: Path | io.BytesIO) -> None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a letter that the font lacks
            self.savefig(target, dpi=110)


@mpl.rc_context(_STYLE)
def draw(reading: Reading, question: Question, *, worth: bool = False) -> Plot:
    """With `worth`, a wallet's is drawn in place of its P&L."""
    if not worth and question.wallet is None and question.market is None and question.event is None:
        raise PipelineError("A plot is of a market, an event or a wallet: name one.")
    figure = Plot(figsize=(10, 5.5), layout="constrained")
    title = (_worth if worth else _prices if question.wallet is None else _wallet)(reading, question, figure)
    axis, locator = figure.axes[-1].xaxis, AutoDateLocator(tz=UTC)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))
    axis.set_label_text(f"UTC, as of {show_time(reading.moment)[:-3]}")
    title = printable(title) + " (made-up data)" * reading.coverage.manifest.made_up
    # The picture travels without the warnings that came with it.
    title += " (partial data)" * any(note.is_warning for note in reading.notes)
    figure.suptitle(textwrap.fill(title, 95, max_lines=3), x=0.01, ha="left", weight="bold")
    return figure


def _prices(reading: Reading, question: Question, figure: Plot) -> str:
    markets, candles = market_data.markets(reading, question), market_data.candles(reading, question, "1m")
    if markets.height > 1 and candles.is_empty() and question.start is not None:
        _outcomes(prices.prices(reading, question, "1h", fill=True), figure.subplots())
        return str(markets["event_title"][0] or markets["event_slug"][0])
    if candles.is_empty():
        holding = show_spans(reading.coverage.folder_time) or "nothing"
        raise PipelineError(f"Nothing to draw: there is no priced fill here. The folder holds {holding}.")
    minutes = candles.select((pl.col("timestamp").max() - pl.col("timestamp").min()).dt.total_minutes()).item()
    interval = next((name for name, length in _INTERVALS.items() if minutes / length <= _MOST_BARS), "1w")
    if markets.height > 1:
        _outcomes(prices.prices(reading, question, interval, fill=True), figure.subplots())
        return str(markets["event_title"][0] or markets["event_slug"][0]) if question.event else "Prices"
    market, bars = markets.row(0, named=True), market_data.resampled(candles, interval)
    locked = pl.DataFrame()
    with suppress(CannotKnow):
        locked = holdings.open_interest(reading, replace(question, start=None, end=None), or_of_events=True)
    rows = 2 + bool(locked.height)
    price, volume, *rest = figure.subplots(rows, sharex=True, height_ratios=[3, 1, 1][:rows])
    _market(market, bars, interval, price, volume)
    for axes in rest:
        axes.set_xlim(volume.get_xlim())
        axes.step([day + timedelta(days=1) for day in locked["date"]], locked["usd"], where="post", color=_GREEN)
        axes.set(ylabel="Open interest" + "\nof its event" * (locked["neg_risk_id"][-1] is not None), ylim=(0, None))
        axes.yaxis.set_major_formatter("${x:,.0f}")
    return str(market["question"])


def _market(market: dict[str, Any], bars: pl.DataFrame, interval: str, price: Any, volume: Any) -> None:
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


def _outcomes(lines_of: pl.DataFrame, axes: Axes) -> None:
    peaks = lines_of.drop("timestamp").max().fill_null(0).row(0, named=True)
    names = sorted(peaks, key=lambda name: -peaks[name])[:_MOST_LINES]
    lines = [axes.step(lines_of["timestamp"].to_list(), lines_of[name].to_numpy(), where="post")[0] for name in names]
    labels = [textwrap.shorten(printable(name), 40) for name in names]
    title = f"The top {_MOST_LINES} of {len(peaks)}" if len(peaks) > _MOST_LINES else None
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, title=title)
    axes.set(ylim=(-0.03, 1.03), ylabel="Price ($)")


def _wallet(reading: Reading, question: Question, figure: Plot) -> str:
    if len(wallets := listed(question.wallet)) != 1:
        raise PipelineError("A plot is of one wallet.")
    if (history := pnl.by_day(reading, question)).is_empty():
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
    figure.supxlabel(f"Basis {reading.basis}: {pnl.BASES[str(reading.basis)]}.", fontsize=9, color="#555555")
    return f"{wallets[0]}: {dollars(amounts[-1])}"


def _worth(reading: Reading, question: Question, figure: Plot) -> str:
    days, axes = worth_by_day(statement(reading, question, "day")), figure.subplots()
    times, worth, put_in = (each.to_numpy() for each in days.iter_columns())
    axes.plot(times, worth, color=_BLUE, label="worth")
    axes.plot(times, put_in, color=_GREY, label="net deposits, with the opening worth and transfers")
    for side, colour in ((worth >= put_in, _GREEN), (worth < put_in, _RED)):
        axes.fill_between(times, worth, put_in, where=list(side), interpolate=True, color=colour, alpha=0.15, lw=0)
    axes.legend(frameon=False)
    axes.yaxis.set_major_formatter(lambda amount, _: dollars(amount).removesuffix(".00"))
    (wallet,) = set(subjects(reading, question).wallets or ())
    return f"{wallet}: worth {dollars(worth[-1])}"
