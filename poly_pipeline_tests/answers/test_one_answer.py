"""Any question gets the same figures from every folder, or a refusal whose command makes them the same."""

import random
import re
import shlex
import shutil
import time
import warnings
from dataclasses import replace

import pandas as pd
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR, midnight
from poly_pipeline.model.payers import REWARD_KINDS
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline.store.locations import lake_at
from poly_pipeline_tests.harness import Rig
from poly_pipeline_tests.recorded import recorded_world

KINDS = (
    *("window", "no ledger", "kept", "wallet", "event", "market", "extract", "lagging", "behind", "subgraph"),
    *("opening synced", "opening imported", "published"),
)
OF_CASH = ("payments", "lots")  # they take no market
TAKES_A_WINDOW = ("fills", "trades", "candles", "prices", "volume", "positions", "pnl", "activity", *OF_CASH)
TAKES_A_WALLET = ("fills", "trades", "positions", "pnl", "activity", *OF_CASH)
CALLS = (*TAKES_A_WINDOW, "pnl", "pnl", "markets", "holders", "open_interest", "price_at")
# A wallet's folder takes its marks from a price service.
FROM_MARKS = [
    "pnl_usd",
    "realised_usd",
    "unrealised_usd",
    "mark",
    "value_usd",
    "transferred_usd",
    "mark_source",
    "marked_at",
    "flag",
    "movements_pnl_usd",
    "cost_usd",
    "proceeds_usd",
    "gain_usd",
]
ONLY_FROM_THE_CHAIN = ["block_number", "log_index", "exchange", "subgraph_id"]


def demo():
    end = int(time.time()) - 600
    return made_up_world(7, end - 7 * DAY, end, 500, markets=8, cash=True)


WORLDS = (demo, recorded_world)


@pytest.fixture(scope="module", params=WORLDS)
def full(request, tmp_path_factory):
    with Sandbox(world := request.param(), chunks=ONE_CHUNK) as sandbox:
        settings = {"start": "all", "ledger": True, "csv": False, "markets": "all", "workers": 1}
        yield (
            Rig(sandbox, tmp_path_factory.mktemp("one answer") / "full", settings).run(),
            world.start,
            world.time_of(world.head),
        )


def folder_of(kind, full, chance):
    """The folder, and the filter to which its focus limits a question."""
    rig, start, end = full
    moment, market = chance.randrange(start + DAY, end - HOUR), chance.choice(rig.world.markets)
    made, event = (
        rig.beside(f"{kind} {chance.random()}", start=None, ledger=None, markets=None),
        market["events"][0]["slug"],
    )
    ledger = chance.random() < 0.7
    if kind == "window":
        made.run(start=moment - chance.randrange(HOUR, DAY), ledger=ledger)
    elif kind == "published":
        rig.cli("publish", made.folder)
    elif kind == "no ledger":
        made.run(start=start)
    elif kind == "kept":
        made.run(start=start).run(keep=f"{(int(time.time()) - moment) // DAY + 1}d")
    elif kind == "opening synced":
        made.run(start=moment - chance.randrange(HOUR, DAY), ledger=ledger, opening=True)
    elif kind == "opening imported":
        made.cli("import", rig.folder, "--start", moment - chance.randrange(HOUR, DAY))
    elif kind == "wallet":
        wallet = chance.choice(rig.table("trades")["maker"].to_list())
        return made.run(focus_wallets=wallet), {"wallet": wallet}
    elif kind == "event":
        return made.run(focus_events=event, ledger=ledger), {"event": event}
    elif kind == "market":
        return made.run(focus_markets=market["id"], ledger=ledger), {"market": market["id"]}
    elif kind == "extract":
        made.cli("import", rig.folder, "--event", event)
        return made, {"event": event}
    elif kind == "subgraph":
        made.run(start=start, source="goldsky")
    else:
        made.run(start=start, end=moment, ledger=True)
        made.steps("order_filled", "missing_markets", "trades") if kind == "behind" else None
    return made, {}


