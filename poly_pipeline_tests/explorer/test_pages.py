"""What the pages say and offer, read from their HTML."""

import csv
import html
import io
import json
import re
from urllib.parse import parse_qsl, urlsplit

import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR, parse_time
from poly_pipeline.base.text import cents, dollars, percent
from poly_pipeline.pipeline.runner import Runner
from poly_pipeline.sandbox.made_up import made_up_world, market_maker
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.builders import V1_ERA, V2_ERA, YES, busy_world, iso, market, resolved, swap, world_of
from poly_pipeline_tests.harness import Rig

pytest.importorskip("jinja2")
from poly_pipeline.explorer.page import Elsewhere
from poly_pipeline.explorer.site import Site
from poly_pipeline.explorer.visit import Visit

START = parse_time("2026-10-01T09:23:00")
EVENT = "609000"


class Shown:
    """The page that a URL leads to."""

    def __init__(self, rig, url):
        self.site, parts = Site(rig.lake), urlsplit(url)
        self.visit = Visit(parts.path.strip("/"), tuple(parse_qsl(parts.query)))
        try:
            self.html = self.site.html(self.visit)
        except Elsewhere as other:
            self.__init__(rig, other.url)

    def all(self, pattern):
        return [html.unescape(each) for each in re.findall(pattern, self.html, re.S)]

    @property
    def text(self):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.html)).split())

    @property
    def figures(self):
        return dict(zip(self.all("<dt>(.*?)</dt>"), self.all("<dd[^>]*>(.*?)</dd>"), strict=True))

    @property
    def buttons(self):
        """The URL of each, by its title."""
        titles, urls = self.all('aria-current="\\w+">(.*?)<'), self.all('href="([^"]*)" aria-current')
        return dict(zip(titles, urls, strict=True))

    @property
    def troubles(self):
        return self.all('(?:class="warning"|id="refusal")>(.*?)</p>')

    def download(self, key):
        return list(csv.DictReader(io.StringIO(self.site.csv(self.visit.changed({"download": key}))[1].decode())))


@pytest.fixture(scope="module")
def everyone(tmp_path_factory):
    world = made_up_world(7, START, START + 4 * DAY, 300, markets=6, cash=True)
    with Sandbox(world, chunks=ONE_CHUNK) as sandbox:
        sandbox.gamma.profiles = [{"name": "Maker", "proxyWallet": market_maker(world)}]
        settings = {"csv": False, "workers": 1}
        yield Rig(sandbox, tmp_path_factory.mktemp("pages") / "data", settings).run(start=START, ledger=True)


@pytest.fixture(scope="module")
def own(everyone):
    return everyone.beside("own").run(focus_wallets="@Maker", scan=True)


@pytest.fixture(scope="module")
def late(everyone):
    """It has the last 30 hours, and no ledger."""
    return everyone.beside("late").run(start=START + 66 * HOUR)


def event(number, title, **fields):
    return {"events": [{"id": str(number), "slug": f"event-{number}", "title": title, **fields}]}


@pytest.fixture
def named(serve_synced):
    game, trump = event(70, "Otters vs. Herons"), [{"slug": "trump", "label": "Trump"}]
    markets = [
        market(1, question="Will Trump win?", tags=trump, endDate=iso(V1_ERA + 9 * DAY), **event(71, "The 2028 race")),
        market(2, question="Will Biden\u2019s bill pass?", tags=trump, **event(71, "The 2028 race")),
        market(3, question="Bitcoin above $100?", **resolved(), **event(72, "Bitcoin in June")),
        market(4, question="Otters vs. Herons", **game),
        market(5, question="Spread: Otters (-1.5)", **game),
        market(6, question="Fed move?", outcomes='["+25 bps", "-25 bps"]', **event(73, "Fed in June")),
    ]
    return serve_synced(world_of([*swap(0), *swap(60, token=YES + 4), *swap(600, usd=62)], markets))


def test_search_finds_words_numbers_titles_and_names_and_says_what_is_wrong_with_an_address(named, own):
    page = Shown(named, "/search?q=trump")
    assert "All markets with the tag #trump" in page.text
    (row,) = page.download("markets")
    assert (row["question"], float(row["price"]), float(row["volume_usd"])) == ("Will Trump win?", 0.62, 122)
    assert [row["question"] for row in Shown(named, "/search?q=100").download("markets")] == ["Bitcoin above $100?"]
    for text, url in (
        ("biden's", "/market?id=2"),
        ("the 2028 RACE", "/event?id=71"),
        ("Otters vs. Herons", "/event?id=70"),
    ):
        assert Shown(named, f"/search?q={text}").visit.url == url
    assert "it has 39 digits after 0x, and needs 40" in Shown(named, f"/search?q=0x{'a' * 39}").text
    assert Shown(own, "/search?q=maker").visit.url == f"/wallet?id={market_maker(own.world)}"


