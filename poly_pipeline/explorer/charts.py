"""Charts over time, as data. static/explorer.js has Plotly draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import polars as pl

_COLOURS = ("#3b82f6", "#f97316", "#16a34a", "#e11d48", "#a855f7", "#06b6d4", "#eab308", "#8b6f5c")
MOST_LINES = len(_COLOURS)
BLUE, GREY = _COLOURS[0], "#8a94a3"


@dataclass(frozen=True)
class Chart:
    """A chart over time. Its `rows` have a column of times, and then one column for each series.

    A curve of the kind "gains" is green above 0 and red below.
    """

    kind: Literal["prices", "bars", "lines", "gains"]
    rows: pl.DataFrame
    colours: Sequence[str] = (BLUE,)
    legend: Sequence[str] = field(default_factory=tuple)  # The text beside the name of each series.
    pale: Sequence[bool] = field(default_factory=tuple)  # For each bar, whether it is hatched.
    milestones: Mapping[str, datetime] = field(default_factory=dict)  # Each is drawn as a labelled vertical line.

    @property
    def names(self) -> list[str]:
        return self.rows.columns[1:]

    def as_json(self) -> dict[str, Any]:
        times, *series = self.rows.iter_columns()
        return {
            "kind": self.kind,
            "times": times.dt.strftime("%F" if times.dtype == pl.Date else "%F %T").to_list(),
            "series": [
                {"name": each.name, "values": each.to_list(), "colour": colour}
                for each, colour in zip(series, self.colours, strict=True)
            ],
            "pale": list(self.pale),
            "milestones": {label: f"{time:%Y-%m-%d %H:%M:%S}" for label, time in self.milestones.items()},
        }


def colours_of(market_ids: Sequence[str]) -> dict[str, str]:
    """Return a colour for each line of a chart. They go by id, so they stay as they are when the lead changes."""
    return dict(zip(sorted(market_ids), _COLOURS, strict=False))