def question_for(full, focus, chance):
    rig, start, end = full
    call, market = chance.choice(CALLS), chance.choice(rig.world.markets)
    filters = [{"market": market["id"]}, {"event": market["events"][0]["slug"]}, *[{}] * (call != "prices")]
    asked = {} if call == "price_at" else chance.choice(filters)
    if "wallet" not in focus and focus and call != "price_at":
        asked = dict(focus) if chance.random() < 0.8 or not asked else asked
    if call in OF_CASH:
        if focus and "wallet" not in focus:  # a folder of markets holds only some of a wallet's steps
            return question_for(full, focus, chance)
        asked = {}
    if call in TAKES_A_WALLET and (call == "lots" or "wallet" in focus or chance.random() < 0.4):
        asked |= {"wallet": focus.get("wallet") or chance.choice(rig.table("trades")["maker"].to_list())}
    edges = sorted(chance.choice([second, midnight(second)]) for second in chance.sample(range(start, end), 2))
    if call in TAKES_A_WINDOW:
        asked = asked | {"start": edges[0], "end": chance.choice([None, edges[1] + HOUR])}
    options = {
        "pnl": {"basis": chance.choice(["ledger", "trades", "new_trades"])},
        "candles": {"interval": chance.choice(["30s", "1h"])},
        "prices": {"fill": True, "interval": "6h"},
        "holders": {"as_of": chance.choice([None, edges[1]])},
    }
    if call == "pnl" and options["pnl"]["basis"] != "new_trades" and chance.random() < 0.3:
        asked["start"] = None
    if call == "price_at":
        rows = Reader(rig.folder).trades(**focus, start=edges[0]).head(5)
        asked = {"rows": rows, "delay": 30, "within": "6h"}
    return (
        call,
        asked | options.get(call, {}),
        chance.choice([None, None, chance.randrange(edges[0] + HOUR, end + HOUR)]),
    )


def ask(rig, call, asked, as_of):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = getattr(Reader(rig.folder, as_of=as_of), call)(**asked)
    return found, [str(each.message) for each in said if each.category is UserWarning]


def answer_after_any_cure(rig, call, asked, as_of, name):
    """None if the refusal names no command for this folder."""
    for _ in range(4):  # its market, the ledger and its event can each take a cure
        try:
            return rig, *ask(rig, call, asked, as_of)
        except PipelineError as refusal:
            if not (cure := re.search(r"`poly-pipeline (sync[^`]*) -d \"", str(refusal))):
                assert re.search("ANOTHER_FOLDER|Ask for event|as of", str(refusal)), refusal
                return None
            if not rig.folder.name.endswith("cured"):
                rig = replace(rig, folder=shutil.copytree(rig.folder, rig.folder.with_name(f"{name} cured")))
            rig.cli(*shlex.split(cure[1]))
    raise AssertionError(f"{call}({asked}) is still refused after {cure[1]}")


def comparable(frame, kind, call):
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    if call == "prices":
        return frame.sort_index(axis="columns")
    left_out = [*FROM_MARKS * (kind == "wallet"), *ONLY_FROM_THE_CHAIN * (kind == "subgraph"), "looked_up"]
    frame = frame.drop(columns=left_out, errors="ignore")
    if call == "payments":  # only a folder of wallets has the other kinds
        frame = frame[frame["kind"].isin(REWARD_KINDS)]
    if kind == "wallet" and call == "pnl":  # whether a position that stood still has a row depends on its marks
        frame = frame[frame["volume_usd"] > 0]
    return (frame.sort_values("market_id") if call == "markets" else frame).reset_index(drop=True)


def cases():
    for seed in range(4):
        for kind in KINDS:
            # CI has "event" for "market", and test_opening.py for "kept".
            is_in_ci = seed == 0 and kind not in ("kept", "market")
            yield pytest.param(kind, seed, marks=pytest.mark.slow if is_in_ci else pytest.mark.very_slow)


def skip_unless_its_turn(request, kind):
    """CI has time for each kind of folder in one of the two worlds."""
    world = WORLDS[KINDS.index(kind) % len(WORLDS)]
    if request.node.callspec.params["full"] is not world and not request.config.getoption("--very-slow"):
        pytest.skip("very slow; `make test-slow` and `.ci/run --very-slow` run it")


