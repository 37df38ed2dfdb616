"""`sql` reads the lake and nothing else, and describes what is in it."""

import csv
import io
from pathlib import Path

import psutil
import pytest

from poly_pipeline import Reader
from poly_pipeline.answers.sql.public_views import PUBLIC
from poly_pipeline_tests.builders import swap, world_of, write
from poly_pipeline_tests.harness import fingerprint


@pytest.fixture
def rig(serve_synced):
    return serve_synced(world_of(swap(0)))


def rows(rig, *arguments):
    return list(csv.reader(io.StringIO(rig.cli("sql", *arguments).stdout)))[1:]


def test_a_query_writes_nothing_and_reads_no_other_file(rig, tmp_path):
    write(tmp_path / ".env", "POLY_SQD_TOKEN=hush-hush")
    given = write(tmp_path / "given/mine.csv", "a\n1\n")
    part, before = next(rig.folder.glob("lake/trades/*/*.parquet")), fingerprint(tmp_path)
    copying = f"WITH x AS (COPY (SELECT 1 AS a) TO '{part}' (USE_TMP_FILE false))"
    hidden = f"json_execute_serialized_sql(json_serialize_sql($${copying} FROM x$$))"
    for query in (
        f"{copying} FROM x",
        f"{copying} SELECT 1",
        f"WITH x AS (COPY trades TO '{part.parent}' (PARTITION_BY outcome, OVERWRITE)) FROM x",
        f"WITH x AS (COPY (SELECT 1) TO '{given}' (USE_TMP_FILE false)) FROM x",
        f"{copying} PIVOT trades ON outcome",
        f"PIVOT trades ON outcome IN ({copying} SELECT 'Yes')",
        f"WITH x AS (COPY trades TO '{part}' (USE_TMP_FILE false, WRITE_EMPTY_FILE false)) PIVOT trades ON outcome",
        f"EXPLAIN {copying} PIVOT trades ON outcome",
        f"/* hi */ EXPLAIN {copying} PIVOT trades ON outcome",
        f"EXPLAIN (ANALYZE) {copying} FROM x",
        f"CREATE TABLE t AS {copying} FROM x",
        f"PREPARE p AS {copying} FROM x; EXECUTE p",
        f"FROM {hidden}",
        f"CREATE VIEW v AS FROM {hidden}; FROM query_table(if(random() < 0.5, 'v', 'trades'))",
        f"FROM system.main.\"Query\" /* hi */ (if(random() < 0.5, 'SELECT 1', $q$FROM {hidden}$q$))",
        f"FROM\u200b`query` \u200b(if(random() < 0.5, 'SELECT 1', $q$FROM {hidden}$q$))",
        f"PRAGMA import_database('{part.parent}')",
        f"COPY (SELECT 1) TO '{part}'",
        f"FROM trades; /* hi */ copy trades TO '{part}' (USE_TMP_FILE false)",
        f"EXPLAIN ANALYZE COPY (SELECT 1) TO '{given}'",
        f"PREPARE save AS COPY (SELECT 1) TO '{part}'; EXECUTE save",
        f"COPY (PIVOT trades ON outcome) TO '{part}'",
        f"EXPORT DATABASE '{part.parent}'",
        f"ATTACH '{part.parent}/new.db'",
        f"FROM enable_logging(storage = 'file', storage_path = '{part.parent}')",
        "FROM read_text('.env')",
        f"FROM read_text('{given.parent}/../.env')",
        "FROM glob('*')",
        "SET enable_external_access = true; FROM read_text('.env')",
    ):
        assert "hush" not in rig.cli("sql", query, "--file", given.parent, expect=1).output, query
    assert fingerprint(tmp_path) == before


def test_file_lets_it_read_one_more_file_or_folder(rig):
    write(Path("given/mine.csv"), "a\n7\n")
    query = "SELECT a, count(*) FROM 'given/mine.csv', trades GROUP BY a"
    assert "--file" in rig.cli("sql", query, expect=1).output
    assert rows(rig, query, "--file", "given") == rows(rig, query, "--file", "given/mine.csv") == [["7", "2"]]
    assert rows(rig, "SELECT count(*) FROM 'data/lake/trades/**/*.parquet'") == [["2"]]
    assert Reader(rig.folder).connect().sql(query).fetchall() == [(7, 2)]


def test_every_view_and_column_is_described_and_no_other_is_listed(rig):
    assert sorted(rows(rig, "SHOW TABLES")) == sorted([name] for name in PUBLIC)
    views = rows(rig, "SELECT view_name, comment FROM duckdb_views() WHERE NOT internal")
    assert dict(views) == {name: table.description for name, table in PUBLIC.items()}
    query = "SELECT table_name, column_name, column_comment FROM information_schema.columns"
    described = sorted([name, each.name, each.meaning] for name, table in PUBLIC.items() for each in table.columns)
    assert sorted(rows(rig, query)) == described
    assert sorted(map(list, Reader(rig.folder).connect().sql(query).fetchall())) == described


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) AS activity FROM trades",
        "SELECT count(*) FROM trades JOIN markets USING (market_id) WHERE question NOT ILIKE '%transfers%' -- splits",
        'WITH balances AS (FROM main."Trades") SELECT count(*) FROM balances',
        "CREATE TABLE activity AS FROM query_table('trades'); SELECT count(*) AS copy FROM activity",
        "PIVOT (SELECT outcome FROM trades) ON outcome",
        "PREPARE counted AS SELECT count(*) AS query FROM trades; EXECUTE counted",
        "SET VARIABLE n = (SELECT count(*) FROM trades); CREATE MACRO n() AS getvariable('n'); SELECT n()",
    ],
)
def test_only_the_tables_that_a_query_reads_count(rig, query):
    assert rows(rig, query) == [["2"]]
    assert "needs the ledger" in rig.cli("sql", f"{query}\n; FROM transfers", expect=1).output


def test_a_plan_and_a_tables_columns_can_be_shown_and_a_files_values_pivoted(rig):
    assert "physical_plan" in rig.cli("sql", "EXPLAIN FROM trades").stdout
    assert "analyzed_plan" in rig.cli("sql", "EXPLAIN ANALYZE PIVOT trades ON outcome").stdout
    assert rows(rig, "PRAGMA table_info('trades')")[0][1] == rows(rig, "DESCRIBE trades")[0][0] == "timestamp"
    write(Path("mine.csv"), "a\nx\nx\n")
    assert "CREATE TABLE" in rig.cli("sql", "PIVOT 'mine.csv' ON a", "--file", "mine.csv", expect=1).output
    assert rows(rig, "CREATE TABLE t AS FROM 'mine.csv'; PIVOT t ON a", "--file", "mine.csv") == [["2"]]


def test_poly_memory_is_what_a_query_may_use(rig):
    def limit(**settings):
        query = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
        return int(rig.cli("sql", query, **settings).stdout.split()[-1])

    assert limit(memory="2GiB") == 2**31
    assert 0 < limit() <= psutil.virtual_memory().total / 3.9
    assert "POLY_MEMORY is wrong" in rig.cli("sql", "SELECT 1", memory="4", expect=1).output
