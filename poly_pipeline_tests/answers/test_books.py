"""A wallet's books, in small histories whose right figures can be worked out by hand."""

import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.events.combos import COMBINATION
from poly_pipeline.model.events.contracts import CTF, NOBODY, POSITION_MANAGER, PUSD, ROUTER, USDC, USDCE, WCOL
from poly_pipeline.model.events.merges import MERGED
from poly_pipeline.model.events.redemptions import REDEEMED
from poly_pipeline.model.events.transfers import BATCH
from poly_pipeline.model.price_history import MARKET_PRICES
from poly_pipeline.sandbox.transaction import Condition
from poly_pipeline_tests.story import BANK, NO, OTHER, START, WALLET, YES, Story, millionths

MERKLE_DISTRIBUTOR, UNISWAP = "0x94a3db2f861b01c027871b08399e1ccecfc847f6", "0xd36ec33c8bed5a9f7b6630855f1533455b98a418"


def in_module(module, number):
    return Condition.in_module(module << 248 | number << 120)


@pytest.fixture
def story():
    story = Story()
    story.deposit(START + 60, 500)
    return story


@pytest.fixture
def synced(serve, story):
    """Syncs the wallet's folder, with the chain's head so many days after the start."""

    def sync(days=5, **settings):
        world = story.world(START + days * DAY)
        return serve(world, start=None, csv=False, focus_wallets=WALLET, scan=True).run(**settings)

    return sync


def by_outcome(rows, column):
    return rows.groupby("outcome")[column].sum().round(6).to_dict()


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("kind", "payouts", "gains"),
    [
        ("plain", (1, 0), {"Yes": 70, "No": -60}),
        ("plain", (0.25, 0.75), {"Yes": -5, "No": 15}),
        ("neg-risk", (0, 1), {"Yes": -30, "No": 40}),
        ("one batch on Protocol V2", (0, 1), {"Yes": -30, "No": 40}),
    ],
)
def test_a_redemptions_cash_goes_by_the_payouts(story, synced, kind, payouts, gains):
    on_v2 = "V2" in kind
    condition = story.list_on_gamma(in_module(1, 7)) if on_v2 else story.market(neg_risk=kind == "neg-risk")
    story.buy(START + HOUR, condition, YES, 100, 30)
    story.buy(START + 2 * HOUR, condition, NO, 100, 60)
    story.resolve(START + DAY, condition, payouts)
    if on_v2:
        with story.at(START + 2 * DAY) as step:
            sizes = [millionths(100)] * 2
            step.log(BATCH, POSITION_MANAGER.address, ROUTER, WALLET, condition.module, list(condition.tokens), sizes)
            for token, payout in zip(condition.tokens, payouts, strict=True):
                step.transfer(condition, ROUTER, condition.module, NOBODY, token, sizes[0])
                step.log(REDEEMED.logs[2], condition.module, ROUTER, token, WALLET, sizes[0], sizes[0] * payout)
            step.cash[WALLET] += sizes[0]
    else:
        story.redeem(START + 2 * DAY, condition, (100, 100))
    reader = Reader(synced().folder)
    assert by_outcome(reader.positions(), "pnl_usd") == by_outcome(reader.lots(), "gain_usd") == gains
    assert set(reader.lots()["kind"]) == {"resolution"}


def test_a_folder_that_began_after_the_resolution_goes_by_gammas_payouts(serve, story):
    condition = story.market()
    with story.at(START + HOUR) as step:
        step.split(condition, WALLET, millionths(100))
    story.resolve(START + DAY, condition)
    story.redeem(START + 3 * DAY, condition, (100, 100))
    rig = serve(story.world(START + 4 * DAY), start=START + 2 * DAY, ledger=True, csv=False).run()
    assert rig.table("resolutions").is_empty()
    assert rig.table("activity").select("token_id", "cash_usd").rows() == list(
        zip(map(str, condition.tokens), (100, 0), strict=True)
    )