def test_a_mistyped_name_of_a_wallet_is_answered_with_the_right_one(own):
    assert "did you mean the wallet @maker?" in Shown(own, "/search?q=makerr").text.lower()
    assert "did you mean @maker?" in own.cli("wallet", "@Makerr", expect=1).output.lower()
    assert "No market matches" in Shown(own, "/search?q=zebra").text


def test_the_commands_take_words_and_never_take_a_number_for_another_market(named):
    assert json.loads(named.cli("event", "2028", "race", "--json").stdout)["event"]["event_id"] == "71"
    assert re.search(r"2 events match.*72  Bitcoin in June", named.cli("event", "in", "june", expect=1).output, re.S)
    assert "Bitcoin above $100?" in named.cli("market", "100", expect=1).stdout


def test_a_market_shows_its_chance_both_prices_its_end_and_its_event(named):
    figures = Shown(named, "/market?id=1").figures
    assert list(figures.items())[:4] == [
        ("Chance of Yes", "62%"),
        ("Last price of Yes", "62¢"),
        ("Last price of No", "38¢"),
        ("Planned end", "10 Jun 2025 10:00 UTC"),
    ]
    figures = Shown(named, "/market?id=3").figures
    assert (figures["Result"], figures["Resolved"]) == ("Yes won", "1 Jun 2025 10:05 UTC")
    assert '<a href="/event?id=70">Otters vs. Herons: all 2 markets</a>' in Shown(named, "/market?id=4").html


def test_no_partial_volume_or_pnl_looks_whole(everyone, late):
    page = Shown(late, "/")
    assert "Volume" not in page.figures
    assert "Volume since 4 Oct 2026 03:23" in page.figures.keys() & page.all('data-title="(.*?)"')
    assert "Volume" in Shown(everyone, "/").figures
    of_an_event = everyone.beside("event").run(focus_events=EVENT, scan=True)
    assert "<select" not in Shown(of_an_event, "/leaderboard").html
    for url in ("/?tag=elections", "/leaderboard?tag=elections"):
        assert "This is partial: it counts only event ruritania" in Shown(of_an_event, url).troubles[0]
    with pytest.warns(UserWarning, match="This is partial"):
        Reader(of_an_event.folder).volume(tag="elections")


def test_every_button_works_and_a_chart_does_without_an_earlier_price(everyone, late):
    for rig, url, titles in (
        (late, "/", ["Day", "All"]),
        (late, "/leaderboard", ["Day", "All", "Volume", "Highest", "Lowest"]),
        (everyone, "/leaderboard?tag=elections", None),
    ):
        buttons = Shown(rig, url).buttons
        assert list(buttons) == titles if titles else "Rewards" not in buttons
        assert [each for each in buttons.values() if 'id="refusal"' in Shown(rig, each).html] == []
    assert "<select" not in Shown(everyone, "/leaderboard?by=rewards").html
    prices = Shown(late, f"/event?id={EVENT}&start={START + 67 * HOUR}").download("price")
    assert "" in prices[0].values()
    assert sum(map(bool, prices[-1].values())) > 3


def test_an_events_chart_has_its_leaders_in_colours_that_differ(everyone):
    page = Shown(everyone, f"/event?id={EVENT}")
    outcomes, chart = page.download("outcomes"), json.loads(page.all("data-chart='(.*?)'")[0])
    assert [line["name"] for line in chart["series"]][:5] == [row["outcome"] for row in outcomes[:5]]
    assert len({line["colour"] for line in chart["series"]}) == len(chart["series"]) < len(outcomes)
    assert page.figures["Total volume"] == dollars(sum(float(row["volume_usd"]) for row in outcomes))


@pytest.mark.slow
def test_no_warning_comes_and_goes_while_a_folder_with_the_ledger_is_followed(serve):
    rig = serve(busy_world(start=V2_ERA, hours=2, matches=80, markets=2, ledger=True), ledger=True, csv=False)
    last, wallet = rig.world.head, rig.world.fills[0].maker
    rig.world.head = rig.world.block_at(V2_ERA + HOUR)
    rig.run()
    urls = ("/leaderboard", "/market?id=600002", f"/wallet?id={wallet}")
    for second in (V2_ERA + HOUR + 120, V2_ERA + HOUR + 240):
        rig.world.head = min(last, rig.world.block_at(second))
        for outcome in Runner(rig.new_run()).outcomes():
            made = outcome.asset.name
            if made in ("order_filled", "trades", "transfers", "activity", "balances"):
                assert [Shown(rig, url).troubles for url in urls] == [[]] * 3, made


