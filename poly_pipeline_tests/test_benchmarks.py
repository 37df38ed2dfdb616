"""The benchmarks' made-up chain is one that the real steps can read, so their figures are of real work."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks import data, folders, logs, replies
from benchmarks.server import serving
from poly_pipeline.model import catalog
from poly_pipeline.model.events.decoding import decode
from poly_pipeline.pipeline.run.run import open_run
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.settings import load_settings


@pytest.fixture(scope="module", autouse=True)
def few_markets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data, "TRADED_MARKETS", 200)
        yield


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", ["sqd", "rpc", "hypersync"])
def test_each_source_serves_the_made_up_fills(source, tmp_path, monkeypatch):
    with serving(replies.busy_chain(source, 30)) as services:
        for name, value in services.env(source=source, start=data.DAY_ONE, csv=False).items():
            monkeypatch.setenv(name, value)
        run_steps(open_run(load_settings(data_dir=tmp_path), ["order_filled"]))
    assert_frame_equal(pl.read_parquet(folders.parts_of(tmp_path, "order_filled")), data.fills(data.FIRST_BLOCK, 30))
    with pytest.raises(SystemExit, match="2,100 rows of order_filled"):
        folders.expect_rows(tmp_path, "order_filled", 2_101)


def test_a_reply_stops_at_the_last_block_that_fits():
    prepared = replies.Prepared(blocks=[5, 6, 9], counts=[replies.MOST_LOGS - 1, 1, 1])
    assert prepared.reply(0, 20) == (slice(0, 2), 6)
    assert prepared.reply(7, 20) == (slice(2, 3), 20)


def test_the_ledgers_logs_decode_and_have_the_chains_mix():
    fills = data.fills(data.FIRST_BLOCK, 100)
    mixed = logs.logs_of(fills, ledger=True)
    found = {event.name: each for event, each in decode(mixed, catalog.EVENTS).items()}
    assert not any(each.odd_logs for each in found.values())
    a_fill = {name: each.rows.n_unique(["block_number", "log_index"]) / fills.height for name, each in found.items()}
    wanted = {"order_filled": 1, "transfers": 2, "splits": 0.3, "merges": 0.07, "redemptions": 0.28}
    assert {name: a_fill[name] for name in wanted} == pytest.approx(wanted, abs=0.03)
    assert sum(a_fill.values()) == pytest.approx(mixed.height / fills.height)


def test_a_folder_with_the_ledger_stores_its_logs(tmp_path):
    folders.store(folder := folders.new_folder(tmp_path / "data", ledger=True), data.FIRST_BLOCK, 10)
    assert folders.rows_of(folder, "transfers") > folders.rows_of(folder, "order_filled") == 700
