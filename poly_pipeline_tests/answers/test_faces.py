"""A question gets the same figures from the Reader, the command, its JSON, the page, its downloads and the views."""

import io
import json
import random
import re
from typing import NamedTuple

import pandas as pd
import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR, parse_time
from poly_pipeline.base.text import dollars
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.explorer.test_serving import serving
from poly_pipeline_tests.harness import Rig

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = parse_time("2026-10-01T09:23:00")
END = START + 6 * DAY
SEEDS = [
    0,
    *(pytest.param(seed, marks=pytest.mark.slow if seed < 3 else pytest.mark.very_slow) for seed in range(1, 12)),
]


class Folders(NamedTuple):
    everyone: Rig
    own: Rig  # of the wallet that is paid the most rewards
    wallet: str


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    with Sandbox(made_up_world(7, START, END, 400, markets=8, cash=True), chunks=ONE_CHUNK) as sandbox:
        settings = {"start": "all", "ledger": True, "csv": False, "markets": "all", "workers": 1}
        everyone = Rig(sandbox, tmp_path_factory.mktemp("faces") / "everyone", settings).run()
        wallet = Reader(everyone.folder).payments()["wallet"].mode()[0]
        yield Folders(everyone, everyone.beside("own", focus_wallets=wallet, markets=None).run(), wallet)


class Faces:
    """One window of one folder, which begins and ends inside a day, as each face is asked about it."""

    def __init__(self, rig, seed):
        chance = random.Random(seed)
        self.start = chance.randrange(START + HOUR, START + 3 * DAY)
        self.last = chance.randrange(self.start + DAY, END - HOUR)
        # An answer as of a moment is the answer for the window that ends then.
        self.end, as_of = (None, self.last) if seed % 2 else (self.last, None)
        self.rig, self.reader = rig, Reader(rig.folder, as_of=as_of)
        self.window = {"start": self.start, "end": self.end}
        self._options = ["--start", self.start, "--as-of" if as_of else "--end", self.last]

    def csv(self, *command):
        return read_csv(self.rig.cli(*command, *self._options).stdout)

    def json(self, *command):
        found = json.loads(self.rig.cli(*command, "--json", *self._options).stdout)
        assert [parse_time(found["period"][edge]) for edge in ("start", "end")] == [self.start, self.last]
        assert parse_time(found["as_of"]) >= self.last
        return found

    def text(self, *command):
        return self.rig.cli(*command, *self._options).stdout

    def page(self, url, *downloads):
        """The page's figures by title, and then each of these downloads."""
        url += f"&start={self.start}&end={self.last}"
        with serving(self.rig.lake) as get:
            figures = dict(re.findall(r"<dt>(.*?)</dt><dd[^>]*>(.*?)</dd>", get(url).text))
            return figures, *(read_csv(get(f"{url}&download={name}").text) for name in downloads)


def read_csv(text):
    return pd.read_csv(io.StringIO(text), dtype={"market_id": str, "token_id": str})


