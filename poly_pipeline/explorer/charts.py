"""Charts over time, which can be zoomed and hovered over."""

from collections.abc import Iterable
from html import escape
from textwrap import shorten

import plotly.graph_objects as go
import polars as pl
import streamlit as st
from plotly.colors import qualitative

from poly_pipeline.explorer.markup import show_message

_COLOURS = ["#2563eb", *qualitative.D3[1:]]
MOST_LINES = len(_COLOURS)
_MOST_DOTS = 40
_CONTROLS = {"displaylogo": False, "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]]}
_PRICE = {"tickformat": ".2f", "hoverformat": ".3f", "rangemode": "tozero"}
_DOLLARS = {"tickformat": "$,~f", "hoverformat": "$,.2f", "rangemode": "tozero"}


def show_prices(prices: pl.DataFrame) -> None:
    """`prices` has a column of times, and then one for each outcome."""
    times, *outcomes = prices.iter_columns()
    _show("price", times, [_line(times, each, each.name) for each in outcomes], _PRICE, 360, has_legend=True)


def show_curve(name: str, days: pl.Series, amounts: pl.Series) -> None:
    _show(name, days, [_line(days, amounts, name).update(fill="tozeroy", fillcolor="#2563eb18")], _DOLLARS, 260)


def show_bars(name: str, days: pl.Series, amounts: pl.Series) -> None:
    _show(name, days, [go.Bar(x=days.to_list(), y=amounts.to_list(), name=name)], _DOLLARS, 260)


def as_label(text: str) -> str:
    """Plotly reads some HTML tags in a label, and a formula between dollar signs."""
    return escape(shorten(text, 60, placeholder="…") if " " in text else text[:60], quote=False).replace("$", "&#36;")


def _line(times: pl.Series, values: pl.Series, name: str) -> go.Scatter:
    mode = "lines+markers" if values.count() <= _MOST_DOTS else "lines"
    return go.Scatter(
        x=times.to_list(), y=values.to_list(), name=as_label(name), mode=mode, line_width=1.8, cliponaxis=False
    )


def _show(
    name: str, times: pl.Series, traces: Iterable[object], axis: object, height: int, *, has_legend: bool = False
) -> None:
    if times.is_empty():
        show_message("There is nothing to draw in what the folder holds for this choice.")
        return
    # Plotly would put hours between a few days.
    days = {"tickformat": "%b %-d", "tickvals": times.to_list()} if times.dtype == pl.Date and len(times) < 8 else {}
    layout = {
        "height": height,
        "margin": {"l": 0, "r": 6, "t": 24, "b": 0},
        "colorway": _COLOURS,
        "hovermode": "x unified",
        "showlegend": has_legend,
        "legend": {"orientation": "h", "y": -0.2, "yanchor": "top"},
        "xaxis": days,
        "yaxis": axis,
    }
    st.plotly_chart(go.Figure(list(traces), layout), key=f"chart-{name}", config=_CONTROLS)
