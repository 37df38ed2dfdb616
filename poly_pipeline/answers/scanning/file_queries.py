"""The SQL that reads a stored table's files for a scene."""

import glob
import shutil
from collections.abc import Callable
from pathlib import Path

import polars as pl

from poly_pipeline.answers.scanning.daily_rows import Pieces
from poly_pipeline.answers.scanning.scan import Where
from poly_pipeline.answers.sql.definitions import quoted
from poly_pipeline.answers.sql.macros import Scene
from poly_pipeline.base.spans import ALL_TIME, Span, midnight
from poly_pipeline.model.catalog import RECIPE_OF
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.events.reward_transfers import REWARD_TRANSFERS
from poly_pipeline.model.events.sponsored_rewards import SPONSORED_REWARDS
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import ACTIVITY
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.model.tables.candles import CANDLES
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.parts import Part
from poly_pipeline.store.soundness import require_undamaged
from poly_pipeline.store.table import StoredTable

# Of the first two, P&L reads only the period's transfers and their prices.
_ONLY_OF_THE_PERIOD = (ACTIVITY, CANDLES, CASH_TRANSFERS, REWARD_TRANSFERS, SPONSORED_REWARDS)


def is_daily(table: Table) -> bool:
    return table in RECIPE_OF and RECIPE_OF[table].by_day is not None


def no_rows(table: Table) -> str:
    columns = ", ".join(f'NULL::{column.sql_type} AS "{column.name}"' for column in table.columns)
    return f"SELECT {columns} WHERE false"


class TableFiles:
    def __init__(self, scene: Scene, register: Callable[[str, pl.DataFrame], None]) -> None:
        self._scene, self._reading, self._coverage, self._register = (
            scene,
            scene.reading,
            scene.reading.coverage,
            register,
        )
        self.checks = True  # the files' checksums
        self.scratch: str | None = None  # with a folder here, a query sees just the files that were listed
        self._read: set[Table] = set()

    def query(self, table: Table) -> str:
        window = self._needed(table)
        rows = self._stored(table, window)
        if not is_daily(table):
            is_timed = self._scene.is_cut and "timestamp" in table.schema
            return f"FROM ({rows}) WHERE timestamp < to_timestamp({self._scene.end})" if is_timed else rows
        pieces = Pieces(self._reading, table, window, [self._scene.period.start])
        day = f"epoch({'date' if 'date' in table.schema else 'timestamp'})::BIGINT"
        rows = f"SELECT *, greatest({day}, {pieces.held.start}) AS since FROM ({rows})"
        if not self._scene.is_cut:
            return rows
        pieces.allow_for_growth()
        self._register(edges := f"_edges_of_{table.name}", pieces.edges(self._of_the_focus(table)))
        is_whole = f"{day} < {window.end} AND {day} NOT IN ({', '.join(map(str, [-1, *pieces.cut_days]))})"
        return " UNION ALL BY NAME ".join([f"{rows} WHERE {is_whole}", f"FROM {edges}", *self._carried(table)])

    def _carried(self, table: Table) -> list[str]:
        """The snapshot's rows, as rows of this table from before it."""
        if not (snapshot := self._scene.snapshot) or table not in (self._scene.flows, DAILY_CLOSE):
            return []
        rows = f"FROM read_parquet({quoted(glob.escape(snapshot.path.as_posix()))}, hive_partitioning = false)"
        if table is DAILY_CLOSE:
            return [
                f"SELECT market_id, token_id, date, close, epoch(date)::BIGINT AS since {rows} WHERE wallet IS NULL"
            ]
        amounts = {name: "0" for name, dtype in table.schema.items() if dtype.is_numeric()}
        own = (
            {"shares": "shares", "condition_id": "condition_id"}
            if table is BALANCE_CHANGES
            else {"bought_shares": "shares"}
        )
        columns = ", ".join(f"{value} AS {name}" for name, value in (amounts | own).items())
        return [f"SELECT wallet, token_id, {columns}, {snapshot.second - 1} AS since {rows} WHERE wallet IS NOT NULL"]

    def have_changed(self) -> bool:
        now, snapshot = Coverage(self._coverage.lake), self._scene.snapshot
        return bool(snapshot and not snapshot.path.exists()) or any(
            now.parts(table) != self._coverage.parts(table) for table in self._read
        )

    def _needed(self, table: Table) -> Span:
        scene = self._scene
        if table in (WALLET_FLOWS, BALANCE_CHANGES) and not scene.has_opening:
            return Span(scene.period.start, scene.end)
        if scene.snapshot and table in (scene.flows, DAILY_CLOSE):
            return Span(scene.snapshot.second, scene.end)
        return Span(midnight(scene.period.start) if table in _ONLY_OF_THE_PERIOD else 0, scene.end)

    def _of_the_focus(self, table: Table) -> Where | None:
        wallets = self._coverage.manifest.focus.wallets
        return {"wallet": wallets} if wallets and table in (WALLET_FLOWS, BALANCE_CHANGES) else None

    def _stored(self, table: Table, window: Span) -> str:
        stored = StoredTable(self._coverage.lake, table)
        parts = self._coverage.parts(table) if window == ALL_TIME else self._reading.parts(table, window)
        self._read.add(table)
        self._coverage.require_sound(table)
        if self.checks:
            require_undamaged(stored, list(parts))
        if not (globs := self._globs(stored, parts, is_all=window == ALL_TIME)):
            return no_rows(table)
        is_mixed = any(map(stored.lacks_columns, parts))
        options = f"hive_partitioning = false, union_by_name = {is_mixed}"
        rows = f"FROM read_parquet([{', '.join(map(quoted, globs))}], {options})"
        if where := self._of_the_focus(table):  # of the others it has only a few rows
            rows += f" WHERE wallet IN ({', '.join(map(quoted, where['wallet']))})"
        return f"{no_rows(table)} UNION ALL BY NAME {rows}" if is_mixed else rows

    def _globs(self, stored: StoredTable, parts: list[Part], *, is_all: bool) -> list[str]:
        """Each matches a file."""
        if is_all and not (self.scratch and is_daily(stored.table)):
            globs = (f"{glob.escape(stored.folder.as_posix())}/{pattern}" for pattern in stored.table.files)
            return [each for each in globs if next(glob.iglob(each), None)]  # noqa: PTH207
        paths = [stored.path(part.name) for part in parts]
        if paths and self.scratch and is_daily(stored.table):  # a run may write the last day again meanwhile
            paths[-1] = Path(shutil.copyfile(paths[-1], Path(self.scratch, f"{stored.name}.parquet")))
        return [glob.escape(path.as_posix()) for path in paths]