def test_a_resolution_disposes_of_every_lot_whether_or_not_it_is_redeemed(story, synced):
    won, lost = story.market(), story.market()
    story.buy(START + HOUR, won, YES, 100, 40)
    story.buy(START + 2 * HOUR, lost, YES, 100, 83)
    story.resolve(START + DAY, won)
    story.resolve(START + 2 * DAY, lost, (0, 1))
    story.redeem(START + 3 * DAY, won, (100, 0))
    reader = Reader(synced().folder)
    lots = reader.lots()
    assert [(row.kind, row.disposed.day, row.gain_usd) for row in lots.itertuples()] == [
        ("resolution", 2, 60),
        ("resolution", 3, -83),
    ]
    assert lots["gain_usd"].sum() == reader.pnl()["pnl_usd"].sum() == -23
    assert reader.lots(end=START + 2 * DAY)["gain_usd"].to_list() == [60]
    assert reader.lots(start=START + 2 * DAY)["gain_usd"].to_list() == [-83]


def test_a_trade_after_the_resolution_gains_what_it_differs_from_the_payout(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 40)
    story.resolve(START + DAY, condition)
    story.sell(START + DAY + HOUR, condition, YES, 50, 49.5)
    story.buy(START + DAY + 2 * HOUR, condition, YES, 200, 198)
    lots = Reader(synced().folder).lots()
    assert list(zip(lots["kind"], lots["gain_usd"], strict=True)) == [
        ("resolution", 60),
        ("trade", -0.5),
        ("resolution", 2),
    ]


def test_wrapped_collateral_is_cash(story, synced):
    condition, paid = story.market(neg_risk=True), millionths(100)
    story.buy(START + HOUR, condition, YES, 100, 60)
    story.resolve(START + DAY, condition)
    with story.at(START + DAY + HOUR) as step:
        step.transfer(condition, WALLET, WALLET, NOBODY, condition.tokens[YES], paid)
        step.pay(CTF.address, WALLET, paid, WCOL.address)
        step.log(REDEEMED.logs[0], CTF.address, WALLET, WCOL.address, 0, condition.id, [1, 2], paid)
    with story.at(START + 3 * DAY + HOUR) as step:
        step.pay(WALLET, NOBODY, paid, WCOL.address)
        step.pay(WCOL.address, WALLET, paid, USDCE.address)
    days = Reader(synced(scan=None).folder).statement(by="day")
    assert days[["deposits_usd", "unclear_usd"]].sum().to_list() == [500, 0]
    assert days["closing_usd"].to_list()[1:] == [540] * 4


def test_a_claim_from_the_merkle_distributor_is_a_reward(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 10, 6)
    story.sell(START + 2 * HOUR, condition, YES, 10, 4)
    with story.at(START + DAY) as step:
        step.pay(MERKLE_DISTRIBUTOR, WALLET, millionths(75), USDCE.address)
    account = Reader(synced().folder).statement().iloc[0]
    assert account[["deposits_usd", "liquidity_rewards_usd"]].to_list() == [500, 75]
    assert account["time_weighted_return"] == pytest.approx(0.146)


def test_what_a_swap_gains_or_loses_is_no_deposit_and_no_withdrawal(story, synced):
    for day, got in ((1, 9_997), (2, 10_001)):
        story.deposit(START + day * DAY, 10_000, USDC.address)
        with story.at(START + day * DAY + 60) as step:
            step.pay(WALLET, UNISWAP, millionths(10_000), USDC.address)
            step.pay(UNISWAP, WALLET, millionths(got), USDCE.address)
    with story.at(START + 3 * DAY) as step:  # a deposit beside a wrap of what it had
        step.pay(BANK, WALLET, millionths(7), USDCE.address)
        step.pay(WALLET, PUSD.address, millionths(9_000), USDCE.address)
        step.pay(NOBODY, WALLET, millionths(9_000))
    with story.at(START + 4 * DAY) as step:  # too unequal for a swap
        step.pay(WALLET, OTHER, millionths(10), USDCE.address)
        step.pay(BANK, WALLET, millionths(110))
    rig = synced()
    account = Reader(rig.folder).statement().iloc[0]
    lines = ["deposits_usd", "withdrawals_usd", "swaps_usd", "unclear_usd", "closing_usd"]
    assert account[lines].to_list() == [20_507, 0, -2, 100, 20_605]
    assert "Swaps of cash tokens" in rig.cli("statement").stdout


