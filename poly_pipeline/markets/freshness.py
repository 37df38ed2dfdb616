"""Tracking whether the markets table is complete, and when it was last brought up to date."""

import time

from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.state import State


def is_being_refetched(lake: Lake) -> bool:
    """Return whether the markets are still being fetched again after a file of their table was lost."""
    return bool(lake.state_file(State.WALKS).load().get("refetching"))


def note_refreshed(lake: Lake) -> None:
    """Record that the markets are up to date, in a folder with a focus.

    Such a folder looks up all its markets, so no walk of a listing records this for it.
    """
    if is_daily_refresh_due(lake) or is_being_refetched(lake):
        lake.state_file(State.WALKS).save({"open_walked_at": int(time.time())})


def is_daily_refresh_due(lake: Lake) -> bool:
    """Return whether a day has passed since the open markets were last refreshed."""
    # A time in the future was noted while the clock was wrong.
    age: float = time.time() - lake.state_file(State.WALKS).load().get("open_walked_at", 0)
    return not -HOUR < age < DAY
