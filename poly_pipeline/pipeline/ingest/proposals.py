"""Fetching proposed results and their disputes.

A folder of everyone gets them with its fills, so only time that it got in another way is left for this step. No log of
the oracle names its market in a topic, so a folder of markets reads back from each market's close until it finds them.
"""

from typing import Any

import polars as pl

from poly_pipeline.base.errors import Failures
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, HOUR, Span, intersect, union, without
from poly_pipeline.model.events.contracts import DIRECT_UMA_ADAPTERS, NEG_RISK_ADAPTER, addresses
from poly_pipeline.model.events.oracle_logs import ORACLE_LOGS, PROPOSED, REQUESTED_WITHIN
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.schema import SECOND
from poly_pipeline.pipeline.ingest.fetch import fetch
from poly_pipeline.pipeline.ingest.finish import finish
from poly_pipeline.pipeline.ingest.lookups import store_looked_up
from poly_pipeline.pipeline.ingest.needs import markets_of
from poly_pipeline.pipeline.ingest.plan import plan_last_event
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.key_index import rows_with
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

# Nine in ten markets resolve within four hours of their proposal. After a second dispute UMA votes, which takes days.
LONGEST_SEARCH = DAY
LONGEST_SEARCH_AFTER_A_DISPUTE = 14 * DAY
_FINDABLE_ORACLES = [*addresses(DIRECT_UMA_ADAPTERS), NEG_RISK_ADAPTER.address]
_COLUMNS = ("market_id", "neg_risk", "neg_risk_request_id", "version", "closed", "disputed", "was_disputed")

Market = dict[str, Any]


def update_proposals(run: Run) -> Failures:
    """Fetch the proposals that the folder lacks, and return a message if that fails."""
    if PROPOSED.is_only_looked_up(run.focus):
        with run.lake.lock(f"{PROPOSED.name}.lookups"):
            _look_near_closes(run)
        return {}
    planned = plan_last_event(run, PROPOSED)
    return finish(run, planned, fetch(run, planned.holes))


def _look_near_closes(run: Run) -> None:
    """Search for the proposals of each market that has closed, resolved or been disputed since it was last sought."""
    end = max((span.end for span in run.coverage().folder_time), default=0)
    file = run.lake.state_file(State.LOOKUPS, PROPOSED.name)
    searched = file.load().get("searched", {})
    markets = _markets_with_proposals(run, end)
    due = [each for each in markets.to_dicts() if searched.get(each["market_id"], -1) != each["ended"]]
    if not due:
        return
    search = _Search(run, markets, end)
    with Progress("Looking up proposals", "markets", len(due)) as progress:
        try:
            for market in due:
                search.find_rounds(market)
                searched[market["market_id"]] = market["ended"]
                progress.advance(1)
        finally:
            file.save({"searched": searched})


@again_if_replaced
def _markets_with_proposals(run: Run, end: int) -> pl.DataFrame:
    """Return the folder's markets that are disputed or had ended before `end`, and whose proposals can be recognised.

    The column `ended` has the second of the resolution or else of the close, and is null for an open market.
    """
    times = (pl.col(f"{name}_at").dt.epoch("s").alias(name + "_second") for name in ("created", "closed"))
    markets = markets_of(run, run.focus.keys, *_COLUMNS, *times)
    stored = StoredTable(run.lake, RESOLUTIONS)
    resolutions = rows_with(stored, stored.parts(), "condition_id", markets["condition_id"])
    ended = pl.coalesce("resolved_second", pl.when("closed").then("closed_second"))
    return (
        markets.join(resolutions.select("condition_id", "oracle", resolved_second=SECOND), "condition_id", "left")
        .with_columns(ended=pl.when(ended < end).then(ended))
        .filter(
            pl.col("ended").is_not_null() | pl.col("disputed"),
            pl.col("version").ne_missing("v2"),
            pl.col("oracle").is_in(_FINDABLE_ORACLES).fill_null(True),
            pl.col("neg_risk_request_id").is_not_null() | ~pl.col("neg_risk").fill_null(False),
        )
    )


class _Search:
    """A search that reads the oracles' logs backwards. It stores those of all the markets, and reads no time twice."""

    def __init__(self, run: Run, markets: pl.DataFrame, end: int) -> None:
        self._run = run
        self._is_ours = _is_about(markets["condition_id"].to_list(), markets["neg_risk_request_id"].to_list())
        self._end = min(end, run.head())
        self._read_time: list[Span] = []
        self._rows = ORACLE_LOGS.empty()

    def find_rounds(self, market: Market) -> None:
        """Find the market's last round, and from each round the one whose dispute started it."""
        created = market["created_second"] or 0
        longest = LONGEST_SEARCH_AFTER_A_DISPUTE if market["was_disputed"] else LONGEST_SEARCH
        before = self._end if market["ended"] is None else market["ended"] + 1
        while proposal := self._last_proposal(market, Span(max(created - DAY, before - longest), before)):
            requested = int(proposal["requested_at"].timestamp())
            if requested <= created + REQUESTED_WITHIN:
                return
            before = requested + 1
            if self._rows_of(market, Span(requested, before)).filter(kind="dispute").is_empty():
                return

    def _last_proposal(self, market: Market, span: Span) -> dict[str, Any] | None:
        """Return the market's last proposal in the span, reading ever more of it from its end on."""
        length = HOUR
        while True:
            last_piece = span & Span(span.end - length, span.end)
            # A round can be proposed in the very second of the dispute that started it.
            is_of_an_earlier_round = pl.col("requested_at").dt.epoch("s") < span.end - 1
            proposals = self._rows_of(market, last_piece).filter(is_of_an_earlier_round, kind="proposal")
            if proposals.height:
                return proposals.sort("timestamp").row(-1, named=True)
            if last_piece == span:
                return None
            length *= 2

    def _rows_of(self, market: Market, span: Span) -> pl.DataFrame:
        """Return the market's rows in the span, having read and stored whatever of it had not been read."""
        for unread in without(intersect([span & Span(0, self._end)], PROPOSED.live), self._read_time):
            pages = self._run.source.pages(unread, Selection((PROPOSED,)))
            rows = pl.concat(page.events[PROPOSED].rows.filter(self._is_ours) for page in pages)
            store_looked_up(self._run, PROPOSED, rows, self._end)
            self._rows = pl.concat([self._rows, rows])
            self._read_time = union([*self._read_time, unread])
        is_its_own = _is_about([market["condition_id"]], [market["neg_risk_request_id"]])
        return self._rows.filter(is_its_own, SECOND.is_between(*span, closed="left"))


def _is_about(conditions: list[str], requests: list[str | None]) -> pl.Expr:
    """Return an expression that is true for the oracle's rows of these conditions, or of these neg-risk requests."""
    known_requests = pl.Series(requests, dtype=pl.String).drop_nulls().implode()
    return pl.col("condition_id").is_in(conditions) | pl.col("question_hash").is_in(known_requests)
