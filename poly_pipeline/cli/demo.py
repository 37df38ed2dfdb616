"""The `demo` command, which runs the main job against the sandbox."""

import os
import shutil
import signal
import sys
import time
from contextlib import chdir, suppress
from pathlib import Path

import psutil

from poly_pipeline.answers.asking import ask
from poly_pipeline.answers.figures.leaderboard import top_wallets
from poly_pipeline.answers.figures.rankings import top_markets
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.ranking import Ranking
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.text import dollars
from poly_pipeline.cli.sync import sync_with_progress
from poly_pipeline.cli.terminal import say, show_table
from poly_pipeline.model.catalog import STORED
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.pipeline.poly_data.cursor import csv_range, read_cursor
from poly_pipeline.pipeline.poly_data.exports import EXPORTED, mirrors_of
from poly_pipeline.pipeline.poly_data.folder import CURSOR_FILE, refuse_mixing
from poly_pipeline.pipeline.run.run import open_run
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.sandbox.made_up import demo_world, made_up_profiles, market_maker
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline.settings import load_settings, local_folder
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable

_DAGSTER_HOME = "dagster_home"
_WALLETS_FOLDER = "market-maker"
_DAGSTER_YAML = """\
telemetry: {enabled: false}
nux: {enabled: false}
run_launcher: {module: poly_pipeline.defs.launcher, class: LocalRunLauncher}
run_monitoring: {enabled: true, poll_interval_seconds: 30}
concurrency: {runs: {tag_concurrency_limits: [{key: poly_pipeline/backfill, limit: 1}]}}
"""


def run_demo(folder: Path, ui_port: int | None) -> None:
    """Fill `folder` with a made-up week, suggest commands to try, and serve Dagster's UI if there is a port."""
    lake = _fresh_lake(folder)
    world = demo_world(int(time.time()), growing=ui_port is not None)
    # The demo works inside its own folder, where neither we nor Dagster can find a .env file.
    with Sandbox(world, chunks=ONE_CHUNK) as sandbox, chdir(lake.state):
        sandbox.sqd.most_logs = 50_000
        sandbox.gamma.profiles = made_up_profiles(world)
        for name in [name for name in os.environ if name.upper().startswith(("POLY_", "HYPERSYNC_API", "DAGSTER_"))]:
            del os.environ[name]
        os.environ.update(sandbox.settings(), POLY_DATA_DIR=str(lake.root), POLY_MADE_UP="true", NO_PROXY="127.0.0.1")
        say("A made-up week of Polymarket, from made-up services on this machine.", "bold")
        home = None if ui_port is None else _new_dagster_home(lake)
        summary = sync_with_progress({"start": str(world.start), "ledger": True, "workers": 1}, home)
        _make_wallet_folder(lake.root / _WALLETS_FOLDER, market_maker(world))
        say(f"{folder} now has {summary.rows['trades']:,} fills in {summary.rows['markets']:,} markets.", "bold")
        say("A fill is one order's side of a trade, so each trade has at least two.")
        _show_what_it_made(lake, folder)
        if home and ui_port:
            _serve_ui(home, ui_port)


def _make_wallet_folder(folder: Path, wallet: str) -> None:
    """Make a second folder that is focused on `wallet`, since only such a folder has its deposits and withdrawals."""
    settings = load_settings(data_dir=_fresh_lake(folder).root, focus_wallets=wallet, scan=True, csv=False, workers=1)
    run_steps(open_run(settings))


def _fresh_lake(folder: Path) -> Lake:
    """Return an empty lake in `folder`, after deleting an earlier demo's files.

    The made-up chain ends at the present, so an earlier demo's rows are not part of it.
    """
    lake = Lake(local_folder(folder))
    refuse_mixing(lake, made_up=True)
    if _processes_using(lake.state / _DAGSTER_HOME):
        raise PipelineError(
            f"Dagster's UI is open on {lake.root}, and a new demo would delete its files. End that demo with Ctrl-C, "
            "or name another folder with --data-dir. Questions and `explore` work beside it."
        )
    if lake.exists():
        for path in _files_of_the_last_demo(lake):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    elif lake.root.exists() and any(not path.name.startswith(".") for path in lake.root.iterdir()):
        raise PipelineError(
            f"{lake.root} is not empty, and the demo needs a folder of its own. Name one with --data-dir."
        )
    lake.change_manifest(lambda _: Manifest(made_up=True))
    return lake


