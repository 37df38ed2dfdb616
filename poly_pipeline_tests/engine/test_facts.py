from poly_pipeline.engine.facts import _new_values
from poly_pipeline.spans import DAY
from poly_pipeline.store.checklist import Checklist
from poly_pipeline_tests.builders import V1_ERA, order, world_of


def test_a_lookup_reads_the_new_rows_of_a_part_that_grew_and_of_a_new_one_and_no_others(serve):
    rig = serve(world_of([order(second) for second in (0, 10, 20, 30, DAY)]), workers=1)
    (before,) = rig.fetch(end=V1_ERA + 15).stored("order_filled").parts()
    fills = rig.fetch().stored("order_filled")
    assert [(part.version == before.version, part.rows) for part in fills.parts()] == [(True, 4), (False, 1)]
    found = _new_values(fills, Checklist(fills.parts(), {before.version: before.rows}), "transaction_hash")
    assert found == {fill.transaction_hash for fill in rig.world.fills[2:]}
