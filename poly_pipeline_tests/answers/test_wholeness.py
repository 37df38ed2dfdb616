"""An answer is whole or says that it is not."""

import threading
import warnings
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline_tests.builders import (
    V1_ERA,
    V2_ERA,
    YES,
    M,
    T,
    busy_world,
    iso,
    market,
    resolved,
    swap,
    world_of,
)
from poly_pipeline_tests.defs.test_checks import execute, failed, only
from poly_pipeline_tests.pipeline.quality.test_verify import HARM


def new_market(number=1, **fields):
    return market(number, createdAt=iso(V1_ERA), **fields)


def test_a_whole_answer_comes_without_a_warning(serve):
    reader = Reader(serve(world_of(swap(0), [new_market()])).run().folder)
    with warnings.catch_warnings(action="error"):
        assert all(
            len(getattr(reader, call)(1)) for call in ("markets", "fills", "trades", "candles", "volume", "positions")
        )
        reader.connect()


@pytest.mark.parametrize("harm", ["cut", "one bit"])
def test_a_damaged_part_is_an_error_that_names_it(serve_synced, harm):
    rig = serve_synced(world_of([*swap(0), *swap(DAY)]))
    for table in ("trades", "candles"):
        HARM[harm](min((rig.folder / "lake" / table).rglob("*.parquet")))
    with pytest.raises(PipelineError, match=r"trades.date=2025-06-01.part.* is damaged"):
        Reader(rig.folder).trades()
    assert "candles.parquet is damaged" in rig.cli("market", "1", expect=1).output
    assert "is damaged" in rig.cli("sql", "SELECT sum(price) FROM trades", expect=1).output
    # The damaged part may hold the empty time up to the next rows, as the workers happened to divide it.
    assert len(Reader(rig.folder).trades(start=V1_ERA + DAY)) == 2


@pytest.mark.alike_cases
@pytest.mark.parametrize("table", ["order_filled", "trades", "daily_volume"])
def test_a_deleted_file_is_warned_of(serve_synced, table):
    rig = serve_synced(world_of([*swap(0), *swap(DAY), *swap(2 * DAY)]))
    sorted((rig.folder / "lake" / table).rglob("*.parquet"))[-1 if table == "order_filled" else 1].unlink()
    with pytest.warns(UserWarning, match="2025-06-0[23]"):
        Reader(rig.folder).volume()


def test_everything_goes_by_its_own_tables_coverage(serve):
    rig = serve(busy_world()).run(end=V1_ERA + HOUR).fetch()
    reader = Reader(rig.folder)
    for call in (reader.trades, reader.candles, reader.volume, reader.positions):
        about = call().attrs
        assert (about["as_of"], about["notes"][0]["kind"]) == ("2025-06-01T11:00:00+00:00", "lag")
    for command in (["market", "500000"], ["wallet", rig.world.fills[0].maker], ["sql", "FROM positions"]):
        assert "is out of date" in rig.cli(*command).output
    tables = rig.status()["tables"]
    assert tables["trades"]["lag_seconds"] > tables["order_filled"]["lag_seconds"] + HOUR
    assert [each["behind"][0][0] for each in (tables["trades"], tables["candles"])] == [V1_ERA + HOUR] * 2
    assert "out of date" in failed(execute(rig, only("trades_equal_fills")))["trades_equal_fills"].description
    shown = rig.shown("candles")["candles"]
    assert shown["range held"].value.endswith("11:00:00 UTC")
    assert "out of date" in shown["incomplete"].value
    assert reader.coverage().set_index("table")["end"]["trades"].hour == 11


def test_time_that_lacks_exchanges_is_warned_of(serve):
    with pytest.warns(UserWarning, match="lacks some or all trades"):
        Reader(serve(busy_world(start=V2_ERA), source="goldsky").run().folder).volume()


@pytest.mark.very_slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_reading_while_the_newest_part_grows_never_fails(serve):
    rig, counts = serve(busy_world(matches=600), csv=False).run(end=V1_ERA + 300), []
    runs = [rig.new_run(end=V1_ERA + 300 * step) for step in range(2, 22)]
    writer = threading.Thread(target=lambda: [rig.steps_of(run) for run in runs])
    writer.start()
    while writer.is_alive():
        counts.append(len(Reader(rig.folder).trades()))
        Reader(rig.folder).candles()
    assert counts == sorted(counts)
    assert len(set(counts)) > 3


@pytest.mark.alike_cases
@pytest.mark.parametrize("text", ["https://polymarket.com/event/rain-on-october-2", "rain-on-october-2", "22"])
def test_only_words_are_searched_loosely(serve_synced, text):
    rig = serve_synced(world_of(swap(0), [market(1, slug="rain-on-october-22", question="Rain on October 22?")]))
    assert "No market matches" in rig.cli("market", text, expect=1).output
    assert "Rain on" in rig.cli("market", "rain", "october").stdout


def test_a_token_id_and_urls_are_found(serve):
    rig = serve(world_of(swap(0))).run()
    reader, profile = Reader(rig.folder), f"https://polymarket.com/profile/{T}?tab=activity"
    for name in (str(YES), YES, "https://polymarket.com/event/some-event/question-1"):
        assert len(reader.trades(name)) == 2
    assert "Question 1?" in rig.cli("market", YES).stdout
    assert len(reader.trades(wallet=profile)) == 1
    assert T in rig.cli("wallet", profile).stdout


def test_an_hour_of_an_old_market_says_that_it_is_partial_and_no_band_spans_a_gap(serve, monkeypatch):
    rig, figures = (
        serve(world_of([*swap(0), *swap(1, usd=70), *swap(20 * HOUR)], [market(1, createdAt=iso(0))])).run(),
        [],
    )
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    assert "partial" in rig.cli("market", "1", "--plot", Path("a.png")).stdout
    price = figures[0].axes[0]
    assert (len(price.collections), len(price.patches)) == (0, 2)
    assert max(band.get_width() for band in price.patches) < 1 / 24


def test_shares_from_a_split_bring_no_false_warning(serve):
    output = serve(world_of(swap(0), [new_market(**resolved())])).run().cli("wallet", M).output
    assert "-$40.00" in output
    assert "cost" not in output


def test_positions_are_marked_at_their_windows_end(serve):
    reader = Reader(serve(world_of([*swap(0), *swap(2 * DAY)], [new_market(**resolved(at=V1_ERA + DAY))])).run().folder)
    assert [reader.positions(wallet=T, end=end)["pnl_usd"][0] for end in ("2025-06-02", "2025-06-03")] == [0, 40]


def test_escape_codes_inside_an_error_do_not_reach_the_terminal(serve):
    rig = serve(world_of(swap(0), [market(1, question="\x1b]0;owned\x07\x9b2J")])).run()
    output = rig.cli("sql", "SELECT question::INT FROM markets", expect=1).output
    assert "owned" in output
    assert not set(output) & set("\x1b\x07\x9b")