def _files_of_the_last_demo(lake: Lake) -> list[Path]:
    """Return the paths that an earlier demo wrote, so that whatever else is in the folder stays.

    Raise if a CSV file has rows that the demo did not write, since it would be overwritten.
    """
    mirrors = [mirror for table in EXPORTED for mirror in mirrors_of(lake, table)]
    if foreign := [mirror.path for mirror in mirrors if mirror.has_foreign_rows()]:
        raise PipelineError(
            f"{foreign[0]} is not as the demo wrote it, and the demo would replace it. Move it away, or name another "
            "folder with --data-dir."
        )
    described = csv_range(lake.manifest(), StoredTable(lake, ORDER_FILLED).parts())
    has_our_cursor = described is not None and read_cursor(lake) == described.cursor
    patterns = [
        *(f"{table.name}/{pattern}" for table in STORED for pattern in table.files),
        *(f"{lake.state.name}/{name}" for name in (*(kind.name_for("*") for kind in State), _DAGSTER_HOME)),
    ]
    paths = [mirror.path for mirror in mirrors]
    if has_our_cursor:
        paths.append(lake.root / CURSOR_FILE)
    for pattern in patterns:
        paths += lake.tables.glob(pattern)
    return paths


def _show_what_it_made(lake: Lake, folder: Path) -> None:
    busiest = ask(lake, Question(), top_markets, "volume", 3).value.select("market_id", "question", "volume_usd").rows()
    wallet = ask(lake, Question(), top_wallets, Ranking(), 1).value["wallet"][0]
    say()
    rows = [(market, question, dollars(volume)) for market, question, volume in busiest]
    show_table(("id", "busiest markets", "volume"), rows, right=["volume"])
    say()
    say("The tables are Parquet files under lake/, and poly_data's CSV files are beside that. Try:")
    # `make demo` does not put the command on the PATH.
    command = "poly-pipeline" if shutil.which("poly-pipeline") else str(Path(sys.executable).with_name("poly-pipeline"))
    questions = (
        f"market {busiest[0][0]} --plot market.png",
        "event ruritania election",
        "top wallets",
        f"wallet {wallet}",
        'sql "FROM daily_volume LIMIT 5"',
        "explore",
    )
    for words, asked in (dict.fromkeys(questions, folder) | {"statement": folder / _WALLETS_FOLDER}).items():
        say(f'  {command} {words} -d "{asked}"' if " " in str(asked) else f"  {command} {words} -d {asked}")
    say(f"To open Dagster's UI on it: `make demo-ui`, or `{command} demo --ui`.")


def _new_dagster_home(lake: Lake) -> Path:
    home = lake.state / _DAGSTER_HOME
    home.mkdir()
    (home / "dagster.yaml").write_text(_DAGSTER_YAML, encoding="utf-8")
    return home


def _serve_ui(home: Path, port: int) -> None:
    """Run `dagster dev` until it stops or the user interrupts it."""
    page = f"http://127.0.0.1:{port}/locations/poly_pipeline.definitions/asset-groups/trade_history"
    say()
    say(f"In a few seconds the UI is at {page}", "bold")
    say("Switch on new_fills under Automation to follow the chain. Ctrl-C ends the demo.")
    command = [sys.executable, "-m", "dagster", "dev", "-m", "poly_pipeline.definitions", "-p", str(port)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log = home / "dagster.log"
    with log.open("wb") as output:
        dagster = psutil.Popen(command, env={**os.environ, "DAGSTER_HOME": str(home)}, stdout=output, stderr=output)
    try:
        code = dagster.wait()
    except KeyboardInterrupt:
        _stop_dagster(home, dagster)
    else:
        if code:
            raise PipelineError(
                f"Dagster's UI stopped; see {log}. If port {port} is taken, choose another with --port."
            )


def _stop_dagster(home: Path, dagster: psutil.Popen) -> None:
    """Stop `dagster dev` and every process that it started.

    It can ignore an interrupt, and a run that is just starting outlives its parents. The processes are found by the
    DAGSTER_HOME that they inherit, which is this demo's alone.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(psutil.NoSuchProcess):
        dagster.terminate()
    psutil.wait_procs(_processes_using(home), timeout=10)
    while survivors := _processes_using(home):
        for survivor in survivors:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
        psutil.wait_procs(survivors, timeout=1)


def _processes_using(home: Path) -> list[psutil.Process]:
    """Return the processes whose DAGSTER_HOME is `home`."""
    return [
        each
        for each in psutil.process_iter(["environ"])
        if (each.info["environ"] or {}).get("DAGSTER_HOME") == str(home)
    ]