def assert_all_equal(**figures):
    first = next(iter(figures.values()))
    assert figures == pytest.approx(dict.fromkeys(figures, first), abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wallets_pnl_and_rewards(folders, seed):
    faces, wallet = Faces(folders.everyone, seed), folders.wallet
    report = faces.json("wallet", wallet)
    ranked = faces.csv("top", "wallets", "-n", 999, "--by", "total").set_index("wallet")
    figures, still_open, closed = faces.page(f"/wallet?id={wallet}", "open-positions", "closed-positions")
    board = faces.page("/leaderboard?by=total", "wallets")[1].set_index("wallet")
    pnl = faces.reader.pnl(wallet, **faces.window)["pnl_usd"].sum()
    assert_all_equal(
        reader=pnl,
        among_all=faces.reader.pnl(**faces.window).query("wallet == @wallet")["pnl_usd"].sum(),
        command=faces.csv("wallet", wallet, "--csv")["pnl_usd"].sum(),
        json=report["totals"]["pnl_usd"],
        ranking=ranked["pnl_usd"][wallet],
        downloads=still_open["pnl_usd"].sum() + closed["pnl_usd"].sum(),
        leaderboard=board["pnl_usd"][wallet],
    )
    rewards = faces.reader.payments(wallet, **faces.window)["usd"].sum()
    assert_all_equal(
        reader=rewards,
        among_all=faces.reader.payments(**faces.window).query("wallet == @wallet")["usd"].sum(),
        json=report["totals"]["rewards_usd"],
        ranking=ranked["rewards_usd"][wallet],
        leaderboard=board["rewards_usd"][wallet],
        own_folder=Faces(folders.own, seed).json("wallet", wallet)["totals"]["rewards_usd"],
    )
    assert (figures["P&amp;L"], figures["Rewards, on top"]) == (dollars(pnl), dollars(rewards))
    assert f"{dollars(pnl)}, of which" in faces.text("wallet", wallet)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_markets_volume_holders_and_open_interest(folders, seed):
    faces = Faces(folders.everyone, seed)
    ranked = faces.csv("top", "markets").set_index("market_id")
    markets = faces.reader.markets(list(ranked.index))
    market = markets[~markets["neg_risk"]].iloc[0]
    name = market["market_id"]
    report = faces.json("market", name)["trading"]
    outcomes = [f"holders-of-{market[answer].lower().replace(' ', '-')}" for answer in ("answer1", "answer2")]
    figures, days, locked, *holders = faces.page(f"/market?id={name}", "volume-by-day", "open-interest", *outcomes)
    volume = faces.reader.volume(name, **faces.window)["taker_usd"].sum()
    assert_all_equal(
        reader=volume,
        trades=faces.reader.trades(name, role="taker", **faces.window)["usd_amount"].sum(),
        command=faces.csv("market", name, "--csv")["volume_usd"].sum(),
        json=report["volume"]["volume_usd"],
        ranking=ranked["volume_usd"][name],
        event=faces.csv("event", market["event_id"]).set_index("market_id")["volume_usd"][name],
        download=days["Volume"].sum(),
    )
    then = Reader(folders.everyone.folder, as_of=faces.last)
    views, of_market = then.connect(), f"JOIN tokens USING (token_id) WHERE market_id = '{name}'"
    assert_all_equal(
        reader=faces.reader.holders(name, as_of=faces.end)["shares"].pow(2).sum(),
        json=sum(holder["shares"] ** 2 for holder in report["holders"]),
        downloads=sum(each["shares"].pow(2).sum() for each in holders),
        view=views.sql(f"SELECT sum(shares * shares) FROM balances {of_market}").fetchall()[0][0],
    )
    open_interest = then.open_interest(name)["usd"].iloc[-1]
    assert_all_equal(
        reader=open_interest,
        json=report["open_interest"]["usd"],
        download=locked["Open interest"].iloc[-1],
        view=views.sql(f"SELECT arg_max(usd, date) FROM open_interest WHERE market_id = '{name}'").fetchall()[0][0],
    )
    assert (figures["Volume"], figures["Open interest"]) == (dollars(volume), dollars(open_interest))
    assert re.search(rf"open interest +{re.escape(dollars(open_interest))}", faces.text("market", name))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wallets_statement_payments_and_lots(folders, seed):
    faces, wallet = Faces(folders.own, seed), folders.wallet
    account = faces.reader.statement(**faces.window).iloc[0]
    (in_json,) = faces.json("statement")["rows"]
    days = faces.csv("statement", "--by", "day")
    for line in ("deposits_usd", "withdrawals_usd", "rewards_usd", "pnl_usd"):
        assert_all_equal(reader=account[line], json=in_json[line], command=days[line].sum())
    assert_all_equal(statement=account["pnl_usd"], wallet=faces.json("wallet", wallet)["totals"]["pnl_usd"])
    _, paid = faces.page(f"/wallet?id={wallet}", "payments")
    views = faces.reader.connect()
    in_window = f"timestamp >= to_timestamp({faces.start}) AND timestamp < to_timestamp({faces.last})"
    assert_all_equal(
        reader=faces.reader.payments(**faces.window)["usd"].sum(),
        download=paid["usd"].sum(),
        view=views.sql(f"SELECT coalesce(sum(usd), 0) FROM payments WHERE {in_window}").fetchall()[0][0],
    )
    assert_all_equal(
        reader=faces.reader.lots(**faces.window)["proceeds_usd"].sum(),
        command=faces.csv("statement", "--lots")["proceeds_usd"].sum(),
        json=sum(lot["proceeds_usd"] for lot in faces.json("statement", "--lots")["rows"]),
        among_all=Faces(folders.everyone, seed).reader.lots(wallet, **faces.window)["proceeds_usd"].sum(),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rankings_of_markets_and_trades(folders, seed):
    faces = Faces(folders.everyone, seed)
    _, movers, largest = faces.page("/?", "movers", "largest-trades")
    moves = [row["move"] for row in faces.json("top", "markets", "--by", "move")["rows"]]
    assert moves == faces.csv("top", "markets", "--by", "move")["move"].tolist() == movers["move"].tolist()
    amounts = faces.reader.trades(role="taker", **faces.window)["usd_amount"].nlargest(5).tolist()
    assert amounts == faces.csv("top", "trades", "-n", 5)["usd_amount"].tolist() == largest["usd_amount"][:5].tolist()
    assert amounts == [row["usd_amount"] for row in faces.json("top", "trades", "-n", 5)["rows"]]


def test_sql_as_json_and_as_of_a_moment(folders):
    rig, moment = folders.everyone, START + 2 * DAY
    columns = "sum(pnl_usd) AS pnl, sum(1) AS n, 'nan'::DOUBLE AS none, [1.5] AS list, 1 AS n"
    query = f"SELECT {columns} FROM positions WHERE wallet = '{folders.wallet}'"
    found = json.loads(rig.cli("sql", query, "--json", "--as-of", moment).stdout)
    (row,) = found["rows"]
    assert parse_time(found["as_of"]) == moment
    assert_all_equal(view=row["pnl"], reader=Reader(rig.folder, as_of=moment).pnl(folders.wallet)["pnl_usd"].sum())
    assert (type(row["n"]), row["none"], row["list"], len(row)) == (int, None, [1.5], 5)
