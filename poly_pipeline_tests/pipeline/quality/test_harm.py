"""Repair cannot destroy, stray files cannot double, and state can be lost."""

import io
import json
import os
import re
import shutil
import tarfile
import tempfile
from collections import defaultdict

import polars as pl
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.catalog import STORED
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.pipeline.derive import building
from poly_pipeline.pipeline.quality.checks import no_hole
from poly_pipeline.sandbox.wire import Response
from poly_pipeline.store import parts, table
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, T, busy_world, csv_text, market, order, swap, world_of, write
from poly_pipeline_tests.harness import as_rows, fingerprint
from poly_pipeline_tests.pipeline.imports.test_adoption import MARKETS, cut_inside_a_second
from poly_pipeline_tests.release.test_format_1 import released


@pytest.mark.slow
def test_a_node_that_answers_nothing_may_not_repair_without_force(serve):
    rig = serve(busy_world()).run()
    before, fills = rig.contents(), list(rig.world.fills)
    rig.world.fills.clear()
    assert "--force" in rig.cli("verify", "--repair", "--against", "rpc", expect=1).stdout
    rig.world.fills[:] = fills[1:]
    assert "--force" in rig.cli("verify", "--repair", "--against", "rpc", expect=1).stdout
    assert rig.contents() == before

    rig.cli("verify", "--repair", "--force", "--against", "rpc")
    rig.assert_holds(fills[1:])
    (kept,) = rig.lake.backups.rglob("replaced-rows-*.parquet")
    assert pl.read_parquet(kept)["order_hash"].to_list() == [fills[0].order_hash]


def test_verifying_all_means_all_that_is_held(serve):
    rig = serve(busy_world(hours=4)).run(start=V1_ERA + HOUR, end=V1_ERA + 2 * HOUR)
    before = rig.fills()
    assert "Compared 60 min" in rig.cli("verify", "--start", "all", "--repair").stdout
    assert rig.fills() == before


def test_what_is_written_again_is_no_longer_verified(serve):
    rig = serve(busy_world(start=V2_ERA), source="goldsky").run(end=V2_ERA + HOUR)
    rig.cli("verify")
    assert rig.status()["verified"]["goldsky"]
    assert rig.run(source="sqd", end=V2_ERA + HOUR).status()["verified"] == {"goldsky": []}


def test_a_replacement_that_was_killed_is_finished_without_a_source(serve, monkeypatch):
    rig = serve(busy_world(start=V2_ERA), source="goldsky", workers=1).run()

    def die(source, target, move=table.files.move):
        if target.suffix == ".parquet" and target.parts[-3] == "order_filled":
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(table.files, "move", die)
        rig.fetch(source="sqd")
    assert not rig.fills()
    rig.steps("trades")
    assert rig.fills() == as_rows(rig.world.fills)


@pytest.mark.alike_cases
@pytest.mark.parametrize("name", ["order_filled", "trades", "markets", "wallet_flows", "daily_close"])
def test_a_sync_clients_copy_is_never_counted_and_is_set_aside(serve_synced, caplog, name):
    rig = serve_synced(busy_world())
    before, answers = rig.contents(), (Reader(rig.folder).positions(), rig.sql(f"SELECT count(*) FROM {name}"))
    original = next((rig.folder / "lake" / name).rglob("*.parquet"))
    copy = shutil.copy(original, original.with_name(f"{original.stem} (1).parquet"))
    assert Reader(rig.folder).positions().equals(answers[0])
    assert rig.sql(f"SELECT count(*) FROM {name}") == answers[1]
    assert copy.name in rig.cli("status").stdout
    assert rig.run().contents() == before
    assert copy.name in caplog.text
    assert not copy.exists()


def test_what_macos_leaves_is_ignored(serve_synced, tmp_path):
    rig = serve_synced(world_of(swap(0)))
    (rig.lake.state / "import").mkdir()
    for folder in [path for path in rig.folder.rglob("*") if path.is_dir()]:
        for name in (".DS_Store", *(f"._{path.name}" for path in folder.glob("*.parquet"))):
            write(folder / name, b"\0\5\26\7")
    assert rig.cli("sql", "SELECT count(*) FROM positions").stdout.split()[-1] == "2"
    rig.cli("wallet", T)
    rig.cli("import", write(tmp_path / "fills.csv", csv_text(rig.world.fills)))
    rig.run().cli("verify", "--offline")


