"""The explorer in Chromium, beside the commands."""

import csv
import io
import re
from contextlib import contextmanager

import pytest

from poly_pipeline.spans import DAY, show_day
from poly_pipeline.text import dollars
from poly_pipeline_tests.builders import V2_ERA, busy_world
from poly_pipeline_tests.harness import COMMAND, fingerprint
from poly_pipeline_tests.system.browser import QUIET
from poly_pipeline_tests.system.processes import free_port, program, running

pytestmark = pytest.mark.system("Chromium, Playwright and the extra `explore`")

QUESTION = '=1+1 <b>bold</b> <img src="/planted"> **stars** [link](/planted) :smile: `code` $5 or $6 &amp;?'
CANDIDATE = "<i>Zoë</i> **Z** $1 or $2"
EVENT, MARKET = "609000", "600002"


@contextmanager
def exploring(rig):
    from playwright.sync_api import sync_playwright

    port, strays = free_port(), []
    url, command = f"http://127.0.0.1:{port}", [*COMMAND, "explore", "--port", port]
    with running(command, rig.folder.with_name("explore.log"), port, env=rig.env()), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(base_url=url, viewport={"width": 1280, "height": 900})
        page.set_default_timeout(90_000)
        page.route(
            lambda address: not address.startswith(url) or "/planted" in address.partition("?")[0],
            lambda route: (strays.append(route.request.url), route.abort()),
        )
        yield page
        browser.close()
    assert strays == []


def shown(page, title):
    """Waits for the whole page with this title."""
    page.get_by_role("heading", name=title, exact=True).wait_for()
    return finished(page)


def finished(page):
    page.locator("footer, [data-testid=stException]").first.wait_for()
    assert page.get_by_test_id("stException").all_inner_texts() == []
    return page


def opened(page, path):
    page.goto(path)
    return finished(page)


def figures(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))


def column(page, table, title):
    place = page.locator(f".{table} th").all_inner_texts().index(title) + 1
    return page.locator(f".{table} td:nth-child({place})").all_inner_texts()


def messages(page):
    return " ".join(page.locator(".note, .notice").all_inner_texts())


def printed(rig, *command):
    return list(csv.DictReader(io.StringIO(rig.cli(*command).stdout)))


def amounts(rows, name):
    assert rows
    return [dollars(float(row[name])) for row in rows]


def downloaded(page, name):
    with page.expect_download() as download:
        page.locator(f".st-key-csv-{name} button").first.click()
    return list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8"))))


def drawn(page, name):
    """Each trace's last value."""
    chart = page.locator(f".st-key-chart-{name} .js-plotly-plot")
    chart.locator(".main-svg").first.wait_for()
    return chart.evaluate("chart => chart.data.map(trace => trace.y.at(-1))")


