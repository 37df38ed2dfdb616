import os

import polars as pl
from poly_pipeline.model.events.pings import PINGS

from poly_pipeline.model.schema import DAY_OF_ROW, INTEGER, UTC_DAY, table
from poly_pipeline.model.tables.derived import DAY_FILES, ByDay, Derived, sums

VERSION = int(os.environ.get("TOY_VERSION", 1))
DAILY_PINGS = table("daily_pings", "One row per day.", UTC_DAY, ("total", INTEGER, "Sizes."), files=DAY_FILES)

RECIPE = Derived(
    DAILY_PINGS,
    VERSION,
    {PINGS: ("timestamp", "size")},
    lambda inputs: inputs[PINGS].select(DAY_OF_ROW, total=pl.col("size") * VERSION),
    by_day=ByDay(("date",), sums(DAILY_PINGS)),
)
