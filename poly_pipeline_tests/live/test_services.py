"""`make test-live` runs these against the services that the settings name. Any other run gives them the sandbox."""

from dataclasses import replace

import polars as pl
import pytest

from poly_pipeline.base.spans import ALL_TIME, HOUR, Span, parse_time
from poly_pipeline.markets.lookups import look_up
from poly_pipeline.markets.name_search import find_event, find_wallet
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.pipeline.quality.doctor import KNOWN_WALLET, blocks_per_wallet_reply
from poly_pipeline.sandbox.sqd import CHUNKS
from poly_pipeline.sandbox.world import World
from poly_pipeline.settings import load_settings
from poly_pipeline.sources.base import source_named
from poly_pipeline.sources.data_api import DataApi
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline_tests.builders import V1_ERA, busy_world, market, order, placed, resolved

FIRST_FILL_BLOCK, FIRST_FILL_SECOND = 35_896_869, 1_669_060_209
ELECTION = "presidential-election-winner-2024"
PAST_MINUTE = Span(parse_time("2026-10-01T12:00"), parse_time("2026-10-01T12:01"))


@pytest.fixture
def settings(request, serve):
    if request.config.getoption("--live"):
        return load_settings()
    first = replace(placed([order(FIRST_FILL_SECOND - V1_ERA, KNOWN_WALLET)])[0], block=FIRST_FILL_BLOCK)
    recent = busy_world(start=PAST_MINUTE.start - 60, hours=0.05).fills
    rig = serve(World([first, *recent], [market(253591, **resolved(), events=[{"id": "1", "slug": ELECTION}])]), CHUNKS)
    rig.sandbox.gamma.profiles = [{"name": "Theo4", "proxyWallet": KNOWN_WALLET}]
    with rig.applied():
        return load_settings()


def fills(settings, source, span):
    pages = source_named(source)(settings).pages(span, Selection((FILLS,)))
    return pl.concat(page.events[FILLS].rows for page in pages)


def test_a_past_minute_agrees_between_sqd_and_rpc(settings):
    from_sqd = fills(settings, "sqd", PAST_MINUTE)
    assert from_sqd.height > 0
    assert from_sqd.equals(fills(settings, "rpc", PAST_MINUTE))


def test_the_first_fill_ever_is_where_it_is_known_to_be(settings):
    first = fills(settings, "sqd", Span(FIRST_FILL_SECOND - HOUR, FIRST_FILL_SECOND + 60)).row(0, named=True)
    assert first["block_number"] == FIRST_FILL_BLOCK
    # One public dataset stamps that block 40 seconds earlier.
    assert first["timestamp"].timestamp() in (FIRST_FILL_SECOND, FIRST_FILL_SECOND - 40)


def test_a_sparse_reply_covers_about_one_chunk(settings):
    print(blocks := blocks_per_wallet_reply(source_named("sqd")(settings)), "blocks")
    assert 100 < blocks < 10_000


def test_the_profile_search_and_the_data_api_know_theo4(settings):
    assert find_wallet(Gamma(settings), "@theo4") == KNOWN_WALLET
    assert next(DataApi(settings).activity(KNOWN_WALLET, ALL_TIME))


def test_an_event_comes_with_its_markets(settings):
    assert "253591" in find_event(Gamma(settings), ELECTION)["market_id"]


def test_gamma_has_the_2024_election(settings):
    assert look_up(Gamma(settings), "id", ["253591"]).select("market_id", "resolved").rows() == [("253591", True)]
