"""A correction to an event reaches the days that an older version of it stored."""

import polars as pl
import pytest

from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline_tests.builders import M, busy_world


@pytest.mark.alike_cases
@pytest.mark.parametrize("is_looked_up", [False, True])
def test_rows_of_an_older_version_are_fetched_or_looked_up_again(serve, monkeypatch, is_looked_up):
    rig = serve(busy_world(hours=30, matches=60, ledger=True), skip="candles,daily_volume,wallet_flows")
    rig.settings |= {"focus_wallets": rig.world.fills[0].maker} if is_looked_up else {}
    true = rig.run().table("resolutions")
    for index, part in enumerate(rig.stored("resolutions").parts()):
        rig.rewrite("resolutions", lambda rows: rows.with_columns(contract=pl.lit(M)), index) if part.rows else None
    assert true.height and not rig.run().table("resolutions").equals(true)

    monkeypatch.setitem(vars(RESOLUTIONS), "version", 2)
    assert rig.run().table("resolutions").equals(true)
    rig.sandbox.requests.clear()
    assert not [each for each in rig.run().asked("sqd") if (each.body or {}).get("logs")]
