import json
import shutil
import tarfile
from dataclasses import replace

import pytest

from poly_pipeline.base.spans import Span
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.focus import Focus, FocusMarket
from poly_pipeline.pipeline.poly_data.cursor import csv_range
from poly_pipeline.pipeline.poly_data.folder import FILLS_FILE, FOCUS_FILE
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.manifest import Manifest
from poly_pipeline.store.parts import Part
from poly_pipeline_tests.builders import V1_ERA, M, T, busy_world, csv_text, order, placed, swap, world_of, write
from poly_pipeline_tests.harness import as_rows, cli, fingerprint, read_table, stored_fills
from poly_pipeline_tests.pipeline.imports.archive_files import write_archive
from poly_pipeline_tests.recorded import EXPECTED, recorded_world

OTHER, THIRD = "0x" + "11" * 20, "0x" + "22" * 20


def match(second, seller, buyer):
    fills = [order(second, seller, "SELL", taker=buyer), order(second, buyer, "BUY", taker=None)]
    return [replace(fill, transaction_hash="0x" + f"{second:04d}{seller[2:]}".zfill(64)) for fill in fills]


MATCHES = placed([*match(0, M, T), *match(5, OTHER, THIRD), *match(5, M, T), *match(9, OTHER, T), *match(20, M, T)])
OF_M = [*MATCHES[:2], *MATCHES[4:6], *MATCHES[8:]]


def test_a_wallet_gets_its_whole_matches_from_an_archive_and_then_another_s(tmp_path, monkeypatch):
    monkeypatch.setenv("POLY_LEDGER", "false")
    file = write_archive(tmp_path / "a.parquet", MATCHES)
    for wallet, fills in ((M, OF_M), (THIRD, [*MATCHES[:6], *MATCHES[8:]])):
        cli("import", file, "--wallet", wallet)
        rows = read_table(tmp_path / "data", "order_filled")
        assert rows["log_index"].to_list() == [fill.log_index for fill in fills]
        assert rows["transaction_hash"].null_count() == len(fills)
        assert Coverage(Lake(tmp_path / "data")).holes(FILLS, [Span(V1_ERA, V1_ERA + 20)]) == []


def test_with_the_ledger_a_wallet_s_imported_fills_are_fetched_again(serve, tmp_path):
    rig = serve(world_of(MATCHES), start=None)
    rig.cli("import", write_archive(tmp_path / "a.parquet", rig.world.fills), "--wallet", M)
    assert rig.fetch().fills() == as_rows(OF_M)


@pytest.mark.parametrize("how", ["file", "folder", "tar", "adoption"])
def test_a_focused_csv_file_never_passes_for_a_whole_range(serve_synced, tmp_path, how):
    rig = serve_synced(world_of(MATCHES), {"focus_wallets": M}, ledger=False)
    given = shutil.copytree(rig.folder, tmp_path / "given", ignore=shutil.ignore_patterns("lake"))
    with tarfile.open(tmp_path / "given.tar.gz", "w:gz") as archive:
        archive.add(given, "given")
    path = {"folder": given, "tar": tmp_path / "given.tar.gz"}.get(how, given / FILLS_FILE)
    copy = rig.beside("given" if how == "adoption" else "copy")
    copy.cli("import", path)
    assert copy.fills() == as_rows(OF_M)
    assert copy.lake.manifest().focus.wallets == (M,)
    assert {part.focus for part in copy.stored("order_filled").parts()} == {f"wallet:{M}"}

    whole = rig.beside("whole")
    whole.cli("import", write(tmp_path / "all.csv", csv_text(placed(swap(-99) + swap(-90)))))
    assert f"holds only wallet {M}" in whole.cli("import", path, expect=1).output


def test_the_focus_file_widens_only_with_the_csv_file(serve_synced):
    rig = serve_synced(world_of(MATCHES), {"focus_wallets": M}, ledger=False)
    for csv, wallets in ((False, [M]), (True, [M, THIRD])):
        rig.run(focus_wallets=THIRD, csv=csv)
        assert json.loads((rig.folder / FOCUS_FILE).read_text())["wallets"] == wallets
    shutil.rmtree(rig.lake.state)
    rig.lake.manifest_file.unlink()
    assert set(rig.run().lake.manifest().focus.wallets) == {M, THIRD}


