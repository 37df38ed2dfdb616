"""The macros that tell the SQL in scripts/ about a plan, its folder and Polymarket's addresses."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from poly_pipeline.answers.planning.cash_tables import payment_tables, reward_tables
from poly_pipeline.answers.planning.caveats import days_without_refunds
from poly_pipeline.answers.planning.plan import Plan, Reads
from poly_pipeline.answers.scanning.file_queries import quoted
from poly_pipeline.base.spans import END_OF_TIME, HOUR, intersect, show_day
from poly_pipeline.model.events import contracts
from poly_pipeline.model.events.contracts import DISPERSE, FEE_WALLET, RAMPS, SPONSORS, SYSTEM_ADDRESSES, addresses
from poly_pipeline.model.events.oracle_logs import ORACLE_LOGS, PROPOSED, REQUESTED_WITHIN
from poly_pipeline.model.payers import NO_REWARD
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.store.coverage.folder import Coverage

if TYPE_CHECKING:
    import duckdb


def macros_for(plan: Plan, connection: "duckdb.DuckDBPyConnection") -> dict[str, str]:
    """Return the statement that creates each macro, by the macro's name."""
    constants = _constants_of_time(plan) | _constants_of_the_folder(plan) | _constants_of_addresses(plan)
    constants |= _constants_of_the_oracle(plan.folder.coverage)
    constants["_booked_spans"] = _booked_spans_expression(plan, connection)
    statements = {name: f"CREATE MACRO {name}() AS {value}" for name, value in constants.items()}
    focus = plan.folder.focus
    is_kept = f"list_contains({_list_of(focus.wallets)}, wallet)" if focus.wallets else "true"
    keeps_all = f"coalesce(list_contains({_list_of(focus.events)}, slug), false)" if focus.markets else "true"
    statements["_is_kept"] = f"CREATE MACRO _is_kept(wallet) AS {is_kept}"
    statements["_keeps_all_of"] = f"CREATE MACRO _keeps_all_of(slug) AS {keeps_all}"
    return statements


def _constants_of_time(plan: Plan) -> dict[str, object]:
    as_of = plan.question.as_of
    # A connection to a folder that is up to date stays open while the folder grows, and so has no moment.
    is_live = plan.reads is Reads.GROWING_FILES and plan.moment > time.time() - HOUR
    moment = END_OF_TIME if is_live else plan.moment
    return {
        "_moment": moment,
        "_start": plan.window.start,
        "_end": plan.window.end,
        "_flows_from": plan.history.start,
        "_opening_day": f"DATE '{show_day(plan.opening_positions.until if plan.opening_positions else 0)}'",
        "_last_day": "current_date" if moment == END_OF_TIME else f"DATE '{show_day(moment - 1)}'",
        "_hides_markets_from": as_of or END_OF_TIME,
        "_gamma_may_lead": 0 if as_of else HOUR,  # A run asks Gamma after it has read the chain.
    }


def _constants_of_the_folder(plan: Plan) -> dict[str, object]:
    coverage = plan.folder.coverage
    gaps = coverage.gaps_before(plan.moment, plan.flows, plan.opening_positions)
    flows_whole_since = max(0 if plan.opening_positions else plan.history.start, gaps[-1].end if gaps else 0)
    return {
        "_whole_since": f"to_timestamp({coverage.ledger_whole_since()})",
        "_flows_whole_since": f"to_timestamp({flows_whole_since})",
        "_keeps_only_wallets": bool(plan.folder.focus.wallets),
        "_days_without_refunds": f"{_list_of(map(show_day, days_without_refunds(coverage)))}::DATE[]",
    }


def _constants_of_addresses(plan: Plan) -> dict[str, object]:
    sponsors, payers = addresses(SPONSORS), plan.folder.coverage.payers
    kinds = {payer: kind for payer, kind in payers.items() if kind != NO_REWARD and payer not in sponsors}
    return {
        "_reward_kinds": f"MAP({_list_of(kinds)}, {_list_of(kinds.values())})",
        "_never_rewarded": _list_of([*SYSTEM_ADDRESSES, *RAMPS, FEE_WALLET, DISPERSE, *sponsors, *kinds]),
        "_ramps": _list_of(RAMPS),
        "_own_contracts": _list_of(SYSTEM_ADDRESSES),
        "_paying_for_anyone": _list_of([DISPERSE, *sponsors]),
    }


def _constants_of_the_oracle(coverage: Coverage) -> dict[str, object]:
    # Any other folder only looks proposals up, so that finding none proves nothing.
    held = [] if coverage.manifest.focus else coverage.whole(ORACLE_LOGS)
    return {
        "_proposal_spans": f"{[list(span) for span in held]}::BIGINT[][]",
        "_requested_within": REQUESTED_WITHIN,
        "_too_early_price": quoted(str(-(2**255))),
        "_first_uma_second": PROPOSED.live[0].start,
        "_first_uma_adapter": quoted(contracts.FIRST_UMA_ADAPTER.address),
        "_sports_uma_adapter": quoted(contracts.SPORTS_UMA_ADAPTER.address),
        "_direct_uma_adapters": _list_of(addresses(contracts.DIRECT_UMA_ADAPTERS)),
        "_neg_risk_adapter": quoted(contracts.NEG_RISK_ADAPTER.address),
        "_price_feed_resolver": quoted(contracts.PRICE_FEED_RESOLVER),
    }


def _booked_spans_expression(plan: Plan, connection: "duckdb.DuckDBPyConnection") -> str:
    """Return SQL for the booked time. A connection that sees later runs asks the folder for it at each query.

    It does not if one of the tables has no files yet, since that table's view stays empty whatever is booked later.
    """
    folder = plan.folder
    has_files = all(folder.coverage.parts(table) for table in payment_tables(folder.coverage))
    if plan.reads is not Reads.GROWING_FILES or not folder.focus.wallets or not has_files:
        return f"{_booked_spans(folder.coverage)}::BIGINT[][]"
    connection.create_function(
        "_booked_spans_now",
        lambda: _booked_spans(Coverage(folder.lake)),
        [],
        connection.sqltype("BIGINT[][]"),
        side_effects=True,
    )
    return "(SELECT _booked_spans_now())"


def _booked_spans(coverage: Coverage) -> list[list[int]]:
    """Return the time in which a folder of wallets has both their activity and their rewards, as pairs of seconds."""
    if not coverage.manifest.focus.wallets:
        return []
    booked = coverage.made_from_all_rows(ACTIVITY)
    for table in reward_tables(coverage):
        booked = intersect(booked, coverage.held(table))
    return [list(span) for span in booked]


def _list_of(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, texts))}]::VARCHAR[]"
