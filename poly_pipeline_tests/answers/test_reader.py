import subprocess
import sys
from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.answers.sql.view_schemas import MARKETS_VIEW, VIEWS
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.catalog import STORED
from poly_pipeline_tests.builders import V1_ERA, YES, M, T, market, order, swap, world_of


@pytest.fixture
def rig(serve_synced):
    orders = [*swap(0), *swap(90, usd=70), *swap(HOUR, usd=50), order(DAY, token=YES + 2), *swap(2 * DAY, usd=80)]
    return serve_synced(world_of(orders, [market(1), market(2)]))


def test_a_market_is_named_by_id_slug_or_condition_and_a_wallet_in_any_case(rig):
    reader = Reader(rig.folder)
    for name in (1, "1", "question-1", market(1)["conditionId"].upper(), ["1", "question-1"]):
        assert (len(reader.trades(name)), len(reader.fills(name)), len(reader.markets(name))) == (8, 8, 1)
    assert set(reader.fills(wallet="0x" + T[2:].upper())["maker"]) == {T}
    assert len(reader.trades(["1", "2"], wallet=[M])) == 5


def test_ids_are_text_and_times_utc(rig):
    trades = Reader(rig.folder).trades(columns=["timestamp", "token_id", "block_number"])
    assert trades.iloc[0].to_list() == [pd.Timestamp(V1_ERA, unit="s", tz="UTC"), str(YES), 1000]
    assert str(trades["timestamp"].dt.tz) == "UTC"


def test_a_window_includes_its_start_not_its_end_and_opens_only_its_parts(rig):
    last = sorted(rig.folder.glob("lake/trades/*/*.parquet"))[-1]
    content = last.read_bytes()
    last.write_bytes(content[:8] + bytes(600) + content[608:])
    reader = Reader(rig.folder)
    assert len(reader.trades(start=V1_ERA + 90, end="2025-06-01T11:00Z")) == 2
    assert len(reader.trades(start=datetime.fromisoformat("2025-06-01T13:00+02:00"), end=date(2025, 6, 3))) == 3
    assert reader.volume(start="2025-06-02", end="2025-06-03")["market_id"].to_list() == ["2"]
    assert reader.positions(wallet=T, end="2025-06-02")["bought_usd"].to_list() == [180]


def test_candles_resample_to_any_interval(rig):
    reader, columns = Reader(rig.folder), ["open", "high", "low", "close", "vwap", "shares", "fills"]
    assert reader.candles(1, interval="15min")[columns].iloc[0].to_list() == [0.6, 0.7, 0.6, 0.7, 0.65, 200, 2]
    assert reader.candles(1, interval="1D")[columns].iloc[0].to_list() == [0.6, 0.7, 0.5, 0.5, 0.6, 300, 3]
    with pytest.raises(PipelineError, match="whole seconds"):
        reader.candles(1, interval="0.5s")


def test_a_result_too_big_for_memory_is_refused_with_advice(rig):
    reader = Reader(rig.folder, max_bytes=2000)
    with pytest.raises(PipelineError, match=r"9 rows of trades.*Reader.connect"):
        reader.trades()
    assert len(reader.trades(2)) == 1


def test_mistakes_get_helpful_messages(rig, tmp_path):
    reader = Reader(rig.folder)
    for call, advice in [
        (lambda: Reader(tmp_path / "nothing"), "has no data yet"),
        (lambda: reader.trades("no-such-market"), "sync --market no-such-market"),
        (lambda: reader.trades(wallet="0x12' or 1=1"), "not a wallet address"),
        (lambda: reader.trades(start="2024-01-01", end="2024-02-01"), "outside this folder.*2025-06-01"),
        (lambda: reader.trades(columns=["size"]), "no column 'size'"),
        (lambda: reader.trades(role="both"), "`role` is"),
        (lambda: reader.pnl(basis="all"), "`basis` is"),
    ]:
        with pytest.raises(PipelineError, match=advice):
            call()


@pytest.mark.alike_cases
@pytest.mark.parametrize("filled", [True, False])
def test_every_view_has_its_documented_columns(serve, filled):
    rig = serve(world_of(swap(0)))
    connection = Reader((rig.run() if filled else rig.fetch()).folder).connect()
    for table in {each.name: each for each in (*STORED, MARKETS_VIEW, *VIEWS)}.values():
        added = {"complete": pl.Boolean} if table in STORED and "date" in table.schema else {}
        assert connection.sql(f"FROM {table.name} LIMIT 0").pl().schema == {**table.schema, **added}


def test_pandas_alone_reads_each_table_as_a_folder(rig):
    for name in ("markets", "order_filled", "trades", "candles", "daily_close", "daily_volume", "wallet_flows"):
        assert len(pd.read_parquet(rig.folder / "lake" / name)) == rig.table(name).height > 0


def test_reading_loads_no_dagster(rig):
    script = "import sys, poly_pipeline as p; print(len(p.Reader().positions()), 'dagster' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], env=rig.env(), capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["3", "False"]
