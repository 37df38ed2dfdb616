import errno
import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from rich.console import Console

from poly_pipeline.answers.sql.view_schemas import PNL_CAVEAT
from poly_pipeline.base.errors import explain
from poly_pipeline.base.spans import HOUR
from poly_pipeline.cli import terminal
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, YES, M, T, busy_world, market, order, resolved, swap, world_of
from poly_pipeline_tests.harness import as_rows, cli, fingerprint

QUESTION = 'Will "Café [bold]Zoë" make $5 or $\\frac{10?\x1b[2J'


@pytest.fixture
def rig(serve_synced):
    events = [{"id": "7", "slug": "the-event"}]
    markets = [market(1, question=QUESTION, events=events, **resolved()), market(2, question="=1+1", events=events)]
    return serve_synced(world_of([*swap(0), *swap(HOUR, usd=70), order(HOUR, token=YES + 99)], markets))


def test_help_loads_nothing_heavy():
    script = "import sys; from poly_pipeline.cli.main import main; main(['--help'], standalone_mode=False)"
    script += "; print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"demo", "sync", "status", "import", "verify", "sql", "market", "wallet"} <= set(words)
    assert not {"dagster", "polars", "pandas", "duckdb"} & set(words)


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("module", "spared"), [("model.catalog", {"numpy", "pyarrow"}), ("definitions", {"gql", "duckdb"})]
)
def test_a_library_is_loaded_only_by_what_needs_it(module, spared):
    script = f"import sys, poly_pipeline.{module}; print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "polars" in words
    assert not spared & set(words)


def test_sync_includes_end_ts_and_prints_a_summary_not_dagsters_log(serve):
    rig = serve(world_of([order(0), order(10), order(11)]), start=None)
    output = rig.cli(
        "sync", "--source", "Goldsky", "--start", "2025-06-01", "--end-ts", V1_ERA + 10, "--workers", 2, "-v"
    ).output
    assert rig.fills() == as_rows(rig.world.fills[:2])
    assert ["order_filled", "2", "2"] in [line.split() for line in output.splitlines()]
    assert "DEBUG" not in output
    assert "STEP_" not in output


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        (["--start", "12/01/2026"], 1, "Write a UTC date"),
        (["--source", "etherscan"], 2, "'sqd', 'goldsky'"),
        (["--end", "2026-01-01", "--end-ts", "5"], 2, "not both"),
        ([], 1, "Check the network and POLY_SQD_URL"),
    ],
)
def test_a_mistake_gets_one_clear_message(arguments, code, advice):
    output = cli("sync", *arguments, expect=code).output
    assert output.count(advice) == 1
    assert "Traceback" not in output


def test_a_folder_that_cannot_be_written_is_named():
    assert "writable" in explain(PermissionError(errno.EACCES, "Permission denied", "/data/lake"))
    assert "/data/lake" in explain(OSError(errno.EROFS, "Read-only file system", "/data/lake"))


def test_status_shows_ranges_holes_and_counts_offline(serve):
    rig = serve(busy_world(start=V2_ERA, hours=3))
    rig.world.markets.pop()
    rig.run(source="goldsky", end=V2_ERA + HOUR).run(start=V2_ERA + 2 * HOUR, end=V2_ERA + 3 * HOUR)
    rig.sandbox.requests.clear()
    before, status = fingerprint(rig.folder), json.loads(rig.cli("status", "--json").stdout)
    assert [(each["source"], len(each["exchanges"]), each["start"]) for each in status["ranges"]] == [
        ("goldsky", 2, V2_ERA),
        ("sqd", 6, V2_ERA + 2 * HOUR),
    ]
    assert status["holes"] == [[V2_ERA, V2_ERA + 2 * HOUR]]
    assert status["cursor"] == rig.cursor()
    assert status["rows"]["trades"] == sum(each["rows"] for each in status["ranges"]) == rig.fills().total()
    assert status["unlabelled_trades"] == rig.table("trades")["market_id"].null_count() > 0
    assert status["disk_bytes"]["csv"] == sum(path.stat().st_size for path in rig.folder.rglob("*.csv"))
    assert "V1 only" in rig.cli("status").stdout
    assert (fingerprint(rig.folder), list(rig.sandbox.requests)) == (before, [])


@pytest.mark.parametrize("command", [["status"], ["sql", "select 1"], ["market", "x"], ["wallet", T], ["verify"]])
def test_an_empty_folder_gets_advice_and_stays_empty(command):
    assert "has no data yet" in cli(*command, expect=int(command != ["status"])).output
    assert not Path("data").exists()


def test_the_lake_inside_a_data_folder_is_not_taken_for_a_new_one(rig):
    before, cure = fingerprint(rig.folder), f"Name that folder: {rig.folder}."
    assert cure in rig.cli("status", "-d", rig.folder / "lake").output
    assert cure in rig.cli("sync", "-d", rig.folder / "lake", expect=1).output
    assert fingerprint(rig.folder) == before


