"""The views that users query themselves: one for every stored table, and those that are worked out from them."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import default_flows, flows_of_pnl
from poly_pipeline.answers.planning.cash_tables import REWARDS_ONLY, payment_tables
from poly_pipeline.answers.planning.caveats import USUAL_LAG, caveats
from poly_pipeline.answers.planning.completeness import incomplete_time, lack_of_opening_positions
from poly_pipeline.answers.planning.plan import Plan, Reads
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.file_queries import failing_query, quoted
from poly_pipeline.answers.sql.database import Database, open_database
from poly_pipeline.answers.sql.inputs import SqlInputs
from poly_pipeline.answers.sql.view_schemas import COMPLETE_DAY, MARKETS_VIEW, VIEWS
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import ALL_TIME, DAY, END_OF_TIME, Span, intersect, midnight, show_time
from poly_pipeline.model import catalog
from poly_pipeline.model.carried_tables import CARRIED, FIRST_DAYS, WALLET_DAYS
from poly_pipeline.model.events.oracle_logs import ORACLE_LOGS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.collateral_changes import COLLATERAL_CHANGES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.coverage.opening import Opening
from poly_pipeline.store.lake import Lake

if TYPE_CHECKING:
    import duckdb

_STORED = {table.name: table for table in catalog.STORED}
_DAILY = {name: table for name, table in _STORED.items() if "date" in table.schema}
# The columns of each view, by its name.
PUBLIC = {
    **_STORED,
    **{name: replace(table, columns=(*table.columns, COMPLETE_DAY)) for name, table in _DAILY.items()},
    **{view.name: view for view in (MARKETS_VIEW, *VIEWS)},
}


def plan_for_views(folder: Folder, as_of: int | None, names: Collection[str] | None = None) -> Plan:
    """Return the plan for a user's own queries on these views, with their notes. None means all that have rows.

    Without `as_of` the views are not cut at any moment, and see what later runs add.
    """
    coverage = folder.coverage
    moment = min(folder.end, as_of or END_OF_TIME)
    if names is None:
        names = [name for name, table in _STORED.items() if coverage.list_files(table).size]
        names = [name for name in names if not _why_absent(folder, name)]
    return Plan(
        folder,
        Question(as_of=as_of),
        moment,
        ALL_TIME if as_of is None else Span(0, moment),
        frozenset(catalog.STORED),
        default_flows(coverage),
        Reads.GROWING_FILES if as_of is None else Reads.LISTED_FILES,
        opening_positions=_opening_for_views(coverage, moment),
        notes=tuple(_notes_on_views(folder, names, moment)),
    )


def _opening_for_views(coverage: Coverage, moment: int) -> Opening | None:
    """Return the opening positions for the view `positions`, unless a stored day has rows from both sides of them."""
    opening = coverage.opening
    if opening is None or opening.until > moment or default_flows(coverage) is not WALLET_FLOWS:
        return None
    return None if intersect(coverage.folder_time, [Span(midnight(opening.until), opening.until)]) else opening


def publish(database: Database, names: Collection[str]) -> None:
    """Make these views visible, each with its descriptions. Nothing can be defined afterwards."""
    statements = ["USE memory"]
    for name in names:
        view = PUBLIC[name]
        statements += [
            f"CREATE VIEW {name} AS {_query_of_view(database, view)}",
            f"COMMENT ON VIEW {name} IS {quoted(view.description)}",
            *(f'COMMENT ON COLUMN {name}."{each.name}" IS {quoted(each.meaning)}' for each in view.columns),
        ]
    database.connection.execute(";".join(statements))
    database.file_queries.is_defining = False


def connect(plan: Plan) -> "duckdb.DuckDBPyConnection":
    """Return a connection with every view, which the caller keeps.

    A table that has no files at this moment stays empty until one connects again.
    """
    database = Database(SqlInputs(plan))
    database.download_on_demand()
    publish(database, PUBLIC)
    return database.connection


def open_for_checks(lake: Lake, since: int = 0, memory: int | None = None) -> AbstractContextManager[Database]:
    """Open a database on the wallets' flows from the midnight `since` on, and on the markets that those name."""
    plan = plan_for_views(Folder.open(lake), None, ())
    plan = replace(
        plan,
        window=Span(since, END_OF_TIME),
        counts_earlier_holdings=False,
        opening_positions=None,
        only_traded_markets=True,
    )
    return open_database(SqlInputs(plan), memory)


