"""Proposed results and their disputes: fetched, joined to their markets, and shown."""

import json
import logging
import shutil

import pandas as pd
import polars as pl
import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR, to_datetime
from poly_pipeline.model.events import contracts, oracle_logs
from poly_pipeline.model.events.token_ids import binary_condition
from poly_pipeline.model.market_parsing import parse_markets
from poly_pipeline.sandbox.oracle import (
    BOTH,
    DISPUTER,
    FIRST_OUTCOME,
    PROPOSER,
    SECOND_OUTCOME,
    TOO_EARLY,
    OracleQuestion,
)
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline.sandbox.transaction import Condition
from poly_pipeline_tests.harness import CHAIN_SOURCES
from poly_pipeline_tests.story import EVENT, START, YES, Story

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CLOSE = START + 3 * DAY
END = CLOSE + DAY
PROPOSED, DISPUTED, PROPOSED_AGAIN = CLOSE - 30 * HOUR, CLOSE - 29 * HOUR, CLOSE - 2 * HOUR
NAMES = ("plain", "overturned", "neg-risk", "by hand", "price feed", "protocol 2", "sports", "first adapter", "open")
ID = {name: str(number) for number, name in enumerate(NAMES, start=1)}


def history():
    """One market of each kind in NAMES. All but the last resolve at CLOSE."""
    story = Story()
    (asked, plain), (contested, overturned) = (
        story.asked_market(),
        story.asked_market(umaResolutionStatuses=["disputed"]),
    )
    story.propose(PROPOSED_AGAIN, asked, FIRST_OUTCOME)
    story.propose(PROPOSED, contested, FIRST_OUTCOME)
    story.dispute(DISPUTED, contested, FIRST_OUTCOME)
    story.propose(PROPOSED_AGAIN, contested, SECOND_OUTCOME, requested=DISPUTED)

    candidate = OracleQuestion(b"Will she win?", contracts.NEG_RISK_UMA_ADAPTERS[1].address)
    neg_risk = story.list_on_gamma(story.market(neg_risk=True), negRisk=True, negRiskRequestID=candidate.hash, id="3")
    with story.at(START) as step:
        named = (neg_risk.neg_risk_id, neg_risk.question, candidate.hash, 0, b"text")
        step.log(oracle_logs.NEG_RISK_QUESTION, contracts.NEG_RISK_OPERATORS[1].address, *named)
    story.propose(PROPOSED_AGAIN, candidate, FIRST_OUTCOME)

    _, by_hand = story.asked_market()
    price_feed = story.list_on_gamma(Condition.on_ctf(contracts.PRICE_FEED_RESOLVER, 5))
    protocol_2 = story.list_on_gamma(Condition.in_module(1 << 248 | 6 << 120))

    game = OracleQuestion(b"The final", contracts.SPORTS_UMA_ADAPTER.address, contracts.UMA_ORACLES[1].address)
    sports = story.list_on_gamma(Condition.on_ctf(game.adapter, 7))
    old = OracleQuestion(b"Asked twice", contracts.FIRST_UMA_ADAPTER.address, contracts.UMA_ORACLES[0].address)
    first_adapter = story.list_on_gamma(Condition.on_ctf(old.adapter, 8))
    with story.at(START) as step:
        step.log(oracle_logs.SPORTS_QUESTION, game.adapter, 7, game.hash, sports.id, 0, 0, 0)
        for question, requested in ((8, START), (80, START + 2)):
            step.log(oracle_logs.FIRST_ADAPTERS_QUESTION, old.adapter, 1, requested, question, 0, old.text, 2, 0, 0, 0)
    story.propose(PROPOSED_AGAIN, game, 3 << 160 | 1 << 128)
    story.propose(PROPOSED_AGAIN, old, BOTH)
    story.propose(PROPOSED, old, TOO_EARLY, requested=START + 2)

    pending, still_open = story.asked_market()
    story.propose(END - HOUR, pending, FIRST_OUTCOME)
    story.propose(PROPOSED, OracleQuestion(asked.text, adapter="0x" + "07" * 20), FIRST_OUTCOME)  # another project's

    for condition in (plain, overturned, neg_risk, by_hand, price_feed, protocol_2, sports, first_adapter, still_open):
        story.buy(START + HOUR, condition, YES, 100, 60)
        story.buy(CLOSE - HOUR, condition, YES, 100, 60)
        if condition is not still_open:
            story.resolve(CLOSE, condition, {overturned: (0, 1), first_adapter: (0.5, 0.5)}.get(condition, (1, 0)))
    return story.world(END)


def states(folder, **options):
    """Each market's status, with the seconds of its first proposal and dispute."""
    rows = Reader(folder, **options).markets().set_index("market_id")
    return {
        name: tuple(None if pd.isna(each) else each if isinstance(each, str) else each.timestamp() for each in found)
        for name in NAMES
        for found in [rows.loc[ID[name], ["proposal_status", "proposed_at", "disputed_at"]]]
    }


