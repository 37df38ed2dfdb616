from poly_pipeline.events.contracts import CTF
from poly_pipeline.events.resolutions import RESOLVED
from poly_pipeline.ingest import lookups
from poly_pipeline.ingest.lookups import _Lookups, _new_values
from poly_pipeline.spans import DAY
from poly_pipeline.store.checklist import Checklist
from poly_pipeline_tests.builders import V1_ERA, M, logged, order, some_hash, world_of


def test_a_lookup_reads_the_new_rows_of_a_part_that_grew_and_of_a_new_one_and_no_others(serve):
    rig = serve(world_of([order(second) for second in (0, 10, 20, 30, DAY)]), workers=1)
    (before,) = rig.fetch(end=V1_ERA + 15).stored("order_filled").parts()
    fills = rig.fetch().stored("order_filled")
    assert [(part.rows_id == before.rows_id, part.rows) for part in fills.parts()] == [(True, 4), (False, 1)]
    found = _new_values(fills, Checklist(fills.parts(), {before.rows_id: before.rows}), "transaction_hash")
    assert found == {fill.transaction_hash for fill in rig.world.fills[2:]}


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
        (lookups := _Lookups(rig.new_run(), RESOLVED)).update(lambda *_: needed)
        return set(lookups._searched_to)

    monkeypatch.setattr(lookups, "rows_with", noting)
    rig.run(end=V1_ERA + DAY + 20)
    assert still_sought({early, late, never}) == {late, never}
    assert (still_sought({late}), read) == ({late, never}, [])
    rig.run()
    assert (still_sought(set()), read) == ({never}, [rig.stored("resolutions").parts()[-1].day])
