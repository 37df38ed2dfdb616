"""What tests ask of a folder that keeps the ledger."""

import polars as pl

from poly_pipeline.base.spans import DAY, parse_time
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline_tests.recorded import EXPECTED, WALLETS


def assert_equals_the_chain(rig, wallets=WALLETS):
    activity = rig.table("activity").with_columns((pl.col("cash_usd", "shares") * 1e6).round())
    for day in EXPECTED["days"]:
        until = activity.filter(pl.col("timestamp").dt.epoch("s") < parse_time(day["date"]) + DAY)
        cash = dict(until.group_by("wallet").agg(pl.sum("cash_usd")).rows())
        shares = until.group_by("wallet", "token_id").agg(pl.sum("shares")).filter(pl.col("shares") != 0).rows()
        assert cash == {wallet: day["cash"][wallet] for wallet in wallets}
        assert sorted(shares) == sorted((wallet, *held) for wallet in wallets for held in day["shares"][wallet].items())
    assert sorted(rig.sql("SELECT wallet, token_id, round(shares * 1e6), complete FROM balances")) == [
        (*row, True) for row in sorted(shares)
    ]


def failed_checks(rig):
    run = rig.new_run()
    return {check.name for check in CHECKS if check.asset in ("activity", "balances") and not check.look(run).passed}
