"""The made-up Data API answers as Polymarket's own SDK expects. Only the SDK's models are used, never its client."""

import pytest
import requests
from polymarket.models.data.activity import Trade, UnknownActivity, parse_activity
from polymarket.models.data.analytics import PriceHistoryPoint
from polymarket.models.data.portfolio import Position, UserStats
from polymarket.models.data.resolutions import Resolution

from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline_tests.recorded import WALLETS, recorded_world


@pytest.fixture(scope="module")
def ask():
    with Sandbox(recorded_world()) as sandbox:
        url = sandbox.settings()["POLY_DATA_API_URL"]
        yield lambda route, **query: requests.get(f"{url}/v2/{route}", query, timeout=60)


def test_its_replies_parse_with_the_sdks_models(ask):
    rows = [row for wallet in WALLETS for row in ask("activity", user=wallet, start=1, limit=1000).json()["data"]]
    steps = list(map(parse_activity, rows))
    assert {step.type for step in steps} == {"TRADE", "SPLIT", "MERGE", "REDEEM", "CONVERSION"}
    assert not any(isinstance(step, UnknownActivity) for step in steps)
    conditions = ",".join({row["condition_id"] for row in rows})
    for model, route, query in (
        (Trade, "trades", {"condition": conditions}),
        (Position, "positions", {"user": WALLETS[0]}),
        (Resolution, "resolutions", {"condition": conditions}),
        (
            PriceHistoryPoint,
            "prices-history",
            {"token_id": ask("trades", condition=conditions).json()["data"][-1]["token_id"], "interval": "max"},
        ),
    ):
        assert [model.parse_response(row) for row in ask(route, **query).json()["data"]]
    assert UserStats.parse_response(ask("user-stats", user=WALLETS[0]).json()["data"]).all_time_pnl.position_pnl


def test_it_refuses_an_offset_a_high_limit_and_a_cursor_of_other_filters(ask):
    cursor = ask("activity", user=WALLETS[0], start=1, limit=2).json()["pagination"]["next_cursor"]
    assert ask("activity", user=WALLETS[0], start=1, limit=2, cursor=cursor).ok
    for wrong in ({"offset": 2}, {"limit": 1001}, {"cursor": cursor}):
        assert ask("activity", user=WALLETS[0], **wrong).status_code == 400
