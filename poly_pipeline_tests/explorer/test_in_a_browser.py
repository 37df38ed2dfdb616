"""The explorer in Chromium, beside the commands."""

import csv
import io
import re
import time
from contextlib import contextmanager
from urllib.parse import urljoin

import pytest

from poly_pipeline.base.spans import DAY, HOUR, day_in_words, midnight, show_day
from poly_pipeline.base.text import dollars
from poly_pipeline.sandbox.made_up import made_up_world, market_maker
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.harness import COMMAND, Rig, fingerprint
from poly_pipeline_tests.system.browser import QUIET
from poly_pipeline_tests.system.processes import free_port, program, running

pytestmark = pytest.mark.system("Chromium, Playwright and the extra `explore`")

QUESTION = '=1+1 <b>bold</b> <img src="/planted"> **stars** `code` $5 or $6 &amp; \'?'
CANDIDATE = '<i>Zoë</i> <a href="/planted">Z</a> $1 or $2'
EVENT, MARKET, TITLE = "609000", "600002", "Ruritania presidential election"
START = midnight(int(time.time())) - 4 * DAY


@contextmanager
def exploring(rig, **device):
    from playwright.sync_api import sync_playwright

    port, faults = free_port(), []
    url, command = f"http://127.0.0.1:{port}", [*COMMAND, "explore", "--port", port]
    with running(command, rig.folder.with_name("explore.log"), port, env=rig.env()), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(base_url=url, **{"viewport": {"width": 1280, "height": 900}} | device)
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on("response", lambda reply: reply.status >= 500 and faults.append(reply.url))
        page.route(
            lambda address: not address.startswith(url) or "/planted" in address.partition("?")[0],
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        yield page
        browser.close()
    assert faults == []


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Three days and two hours."""
    world = made_up_world(7, START, START + 3 * DAY + 2 * HOUR, 300, markets=4, cash=True)
    next(each for each in world.markets if each["id"] == MARKET).update(question=QUESTION, groupItemTitle=CANDIDATE)
    with Sandbox(world, chunks=ONE_CHUNK) as sandbox:
        yield Rig(sandbox, tmp_path_factory.mktemp("explorer") / "data", {"csv": False}).run(start=START, ledger=True)


def shown(page, title):
    page.get_by_role("heading", name=title, exact=True).first.wait_for()
    page.wait_for_load_state()
    assert page.title() == f"{title} · poly-pipeline"
    return page


def applied(page, act):
    """Waits for what a filter, a heading or a link of a table brings."""
    before = page.url
    act()
    page.wait_for_url(lambda url: url != before)
    page.locator("body:not(.loading)").wait_for()


def apply(page):
    applied(page, page.get_by_role("button", name="Apply").click)


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page


def figures(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))


def column(page, table, title):
    place = page.locator(f"#{table} th").all_inner_texts().index(title) + 1
    return page.locator(f"#{table} td:nth-child({place})").all_inner_texts()


def printed(rig, *command):
    return list(csv.DictReader(io.StringIO(rig.cli(*command).stdout)))


def amounts(rows, name):
    assert rows
    return [dollars(float(row[name])) for row in rows]


def number(text):
    return float(re.sub("[$,]", "", text))


def downloaded(page, table):
    with page.expect_download() as download:
        page.locator(f"#{table} a[download]").click()
    return download.value.suggested_filename, list(
        csv.DictReader(io.StringIO(download.value.path().read_text("utf-8")))
    )


def drawn(page, section):
    chart = page.locator(f"#{section} .js-plotly-plot")
    chart.locator(".main-svg").first.wait_for()
    return chart.evaluate("chart => chart.data")


def test_from_the_overview_to_a_holders_wallet_and_back_with_the_commands_figures(rig):
    before = fingerprint(rig.folder)
    with exploring(rig) as page:
        page.goto("/")
        assert column(page, "top-markets", "Volume") == amounts(printed(rig, "top", "markets", "-n", 10), "volume_usd")
        assert QUESTION in column(page, "top-markets", "Market")
        assert column(page, "largest-trades", "Amount") == amounts(
            printed(rig, "top", "trades", "-n", 10), "usd_amount"
        )
        assert drawn(page, "volume-by-day")[0]["marker"]["pattern"]["shape"] == ["", "", "", "/"]
        assert page.locator(".period summary").inner_text().startswith(f"From {day_in_words(START)} 00:00 to ")

        page.get_by_role("link", name=TITLE, exact=True).first.click()
        outcomes = printed(rig, "event", EVENT)
        assert column(shown(page, TITLE), "outcomes", "Volume") == amounts(outcomes, "volume_usd")
        lines = drawn(page, "price")
        assert [line["y"][-1] for line in lines[:5]] == pytest.approx(
            [100 * float(row["price"]) for row in outcomes[:5]]
        )
        page.locator("#price .chart").hover()
        page.locator("#price .legend button").first.click()
        assert [line["visible"] for line in drawn(page, "price")] == [False] + [True] * (len(lines) - 1)

        page.locator("#outcomes").get_by_role("link", name=CANDIDATE).click()
        said, seen = rig.cli("market", MARKET).stdout, figures(shown(page, QUESTION))
        assert f"Yes {seen['Last price of Yes']}, No {seen['Last price of No']}" in said
        assert f"{seen['Volume']}, in {seen['Trades']} trades" in said
        assert re.search(f"open interest of its event +{re.escape(seen['Open interest of its event'])}", said)
        holder, shares = re.search(r"(0x[0-9a-f]{40}) +Yes +([\d,.]+)", said).groups()
        assert column(page, "holders-of-yes", "Shares")[0] == shares

        page.locator("#holders-of-yes td a").first.click()
        seen = figures(shown(page, name := f"{holder[:6]}…{holder[-4:]}"))
        assert f"{seen['P&L']}, of which" in rig.cli("wallet", holder).stdout
        curve = drawn(page, "p-l-over-time")[-1]["y"]
        assert (curve[0], dollars(curve[-1])) == (0, seen["P&L"])
        for title in (name, QUESTION, TITLE):
            shown(page, title).go_back()
        shown(page, "Overview")

        for text, title in (
            ("https://polymarket.com/event/ruritania-presidential-election", TITLE),
            ('<img src="/planted">', QUESTION),
        ):
            shown(search(page, text), title)
        assert search(page, "Elections").url.endswith("/?tag=Elections")
        assert len(column(search(page, "will"), "markets", "Market")) == len(rig.world.markets)
    assert fingerprint(rig.folder) == before


def test_filters_take_the_commands_spellings_and_carry_over_and_tables_sort_and_download_whole(rig):
    day = show_day(START + DAY)
    with exploring(rig) as page:
        for start in ("3d", f"{day}T12:30"):
            page.goto(f"/leaderboard?start={start}&by=volume&colour=red")
            ranked = printed(rig, "top", "wallets", "--start", start, "--by", "volume", "-n", 3)
            assert column(page, "wallets", "Rewards")[:3] == amounts(ranked, "rewards_usd")
            assert "not applied: colour=red" in page.locator(".warning").inner_text()

        page.goto(f"/event?id={EVENT}")
        page.get_by_label("From").fill(day)
        page.get_by_label("Through").fill(day)
        apply(page)
        assert drawn(page, "volume-by-day")[0]["x"] == [day]
        assert f"As of {day_in_words(START + 2 * DAY)} 00:00" in page.locator("#holders").inner_text()
        page.locator("#outcomes").get_by_role("link", name=CANDIDATE).click()
        assert shown(page, QUESTION).url.endswith(f"start={day}&end={show_day(START + 2 * DAY)}")

        page.goto("/")
        movers = printed(rig, "top", "markets", "--by", "move")
        assert page.locator("#movers .count").inner_text() == f"10 of {len(movers)} rows"
        applied(page, lambda: page.locator("#movers th").get_by_text("Last").click())
        page.get_by_label("From").fill(day)
        name, rows = downloaded(page, "movers")
        assert [row["last_price"] for row in rows] == sorted((row["last_price"] for row in movers), key=float)[::-1]
        assert (name, len(rows[0])) == ("overview-movers.csv", page.locator("#movers th").count())
        assert f"'{QUESTION}" in [row["question"] for row in rows]
        applied(page, lambda: page.locator("#movers").get_by_text("Show more").click())
        assert len(column(page, "movers", "Market")) == len(movers)
        page.get_by_label("From").fill("")
        page.get_by_label("Tag").select_option("elections")
        apply(page)
        applied(page, lambda: page.get_by_role("link", name="All", exact=True).click())
        name, rows = downloaded(page, "movers")
        assert (name, len(rows)) == ("overview-movers-tag-elections-start-all.csv", 10)


def test_a_wallets_folder_opens_on_its_wallet_with_its_statement_beside_its_payments(rig):
    rig.sandbox.gamma.profiles = [{"name": "Maker", "proxyWallet": market_maker(rig.world)}]
    own = rig.beside("own").run(focus_wallets="@Maker", scan=True)
    with exploring(own) as page:
        page.goto("/")
        for text in ("@Maker", "https://polymarket.com/@maker"):
            search(shown(page, "@Maker"), text)
        assert figures(shown(page, "@Maker"))["Worth"] == amounts(printed(own, "statement", "--csv"), "closing_usd")[0]
        assert all(column(page, "activity", title)[0] for title in ("Side", "Price", "Fee", "Transaction"))

        statement, payments = (page.locator(name).bounding_box() for name in ("#statement", "#payments"))
        assert statement["y"] == payments["y"]
        assert dollars(float(downloaded(page, "statement")[1][-1]["closing_usd"])) == figures(page)["Worth"]


def each_kind_of_page(rig):
    wallet = market_maker(rig.world)
    return ["/", "/leaderboard", f"/event?id={EVENT}", f"/market?id={MARKET}", f"/wallet?id={wallet}"]


def test_on_a_phone_a_row_keeps_its_meaning_and_a_swipe_on_a_chart_scrolls(rig):
    needed = {
        "outcomes": {"Outcome", "Price", "State"},
        "largest-trades": {"Side", "Outcome", "Price", "Amount", "Time"},
        "open-positions": {"Market", "Outcome", "State", "Shares", "Value", "P&L"},
        "activity": {"Time", "Side", "Outcome", "Shares", "Cash"},
    }
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True, "color_scheme": "dark"}
    with exploring(rig, **phone) as page:
        for url in ["/search?q=will", *each_kind_of_page(rig)]:
            page.goto(url)
            fits = "all => all.every(each => each.scrollWidth <= each.clientWidth + 1)"
            assert page.locator("html, .rows, dd, td:visible").evaluate_all(fits), url
            for key in [key for key in needed if page.locator(f"#{key}").count()]:
                cells = page.locator(f"#{key} tbody tr:first-child td:visible").all()
                assert {cell.get_attribute("data-title") for cell in cells} >= needed.pop(key)
        assert not needed
        assert page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor") == "rgb(15, 21, 33)"
        chart = page.locator(".js-plotly-plot").first
        chart.scroll_into_view_if_needed()
        top, box, touches = page.evaluate("scrollY"), chart.bounding_box(), page.context.new_cdp_session(page)
        for kind, step in (("touchStart", 0), *(("touchMove", step) for step in range(1, 8)), ("touchEnd", None)):
            points = [] if step is None else [{"x": 200, "y": box["y"] + 180 - 20 * step}]
            touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function(f"() => scrollY > {top}")
        assert chart.evaluate("chart => chart.layout.yaxis.autorange")


def test_back_brings_the_old_dates_with_the_old_figures_on_every_kind_of_page(rig):
    def state():
        return page.get_by_label("From").input_value(), page.locator(".period summary").inner_text(), figures(page)

    with exploring(rig) as page:
        for url in each_kind_of_page(rig):
            page.goto(url)
            states = [state()]
            for days in (1, 2):
                page.get_by_label("From").fill(show_day(START + days * DAY))
                apply(page)
                states.append(state())
            assert len({period for _, period, _ in states}) == 3
            for earlier in (states[1], states[0]):
                applied(page, page.go_back)
                assert state() == earlier, url


def test_a_tag_and_a_sort_are_kept_and_the_arrow_keys_only_choose(rig):
    with exploring(rig) as page:
        page.goto("/?sort=movers.question")
        page.get_by_label("Tag").focus()
        for _ in range(2):
            page.keyboard.press("ArrowDown")
        tag = page.get_by_label("Tag").input_value()
        assert (tag, "tag" in page.url) == (page.locator("option").nth(2).inner_text(), False)
        apply(page)
        assert page.url.endswith(f"/?sort=movers.question&tag={tag}")
        page.locator("#top-markets td a").first.click()
        page.locator("#price").wait_for()
        assert not page.locator(".warning").count()
        page.get_by_role("link", name="Overview").click()
        assert shown(page, "Overview").get_by_label("Tag").input_value() == tag


def test_every_kind_of_page_follows_a_folder_that_was_empty_and_keeps_the_readers_place_and_typing(rig):
    growing = rig.beside("growing", ledger=True, start=START)
    with exploring(growing) as first:
        urls = [*each_kind_of_page(rig), "/search?q=will"]
        pages = [first, *(first.context.browser.new_page() for _ in urls[1:])]
        first.goto("/")
        for page, url in zip(pages, urls, strict=True):
            page.set_viewport_size({"width": 1280, "height": 400})
            page.goto(urljoin(first.url, url))
            assert "has no data yet" in page.locator("#refusal").inner_text()
        assert not growing.folder.exists()
        growing.run(end=START + 2 * DAY)
        for page in pages:
            # It may first show the folder as it was during the run.
            newest = page.request.get(urljoin(page.url, "/version")).text()
            page.locator(f'body[data-version="{newest}"]').wait_for(timeout=90_000)
            page.locator(".period summary", has_text="through").click()
            assert page.locator("main > *").first.get_attribute("id") == "heading"
            page.get_by_role("searchbox").fill("half typed")
            if "search" not in page.url:
                page.get_by_label("From").fill("2026-01-02")
            page.locator("h1").click()
            page.evaluate("scrollTo(0, 100)")
        growing.run()
        for page in pages:
            page.locator(".period summary", has_text=day_in_words(START + 3 * DAY)).wait_for(timeout=90_000)
            assert (page.evaluate("scrollY"), page.get_by_role("searchbox").input_value()) == (100, "half typed")
            assert "search" in page.url or page.get_by_label("From").input_value() == "2026-01-02"
            assert page.locator(".period p").first.is_visible()
