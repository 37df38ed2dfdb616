import logging
import re
import time

import pytest

from poly_pipeline.base import progress
from poly_pipeline.base.spans import DAY
from poly_pipeline.cli import dry_run
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.pipeline.ingest import fetch
from poly_pipeline.pipeline.ingest.dry_run import dry_run as plan_only
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline.settings import load_settings
from poly_pipeline_tests.builders import busy_world


@pytest.fixture
def unthrottled(monkeypatch):
    """A plan is reckoned at the rate limit, but its samples need not wait for that."""
    monkeypatch.setattr("poly_pipeline.sources.http.request_budget", lambda *_: lambda: True)


def test_all_history_is_estimated_within_a_factor_of_three_and_doctor_agrees(serve, unthrottled):
    rig = serve(
        busy_world(start=int(time.time()) - 7 * DAY, hours=7 * 24 - 1, matches=3_000), CHUNKS, start="all", workers=64
    )
    run = rig.new_run(max_rps=20)  # with so many workers, the rate decides and this machine's speed does not
    size, replies = plan_only(run.settings).size(), rig.world.head / 2_500  # its chunks hold 2,400 and 2,900 blocks
    assert 1 / 3 < size.rows / len(rig.world.fills) < 3
    assert 1 / 3 < size.seconds / (replies / 20) < 3
    said = rig.cli("doctor", max_rps=20).stdout
    assert "covers 2,900 blocks" in said
    assert 1 / 3 < 60 * int(re.search(r"all history takes about (\d+) min", said)[1]) / size.seconds < 3


def test_a_plan_of_over_an_hour_is_asked_about_and_one_that_an_archive_covers_names_its_import(
    serve, unthrottled, monkeypatch
):
    rig, asked = serve(busy_world(hours=1), CHUNKS, start="2024-01-05", max_rps=20), []
    monkeypatch.setattr("click.confirm", lambda *_, abort: asked.append(abort))
    monkeypatch.setattr(dry_run, "ASK_LONGER_THAN", 60)
    monkeypatch.setattr(dry_run, "SLOW_PLAN", 60)
    with rig.applied():
        dry_run.confirm_large_changes(load_settings())
    assert asked == [True]
    said = rig.cli("sync", "--dry-run").stdout
    assert "import hf://datasets/TimeSeventeen/Polymarket-v1 --start 2024-01-05 --end 2025-06-02" in said
    assert "Polymarket-v2" not in said
    assert "hf://" not in rig.cli("sync", "--dry-run", "--ledger").stdout


def test_a_long_fetch_shows_its_position_and_the_time_left_and_names_the_archive(serve, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LINE_EVERY", 0)
    monkeypatch.setattr(fetch, "SLOW_PLAN", 0)
    rig = serve(busy_world(hours=40, matches=20), CHUNKS)
    rig.sandbox.latency = 0.02
    with caplog.at_level(logging.INFO, "poly_pipeline"):
        rig.fetch()
    assert re.search(r"Fetching fills: at 2025-06-0\d \d\d:\d\d UTC, \d+ rows, about \d+ s left", caplog.text)
    assert caplog.text.count("import hf://") == 1


def test_the_work_on_each_empty_reply_counts_where_no_rate_limit_sets_the_pace(serve, monkeypatch):
    """A reply is made to take 50 ms to decode, so that this machine's speed can only add to the figure."""
    decode = Selection.decode
    monkeypatch.setattr(Selection, "decode", lambda *given: time.sleep(0.05) or decode(*given))
    rig = serve(busy_world(matches=5), CHUNKS, ledger=True, workers=64)
    size = plan_only(rig.new_run(start=rig.world.start - 700 * DAY).settings).size()
    assert size.seconds > 0.05 * 700 * DAY / 2 / 2_900
