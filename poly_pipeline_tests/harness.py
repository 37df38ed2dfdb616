"""Ways to run the pipeline against a sandbox, and to read what it left."""

import csv
import hashlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import polars as pl
from click.testing import CliRunner

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.sql.database import open_database
from poly_pipeline.answers.sql.inputs import SqlInputs
from poly_pipeline.answers.sql.public_views import plan_for_views
from poly_pipeline.cli.main import main
from poly_pipeline.model.carried_tables import CARRIED
from poly_pipeline.model.catalog import BY_TIME, DERIVED, STORED
from poly_pipeline.model.events.contracts import V1_EXCHANGES, addresses
from poly_pipeline.model.market_tokens import MARKET_TOKENS
from poly_pipeline.model.schema import SECOND
from poly_pipeline.pipeline.poly_data.folder import CURSOR_FILE, FILLS_FILE, MARKETS_FILE, TRADES_FILE
from poly_pipeline.pipeline.poly_data.formats import FILL_COLUMNS
from poly_pipeline.pipeline.run.run import open_run
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.settings import load_settings
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.table import StoredTable

PROJECT = Path(__file__).parent.parent
REAL = PROJECT.parent / "shared" / "real"
SOURCES = ["sqd", "goldsky", "rpc", "hypersync"]
MAIN_JOB = [sys.executable, "-m", "dagster", "asset", "materialize", "--select", "*", "-m", "poly_pipeline.definitions"]
COMMAND = [sys.executable, "-m", "poly_pipeline.cli"]
CSV_FILES = ["goldsky/orderFilled.csv", "processed/trades.csv", "markets.csv", "missing_markets.csv"]


CHAIN_SOURCES = ["sqd", "rpc", "hypersync"]


