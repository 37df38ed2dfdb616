import json
import time
from types import SimpleNamespace

import pytest
import time_machine
from apprise.plugins.custom_json import NotifyJSON

from poly_pipeline.answers import following
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.reader import Reader
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline_tests.builders import V1_ERA, YES, M, T, busy_world, iso, market, swap, world_of


@pytest.fixture
def meanwhile(monkeypatch):
    """What happens each time that a follower waits. After the last of these comes Ctrl-C."""
    actions = []

    def sleep(_):
        if not actions:
            raise KeyboardInterrupt
        actions.pop(0)()

    monkeypatch.setattr(following, "time", SimpleNamespace(sleep=sleep, time=lambda: time.time()))
    return actions


def drained(trades):
    found = []
    with pytest.raises(KeyboardInterrupt):
        for trade in trades:
            found.append(trade)
    return found


def follow(rig, min_usd=0, position=None, notes=None, **question):
    return following.follow(rig.lake, Question(**question), min_usd, position, ([] if notes is None else notes).append)


def keys(trades):
    return [(trade["block_number"], trade["log_index"]) for trade in trades]


def keys_of(fills):
    return [(fill.block, fill.log_index) for fill in fills]


def test_each_new_trade_comes_once_and_any_position_resumes_just_after_it(serve, meanwhile):
    rig = serve(busy_world(start=V1_ERA + 13 * HOUR, matches=12)).run(end=(first := V1_ERA + 13 * HOUR + 1800))
    with time_machine.travel(first, tick=False):
        trades = Reader(rig.folder).follow()
    rig.run(end=first + 1200)
    meanwhile += [lambda: None, rig.run]
    found = drained(trades)
    assert keys(found) == keys_of(fill for fill in rig.world.fills if fill.second >= first)
    questions = {each["id"]: each["question"] for each in rig.world.markets}
    assert all(trade["question"] == questions[trade["market_id"]] for trade in found)
    for index in (0, 1, 2, len(found) - 2, len(found) - 1):
        assert drained(follow(rig, position=found[index]["position"])) == found[index + 1 :]

    wallet, market_id = found[-1]["maker"], found[-1]["market_id"]
    assert drained(follow(rig, start=first, wallet=wallet)) == [each for each in found if each["maker"] == wallet]
    assert drained(follow(rig, start=first, market=market_id)) == [t for t in found if t["market_id"] == market_id]
    least = sorted(trade["usd_amount"] for trade in found)[len(found) // 2]
    assert drained(follow(rig, least, start=first)) == [each for each in found if each["usd_amount"] >= least]
    assert drained(follow(rig, start=V1_ERA + 9 * DAY)) == []
    assert list(follow(rig, start=first, end=int(found[-1]["timestamp"].timestamp())))[0] == found[0]  # noqa: RUF015


@pytest.mark.alike_cases
@pytest.mark.parametrize("held", ["no trades yet", "its first minutes"])
def test_trades_that_land_later_but_were_made_before_it_began_are_not_new(serve, meanwhile, inbox, held):
    rig = serve(world_of([*swap(0), *swap(HOUR), *swap(2 * HOUR, 7, 3)]))
    rig.fetch(end=V1_ERA + 600) if held == "no trades yet" else rig.run(end=V1_ERA + 600)
    meanwhile.append(rig.run)
    with time_machine.travel(V1_ERA + 2 * HOUR - 5):
        lines = rig.cli("watch", "--notify", notify_url=inbox.url).stdout.splitlines()
    assert [line.split()[2] for line in lines] == ["$3.00", "$3.00"]
    assert [message["title"] for message in inbox.messages] == ["poly-pipeline: 2 new trades"]


def test_it_waits_at_a_hole_and_says_what_it_skips_before_the_start(serve, meanwhile):
    rig, notes = serve(world_of([*swap(0), *swap(HOUR), *swap(2 * HOUR)])), []
    rig.run(end=V1_ERA + 600).run(start=V1_ERA + HOUR + 600, end=V1_ERA + 2 * HOUR + 5)
    meanwhile.append(rig.run)
    assert keys(drained(follow(rig, start=V1_ERA - DAY, notes=notes))) == keys_of(rig.world.fills)
    assert [note.split()[0] for note in notes] == ["The", "Waiting"]


def test_a_tag_takes_in_markets_that_are_made_later(serve, meanwhile):
    tagged = {"tags": [{"id": "1", "slug": "politics", "label": "Politics"}]}
    fills = [*swap(0), *swap(HOUR, token=YES + 2), *swap(HOUR + 1, token=YES + 4)]
    rig = serve(world_of(fills, [market(1, **tagged), market(2)])).run(end=V1_ERA + 600)
    rig.world.markets.append(market(3, createdAt=iso(V1_ERA + 900), **tagged))
    meanwhile.append(rig.run)
    assert [trade["market_id"] for trade in drained(follow(rig, tag="politics", start=V1_ERA + 600))] == ["3", "3"]


def test_the_command_prints_lines_or_json_and_sends_them_on(serve, meanwhile, inbox):
    rig = serve(world_of([*swap(0), *swap(5, 5000, 2000)], [market(1, question="[b]Who\x1b[2J wins?")])).run()
    result = rig.cli("watch", "--start", V1_ERA, "--min-usd", 1000, "--wallet", T, "--notify", notify_url=inbox.url)
    line = f"2025-06-01 10:00:05     $2,000.00  {T}  taker  BUY  5,000.00 Yes at 0.400  [b]Who [2J wins?"
    assert result.stdout.splitlines() == [line]
    assert [message["message"] for message in inbox.messages] == [line]
    assert f"position {V1_ERA + 5}-2" in result.stderr

    printed = rig.cli("watch", "--json", "--after", f"{V1_ERA}-2").stdout.splitlines()
    assert [(each["maker"], each["timestamp"]) for each in map(json.loads, printed)] == [
        (wallet, "2025-06-01T10:00:05+00:00") for wallet in (M, T)
    ]
    assert "needs POLY_NOTIFY_URL" in rig.cli("watch", "--notify", expect=1).output
    for wrong, said in (({"position": "yesterday"}, "no position"), ({"min_usd": -1}, "0 dollars or more")):
        with pytest.raises(PipelineError, match=said):
            follow(rig, **wrong)


@pytest.mark.parametrize("question", ["Who wins? " * 8, "Who wins? " * 200])
def test_a_message_fits_its_service(serve, meanwhile, inbox, monkeypatch, question):
    monkeypatch.setattr(NotifyJSON, "body_maxlen", 1024)
    rig = serve(world_of([fill for second in range(4) for fill in swap(second)], [market(1, question=question)])).run()
    rig.cli("watch", "--start", V1_ERA, "--notify", notify_url=inbox.url)
    ((title, body),) = ((message["title"], message["message"]) for message in inbox.messages)
    assert 500 < len(title + body) <= 1024
    assert "8 new trades" in title
    assert body.endswith(f"and {8 - body.count('$')} more, none of them larger" if len(question) < 100 else "...")
