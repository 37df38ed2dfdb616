"""Facts from outside the folder's time."""

import time

import pytest

from benchmarks.histories import WALLET, wallet_history
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, END_OF_TIME, HOUR, Span
from poly_pipeline.model.events.contracts import CTF
from poly_pipeline.model.events.resolutions import RESOLVED
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.pipeline.ingest import lookups
from poly_pipeline.pipeline.ingest.lookups import _Lookups, _new_values
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline.sandbox.wire import Response
from poly_pipeline.store.checklist import Checklist
from poly_pipeline_tests.builders import V1_ERA, M, busy_world, iso, logged, order, some_hash, world_of

NOW = int(time.time()) - 2 * DAY


def test_a_lookup_reads_the_new_rows_of_a_part_that_grew_and_of_a_new_one_and_no_others(serve):
    rig = serve(world_of([order(second) for second in (0, 10, 20, 30, DAY)]), workers=1)
    (before,) = rig.fetch(end=V1_ERA + 15).stored("order_filled").parts()
    fills = rig.fetch().stored("order_filled")
    assert [(part.rows_id == before.rows_id, part.rows) for part in fills.parts()] == [(True, 4), (False, 1)]
    found = _new_values(fills, Checklist(fills.parts(), {before.rows_id: before.rows}), "transaction_hash")
    assert found == {fill.transaction_hash: fill.second for fill in rig.world.fills[2:]}


def test_a_key_that_was_not_found_is_sought_only_in_changed_parts_until_it_turns_up(serve, monkeypatch):
    orders, (early, late, never) = [order(0), order(DAY + 10), order(2 * DAY)], map(some_hash, "abc")
    logs = [
        logged(beside, RESOLVED.logs[0], CTF, condition, M, condition, 2, [1, 0])
        for beside, condition in ((orders[0], early), (orders[2], late))
    ]
    rig, read, rows_with = serve(world_of(orders, logs=logs), workers=1, csv=False), [], lookups.rows_with

    def noting(table, parts, column, keys):
        read.extend(part.day for part in parts if len(keys))
        return rows_with(table, parts, column, keys)

    def still_sought(needed):
        read.clear()
        (lookups := _Lookups(rig.new_run(), RESOLVED)).update(lambda *_: dict.fromkeys(needed, END_OF_TIME))
        return set(lookups._sought)

    monkeypatch.setattr(lookups, "rows_with", noting)
    rig.run(end=V1_ERA + DAY + 20)
    assert still_sought({early, late, never}) == {late, never}
    assert (still_sought({late}), read) == ({late, never}, [])
    rig.run()
    assert (still_sought(set()), read) == ({never}, [rig.stored("resolutions").parts()[-1].day])


def asks_for_resolutions(request):
    return RESOLVED.logs[0].topic in str(request.body)


@pytest.mark.alike_cases
@pytest.mark.parametrize(("told_by", "most_requests"), [("the index", 3), ("Gamma", 9), ("Gamma, an hour off", 90)])
def test_a_resolution_is_sought_where_it_is_said_to_be_and_no_longer_once_found(serve, told_by, most_requests):
    rig = serve(wallet_history(NOW - 700 * DAY, NOW, 3, 1, NOW).world(NOW), CHUNKS, start=None, focus_wallets=WALLET)
    rig.sandbox.data_api.names_blocks = told_by == "the index"
    resolved = [log for log in rig.world.logs if log.topics[0] == RESOLVED.logs[0].topic]
    for market, log in zip(rig.world.markets, resolved, strict=True):
        market["closedTime"] = iso(log.second - HOUR * told_by.endswith("off"))
    assert rig.run().table("resolutions")["block_number"].to_list() == [log.block for log in resolved]
    assert 3 <= sum(map(asks_for_resolutions, rig.asked("sqd"))) <= most_requests


def test_a_search_that_fails_or_pauses_shows_in_status_and_a_later_run_ends_it(serve, monkeypatch):
    world = wallet_history(NOW - 20 * DAY, NOW, 1, 1, NOW).world(NOW)
    world.markets[0] |= {"closed": False, "umaResolutionStatus": None, "closedTime": None}
    rig, healthy = serve(world, CHUNKS, start=None, focus_wallets=WALLET), lambda request, answer: answer(request)
    rig.sandbox.data_api.names_blocks = False
    rig.sandbox.intercept = lambda request, answer: Response(503) if asks_for_resolutions(request) else answer(request)
    with pytest.raises(PipelineError, match="HTTP 503"):
        rig.run()
    rig.sandbox.intercept = healthy
    monkeypatch.setattr(lookups, "SEARCH_BUDGET_SECONDS", 1)
    assert "still sought" in rig.run().cli("status").stdout
    assert rig.status()["unfinished_lookups"] == {"resolutions": 1}
    monkeypatch.setattr(lookups, "SEARCH_BUDGET_SECONDS", 300)
    monkeypatch.setattr(lookups, "HOUR", 0)
    assert (rig.run().table("resolutions").height, rig.status()["unfinished_lookups"]) == (1, {})


def test_a_node_is_given_at_most_a_thousand_keys_at_once(serve):
    keys, fill = [some_hash(str(number)) for number in range(1_500)], order(0)
    logs = [logged(fill, RESOLVED.logs[0], CTF, key, M, key, 2, [1, 0]) for key in (keys[0], keys[-1])]
    source = serve(world_of([fill], logs=logs), source="rpc").new_run().source
    pages = source.pages(Span(V1_ERA, V1_ERA + 10), Selection((RESOLVED,), keys=keys))
    assert [key for page in pages for key in page.events[RESOLVED].rows["condition_id"]] == [keys[0], keys[-1]]


def test_a_node_that_wants_an_address_fails_only_the_pools_tables_at_once_and_names_the_cure(serve):
    rig = serve(busy_world(hours=0.2, matches=30, ledger=True), source="rpc", ledger=True, retry_for=600)
    rig.sandbox.rpc.needs_address = True
    with pytest.raises(PipelineError, match="Pools have no fixed address: use POLY_SOURCE=sqd"):
        rig.run()
    rig.assert_holds(rig.world.fills)
    behind = {name for name, table in rig.status()["tables"].items() if table["behind"]}
    assert {"pool_swaps", "pool_funding"} <= behind
    assert not behind & {"trades", "transfers", "resolutions", "daily_volume"}