@dataclass
class Rig:
    sandbox: Sandbox
    folder: Path
    settings: dict

    @property
    def world(self):
        return self.sandbox.world

    @property
    def lake(self):
        return Lake(self.folder)

    fills_csv = property(lambda self: self.folder / FILLS_FILE)
    trades_csv = property(lambda self: self.folder / TRADES_FILE)
    markets_csv = property(lambda self: self.folder / MARKETS_FILE)
    cursor_file = property(lambda self: self.folder / CURSOR_FILE)

    def beside(self, name, **settings):
        """The same services, and another folder."""
        return replace(self, folder=self.folder.with_name(name), settings=self.settings | settings)

    def env(self, **settings):
        chosen = {"data_dir": self.folder, "retry_for": 0} | self.settings | settings
        ours = {f"POLY_{name.upper()}": str(value) for name, value in chosen.items() if value is not None}
        return {**os.environ, **self.sandbox.settings(), **ours}

    def applied(self, **settings):
        # Not the real environment: setenv crashes a polars thread that is in getenv at that moment.
        return mock.patch.object(os, "environ", self.env(**settings))

    def new_run(self, *assets, **settings):
        with self.applied(**settings):
            return open_run(load_settings(), assets or None)

    def steps(self, *assets, **settings):
        """The assets' work in their order, without the seconds that Dagster takes to start. Returns the rows added."""
        return run_steps(self.new_run(*assets, **settings))

    steps_of = staticmethod(run_steps)

    def shown(self, *assets, **settings):
        """What Dagster's UI shows of each asset after a run of these, or of all."""
        import dagster as dg

        from poly_pipeline.definitions import defs

        quiet, chosen = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}, list(map(dg.AssetKey, assets))
        with self.applied(**settings):
            result = defs.resolve_job_def("update").execute_in_process(quiet, asset_selection=chosen or None)
        events = result.get_asset_materialization_events()
        return {each.asset_key.path[-1]: each.step_materialization_data.materialization.metadata for each in events}

    def run(self, **settings):
        self.steps(**settings)
        return self

    def fetch(self, **settings):
        self.steps("order_filled", **settings)
        return self

    def stored(self, name):
        return StoredTable(self.lake, next(table for table in STORED if table.name == name))

    def rewrite(self, name, change, index=0):
        """Puts other rows under a part's footer, with a good checksum."""
        with self.stored(name).transaction() as table:
            part = table.parts()[index]
            table.write(part, change(table.rows_of(part)))

    def status(self):
        return json.loads(self.cli("status", "--json").stdout)

    def sql(self, query):
        with open_database(SqlInputs(plan_for_views(Folder.open(self.lake), None, ()))) as database:
            return database.relation(query).fetchall()

    def main_job(self, *arguments, expect=0, **settings):
        done = subprocess.run([*MAIN_JOB, *arguments], env=self.env(**settings), capture_output=True, text=True)
        assert done.returncode == expect, done.stderr[-5000:]
        return done.stdout + done.stderr

    def cli(self, *arguments, expect=0, **settings):
        with self.applied(**settings):
            return cli(*arguments, expect=expect)

    def asked(self, service, route=None):
        return [each for each in list(self.sandbox.requests) if each.service == service and route in (None, each.route)]

    def table(self, name):
        return read_table(self.folder, name)

    def fills(self):
        return stored_fills(self.folder)

    def csv(self, name):
        with (self.folder / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def cursor(self):
        return json.loads(self.cursor_file.read_text())

    def tables(self):
        tables = {table.name: self.table(table.name) for table in BY_TIME}
        tables |= {each.name: tables[each.name].sort(each.by_day.keys) for each in DERIVED if each.by_day}
        tables |= {each.name: self.table(each.name).sort(pl.all()) for each in (*CARRIED, MARKET_TOKENS)}
        return {name: table.write_json() for name, table in tables.items()}

    def contents(self):
        """Everything that must be the same however the folder came about."""
        files = {name: (self.folder / name).read_bytes() for name in CSV_FILES}
        return self.tables() | files | {"cursor": self.cursor()}

    def assert_same_as(self, other, but=()):
        ours, theirs = self.contents(), other.contents()
        different = [name for name in ours if ours[name] != theirs[name] and name not in but]
        assert not different, different

    def assert_holds(self, fills):
        """Both tables and both event CSV files hold just these fills."""
        expected = as_rows(fills)
        assert self.fills() == expected
        in_csv = [tuple(row.values()) for row in self.csv(CSV_FILES[0])]
        assert Counter(in_csv) == expected
        assert [int(row[0]) for row in in_csv] == sorted(fill.second for fill in fills)
        keys = [(row[1], row[7]) for row in in_csv]
        assert self.table("trades").select("maker", "transaction_hash").rows() == keys
        assert [(row["maker"], row["transactionHash"]) for row in self.csv(CSV_FILES[1])] == keys


def cli(*arguments, expect=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def read_table(folder, name):
    """By a plain glob, as a user would."""
    paths, (table,) = (
        sorted((folder / "lake" / name).rglob("*.parquet")),
        [each for each in STORED if each.name == name],
    )
    return pl.concat([table.empty(), *(pl.read_parquet(path, glob=False) for path in paths)])


def stored_fills(folder):
    if not any((folder / "lake" / "order_filled").rglob("*.parquet")):
        return Counter()
    rows = read_table(folder, "order_filled").with_columns(SECOND).select(FILL_COLUMNS)
    return Counter(rows.cast(pl.String).rows())


def as_row(fill):
    gives, gets = (fill.maker_asset_id, fill.maker_amount), (fill.taker_asset_id, fill.taker_amount)
    return tuple(map(str, (fill.second, fill.maker, *gives, fill.taker, *gets, fill.transaction_hash)))


def as_rows(fills):
    return Counter(map(as_row, fills))


def seen_by(source, fills):
    return [fill for fill in fills if source != "goldsky" or fill.exchange in addresses(V1_EXCHANGES)]


def fingerprint(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, hashlib.sha256(path.read_bytes()).hexdigest()) for path in files}


def wait_for(condition, what, seconds=120):
    """The limit only ends a test that hangs."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.05)
    return result
