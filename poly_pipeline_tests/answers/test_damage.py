"""Every way of answering notices a damaged file, and none shows a traceback."""

import shutil

import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.answers.sql.database import Database
from poly_pipeline.base.spans import DAY
from poly_pipeline.store import parquet, sound_files, soundness
from poly_pipeline_tests.builders import busy_world, swap, world_of
from poly_pipeline_tests.pipeline.ingest.test_disturbed import flip

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_flipped_bit_in_a_page_is_named_by_every_answer_that_rests_on_it(serve):
    rig = serve(busy_world(hours=30, matches=60, ledger=True), ledger=True).run()
    for table, query in (("balance_changes", "FROM balances"), ("resolutions", "FROM markets")):
        stored = rig.stored(table)
        path = stored.path(next(part.name for part in stored.parts() if part.rows))
        flip(path, 40)
        for command in (["top", "wallets", "--start", rig.world.start + 60], ["sql", query]):
            assert f"{path} is damaged" in rig.cli(*command, expect=1).output
        reader = Reader(rig.folder)
        for answer in (reader.pnl, reader.positions, reader.connect, lambda name=table: Reader(rig.folder).table(name)):
            with pytest.raises(PipelineError, match=path.name):
                answer()
        flip(path, 40)


def test_a_file_is_checked_again_only_once_it_has_changed_or_a_month_has_passed(serve, monkeypatch, time_machine):
    rig, checked, check = serve(world_of([*swap(0), *swap(DAY)])).run(), [], parquet.check
    monkeypatch.setattr(soundness, "WORTH_REMEMBERING", 1)
    monkeypatch.setattr(parquet, "check", lambda path: checked.append(path) or check(path))
    first, second = sorted(rig.folder.glob("lake/order_filled/*/*.parquet"))
    for _ in range(2):
        sound_files.forget_all()
        Reader(rig.folder).table("order_filled")
    assert checked == [first, second]
    flip(second, 40)
    with pytest.raises(PipelineError, match=second.name):
        Reader(rig.folder).table("order_filled")
    flip(second, 40)
    time_machine.move_to(first.stat().st_mtime + 31 * DAY)
    Reader(rig.folder).table("order_filled")
    assert (set(checked[2:-2]), checked[-2:]) == ({second}, [first, second])


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    "command", [["top", "wallets", "--basis", "new_trades"], ["sql", "SELECT count(*) FROM positions"]]
)
def test_a_day_that_is_dropped_during_a_query(serve, monkeypatch, command):
    rig, define = serve(world_of([*swap(0), *swap(DAY), *swap(3 * DAY)])).run(), Database.define
    dropping = [rig.new_run(keep="1d")]

    def define_and_drop(tables, query):
        define(tables, query)
        if dropping and query in ("FROM _token_facts", "positions"):
            rig.steps_of(dropping.pop())

    monkeypatch.setattr(Database, "define", define_and_drop)
    assert rig.cli(*command).stdout == rig.cli(*command).stdout
    assert not dropping


def test_absurd_sizes_get_the_answer_or_a_refusal(serve):
    rig = serve(world_of(swap(0))).run()
    for kind in ("markets", "wallets", "trades"):
        assert rig.cli("top", kind, "-n", 10**20).stdout == rig.cli("top", kind).stdout
    rig.cli("wallet", rig.world.fills[0].maker, "--top", 10**20)
    for interval in ("9999999999w", "999999w"):
        with pytest.raises(PipelineError, match="too long"):
            Reader(rig.folder).prices("1", interval=interval)
    assert len(Reader(rig.folder).prices("1", interval="5000w", fill=True)) == 1


def test_a_folder_with_no_fills_has_no_positions(serve):
    rig = serve(world_of(swap(0))).run()
    for table in ("order_filled", "trades", "wallet_flows"):
        shutil.rmtree(rig.stored(table).folder)
    for call in (Reader(rig.folder).positions, Reader(rig.folder).pnl):
        with pytest.raises(PipelineError, match=r"has no .* yet.*sync"):
            call()