@pytest.mark.parametrize("completed_by", ["the whole file", "a run"])
def test_a_file_that_begins_inside_a_second_loses_nothing(serve, tmp_path, completed_by):
    rig = serve(busy_world(), start=None)
    fills = rig.world.fills
    cut = cut_inside_a_second(fills)
    rig.cli("import", write(tmp_path / "later.csv", csv_text(fills[cut:])))
    if completed_by == "a run":
        rig.run().assert_holds([fill for fill in fills if fill.second >= fills[cut].second])
    else:
        rig.cli("import", write(tmp_path / "whole.csv", csv_text(fills)))
        assert rig.fills() == as_rows(fills)


def raise_the_end(path):
    content = path.read_bytes()
    place = content.index(b'"end": ') + len(b'"end": 177500')
    path.write_bytes(content[:place] + bytes([content[place] + 1]) + content[place + 1 :])


def test_a_flipped_bit_in_a_footer_is_found_and_the_range_fetched_again(serve):
    rig = serve(busy_world()).run(end=V1_ERA + HOUR)
    raise_the_end(part := next(rig.folder.glob("lake/order_filled/*/*.parquet")))
    assert part.name in rig.cli("verify", "--offline", expect=1).stdout
    rig.run().assert_holds(rig.world.fills)


def test_also_in_a_footer_that_the_release_wrote(serve, tmp_path):
    rig, _ = released(serve, tmp_path, "chain")
    raise_the_end(part := max(rig.folder.glob("lake/order_filled/*/*.parquet")))
    assert part.name in rig.cli("verify", "--offline", expect=1).stdout
    rig.run(start=rig.world.start).assert_holds(rig.world.fills)


@pytest.mark.very_slow
@pytest.mark.parametrize("harm", ["deleted", "zeroed"])
def test_every_kind_of_state_file_can_be_lost(serve, monkeypatch, harm):
    monkeypatch.setattr(parts, "MOST_ROWS", 30)
    rig = serve(busy_world(matches=20, markets=3), workers=1)
    late = rig.world.markets.pop(1)
    rig.run(end=V1_ERA + HOUR).cli("verify")
    rig.world.markets.append(late)
    rig.world.markets[0] = rig.world.markets[0] | {"outcomes": '["Up", "Down"]'}
    rig.sandbox.gamma.unlisted = {late["id"]}
    wallet, fresh = rig.world.fills[0].maker, rig.beside("fresh").run()
    kinds = defaultdict(list)
    for path in (path for path in rig.lake.state.rglob("*.*") if path.suffix != ".lock"):
        top = path.relative_to(rig.lake.state).parts[0]
        kinds[re.sub("|".join(table.name for table in STORED if table.name != "markets"), "", top)].append(path)
    for number, paths in enumerate(kinds.values()):
        copy = rig.beside(f"copy {number}")
        shutil.copytree(rig.folder, copy.folder)
        for path in (copy.folder / each.relative_to(rig.folder) for each in paths):
            path.unlink() if harm == "deleted" else path.write_bytes(bytes(path.stat().st_size))
        assert len(Reader(copy.folder).trades(wallet=wallet)) == rig.table("trades").filter(maker=wallet).height
        copy.run().assert_same_as(fresh)
    assert len(kinds) > 8


def test_a_market_that_is_renamed_and_named_back_during_a_run_ends_with_its_name(serve, monkeypatch):
    rig, build = serve(world_of([order(0), order(50)])).run(end=V1_ERA + 10), building.Builder.build

    def named(*outcomes):
        rig.world.markets[0] = market(1, outcomes=json.dumps(outcomes))
        rig.steps("markets")

    def meanwhile(builder, *files):
        named("Otters", "Herons")
        built = build(builder, *files)
        named("Yes", "No")
        return built

    with monkeypatch.context() as patch:
        patch.setattr(building.Builder, "build", meanwhile)
        rig.steps("order_filled", "trades")
    assert rig.table("trades")["outcome"].to_list() == ["Yes", "Otters"]
    assert rig.run().table("trades")["outcome"].to_list() == ["Yes", "Yes"]


def test_offline_checks_labels(serve):
    rig = serve(world_of(swap(0), [market(1), market(2)])).run()
    rig.rewrite("trades", lambda rows: rows.with_columns(market_id=pl.lit("2")))
    assert "does not match" in rig.cli("verify", "--offline", expect=1).stdout
    assert rig.run().table("trades")["market_id"].to_list() == ["1", "1"]


