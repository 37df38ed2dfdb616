"""Whether the markets table is whole, and when it was last brought up to date."""

import time

from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.state import State


def is_being_refetched(lake: Lake) -> bool:
    return bool(lake.state_file(State.WALKS).load().get("refetching"))


def note_refreshed(lake: Lake) -> None:
    """For a folder with a focus, which looks all its markets up and walks no listing."""
    if is_daily_refresh_due(lake) or is_being_refetched(lake):
        lake.state_file(State.WALKS).save({"open_walked_at": int(time.time())})


def is_daily_refresh_due(lake: Lake) -> bool:
    # A time in the future was noted while the clock was wrong.
    return not -HOUR < time.time() - lake.state_file(State.WALKS).load().get("open_walked_at", 0) < DAY