@pytest.mark.alike_cases
@pytest.mark.parametrize("route", ["through the wallet", "inside the module"])
def test_a_collateral_return_is_a_conversion_and_one_merge(story, synced, route):
    """No(A and B) and No(not A and B) become $100 and No(B)."""
    a, b = in_module(1, 1), in_module(1, 2)
    both, only_b, just_b = (in_module(3, number) for number in (11, 12, 13))
    legs = {both: [a.tokens[YES], b.tokens[YES]], only_b: [a.tokens[NO], b.tokens[YES]], just_b: [b.tokens[YES]]}
    module, size = both.module, millionths(100)
    with story.at(START + 600) as step:
        for combo, tokens in legs.items():
            step.log(COMBINATION, module, combo.id, tokens)
    story.buy(START + HOUR, both, NO, 100, 70)
    story.buy(START + 2 * HOUR, only_b, NO, 100, 80)
    with story.at(START + DAY) as step:

        def move(sender, receiver, combo, outcome):
            step.transfer(combo, ROUTER, sender, receiver, combo.tokens[outcome], size)

        move(WALLET, module, both, NO)
        if route == "inside the module":
            move(WALLET, module, only_b, NO)
        move(module, NOBODY, both, NO)
        move(NOBODY, WALLET, just_b, NO)
        if route == "through the wallet":
            move(NOBODY, WALLET, only_b, YES)
            move(WALLET, module, only_b, YES)
            move(WALLET, module, only_b, NO)
        else:
            move(NOBODY, module, only_b, YES)
        for outcome in (YES, NO):
            move(module, NOBODY, only_b, outcome)
        step.log(MERGED.logs[2], module, ROUTER, only_b.id, WALLET, size)
        step.cash[WALLET] += size
    story.resolve(START + 2 * DAY, b, (0, 1))
    reader = Reader(synced().folder)
    steps = reader.activity(start=START + DAY)
    assert steps.groupby("kind")["cash_usd"].sum().to_dict() == {"conversion": 0, "merge": 100}
    assert (steps[steps["kind"] == "merge"]["shares"] < 0).all()
    lots = reader.lots()
    assert lots["acquired"].notna().all()
    assert (lots["cost_usd"].sum(), lots["gain_usd"].sum(), reader.pnl()["pnl_usd"].sum()) == (150, 50, 50)
    assert reader.statement()["unclear_usd"][0] == 0


def test_shares_that_a_wallet_sends_to_itself_are_no_step(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 30)
    story.buy(START + 2 * HOUR, condition, YES, 10, 8, wallet=OTHER)
    story.transfer(START + DAY, condition, YES, 100, WALLET, WALLET)
    reader = Reader(synced().folder)
    assert (reader.activity()["kind"].to_list(), len(reader.lots())) == (["trade"], 0)


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("own_purchase_at", "price"),
    [(None, 0.7), (DAY - 10, 0.8), (DAY + HOUR - 70, 0.8)],
    ids=["sample", "close", "trade"],
)
def test_a_transfer_is_valued_at_the_newest_price(story, synced, own_purchase_at, price):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 30)
    story.buy(START + 13 * HOUR + 1800, condition, YES, 10, 7, wallet=OTHER)
    if own_purchase_at:
        story.buy(START + own_purchase_at, condition, NO, 10, 2)
    story.transfer(START + DAY + HOUR, condition, YES, 100, WALLET, BANK)
    rig = synced()
    with rig.stored(MARKET_PRICES.name).transaction() as prices:
        for part in prices.parts():
            rows = prices.rows_of(part)
            kept = rows.filter(rows["timestamp"].dt.epoch("s") + rows["resolution_seconds"] == START + 14 * HOUR)
            prices.write(part._replace(rows=kept.height), kept)
    assert Reader(rig.folder).statement()["transferred_usd"][0] == pytest.approx(-100 * price)
    assert rig.sql("SELECT sum(transferred_usd) FROM positions") == [(pytest.approx(-100 * price),)]