@pytest.mark.alike_cases
@pytest.mark.parametrize("with_state", [True, False])
def test_the_start_stays_when_the_manifest_is_deleted(serve, with_state):
    rig = serve(busy_world(hours=4)).run(start=V1_ERA + 3 * HOUR).run(start=V1_ERA, end=V1_ERA + 600)
    before = rig.contents()
    rig.lake.manifest_file.unlink()
    None if with_state else shutil.rmtree(rig.lake.state)
    assert rig.run(start=None).contents() == before
    assert rig.lake.manifest().start == V1_ERA + 3 * HOUR


def test_an_interrupted_window_is_warned_of_until_it_is_finished(serve):
    rig, window = serve(busy_world(hours=4)).run(start=V1_ERA + 3 * HOUR), {"start": V1_ERA, "end": V1_ERA + HOUR}
    rig.sandbox.intercept = lambda request, answer: Response(503) if "timestamps" in request.route else answer(request)
    with pytest.raises(PipelineError):
        rig.run(**window)
    rig.sandbox.intercept = lambda request, answer: answer(request)
    finding = no_hole(FILLS, rig.run(start=None).new_run())
    assert f"sync --start {V1_ERA} --end {V1_ERA + HOUR}" in finding.message
    assert not finding.passed
    assert no_hole(FILLS, rig.run(**window).new_run()).passed


def test_a_tar_archive_of_a_poly_data_folder_brings_fills_and_markets(serve, tmp_path):
    rig, path = serve(busy_world(), start=None), tmp_path / "archive.tar.xz"
    with tarfile.open(path, "w:xz") as archive:
        for name, text in (
            ("poly_data/markets.csv", MARKETS),
            ("poly_data/goldsky/orderFilled.csv", csv_text(rig.world.fills)),
        ):
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    assert "cut short" in rig.cli("import", write(tmp_path / "cut.tar.xz", path.read_bytes()[:-500]), expect=1).output
    assert not rig.folder.exists()
    rig.cli("import", path)
    assert rig.fills() == as_rows(rig.world.fills)
    assert rig.table("markets")["market_id"].to_list() == ["12"]


def test_adoption_names_what_it_does_not_keep_of_markets_csv(serve, caplog):
    rig, header = serve(busy_world(), start=None), MARKETS.partition("\r")[0]
    rows = [
        ',1,Q?,Yes,No,False,q,11,12,0xa,"12,5",t,2098-01-01 00:00:00+00,mine',
        ',2,R?,Yes,No,False,r,13,14,0xb,"1,234",t,,',
    ]
    write(rig.markets_csv, "\n".join([f"{header},my notes", *rows]))
    stored = rig.fetch().table("markets").sort("market_id")
    assert stored.select("volume", "closed").rows() == [(12.5, False), (None, False)]
    assert "not kept: my notes" in caplog.text
    assert "line 3: volume is '1,234'" in caplog.text


def test_offline_takes_a_window_and_a_table(serve):
    rig = serve(world_of([order(0), order(DAY)])).run()
    rig.rewrite("trades", lambda rows: rows.with_columns(price=0.1))
    rig.cli("verify", "--offline", "--start", V1_ERA + DAY)
    rig.cli("verify", "--offline", "--table", "order_filled")
    rig.cli("verify", "--offline", "--end", "2025-06-02", "--table", "trades", expect=1)


def test_offline_works_on_a_read_only_folder(serve_synced, monkeypatch):
    rig = serve_synced(busy_world())
    shutil.rmtree(rig.lake.state)

    def refuse(**_):
        raise OSError(30, os.strerror(30))

    # Permissions do not bind root, as whom CI runs.
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    rig.cli("verify", "--offline")
    part = next(rig.folder.glob("lake/trades/*/*.parquet"))
    part.write_bytes(part.read_bytes()[:99])
    before = fingerprint(rig.folder)
    assert "read-only" in rig.cli("verify", "--offline", expect=1).stdout
    assert fingerprint(rig.folder) == before


def test_a_replacement_that_stopped_after_its_journal_is_finished_without_a_source(serve, monkeypatch):
    rig = serve(busy_world(matches=30), end=V1_ERA + 3 * HOUR, csv=False)
    late = rig.world.fills.pop(10)
    rig.fetch().world.fills.insert(10, late)
    with monkeypatch.context() as patch:
        patch.setattr("poly_pipeline.store.table.Transaction._follow_journal", lambda _: os.close(-1))
        rig.cli("verify", "--repair", "--table", "order_filled", expect=1)
    assert rig.fills().total() == len(rig.world.fills) - 1
    with rig.stored("order_filled").transaction():
        assert rig.fills().total() == len(rig.world.fills)
