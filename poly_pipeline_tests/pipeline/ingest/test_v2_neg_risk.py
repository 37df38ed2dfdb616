"""Protocol V2's neg-risk events, whose ids name 256 questions, and whose losers log no resolution."""

import json

import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline.sandbox.transaction import Condition
from poly_pipeline_tests.story import START, WALLET, YES, Story

NOW = START + 5 * DAY


def question(story, event, place):
    first = 2 << 248 | event << 120 | 256 << 104
    return story.list_on_gamma(Condition.in_module(first | place << 8), negRisk=True, onchainEventId=f"0x{first:064x}")


def requests_for_resolutions(rig):
    return rig.asked("data_api", "/v2/resolutions")


@pytest.mark.alike_cases
@pytest.mark.parametrize("names_blocks_of_losers", [False, True])
@pytest.mark.parametrize("held", ["both", "the loser"])
def test_a_wallet_with_a_loser_syncs_and_seeks_no_log_of_its_own(serve, names_blocks_of_losers, held):
    story = Story()
    winner, loser = question(story, 7, 0), question(story, 7, 1)
    story.deposit(START + 60, 100)
    story.buy(START + HOUR, loser, YES, 100, 30)
    if held == "both":
        story.buy(START + 2 * HOUR, winner, YES, 100, 60)
    story.resolve(START + 2 * DAY, winner)
    story.resolve(START + 2 * DAY, loser, (0, 1), is_logged=False)
    rig = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET)
    rig.sandbox.data_api.names_blocks_of_losers = names_blocks_of_losers
    assert rig.run().table("resolutions")["condition_id"].to_list() == [winner.id]
    assert len(rig.asked("sqd")) < 40
    assert Reader(rig.folder).pnl()["pnl_usd"].sum() == (10 if held == "both" else -30)
    story.move_on(rig.world, NOW + 900)
    rig.sandbox.requests.clear()
    assert not requests_for_resolutions(rig.run())


def test_a_losers_own_folder_keeps_the_winners_resolution(serve):
    story = Story()
    winner, loser = question(story, 7, 0), question(story, 7, 1)
    story.buy(START + HOUR, loser, YES, 100, 30)
    story.resolve(START + DAY, winner)
    story.resolve(START + DAY, loser, (0, 1), is_logged=False)
    rig = serve(story.world(START + 2 * DAY), CHUNKS, start=None, csv=False, focus_markets="2").run()
    assert rig.table("resolutions")["condition_id"].to_list() == [winner.id]
    story.move_on(rig.world, START + 2 * DAY + 900)
    rig.sandbox.requests.clear()
    assert not requests_for_resolutions(rig.run())


def test_only_the_held_questions_of_real_events_are_sought_and_their_event_is_kept(serve, real):
    (template,) = json.loads((real / "gamma" / "v2_neg_risk_2026-11.json").read_text())
    story, listed = Story(), []
    for number in range(5):
        condition = Condition.in_module(int(template["positionIds"][0]) + (number << 120))
        story.buy(START + (1 + number) * HOUR, condition, YES, 10, 3)
        tokens, ids = list(map(str, condition.tokens)), dict.fromkeys(("conditionId", "onchainEventId"), condition.id)
        listed.append(template | ids | {"id": str(number), "positionIds": tokens, "clobTokenIds": json.dumps(tokens)})
    rig = serve(story.world(NOW), CHUNKS, start=None, csv=False, focus_wallets=WALLET, ledger=False)
    rig.world.markets = listed
    for _ in range(2):
        rig.sandbox.requests.clear()
        (asked,) = requests_for_resolutions(rig.run())
        assert sorted(asked.query["condition"][0].split(",")) == sorted(each["conditionId"] for each in listed)
        rig.world.head += 450
    assert sorted(rig.table("markets")["neg_risk_id"]) == sorted(each["onchainEventId"] for each in listed)