@pytest.mark.parametrize(("kind", "seed"), list(cases()))
def test_a_folder_answers_as_the_full_one_does_or_names_the_command_that_makes_it(request, full, kind, seed):
    skip_unless_its_turn(request, kind)
    chance = random.Random(f"{kind} {seed}")
    rig, focus = folder_of(kind, full, chance)
    cured, compared = None, 0
    for number in range(12):
        call, asked, as_of = question_for(full, focus, chance)
        is_of_trades_alone = not lake_at(rig.folder).manifest().ledger or rig.status()["rows"].get("opening_positions")
        if call == "positions" and is_of_trades_alone:
            continue
        if call == "markets" and not asked.keys() & {"market", "event"}:  # each folder lists those that it needs
            continue
        # Only the first refusal is cured from the beginning, since a sync takes seconds.
        found = answer_after_any_cure(
            cured if cured and number % 2 else rig, call, asked, as_of, f"{rig.folder.name} {number}"
        )
        if found is None:
            continue
        answering, ours, warned = found
        cured, what = answering if answering is not rig else cured, f"{call}({asked}) as of {as_of}"
        if kind in ("event", "market", "extract") and call != "price_at" and not asked.keys() & {"market", "event"}:
            assert "focus" in [note["kind"] for note in ours.attrs["notes"]], what
            asked |= {"market": [market.market_id for market in answering.lake.manifest().focus.markets]}
            warned = [each for each in warned if "all that the folder keeps" not in each]
        if any("not of all time" in each for each in warned):
            asked |= {"start": ours.attrs["period"]["start"]}
            warned = [each for each in warned if "not of all time" not in each]
        theirs, full_warned = ask(full[0], call, asked, ours.attrs["as_of"] if as_of or call != "markets" else None)
        # At the same moment, a search for a price runs past the end of both folders or of neither.
        assert full_warned == [each for each in warned if "the search runs past" in each], what
        warned = [each for each in warned if each not in full_warned]
        if kind == "wallet":  # the price service has nothing on a token that Gamma does not list
            warned = [each for each in warned if "own last trade" not in each]
        if lacks := [each for each in warned if "ends at" not in each]:
            # A market's late label makes its old days out of date too, until the daily tables are made again.
            is_behind = kind == "behind" and all("is out of date" in each for each in lacks)
            assert kind == "subgraph" or is_behind, (what, lacks)
            continue
        pools = full[0].stored("pool_trades").table
        lacks_pools = kind != "published" and answering.new_run().why_not_kept(pools)
        if (
            full[0].table("pool_trades").height and lacks_pools and call in ("candles", "prices", "volume", "pnl")
        ):  # the recording's pools are of no real era
            continue
        if call == "pnl" and "wallet" in asked and answering.status()["rows"].get("opening_positions"):
            # A cost from before the opening positions is not known.
            theirs.loc[ours["unrealised_usd"].isna(), ["realised_usd", "unrealised_usd"]] = float("nan")
        if kind == "behind" and call == "trades":  # a fee is null until its refund is held
            is_known = ours["fee_usd"].notna().to_numpy()
            ours, theirs = ours[is_known], theirs[is_known]
        if call == "markets" and not as_of:
            ours, theirs = (
                ours[["market_id", "question"]],
                theirs[theirs["market_id"].isin(ours["market_id"])][["market_id", "question"]],
            )
        pd.testing.assert_frame_equal(*(comparable(each, kind, call) for each in (ours, theirs)), obj=what, atol=1e-6)
        compared += 1
    assert compared


@pytest.mark.slow
def test_pnl_of_two_adjoining_periods_adds_up_at_any_second(full):
    rig, start, end = full
    reader, chance = Reader(rig.folder), random.Random(1)
    transfer = rig.table("activity").filter(kind="transfer").row(-1, named=True)
    for basis, wallet in (("ledger", None), ("trades", None), ("ledger", transfer["wallet"])):
        first, last = chance.randrange(start, start + DAY), chance.randrange(end - HOUR, end)
        for cut in (chance.randrange(first + 1, last), int(transfer["timestamp"].timestamp()) + 1):
            before, after, whole = (
                reader.pnl(wallet, start=low, end=high, basis=basis).groupby("wallet")["pnl_usd"].sum()
                for low, high in ((first, cut), (cut, last + HOUR), (first, last + HOUR))
            )
            assert before.add(after, fill_value=0).sub(whole, fill_value=0).abs().max() < 1e-6
