"""The two plots."""

import textwrap
import warnings
from datetime import UTC, timedelta
from pathlib import Path
from typing import Any

import matplotlib as mpl
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from poly_pipeline.cli.terminal import dollars, printable
from poly_pipeline.errors import PipelineError
from poly_pipeline.query.view_schemas import PNL_CAVEAT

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


@mpl.rc_context(_STYLE)
def plot_market(
    market: dict[str, Any], bars: pl.DataFrame, interval: str, minutes: int, made_up: bool, path: Path
) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    price, volume = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    times, width = bars["timestamp"].to_list(), timedelta(minutes=minutes)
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
    _finish(figure, volume, printable(market["question"]), made_up, path)


@mpl.rc_context(_STYLE)
def plot_wallet(wallet: str, history: pl.DataFrame, made_up: bool, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes: Any = figure.subplots()
    days, pnl = history["date"].to_numpy(), history["pnl_usd"].to_numpy()
    axes.plot(days, pnl, color=_BLUE, marker="o" if len(days) < 60 else None, markersize=3)
    for side, colour in ((pnl >= 0, _GREEN), (pnl < 0, _RED)):
        axes.fill_between(days, pnl, where=side, interpolate=True, color=colour, alpha=0.15, lw=0)
    axes.axhline(0, color=_GREY, lw=1)
    if len(days) < 7:
        axes.set_xlim(history["date"][0] - timedelta(days=3), history["date"][-1] + timedelta(days=3))
    axes.set_ylabel("Trading P&L at each day's close")
    axes.yaxis.set_major_formatter(lambda amount, _: dollars(amount).removesuffix(".00"))
    figure.supxlabel(PNL_CAVEAT, fontsize=9, color="#555555")
    _finish(figure, axes, f"{wallet}: {dollars(pnl[-1])}", made_up, path)


def _finish(figure: Figure, bottom: Axes, title: str, made_up: bool, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise PipelineError(f"--plot must end in .png, .svg, .pdf or .jpg, and {path.name} does not.")
    locator = AutoDateLocator(tz=UTC)
    bottom.xaxis.set_major_locator(locator)
    bottom.xaxis.set_major_formatter(ConciseDateFormatter(locator, tz=UTC))
    bottom.set_xlabel("UTC")
    figure.suptitle(
        textwrap.fill(title + " (made-up data)" * made_up, 95, max_lines=3), x=0.01, ha="left", weight="bold"
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a letter that the font lacks
        figure.savefig(path, dpi=110)
