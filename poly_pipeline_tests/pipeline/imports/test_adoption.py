import json

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.pipeline.poly_data import csv_mirror
from poly_pipeline.pipeline.quality.checks import no_hole
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, busy_world, csv_text, in_subgraph_order, write
from poly_pipeline_tests.harness import SOURCES, as_row, fingerprint, seen_by

MARKETS = (
    "createdAt,id,question,answer1,answer2,neg_risk,market_slug,token1,token2,condition_id,volume,ticker,closedTime\r\n"
    '2020-10-02T16:10:01.467Z,12," Two\r\nlines, ""quoted""?",NA,None,True,two,11,12,'
    "0xabc,5.5,tick,2020-11-02 16:31:01+00\r\n"
    "2020-10-03T16:10:01Z,13,Torn"
)


def cut_inside_a_second(fills, after=300):
    return next(index for index in range(after, len(fills)) if fills[index - 1].second == fills[index].second)


def backups(rig):
    return "".join(path.read_text(encoding="utf-8") for path in rig.lake.backups.rglob("*") if path.is_file())


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("source", "cursor"), [*((source, "mid-second") for source in SOURCES), ("goldsky", "broken"), ("sqd", None)]
)
def test_a_v1_folder_with_a_torn_last_row_is_carried_on(serve, source, cursor):
    rig = serve(busy_world(), source=source, start=None)
    fills = in_subgraph_order(rig.world.fills)
    cut = cut_inside_a_second(fills)
    torn = ",".join(as_row(fills[cut]))[:-30]
    write(rig.fills_csv, csv_text(fills[:cut]) + torn)
    state = {"last_timestamp": V1_ERA, "last_id": fills[cut - 1].subgraph_id, "sticky_timestamp": fills[cut].second}
    if cursor:
        write(rig.cursor_file, json.dumps(state) if cursor == "mid-second" else '{"last_timest')
    rig.run().assert_holds(fills)
    whole = [fill for fill in fills if fill.second < fills[cut].second]
    assert rig.fills_csv.read_text().startswith(csv_text(whole))
    assert rig.table("order_filled")["order_hash"].null_count() == len(whole)
    assert torn in backups(rig)


def test_a_clean_file_is_only_appended_to(serve):
    rig = serve(busy_world(), source="goldsky", start=None)
    fills = in_subgraph_order(rig.world.fills)
    write(rig.fills_csv, csv_text(fills[: cut_inside_a_second(fills)]))
    assert rig.run().fills_csv.read_text() == csv_text(fills)
    assert not rig.lake.backups.exists()


@pytest.mark.parametrize("small_file", [10**9, 0])
def test_whatever_adoption_alters_is_kept_and_the_run_says_where(serve, caplog, monkeypatch, small_file):
    monkeypatch.setattr(csv_mirror, "SMALL_FILE", small_file)
    rig = serve(busy_world(), start=None)
    fills = rig.world.fills
    original = csv_text([*fills[:100], *fills[101:300], fills[100]])
    write(rig.fills_csv, original)
    write(rig.markets_csv, MARKETS)
    rig.run().assert_holds(fills)
    (kept,) = rig.lake.backups.rglob("orderFilled.csv*")
    offset = 0 if small_file else int(kept.name.rpartition("-")[2])
    assert rig.fills_csv.read_text()[:offset] + kept.read_text() == original
    assert str(kept) in caplog.text
    assert "13,Torn" in backups(rig)
    assert rig.csv("markets.csv")[0] == dict(
        zip(
            MARKETS.partition("\r")[0].split(","),
            [
                *(
                    "2020-10-02T16:10:01.467Z",
                    "12",
                    ' Two\r\nlines, "quoted"?',
                    "NA",
                    "None",
                    "True",
                    "two",
                    "11",
                    "12",
                ),
                *("0xabc", "5.5", "tick", "2020-11-02 16:31:01+00"),
            ],
            strict=True,
        )
    )


def test_a_source_that_is_down_leaves_the_old_file_as_it_was_for_another_to_go_on(serve):
    rig = serve(busy_world(), source="goldsky", start=None)
    write(rig.fills_csv, csv_text(rig.world.fills))
    rig.sandbox.goldsky.switched_off, before = True, rig.fills_csv.read_bytes()
    with pytest.raises(PipelineError):
        rig.run()
    assert rig.fills_csv.read_bytes() == before
    rig.run(source="sqd").assert_holds(rig.world.fills)


def test_a_bad_line_in_the_middle_stops_adoption_until_it_is_skipped(serve):
    rig = serve(busy_world(), start=None)
    original = csv_text(rig.world.fills[:100]) + "1748,0xab\n" + csv_text(rig.world.fills[100:300]).partition("\n")[2]
    write(rig.fills_csv, original)
    with pytest.raises(PipelineError, match=r"line 102.*--skip-bad-lines"):
        rig.run()
    assert rig.fills_csv.read_text() == original
    assert "added 300" in rig.cli("import", "--skip-bad-lines", rig.fills_csv).output
    rig.run().assert_holds(rig.world.fills)


def test_adopted_rows_from_after_the_migration_are_replaced_by_all_six_exchanges(serve):
    rig = serve(busy_world(start=V2_ERA), start=None)
    write(rig.fills_csv, csv_text(seen_by("goldsky", rig.world.fills)))
    rig.run().assert_holds(rig.world.fills)
    rig.assert_same_as(rig.beside("fresh", start=rig.world.start).run())


def test_a_v2_folder_is_recognised_and_left_alone(serve):
    rig = serve(busy_world(), start=None)
    write(rig.folder / "orderFilled.csv", csv_text(rig.world.fills))
    write(rig.folder / "cursor_state.json", '{"last_block": 86000000, "csv_bytes": 1000}')
    before = fingerprint(rig.folder)
    with pytest.raises(PipelineError, match=r"poly_data v2 folder.*POLY_DATA_DIR"):
        rig.run()
    assert fingerprint(rig.folder) == before


@pytest.mark.parametrize("mended_by", ["offline repair", "a run"])
def test_when_an_adopted_part_is_lost_the_csv_files_copy_is_kept(serve, mended_by):
    rig = serve(busy_world(), source="goldsky", start=None)
    fills = in_subgraph_order(rig.world.fills)
    write(rig.fills_csv, csv_text(fills[:300]))
    rig.run()
    min(rig.folder.glob("lake/order_filled/*/*.parquet")).unlink()
    forgotten = rig.world.fills.pop(10)
    if mended_by == "a run":
        rig.run().assert_holds(rig.world.fills)
    else:
        assert "Still missing" in rig.cli("verify", "--offline", "--repair", expect=1).stdout
    assert ",".join(as_row(forgotten)) in backups(rig)


def test_a_later_start_says_that_the_adopted_rows_lack_exchanges(serve, caplog):
    rig = serve(busy_world(start=V2_ERA))
    write(rig.fills_csv, csv_text(old := seen_by("goldsky", rig.world.fills)))
    rig.run(start=V2_ERA + 7000)
    assert f"POLY_START={old[0].second} replaces it" in caplog.text
    assert not no_hole(FILLS, rig.new_run()).passed


@pytest.mark.parametrize(("token", "cause"), [("6.58E+76", "rounded"), ("1 234", "plain digits")])
def test_a_spoilt_token_id_in_markets_csv_is_refused(serve, token, cause):
    rig = serve(busy_world(), start=None)
    write(rig.markets_csv, MARKETS.replace(",11,", f",{token},"))
    with pytest.raises(PipelineError, match=f"line 2: token1 .*{cause}"):
        rig.run()