def _query_of_view(database: Database, view: Table) -> str:
    """Return the view's query. If the folder does not keep its tables, the query fails, and says how to get them."""
    plan = database.plan
    if why := _why_absent(plan.folder, view.name):
        return failing_query(view, why)
    database.define(view.name)
    columns = {name: f'"{name}"' for name in view.schema}
    if view.name in _DAILY:
        gaps = incomplete_time(plan.folder, _timed_by(plan.folder.coverage, _DAILY[view.name]), Span(0, plan.moment))
        is_clear_of_gaps = [f"epoch(date) NOT BETWEEN {gap.start - DAY + 1} AND {gap.end - 1}" for gap in gaps]
        columns[COMPLETE_DAY.name] = f"{' AND '.join(['true', *is_clear_of_gaps])} AS {COMPLETE_DAY.name}"
    return f"SELECT {', '.join(columns.values())} FROM internal.{view.name}"


def _timed_by(coverage: Coverage, table: Table) -> Table:
    """Return the table whose coverage says what time this one holds. A carried table has no file for an idle day."""
    return flows_of_pnl(coverage) if table in CARRIED else table


def _tables_behind(coverage: Coverage, name: str) -> tuple[Table, ...]:
    """Return the stored tables that a view is made from."""
    if name == MARKET_TOKENS.name:  # Its view is worked out at each query, and so is never behind.
        return MARKETS, RESOLUTIONS
    if name in _STORED:
        return (_STORED[name],)
    return {
        "positions": (default_flows(coverage), DAILY_CLOSE, MARKETS, RESOLUTIONS),
        "tokens": (MARKETS, RESOLUTIONS),
        "proposals": (ORACLE_LOGS, MARKETS, RESOLUTIONS),
        "balances": (BALANCE_CHANGES,),
        "open_interest": (COLLATERAL_CHANGES,),
        "payments": payment_tables(coverage),
    }[name]


def _why_absent(folder: Folder, name: str) -> str | None:
    """Return why the folder cannot have this view, or None if it can."""
    coverage = folder.coverage
    for table in _tables_behind(coverage, name):
        if why := coverage.why_absent(table):
            return why
        if table is FIRST_DAYS and coverage.opening:
            return f"Opening positions do not say when a wallet first traded. {coverage.sync_for(None)}"
        if table in CARRIED and not coverage.parts(WALLET_DAYS):
            if lack := lack_of_opening_positions(folder):
                return str(lack.refusal(f"{name}, which needs what wallets owned before"))
            return f"{name} has not been made yet. {folder.lake.command('sync')} makes it."
    return None


def _notes_on_views(folder: Folder, names: Collection[str], moment: int) -> list[Note]:
    """Return the caveats of the tables behind these views, one of each kind. Raise CannotKnow if one is not kept."""
    coverage = folder.coverage
    for name in names:
        if why := _why_absent(folder, name):
            raise CannotKnow(why)
    read = {table for name in names for table in _tables_behind(coverage, name)}
    notes: dict[str, Note] = {}
    for table in (table for table in catalog.STORED if table in read):
        coverage.require_sound(table)
        end = coverage.end_of(_timed_by(coverage, table)) or 0
        is_being_updated = 0 < moment - end < USUAL_LAG
        for note in caveats(coverage, table, Span(0, end if is_being_updated else moment)):
            notes.setdefault(note.kind, note)
        if table in CARRIED and moment < end and moment % DAY:
            text = f"{table.name} has whole days alone, so here it ends at {show_time(midnight(moment))} UTC."
            notes.setdefault(
                "whole days", Note("whole days", text, "`Reader.wallets` goes to any second.", is_warning=False)
            )
    if "payments" in names and not coverage.manifest.focus.wallets:
        notes[REWARDS_ONLY.kind] = REWARDS_ONLY
    return list(notes.values())