def test_a_question_about_earlier_time_names_the_command_that_fetches_it(rig):
    asked = rig.cli("top", "trades", "--start", "2024-01-01", "--end", "2024-02-01", expect=1).output
    assert f'`poly-pipeline sync --start 2024-01-01 -d "{rig.folder}"`' in asked


def test_sql_lists_our_views_for_a_misspelt_one_and_none_of_duckdbs(rig):
    said = rig.cli("sql", "from trade", expect=1).output
    assert "trades" in said
    assert "pg_" not in said


def test_sql_gives_csv_in_a_pipe_in_utc_and_keeps_formulas_text(rig):
    query = 'select timestamp, hour(timestamp) as hour, token_id, -1 as "=x", (from markets select min(question)) q'
    query += " from trades limit 1"
    assert rig.cli("sql", query).stdout == f"timestamp,hour,token_id,'=x,q\n2025-06-01 10:00:00+00,10,{YES},-1,'=1+1\n"
    assert rig.cli("sql", "select 1 as a, 2 as a where false").stdout == "a,a\n"
    assert PNL_CAVEAT in rig.cli("sql", "from positions").stderr


def test_sql_writes_files_and_a_failed_query_leaves_them(rig):
    rig.cli("sql", "from trades", "--output", "out.parquet")
    rig.cli("sql", "select count(*) as n from trades", "--output", "out.csv")
    assert pl.read_parquet("out.parquet").equals(rig.table("trades"))
    assert "nonesuch" in rig.cli("sql", "from nonesuch", expect=1).output
    assert "Conversion" in rig.cli("sql", "select maker::int from trades", "-o", "out.csv", expect=1).output
    assert ".csv or .parquet" in rig.cli("sql", "select 1", "-o", "out.xlsx", expect=1).output
    assert Path("out.csv").read_text() == "n\n5\n"


@pytest.mark.parametrize(
    "text", ["1", "question-1", "https://polymarket.com/event/the-event/question-1?tid=5", "MAKE café"]
)
def test_a_market_is_found_and_shown_as_plain_text(rig, text):
    output = rig.cli("market", *text.split()).stdout
    assert QUESTION.replace("\x1b", " ") in output
    assert "$130.00" in output
    assert "Yes 70¢" in output


def test_market_lists_several_matches_and_explains_none(rig):
    assert "found 2 markets" in rig.cli("market", "https://polymarket.com/event/the-event").stdout
    assert "sync --market URL" in rig.cli("market", "zebra", expect=1).output
    assert "outside this folder" in rig.cli("market", "1", "--end", "2024-01-01", expect=1).output
    assert "no trade here" in rig.cli("market", "2", "--plot", "none.png", expect=1).output


def test_plots_keep_a_question_as_text(rig):
    rig.cli("market", "1", "--plot", "market.svg")
    rig.cli("wallet", T, "--plot", "wallet.svg")
    assert "make $5 or $\\frac{10?" in Path("market.svg").read_text(encoding="utf-8")
    assert "counts order-book trades" in Path("wallet.svg").read_text(encoding="utf-8")


def test_wallet_shows_pnl_with_its_limits(rig):
    buyer, seller = rig.cli("wallet", T.upper()).stdout, rig.cli("wallet", M).stdout
    assert "$70.00, of which $70.00" in buyer
    assert "counts order-book trades" in buyer
    assert "100%: 1 of 1" in buyer
    assert "0%: 0 of 1" in seller
    assert "no trades" in rig.cli("wallet", "0x" + "99" * 20, expect=1).output


def test_a_start_in_the_future_is_refused_and_not_stored(serve):
    rig = serve(world_of([order(0)]), start=None)
    assert "lies in the future" in rig.cli("sync", "--start", "2062-01-01", expect=1).output
    assert rig.lake.manifest().start is None


def test_a_folder_that_cannot_be_made_fails_before_the_source_is_asked(serve):
    rig = serve(world_of([order(0)]))
    Path("a-file").touch()
    assert "a-file" in rig.cli("sync", "-d", "a-file/data", expect=1).output
    assert not rig.sandbox.requests


def test_slips_in_a_query_or_a_path_get_a_hint(rig):
    assert "order_filled, " in rig.cli("sql", "from fills", expect=1).output
    assert "no folder nowhere" in rig.cli("market", "1", "--plot", "nowhere/a.png", expect=2).output


def test_a_market_is_found_without_its_accents(serve):
    rig = serve(world_of(swap(0), [market(1, question="Café?", slug="cafe-1"), market(2)])).run()
    assert "Café?" in rig.cli("market", "cafe").stdout


@pytest.mark.parametrize("columns", [2, 12])
def test_a_narrow_terminal_never_breaks_a_number(monkeypatch, capsys, columns):
    monkeypatch.setattr(terminal, "console", lambda: Console(width=60))
    numbers = {f"n{index}": f"${index},234,567.89" for index in range(columns)}
    terminal.show_table(["question", *numbers], [["Will it rain? " * 9, *numbers.values()]], right=numbers)
    words = capsys.readouterr().out.split()
    assert set(numbers.values()) <= set(words)
    assert words.count("rain?") == 9