def test_from_the_overview_to_a_holders_wallet_and_back_with_the_commands_figures(serve):
    world = busy_world(start=V2_ERA, hours=50, markets=3, ledger=True)
    next(each for each in world.markets if each["id"] == MARKET).update(question=QUESTION, groupItemTitle=CANDIDATE)
    rig = serve(world, ledger=True).run()
    before = fingerprint(rig.folder)
    with exploring(rig) as page:
        opened(page, "/")
        top = printed(rig, "top", "markets", "-n", 10)
        assert column(page, "top-markets", "Volume") == amounts(top, "volume_usd")
        assert QUESTION in column(page, "top-markets", "Market")
        assert column(page, "movers", "Move") == [
            f"{float(row['move']):+.3f}" for row in printed(rig, "top", "markets", "--by", "move", "-n", 10)
        ]
        assert column(page, "largest-trades", "Amount") == amounts(
            printed(rig, "top", "trades", "-n", 25), "usd_amount"
        )
        assert f"'{QUESTION}" in [row["question"] for row in downloaded(page, "top-markets")]
        assert page.locator(".calendar .whole").all_inner_texts() == ["2"]
        assert page.locator(".calendar .partial").all_inner_texts() == ["1", "3"]

        page.get_by_role("link", name="Ruritania presidential election", exact=True).first.click()
        shown(page, "Ruritania presidential election")
        outcomes = printed(rig, "event", EVENT)
        assert sorted(zip(*(column(page, "outcomes", name) for name in ("Market", "Volume")), strict=True)) == sorted(
            zip((row["outcome"] for row in outcomes), amounts(outcomes, "volume_usd"), strict=True)
        )
        assert sorted(drawn(page, "price")) == pytest.approx(sorted(float(row["price"]) for row in outcomes))
        assert CANDIDATE in page.locator(".legendtext").all_text_contents()

        page.locator(".outcomes").get_by_role("link", name=CANDIDATE).click()
        shown(page, QUESTION)
        said, seen = rig.cli("market", MARKET).stdout, figures(page)
        assert f"last {seen['Last price of Yes']}," in said
        assert f"{seen['Volume']} on the takers' side" in said
        assert f"{dollars(drawn(page, 'Open-interest')[0])} in its whole event" in said
        holder, _, shares = re.search(r"(0x[0-9a-f]{40}) +(Yes|No) +([\d,.]+)", said).groups()
        assert column(page, "holders", "Shares")[0] == shares

        page.locator(".holders a").first.click()
        shown(page, "Wallet")
        assert page.url.endswith(f"/wallet?id={holder}")
        said, seen = rig.cli("wallet", holder).stdout, figures(page)
        assert f"{seen['P&L']}, of which" in said
        assert f"{seen['Realised']}, and {seen['Unrealised']} unrealised" in said
        assert dollars(drawn(page, "Profit")[0]) == seen["P&L"]
        assert downloaded(page, "positions") == printed(rig, "wallet", holder, "--csv")
        assert QUESTION in column(page, "activity", "Market")

        for title in (QUESTION, "Ruritania presidential election", "Overview"):
            page.go_back()
            shown(page, title)

        day = show_day(V2_ERA + DAY)
        opened(page, f"/leaderboard?start={day}&tag=elections")
        ranked = printed(rig, "top", "wallets", "--start", day, "--tag", "elections", "-n", 100)
        assert column(page, "leaderboard", "P&L") == amounts(ranked, "pnl_usd")
        page.locator(".leaderboard a").first.click()
        assert figures(shown(page, "Wallet"))["P&L"] == amounts(ranked, "pnl_usd")[0]
        page.get_by_label("Tag").fill("<b>none</b>")
        page.keyboard.press("Enter")
        page.get_by_text("No market here has the tag or category '<b>none</b>'").wait_for()
        assert "tag=%3Cb%3Enone" in page.url

        page.set_viewport_size({"width": 390, "height": 800})
        page.get_by_role("searchbox").fill('<img src="/planted">')
        page.keyboard.press("Enter")
        assert column(shown(page, "Search"), "search", "Market") == [QUESTION]
        assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
    assert fingerprint(rig.folder) == before


@pytest.mark.very_slow
def test_a_folder_says_what_it_lacks_and_which_command_gets_it(serve):
    rig = serve(busy_world(start=V2_ERA, hours=3, matches=60))
    market, wallet = rig.world.markets[0]["id"], rig.world.fills[0].maker
    with exploring(rig) as page:
        assert "holds no data yet. Run poly-pipeline sync" in messages(opened(page, "/"))
        assert not rig.folder.exists()

        rig.run(end=V2_ERA + 3600).fetch()
        assert "daily_volume is behind the fills" in messages(opened(page, "/"))
        assert page.locator(".calendar .behind").count() == 1

        rig.run()
        cure = f'poly-pipeline sync --ledger -d "{rig.folder}"'
        assert cure in messages(opened(page, f"/market?id={market}"))
        assert column(page, "largest-trades", "Amount")
        assert cure in messages(opened(page, f"/wallet?id={wallet}"))
        assert len(downloaded(page, "trades")) == sum(fill.maker == wallet for fill in rig.world.fills)
        assert "No market matches '<b>'" in messages(opened(page, "/market?id=<b>"))
        assert "names no event" in messages(opened(page, "/event"))
        assert "outside the ranges held" in messages(opened(page, "/?start=2025-01-01&end=2025-01-02"))

    focused = rig.beside("focused").run(focus_wallets=wallet)
    with exploring(focused) as page:
        assert "poly-pipeline sync --market" in messages(opened(page, "/"))
        page.locator(".details a").first.click()
        assert f"{figures(shown(page, 'Wallet'))['P&L']}, of which" in focused.cli("wallet", wallet).stdout
        assert "trade" in column(page, "activity", "Kind")
