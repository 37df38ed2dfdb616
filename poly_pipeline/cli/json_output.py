"""An answer as one JSON object: its moment, its period and its notes, and then its figures."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl

from poly_pipeline.answers.asking import Answered, describe
from poly_pipeline.answers.planning.basis import pnl_column
from poly_pipeline.answers.planning.plan import Plan


def write_json(answered: Answered[Any], figures: object) -> None:
    """Print the answer. `figures` is a report or a mapping, whose fields become keys of the object."""
    body = _json_value(figures, {"pnl_usd": pnl_column(answered.plan.basis)})
    assert isinstance(body, dict)
    print(json.dumps(describe(answered.plan, answered.notes) | body, indent=2))


def stream_json(plan: Plan, rows: Iterable[Mapping[str, object]]) -> None:
    """Print an answer whose `rows` may not fit in memory, one row to a line."""
    heading = json.dumps(describe(plan, list(plan.notes)))
    sys.stdout.write(f'{heading.removesuffix("}")}, "rows": [')
    separator = "\n"
    for row in rows:
        sys.stdout.write(separator + json.dumps(_json_value(row, {})))
        separator = ",\n"
    sys.stdout.write("\n]}\n")


def _json_value(value: object, new_names: Mapping[str, str]) -> object:
    """Return the value in the types that JSON has, with the keys in `new_names` renamed at every depth."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, pl.DataFrame):
        value = value.to_dicts()
    if isinstance(value, Mapping):
        return {new_names.get(key, str(key)): _json_value(item, new_names) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item, new_names) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, date):
        return value.isoformat()
    return value if isinstance(value, str | int | None) else str(value)