@pytest.mark.alike_cases
@pytest.mark.parametrize("basis", ["ledger", "trades"])
def test_the_entry_price_is_without_the_fee(story, synced, basis):
    story.buy(START + HOUR, story.market(), YES, 100, 40, fee=1.2)
    header, row = synced().cli("wallet", WALLET, "--csv", "--basis", basis).stdout.splitlines()
    position = dict(zip(header.split(","), row.split(","), strict=True))
    figures = ("entry_price", "fee_usd", "pnl_usd", "realised_usd", "unrealised_usd")
    assert [float(position[name]) for name in figures] == pytest.approx([0.4, 1.2, -1.2, -1.2, 0])


def test_a_past_pnl_knows_neither_a_later_payout_nor_a_sample_whose_interval_has_not_ended(story, synced):
    condition = story.market()
    story.buy(START + HOUR, condition, YES, 100, 60)
    story.buy(START + DAY + 200, condition, YES, 10, 9, wallet=OTHER)
    story.resolve(START + 16 * DAY, condition)
    rig = synced(days=17, end=START + 2 * DAY)
    reader = Reader(rig.folder)
    assert reader.pnl(end=START + DAY + 100)["pnl_usd"].sum() == pytest.approx(0)
    assert reader.pnl()["pnl_usd"].sum() == pytest.approx(30)

    # The release stored the payout among the samples.
    with rig.stored(MARKET_PRICES.name).transaction() as prices:
        (part,) = prices.parts()
        rows = prices.rows_of(part)
        payout = rows.tail(1).with_columns(
            rows["timestamp"].tail(1).dt.offset_by("1m"), price=1.0, resolution_seconds=0
        )
        prices.write(part._replace(rows=part.rows + 1), rows.vstack(MARKET_PRICES.conform(payout)))
    assert reader.pnl()["pnl_usd"].sum() == pytest.approx(30)


@pytest.mark.alike_cases
@pytest.mark.parametrize("module", [4, 200])
def test_the_steps_of_an_unknown_module_are_unclear_and_its_balances_are_asked_of_the_right_contract(
    story, synced, module
):
    condition = story.list_on_gamma(in_module(module, 5))
    story.buy(START + HOUR, condition, YES, 130, 78)
    story.resolve(START + DAY, condition)
    with story.at(START + 2 * DAY) as step:
        step.redeem(condition, WALLET, [millionths(100), 0], YES)
        step.pay(NOBODY, WALLET, step.cash.pop(WALLET))
    rig = synced(scan=None)
    assert rig.status()["rests_on"]["kind"] == "confirmed"
    assert "1 of 1 sampled balances" in rig.cli("verify", "--balances").stdout
    with pytest.warns(UserWarning, match="cannot be booked"):
        reader = Reader(rig.folder)
        assert reader.activity()["kind"].to_list() == ["trade", "unclear"]
        assert reader.payments()["kind"].to_list() == ["deposit", "unclear"]
        assert reader.pnl()["pnl_usd"].sum() == pytest.approx(52)
    assert "module that is not known" in rig.cli("statement").stdout


def test_the_known_causes_of_a_difference_from_polymarkets_figures_are_named(serve, story):
    first, second, inactive = story.market(neg_risk=True), story.market(neg_risk=True), story.market()
    with story.at(START + HOUR) as step:
        step.split(first, WALLET, millionths(100))
    with story.at(START + 2 * HOUR) as step:
        step.convert([first], [second], WALLET, millionths(100))
    story.buy(START + 3 * HOUR, inactive, YES, 100, 60)
    rig = serve(story.world(START + DAY), start=None, csv=False, focus_wallets=WALLET, scan=True).run()
    rig.sandbox.data_api.inactive = {inactive.id}
    assert "market 3, Yes" in rig.cli("verify", "--against", "polymarket", expect=1).stdout
    rig.world.markets[2]["active"] = False
    said = " ".join(rig.cli("verify", "--against", "polymarket").stdout.split())
    for cause in ("conversions", "splits", "inactive markets", "a market that is inactive"):
        assert cause in said
