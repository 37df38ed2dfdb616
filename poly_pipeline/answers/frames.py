"""Converting between the pandas frames of the Python API and the polars frames inside."""

import pandas as pd
import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model.schema import TIME


def as_orders(rows: pd.DataFrame) -> pl.DataFrame:
    """Return the `token_id`, `side` and `timestamp` of a user's rows. Raise PipelineError if one is wrong."""
    side = "side" if "side" in rows else "maker_direction"
    if lacking := [name for name in ("token_id", "timestamp", side) if name not in rows]:
        raise PipelineError(
            f"The rows need `token_id`, `timestamp` and `side` or `maker_direction`, and lack `{lacking[0]}`."
        )
    sides = rows[side].astype("string").str.upper()
    if not sides.dropna().isin(["BUY", "SELL"]).all() or not pd.api.types.is_datetime64_any_dtype(rows["timestamp"]):
        raise PipelineError(
            f"`{side}` must be BUY or SELL, and `timestamp` must hold datetimes, in UTC if they have no zone."
        )
    columns = {
        "token_id": rows["token_id"].astype("string"),
        "side": sides,
        "timestamp": pd.to_datetime(rows["timestamp"], utc=True),
    }
    return pl.from_pandas(pd.DataFrame(columns).reset_index(drop=True))


def to_pandas(rows: pl.DataFrame) -> pd.DataFrame:
    """Return the rows as a pandas frame.

    Days become UTC midnights, so that they compare with times, and integers that may be null stay integers.
    """
    frame = rows.with_columns(pl.col(pl.Date).cast(TIME)).to_pandas()
    nullable = [name for name in ("block_number", "log_index", "fee") if rows.schema.get(name) == pl.Int64]
    return frame.assign(
        **{name: rows[name].to_pandas(use_pyarrow_extension_array=True).astype("Int64") for name in nullable}
    )
