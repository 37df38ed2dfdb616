"""Whether a folder holds all that a figure depends on. If it does not, the figure is refused."""

import polars as pl

from poly_pipeline.answers.scanning.scan import Reading
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import Span, show_day, show_spans
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.store.lookups.market_table import MarketTable

LIFE = ("created_at", "closed_at", "resolved")
_FIRST_TRADE_AFTER = 120  # seconds from a market's creation, at the soonest
_CREATED, _CLOSED = pl.col("created_at").dt.epoch("s").fill_null(0), pl.col("closed_at").dt.epoch("s")


def require_window(reading: Reading, table: Table, window: Span, markets: pl.DataFrame | None) -> None:
    """All its rows of that time. None of these markets can have any from before it was created."""
    if (gaps := reading.coverage.lacking(table, window)) and _oldest(reading, gaps[-1], markets, 0) is not None:
        cure = reading.coverage.sync_for(gaps[0].start)
        raise CannotKnow(f"Part of that time is not held, or not for every exchange: {show_spans(gaps)}. {cure}")


def require_whole_life(
    reading: Reading, table: Table, window: Span, markets: pl.DataFrame | None, figure: str, instead: str = ""
) -> None:
    """All its rows up to the window's end, of each of these markets that had not paid out before the window."""
    if cause := missing_life(reading, table, window, markets):
        raise CannotKnow(" ".join(filter(None, [f"This folder cannot know {figure}: {cause[0]}.", instead, cause[1]])))


def note_earlier_life(reading: Reading, table: Table, markets: pl.DataFrame | None) -> None:
    """For a listing with no start, each of whose rows is right. Only of named markets would one expect them all."""
    holding = reading.coverage.folder_time
    if cause := missing_life(reading, table, Span(0, holding[0].start), markets):
        reading.note(
            Note(
                "earlier life",
                f"This is partial, of what the folder holds: {cause[0]}.",
                cause[1],
                is_warning=markets is not None,
            )
        )


def missing_life(reading: Reading, table: Table, window: Span, markets: pl.DataFrame | None) -> tuple[str, str] | None:
    """The cause and the cure, if some of that is not held."""
    gaps = reading.coverage.lacking(table, Span(0, window.end))
    if not gaps or (oldest := _oldest(reading, gaps[-1], markets, min(window.start, gaps[-1].end))) is None:
        return None
    market_id, created = oldest
    gap = next(gap for gap in gaps if created < gap.end)
    lacks = (
        f"it begins on {show_day(gap.end)}" if gap.end <= reading.coverage.folder_time[0].start else f"it lacks {gap}"
    )
    older = f", and market {market_id} was created on {show_day(created)}" if market_id and created else ""
    is_sure = markets is not None and created > 0
    return f"{lacks}{older}", reading.coverage.sync_for(max(created, gap.start) if is_sure else None)


def _oldest(reading: Reading, gap: Span, markets: pl.DataFrame | None, alive_at: int) -> tuple[str, int] | None:
    """The id and creation of a market that may have traded before the gap's end. The id is empty if unknown."""
    has_paid_out = (pl.col("resolved") & (alive_at > _CLOSED) & (gap.end <= alive_at)).fill_null(False)

    def older(rows: pl.LazyFrame) -> pl.LazyFrame:
        found = rows.filter(gap.end > _CREATED + _FIRST_TRADE_AFTER, ~has_paid_out)
        return found.select("market_id", _CREATED).bottom_k(1, by="created_at")

    if markets is not None:
        return next(iter(older(markets.lazy()).collect().rows()), None)
    buckets = reading.coverage.parts(MARKETS)
    if not buckets or reading.coverage.manifest.focus.wallets:  # it knows only the markets that it has rows of
        return "", 0
    # A folder lists every open market, so the first bucket usually settles it.
    found = (MarketTable(reading.lake).gather(some, older) for some in (buckets[:1], buckets[1:]))
    return next((row for each in found for rows in each for row in rows.rows()), None)
