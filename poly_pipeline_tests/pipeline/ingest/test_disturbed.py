"""A second run with more to fetch, and damaged state files, cost no row."""

import random
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import HOUR
from poly_pipeline.pipeline.poly_data.folder import CURSOR_FILE
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.store import parts
from poly_pipeline.store.index_file import packed, unpacked
from poly_pipeline.store.listing import listing_of
from poly_pipeline.store.state import State
from poly_pipeline_tests.builders import V1_ERA, busy_world
from poly_pipeline_tests.pipeline.run.test_focus import of_markets, of_wallets


def run_together(rig, first, second, is_the_moment):
    """The second run starts at a request of the first, whose reply waits for it unless it waits for a lock."""
    runs, started = [rig.new_run(**settings) for settings in (first, second)], []
    with ThreadPoolExecutor(1) as pool:

        def intercept(request, answer):
            if not started and is_the_moment(request):
                started.append(None)
                started[0] = pool.submit(run_steps, runs[1])
                wait(started, 1 if request.service == "gamma" else 15)
            return answer(request)

        rig.sandbox.intercept = intercept
        run_steps(runs[0])
        rig.sandbox.intercept = lambda request, answer: answer(request)
        started[0].result() if started else run_steps(runs[1])


def asks_for_logs(request):
    return request.service != "gamma" and re.search("topic0|maker_in", str(request.body))


@pytest.mark.alike_cases
@pytest.mark.parametrize(("kind", "source"), [("wallets", "sqd"), ("wallets", "goldsky"), ("markets", "sqd")])
@pytest.mark.parametrize("second_ends_early", [False, True])
def test_a_focus_that_widens_while_a_reply_is_awaited(serve, kind, source, second_ends_early):
    rig = serve(busy_world(matches=60, v1_only=True), source=source, ledger=False, workers=1, skip="resolutions")
    wallets = list(dict.fromkeys(fill.maker for fill in rig.world.fills))[:2]
    members = wallets if kind == "wallets" else [each["id"] for each in rig.world.markets[:2]]
    first, second = ({f"focus_{kind}": member} for member in members)
    run_together(rig, first, second | {"end": V1_ERA + HOUR if second_ends_early else None}, asks_for_logs)
    if second_ends_early:
        assert rig.status()["cursor"]["last_timestamp"] < V1_ERA + HOUR
        rig.run()
    rig.assert_holds(of_wallets(rig.world, members, source) if kind == "wallets" else of_markets(rig.world, members))


def flip(path, place, bits=1):
    content = bytearray(path.read_bytes())
    content[place] ^= bits
    path.write_bytes(content)
    listing_of.cache_clear()  # as in a new process


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("order_filled.index.json", rb'"end": \[\[\d{7}(\d)'),
        ("order_filled.index.json", rb'"rows": \[\[(\d)'),
        ("orderFilled.csv.offsets.json", rb"(\d)\d\d\]\]"),
        ("../manifest.json", rb'"start": \d{6}(\d)'),
    ],
    ids=["a part's end", "a part's rows", "the last offset", "the start"],
)
@pytest.mark.parametrize("bit", [1, 4])
def test_one_changed_bit_in_a_state_file_is_healed(serve_synced, name, number, bit):
    rig = serve_synced(busy_world(matches=200), {"end": V1_ERA + HOUR}, workers=1)
    path = rig.lake.state / name
    flip(path, re.search(number, path.read_bytes()).start(1), bit)
    rig.run(start=None).assert_holds(rig.world.fills)


def test_no_part_is_rewritten_on_the_word_of_an_index_even_with_a_good_checksum(serve_synced):
    rig = serve_synced(busy_world(matches=200), {"end": V1_ERA + HOUR}, workers=1)
    stored, index = rig.fills(), rig.lake.state_file(State.INDEX, "order_filled")
    ((name, entry),) = unpacked(index.load()).items()
    index.save(packed({name: entry._replace(part=entry.part._replace(rows=5))}))
    listing_of.cache_clear()
    with pytest.raises(PipelineError, match="was kept"):
        rig.fetch()
    assert rig.fills() == stored
    rig.run().assert_holds(rig.world.fills)


@pytest.mark.alike_cases
@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 12))])
def test_after_any_damaged_state_and_a_second_run_one_more_run_leaves_an_undisturbed_folder(serve, monkeypatch, seed):
    monkeypatch.setattr(parts, "FULL_ROWS", 20)
    chance, kind = random.Random(seed), ("window", "wallets", "markets")[seed % 3]
    world = busy_world(seed, start=V1_ERA + 13 * HOUR, matches=40, markets=3, ledger=kind == "wallets")
    rig, middle = serve(world, source=chance.choice(["sqd", "rpc"]) if kind == "window" else "sqd"), world.start + HOUR
    rig.sandbox.sqd.most_logs = 30
    if kind == "window":
        narrow, wide = {"start": middle - 1800}, {"start": world.start}
    else:
        names = {fill.maker for fill in world.fills} if kind == "wallets" else {each["id"] for each in world.markets}
        members = chance.sample(sorted(names), 2)
        narrow, wide = {f"focus_{kind}": members[0]}, {f"focus_{kind}": ",".join(members)}
    rig.run(**narrow, end=middle).cli("verify", **narrow)

    kinds = defaultdict(list)
    for path in [*sorted(rig.lake.state.rglob("*.*")), rig.lake.manifest_file, rig.folder / CURSOR_FILE]:
        if path.is_file() and path.stat().st_size:
            kinds["keys" if "keys" in path.parent.parts else path.name.split(".")[-2:][0]].append(path)
    del kinds["copy"]  # it stands in for the manifest, which is damaged too
    for path in (chance.choice(paths) for paths in kinds.values()):
        flip(path, chance.randrange(path.stat().st_size), chance.randrange(1, 256))

    requests, moment = count(), chance.randrange(len(rig.sandbox.requests) // 2)
    run_together(rig, narrow, wide, lambda _: next(requests) == moment)
    rig.run(**wide).assert_same_as(rig.beside("undisturbed").run(**wide))