def test_a_damaged_focus_file_is_refused(tmp_path):
    write(tmp_path / "given" / FOCUS_FILE, '{"wallets": ["0x')
    file = write(tmp_path / "given" / FILLS_FILE, csv_text(MATCHES))
    assert "focus.json is damaged" in cli("import", file, expect=1).output
    assert not stored_fills(tmp_path / "data")


def test_a_csv_file_is_cut_to_the_focus_and_the_window(tmp_path):
    file = write(tmp_path / "all.csv", csv_text(MATCHES))
    cli("import", file, "--wallet", M, "--start", V1_ERA + 1, "--end", V1_ERA + 15)
    assert stored_fills(tmp_path / "data") == as_rows(MATCHES[4:6])
    cli("import", file)
    assert stored_fills(tmp_path / "data") == as_rows(OF_M)


@pytest.mark.parametrize(
    ("held", "described"),
    [
        ({(100, 200): "a"}, (100, 200)),
        ({(100, 200): "a", (500, 550): "ab"}, (100, 550)),
        ({(100, 150): "a", (500, 550): "ab"}, (100, 150)),
        ({(100, 200): "a", (450, 550): "a"}, (100, 450)),
    ],
)
def test_the_cursor_passes_idle_time_and_no_hole(held, described):
    markets = {"a": FocusMarket("1", Span(100, 200)), "b": FocusMarket("2", Span(500, 600))}
    parts = [
        Part("", 1, *span, contracts=["v1_ctf"], focus=",".join(Focus(markets=tuple(map(markets.get, who))).members))
        for span, who in held.items()
    ]
    manifest = Manifest(start=100, csv_start=100, exchanges=("v1_ctf",), focus=Focus(markets=tuple(markets.values())))
    assert csv_range(manifest, parts).span == described


def test_a_wallet_that_used_a_pool_is_exact_at_once_from_another_folder(serve):
    full = serve(recorded_world(), ledger=True).run()
    wallet = full.table("activity").filter(kind="pool trade")["wallet"][0]
    given = full.beside("given", ledger=None, start=None)
    given.cli("import", full.folder, "--wallet", wallet)
    ours, theirs = (rig.table("activity").filter(wallet=wallet) for rig in (given, full))
    assert ours.equals(theirs)
    assert round(ours["cash_usd"].sum() * 1e6) == EXPECTED["days"][-1]["cash"][wallet]


@pytest.mark.very_slow
def test_a_full_folder_gives_a_copy_an_event_or_a_wallet_with_no_network(serve, monkeypatch):
    full = serve(busy_world(matches=60, ledger=True), ledger=True).run()
    wallet, event = full.world.fills[0].maker, "ruritania-presidential-election"
    asked = {"copy": {}, "event": {"focus_events": event}, "wallet": {"focus_wallets": wallet}}
    before, facts = fingerprint(full.folder), [each.name for each in EVENTS if each.fact]
    for name, focus in asked.items():
        requests = len(full.sandbox.requests)
        given = full.beside(name, ledger=None)
        given.cli("import", full.folder, **focus)
        assert len(full.sandbox.requests) == requests
        fetched = full.beside(f"fetched {name}").run(**focus) if focus else full
        for table in (*(each.name for each in EVENTS), "trades", "activity"):
            ours, theirs = given.table(table), fetched.table(table)
            # A sync looks up only the facts that it cannot work out.
            if name == "wallet" and table in facts:
                ours = ours.join(theirs, on=["block_number", "log_index"], how="semi", maintain_order="left")
            assert ours.equals(theirs), (name, table)
        assert given.fills_csv.read_bytes() == fetched.fills_csv.read_bytes()
        assert 0 < given.table("trades").height <= full.table("trades").height - bool(focus)
    assert fingerprint(full.folder) == before

    given = full.beside("event")
    other = full.table("markets").filter(event_slug=full.table("markets")["event_slug"][0])["market_id"][0]
    given.cli("import", full.folder, "--market", other)
    assert given.table("trades").equals(full.beside("fetched event").run(focus_markets=other).table("trades"))
    assert "into itself" in given.cli("import", given.folder, expect=1).output
    assert "holds only" in full.cli("import", given.folder, expect=1).output