def test_a_missing_statement_has_its_reason_and_a_quiet_period_its_cure(everyone, own):
    wallet = market_maker(own.world)
    began_late = everyone.beside("began late").run(focus_wallets=wallet, scan=True, start=START + DAY)
    no_ledger = everyone.beside("no ledger").run(focus_wallets=wallet, scan=True, ledger=False)
    for rig, query, reason in (
        (own, "&tag=elections", "cash belongs to no market"),
        (began_late, "&basis=new_trades", "cannot know the wallet's cash"),
        (no_ledger, "", "sync --ledger"),
        (everyone, "", f"sync --wallet {wallet}"),
    ):
        (section,) = Shown(rig, f"/wallet?id={wallet}{query}").all('<section id="statement".*?</section>')
        assert reason in section
    stranger = "0x" + "12" * 20
    (said,) = Shown(everyone, f"/wallet?id={stranger}&start={START + DAY}").troubles
    assert said.endswith("Try a wider period.")
    assert "proxy wallet" in Shown(everyone, f"/wallet?id={stranger}").troubles[0]


@pytest.mark.alike_cases
@pytest.mark.parametrize("period", ["", f"&start={START + 90 * HOUR}"])
def test_open_and_claimable_positions_add_up_to_the_statements(own, period):
    page = Shown(own, f"/wallet?id={market_maker(own.world)}{period}")
    worth = {title: float(re.sub("[$,]", "", page.figures[title])) for title in ("Open positions", "Claimable")}
    assert worth["Claimable"] > 0
    assert sum(worth.values()) == pytest.approx(float(page.download("statement")[-1]["positions_usd"]), abs=0.02)
    if not period:
        closed = page.download("closed-positions")
        assert {"claimable", "lost"} <= {row["state"] for row in closed}
        claimable = sum(float(row["value_usd"]) for row in closed if row["state"] == "claimable")
        assert dollars(claimable) == page.figures["Claimable"]
        for row in closed:
            terms = ("opening", "bought", "sold", "cash_fee", "settled", "transferred", "value")
            assert sum(float(row[f"{name}_usd"]) for name in terms) == pytest.approx(float(row["pnl_usd"]), abs=1e-5)


@pytest.mark.alike_cases
@pytest.mark.parametrize(("folder", "basis"), [("everyone", "ledger"), ("everyone", "trades"), ("own", "ledger")])
def test_a_days_curve_has_a_point_an_hour_and_each_is_the_pnl_until_then(request, folder, basis):
    rig, start = request.getfixturevalue(folder), START + 2 * DAY
    wallet, reader = market_maker(rig.world), Reader(rig.folder)
    points = Shown(rig, f"/wallet?id={wallet}&start={start}&end={start + DAY}&basis={basis}").download("p-l-over-time")
    assert (len(points), float(points[0]["P&L"])) == (26, 0)
    assert len({point["P&L"] for point in points}) > 10
    for point in points[5::10]:
        until_then = reader.pnl(wallet, start=start, end=point["timestamp"], basis=basis)["pnl_usd"].sum()
        assert float(point["P&L"]) == pytest.approx(until_then, abs=1e-4)


def test_the_finer_prices_of_a_days_curve_leave_the_margin_of_an_estimate_as_it_is(own):
    wallet, start = market_maker(own.world), START + 2 * DAY
    totals = json.loads(own.cli("wallet", wallet, "--start", start, "--end", start + DAY, "--json").stdout)["totals"]
    assert (
        f"±{dollars(totals['margin_usd'])}" in Shown(own, f"/wallet?id={wallet}&start={start}&end={start + DAY}").text
    )


def test_outcomes_whose_names_differ_by_a_sign_get_a_download_each(serve):
    world = busy_world(start=V2_ERA, matches=60, markets=2, ledger=True)
    world.markets[0]["outcomes"] = '["+25 bps", "-25 bps"]'
    rig, name = serve(world, ledger=True, csv=False).run(), world.markets[0]["id"]
    page, holders = Shown(rig, f"/market?id={name}"), Reader(rig.folder).holders(name)
    for key, outcome in (("holders-of-25-bps", "+25 bps"), ("holders-of-25-bps-2", "-25 bps")):
        assert [row["wallet"] for row in page.download(key)] == holders[holders["outcome"] == outcome][
            "wallet"
        ].tolist()


def test_nothing_rounds_to_a_negative_zero():
    assert (percent(-0.001, 0), percent(-0.006, 0), cents(-0.0001), dollars(-0.001)) == ("0%", "-1%", "0¢", "$0.00")
