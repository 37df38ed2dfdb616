"""`forecasts`, `price_at` and the docs' recipes, on made-up data whose true answers are known."""

import random

import pandas as pd
import pytest
import time_machine

from poly_pipeline import Reader
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, HOUR, to_datetime
from poly_pipeline.model.events.contracts import PRICE_FEED_RESOLVER
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.sandbox.oracle import FIRST_OUTCOME, SECOND_OUTCOME
from poly_pipeline.sandbox.transaction import Condition
from poly_pipeline_tests.builders import iso
from poly_pipeline_tests.story import BANK, NO, START, WALLET, YES, Story
from poly_pipeline_tests.test_docs import blocks, run_python

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PROPOSED = START + 2 * DAY
END = START + 4 * DAY


def recipe(word, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    (code,) = (code for code in blocks("docs/recipes.md", "python") if word in code)
    with time_machine.travel(END):
        return run_python(code.replace("demo-data", "data"))


def calibrated_markets_that_jump_at_the_proposal():
    """Of ten markets at 30 cents three pay, and of ten at 70 cents seven. They resolve 30 hours after the jump."""
    story = Story()
    for cents in (30, 70):
        for place in range(10):
            pays = place < cents // 10
            asked, condition = story.asked_market(endDate=iso(END), tags=[{"slug": f"at-{cents}"}])
            story.buy(START + HOUR, condition, YES, 100, cents)
            story.propose(PROPOSED, asked, FIRST_OUTCOME if pays else SECOND_OUTCOME)
            for second in (PROPOSED, PROPOSED + HOUR):
                story.buy(second, condition, YES, 100, 99 if pays else 1)
            story.resolve(PROPOSED + 30 * HOUR, condition, (1, 0) if pays else (0, 1))
    return story.world(END)


def test_forecasts_show_none_of_the_jump_and_the_calibration_recipe_finds_the_truth(serve, monkeypatch):
    rig = serve(calibrated_markets_that_jump_at_the_proposal(), start=START).run()
    found = Reader(rig.folder).forecasts(horizons=[0, "1s", "1h", "1d"])
    assert (len(found), set(found["price"]), set(found["known_from"])) == (80, {0.3, 0.7}, {"proposal"})
    assert set(Reader(rig.folder).forecasts(tag="at-30")["volume_usd"]) == {30}
    assert Reader(rig.folder, as_of=PROPOSED + HOUR).forecasts().empty

    names = recipe("brier", monkeypatch)
    assert names["brier"].tolist() == pytest.approx([0.21] * 3)
    assert names["curve"]["happened"].tolist() == pytest.approx(names["curve"]["price"].tolist())


def test_without_the_proposals_the_answer_warns_that_prices_may_know_the_result(serve):
    rig = serve(calibrated_markets_that_jump_at_the_proposal(), skip="oracle_logs,profiles,wallet_days").run()
    with pytest.warns(UserWarning, match="no first proposal for 20 markets of 20"):
        found = Reader(rig.folder).forecasts(horizons="1h")
    assert set(zip(found["known_from"], found["proposal_status"], strict=True)) == {("resolution", "not held")}


def test_a_series_of_five_minute_markets_is_one_table_counted_from_each_end(serve):
    story = Story()
    for place in range(3):
        opens = START + 300 * place
        event = [{"id": str(place), "seriesSlug": "up-or-down"}]
        condition = Condition.on_ctf(PRICE_FEED_RESOLVER, place)
        story.list_on_gamma(condition, opens, endDate=iso(opens + 300), events=event)
        for after, cents in ((10, 50), (280, 60 + place), (290, 20), (300, 99)):
            story.buy(opens + after, condition, NO if after == 290 else YES, 100, cents)
        story.resolve(opens + 360, condition)
    rig = serve(story.world(START + HOUR), start=START).run()
    found = Reader(rig.folder).forecasts(series="up-or-down", horizons=["10s", 9, "90d", pd.Timedelta(minutes=1)])
    assert set(zip(found["series"], found["known_from"], found["proposal_status"], strict=True)) == {
        ("up-or-down", "end", "none")
    }
    last = found[found["market_id"] == "3"]
    assert last["horizon"].dt.total_seconds().tolist() == [90 * DAY, 60, 10, 9]
    assert last["price"].tolist() == pytest.approx([float("nan"), 0.5, 0.62, 0.8], nan_ok=True)
    assert last["price_age"].dt.total_seconds().tolist()[1:] == [230, 10, 1]
    assert (last["volume_usd"].tolist(), last["complete"].all()) == ([0, 50, 112, 132], True)
    assert Reader(rig.folder).forecasts(start=START + 301, end=START + 900)["market_id"].tolist() == ["2"]
    for horizons, message in (([], "is empty"), ("soon", "a length of time"), (-1, "a length of time")):
        with pytest.raises(PipelineError, match=message):
            Reader(rig.folder).forecasts(horizons=horizons)


def test_forecasts_equal_a_plain_calculation_and_a_late_folder_gives_the_same_or_nothing(serve, monkeypatch):
    monkeypatch.setattr("poly_pipeline.store.table._OPEN_AT_ONCE", 2)
    rig = serve(made_up_world(3, START, END, 500, markets=8, proposals=True)).run()
    horizons = [*random.Random(1).sample(range(2 * DAY), 4), 0, 30]
    found, trades = Reader(rig.folder).forecasts(horizons=horizons), Reader(rig.folder).trades()
    assert set(found["known_from"]) == {"proposal", "end"}
    for row in found.itertuples():
        before = trades[(trades["market_id"] == row.market_id) & (trades["timestamp"] < row.timestamp)]
        assert row.volume_usd == pytest.approx(before.query("is_taker_order")["usd_amount"].sum())
        if before.empty:
            assert pd.isna(row.price)
            continue
        last = before.query("not is_taker_order").iloc[-1]
        assert row.price == pytest.approx(last["price"] if last["nonusdc_side"] == "token1" else 1 - last["price"])
        assert row.price_age == row.timestamp - last["timestamp"]

    late = rig.beside("late").run(start=START + 2 * DAY)
    with pytest.warns(UserWarning, match="prices are missing, since this folder lacks those times"):
        partial = Reader(late.folder).forecasts(horizons=horizons)
    both = partial.merge(found, on=["market_id", "horizon"], suffixes=("", "_whole"))
    for name in ("price", "volume_usd"):
        known = both.dropna(subset=name)
        assert 0 < len(known) < len(both)
        assert known[name].tolist() == known[f"{name}_whole"].tolist()
    assert both["complete"].tolist() == both["volume_usd"].notna().tolist()


def quoted_around_fifty_cents(half_spread):
    """Takers buy and sell in turn, and the true price never moves."""
    story = Story()
    condition = story.market()
    for second in range(START, END, HOUR):
        story.sell(second, condition, YES, 100, 50 - half_spread)
        story.sell(second + 20, condition, NO, 100, 50 - half_spread)
        story.buy(second + 40, condition, YES, 100, 50 + half_spread)
        story.buy(second + 50, condition, NO, 100, 50 + half_spread)
    return story.world(END)


@pytest.mark.parametrize("half_spread", [0, 1])
def test_a_makers_markout_is_half_the_spread_and_not_all_of_it(serve, monkeypatch, half_spread):
    serve(quoted_around_fifty_cents(half_spread)).run()
    markouts = recipe("markouts", monkeypatch)["markouts"]
    assert markouts.loc["mean"].tolist() == pytest.approx([half_spread] * 3, abs=1e-9)
    assert markouts.loc["count"].min() > 200


def test_the_copy_trader_sells_too_and_never_more_than_it_holds(serve, monkeypatch):
    story = Story()
    earlier, condition = story.market(), story.market()
    story.buy(START, earlier, YES, 100, 10)
    story.resolve(START + HOUR, earlier)
    story.buy(START + HOUR, condition, YES, 50, 25)
    # Somebody else follows each of the leader's trades within the hour, a cent worse.
    for second, trade, shares, cents, later in ((2 * DAY, story.buy, 100, 40, 41), (3 * DAY, story.sell, 150, 70, 69)):
        trade(START + second, condition, YES, shares, shares * cents / 100)
        trade(START + second + 60, condition, YES, 100, later, wallet=BANK)
    story.resolve(END - HOUR, condition, (0, 1))
    serve(story.world(END)).run()
    monkeypatch.setattr(Reader, "wallets", lambda self, real=Reader.wallets: real(self).head(1))
    names = recipe("copied", monkeypatch)
    assert (names["leaders"].tolist(), len(names["copied"])) == ([WALLET], 2)
    assert names["gain"] == pytest.approx(69 * 0.99 - 41 * 1.01)


def test_a_search_that_runs_past_the_folders_end_is_told_from_one_in_which_nobody_traded(serve):
    story = Story()
    condition = story.market()
    for second in (START, END - 600):
        story.buy(second, condition, YES, 100, 60)
    reader = Reader(serve(story.world(END)).run().folder)
    times = [to_datetime(second) for second in (START + 10, END - 900, END - 300, END + DAY)]
    rows = pd.DataFrame({"token_id": str(condition.tokens[YES]), "side": "BUY", "timestamp": times}, index=list("abcd"))
    with pytest.warns(UserWarning, match="For 2 rows the search runs past"):
        found = reader.price_at(rows, details=True)
    assert found["status"].to_dict() == {"a": "no trade", "b": "traded", "c": "unknown", "d": "unknown"}
    assert (found["price"]["b"], found["traded_at"]["b"]) == (0.6, to_datetime(END - 600))
    assert reader.price_at(rows).equals(found["price"])
    assert reader.price_at(rows[:2]).attrs["notes"] == []