NOT_HELD, NONE = ("not held", None, None), ("none", None, None)
ALL_STATES = {
    **dict.fromkeys(("plain", "neg-risk", "sports", "first adapter"), ("proposed", PROPOSED_AGAIN, None)),
    "overturned": ("proposed", PROPOSED, DISPUTED),
    "by hand": NONE,
    "price feed": NONE,
    "protocol 2": NOT_HELD,
    "open": ("proposed", END - HOUR, None),
}


@pytest.fixture
def rig(serve_synced):
    return serve_synced(history())


def test_the_topics_follow_from_the_signatures():
    assert [log.topic for log in oracle_logs.PROPOSED.logs] == [
        "0x6e51dd00371aabffa82cd401592f76ed51e98a9ea4b58751c70463a2c78b5ca1",
        "0x5165909c3d1c01c5d1e121ac6f6d01dda1ba24bc9e1f975b5a375339c15be7f3",
        "0xcdc45423ec79c60a3fe3de57272e598d71a4ec88822e822ac8e134184a8435aa",
        "0x6010c5373137e7c7c584b6bf87be56bf4a685890351251ac0a8d74e599455929",
        "0x5bcc7301106847576a780fe5a5cb2a021e578e4b128ffdefebbe4cd36a23fc18",
    ]


def test_each_kind_of_market_has_its_proposal_or_says_why_not_in_python_and_in_sql(rig):
    assert states(rig.folder) == ALL_STATES
    in_sql = rig.sql("SELECT market_id, proposal_status, epoch(proposed_at), epoch(disputed_at) FROM markets")
    assert {market: tuple(rest) for market, *rest in in_sql} == {ID[name]: ALL_STATES[name] for name in NAMES}


def test_the_view_has_every_round_and_only_the_chains_payout_says_what_stood(rig):
    query = "SELECT market_id, result, proposed_payout, disputer, stood FROM proposals ORDER BY market_id, proposed_at"
    assert Reader(rig.folder).connect().sql(query).fetchall() == [
        (ID["plain"], "Yes", 1, None, True),
        (ID["overturned"], "Yes", 1, DISPUTER, False),
        (ID["overturned"], "No", 0, None, True),
        (ID["neg-risk"], "Yes", 1, None, True),
        (ID["sports"], None, None, None, None),
        (ID["first adapter"], "50-50", 0.5, None, True),
        (ID["open"], "Yes", 1, None, None),
        (None, "too early", None, None, False),
    ]
    assert rig.sql("SELECT DISTINCT proposer, epoch(expires_at - proposed_at) FROM proposals") == [(PROPOSER, 2 * HOUR)]
    assert Reader(rig.folder).forecasts(ID["overturned"])["payout"].tolist() == [0]


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("as_of", "expected"),
    [
        (PROPOSED, (None, None, None)),
        (PROPOSED + 1, ("proposed", PROPOSED, None)),
        (DISPUTED + 1, ("proposed", PROPOSED, DISPUTED)),
    ],
)
def test_an_earlier_moment_knows_no_later_proposal_or_dispute(rig, as_of, expected):
    assert states(rig.folder, as_of=as_of)["overturned"] == expected
    query = "SELECT proposal_status, epoch(proposed_at), epoch(disputed_at) FROM markets WHERE market_id = '2'"
    assert Reader(rig.folder, as_of=as_of).connect().sql(query).fetchall() == [expected]


@pytest.mark.parametrize(
    ("start", "overturned"), [(DISPUTED - 60, ("not held", None, DISPUTED)), (DISPUTED + 60, NOT_HELD)]
)
def test_a_folder_that_begins_late_takes_no_second_round_for_the_first_and_no_silence_for_none(
    serve, start, overturned
):
    rig = serve(history(), start=start).run()
    lacking = dict.fromkeys(("by hand", "sports", "first adapter"), NOT_HELD)
    assert states(rig.folder) == ALL_STATES | lacking | {"overturned": overturned}


@pytest.mark.alike_cases
@pytest.mark.parametrize("source", CHAIN_SOURCES)
def test_they_take_no_request_of_their_own(serve, source):
    story = Story()
    asked, condition = story.asked_market()
    story.buy(START, condition, YES, 100, 60)
    story.propose(START + 60, asked, FIRST_OUTCOME)
    rig = serve(story.world(START + 600), source=source, workers=1)
    rig.beside("without").run(skip="oracle_logs,profiles,wallet_days")
    without = len(rig.asked(source))
    assert rig.run().table("oracle_logs")["price"].to_list() == [str(10**18)]
    assert len(rig.asked(source)) == 2 * without


