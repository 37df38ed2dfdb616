"""Fetching the price history of the tokens that a folder's wallets have held."""

import logging
from functools import partial
from itertools import groupby
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.planning.basis import default_flows
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.read_ahead import work_ahead
from poly_pipeline.base.spans import DAY, HOUR, Span
from poly_pipeline.model.price_history import MARKET_PRICES, price_file
from poly_pipeline.model.schema import as_time
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.data_api import LONGEST_LAG, LONGEST_PRICE_WINDOW, LONGEST_WINDOW_BY_THE_MINUTE, DataApi
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.parts import Part, new_lineage
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

FRESH_FOR = 300  # A token's prices are not asked for again within this many seconds.


class Due(NamedTuple):
    """A token whose prices are due to be fetched."""

    token: str
    span: Span  # This runs from the end of its stored prices to the folder's end.
    closed: int | None  # This is when its market closed, if it has.


class _Fetched(NamedTuple):
    """The prices that were fetched for one token."""

    rows: pl.DataFrame
    until: int  # No further sample can come for the time before this.


def update_prices(run: Run) -> None:
    """Fetch and store the prices that are due.

    If the Data API fails, this only warns. The positions' values are then flagged, and the check `prices_held` fails.
    """
    stored = StoredTable(run.lake, MARKET_PRICES)
    with stored.transaction() as table:
        table.tidy()
    due = sorted(tokens_to_price(run), key=lambda each: price_file(each.token))
    try:
        with Progress("Fetching market prices", "tokens", len(due)) as progress:
            for name, together in groupby(due, lambda each: price_file(each.token)):
                due_in_file = list(together)
                jobs = (partial(_fetch_prices, run.services.data_api, each) for each in due_in_file)
                found = []
                for fetched in work_ahead(jobs, run.settings.workers):
                    found.append(fetched)
                    progress.advance(1)
                run.added[MARKET_PRICES.name] += _store(stored, name, due_in_file, found)
    except PipelineError as error:
        log.warning("%s Positions are marked without its prices.", error)
    with stored.transaction() as table:
        table.save_index()


@again_if_replaced
def tokens_to_price(run: Run) -> list[Due]:
    """Return the tokens that the focus's wallets moved, or held in an open market, after their stored prices end."""
    coverage = run.coverage()
    flows = StoredTable(run.lake, default_flows(coverage))
    end = max((span.end for span in coverage.folder_time), default=0)
    shares = pl.col("shares") if "shares" in flows.table.schema else pl.col("bought_shares") - pl.col("sold_shares")
    own = flows.gather(
        [part for part in flows.parts() if part.rows],
        lambda rows: rows.filter(pl.col("wallet").is_in(run.focus.wallets)).select(
            "wallet", "token_id", "date", shares=shares
        ),
    )
    found = list(own)
    if not found:
        return []
    positions = (
        pl.concat(found).drop_nulls("token_id").group_by("wallet", "token_id").agg(pl.sum("shares"), pl.max("date"))
    )
    last_moved = pl.col("date").dt.epoch("s") + DAY
    # A token that is still held needs prices up to the folder's end, and any other until the day it last moved.
    tokens = positions.group_by("token_id").agg(
        until=pl.when(pl.col("shares").round(6) != 0).then(end).otherwise(last_moved).max()
    )
    stored = {token: until for part in coverage.parts(MARKET_PRICES) for token, until in part.notes["until"].items()}
    asked = {token: at for part in coverage.parts(MARKET_PRICES) for token, at in part.notes.get("asked", {}).items()}
    closed = _closing_times(run, tokens["token_id"])
    return [
        Due(token, Span(stored.get(token, 0), end), closed.get(token))
        for token, until in tokens.rows()
        if stored.get(token, 0) + FRESH_FOR < min(end, until, closed.get(token, end) + DAY)
        and asked.get(token, 0) + FRESH_FOR < end
    ]


def _closing_times(run: Run, tokens: pl.Series) -> dict[str, int]:
    """Return when each token's market closed, for the tokens whose market has."""
    markets = MarketTable(run.lake)
    closed = markets.gather(markets.parts(), lambda rows: rows.select("market_id", pl.col("closed_at").dt.epoch("s")))
    times = {market: second for rows in closed for market, second in rows.drop_nulls().rows()}
    labels = markets.labels(tokens).select("token_id", "market_id").rows()
    return {token: times[market] for token, market in labels if market in times}


def _fetch_prices(index: DataApi, due: Due) -> _Fetched:
    """Fetch finer prices for the newest days, and coarse ones for any time before those."""
    token, span, closed = due
    newest = span & Span(span.end - LONGEST_PRICE_WINDOW, span.end)
    prices = index.prices(token) if newest != span else []
    if closed is None or closed > newest.start or not prices:
        prices += index.prices(token, newest)
    # A sample counts only once its interval is over, so the newest mark needs a short one.
    if closed is None and newest.seconds > LONGEST_WINDOW_BY_THE_MINUTE:
        prices += index.prices(token, Span(span.end - HOUR, span.end))
    samples = [each for each in prices if not each.is_payout and each.second + each.resolution <= span.end]
    if any(each.is_payout for each in prices):
        until = span.end
    else:
        # The index may be behind, and then its last interval is not complete.
        last = max(samples, key=lambda each: each.second + each.resolution, default=None)
        until = max(span.start, span.end - LONGEST_LAG, last.second if last else 0)
    rows = pl.DataFrame(
        samples, {"second": pl.Int64, "price": pl.Float64, "resolution_seconds": pl.Int64}, orient="row"
    )
    rows = rows.with_columns(token_id=pl.lit(token), timestamp=as_time(pl.col("second")))
    return _Fetched(MARKET_PRICES.conform(rows), until)


def _store(stored: StoredTable, name: str, due: list[Due], found: list[_Fetched]) -> int:
    """Merge the new prices into one file, and return the rows added."""
    with stored.transaction() as table:
        old = [part for part in table.parts() if part.name == name]
        notes = old[0].notes if old else {}
        until = notes.get("until", {}) | {each.token: new.until for each, new in zip(due, found, strict=True)}
        asked = notes.get("asked", {}) | {each.token: each.span.end for each in due}
        key = ("token_id", "timestamp")
        rows = pl.concat([*map(table.rows_of, old), *(new.rows for new in found)]).unique(key, keep="last").sort(key)
        table.write(Part(name, rows.height, lineage=new_lineage(), notes={"until": until, "asked": asked}), rows)
    return rows.height - sum(part.rows for part in old)