def test_a_folder_of_markets_finds_its_own_near_their_close_and_only_once(serve):
    rig = serve(history(), {0: CHUNKS[75_000_000]}, start=None, focus_markets=",".join(ID.values()))
    rig.run(skip="oracle_logs,profiles,wallet_days")
    before = len(rig.asked("sqd"))
    rig.steps("oracle_logs")
    not_sought = dict.fromkeys(("by hand", "sports", "first adapter"), NOT_HELD) | {"open": (None, None, None)}
    assert states(rig.folder) == ALL_STATES | not_sought
    whole_scan = (END - START) // 2 // CHUNKS[75_000_000]
    after = len(rig.asked("sqd"))
    assert after - before < whole_scan / 2
    rig.steps("oracle_logs")
    assert len(rig.asked("sqd")) == after
    rig.cli("verify", "--offline")


def test_a_folder_of_one_market_stores_no_other_markets_proposals_and_an_import_brings_them(rig):
    fetched = rig.beside("fetched", start=None, focus_markets=ID["neg-risk"]).run()
    copied = rig.beside("copied", start=None, focus_markets=ID["neg-risk"])
    copied.cli("import", rig.folder)
    for each in (fetched, copied):
        assert each.table("oracle_logs").filter(kind="proposal").height == 1
        assert Reader(each.folder).markets(ID["neg-risk"])["proposed_at"][0] == to_datetime(PROPOSED_AGAIN)


def test_a_wallets_folder_does_without(rig):
    own = rig.beside("wallet", start=None, focus_wallets=rig.world.fills[1].maker).run()
    assert own.table("oracle_logs").is_empty()
    assert states(own.folder)["plain"] == NOT_HELD
    assert "--market MARKET" in own.cli("sql", "FROM proposals", expect=1).output


def test_a_folder_without_them_is_told_the_cost_first_and_gets_them_after_its_other_tables(rig, caplog):
    shutil.rmtree(rig.lake.tables / "oracle_logs")
    assert states(rig.folder)["by hand"] == NOT_HELD
    with caplog.at_level(logging.INFO):
        made = list(rig.steps())
    (told,) = (place for place, line in enumerate(caplog.messages) if "POLY_SKIP=oracle_logs leaves it out" in line)
    assert any(line.startswith("To fetch") and "oracle_logs" in line for line in caplog.messages[told:])
    assert made.index("oracle_logs") > max(made.index(name) for name in ("trades", "candles", "wallet_days"))
    assert states(rig.folder) == ALL_STATES


def test_a_neg_risk_market_that_an_older_release_stored_gets_the_id_that_joins_it_to_its_proposal(serve):
    rig = serve(history(), start=START + HOUR).run()
    with rig.stored("markets").transaction() as table:
        (bucket,) = table.parts()
        without_ids = table.rows_of(bucket).with_columns(neg_risk_request_id=pl.lit(None, pl.String))
        table.write(bucket._replace(event_version=2), without_ids)
    assert states(rig.folder)["neg-risk"] == NOT_HELD
    assert states(rig.run().folder)["neg-risk"] == ALL_STATES["neg-risk"]


def test_the_commands_and_their_charts_show_them(rig):
    shown = rig.cli("market", ID["overturned"], "--plot", "market.svg").stdout
    assert "proposed 2 Oct 2026 18:00 UTC; disputed 2 Oct 2026 19:00 UTC" in shown
    assert "resolved with no proposal" in rig.cli("market", ID["by hand"]).stdout
    assert "not in this folder" in rig.cli("market", ID["protocol 2"]).stdout
    assert "result proposed" in rig.cli("market", ID["open"]).stdout
    outcomes = json.loads(rig.cli("event", EVENT, "--json", "--plot", "event.svg").stdout)["outcomes"]
    assert [each["disputed_at"] for each in outcomes if each["disputed_at"]] == [to_datetime(DISPUTED).isoformat()]
    for name in ("market.svg", "event.svg"):
        drawn = (rig.folder.parent / name).read_text(encoding="utf-8")
        assert ("<!-- proposed -->" in drawn, "<!-- disputed -->" in drawn) == (True, True)


def test_real_markets_conditions_follow_from_their_questions(real):
    listed = json.loads((real / "gamma" / "mixed_open_closed_2026-02.json").read_text(encoding="utf-8"))
    direct = [
        each
        for each in listed
        if each.get("resolvedBy", "").lower() in contracts.addresses(contracts.DIRECT_UMA_ADAPTERS)
    ]
    assert direct
    for market in direct:
        assert binary_condition(market["resolvedBy"].lower(), market["questionID"]) == market["conditionId"]
    neg_risk = parse_markets(listed).filter("neg_risk")
    assert neg_risk["neg_risk_request_id"].str.len_bytes().unique().to_list() == [66]
