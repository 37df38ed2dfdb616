"""Protocol V2, as it is described: combos, steps on whole events, compressions and migrations."""

from dataclasses import replace

import polars as pl
import pytest

from poly_pipeline import Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.model.catalog import EVENTS
from poly_pipeline.model.events.combos import COMBINATION
from poly_pipeline.model.events.compressions import COMPRESSED
from poly_pipeline.model.events.contracts import CTF, EXCHANGES, MODULES, NOBODY, POSITION_MANAGER, ROUTER
from poly_pipeline.model.events.conversions import CONVERTED
from poly_pipeline.model.events.decoding import RAW_LOGS, decode
from poly_pipeline.model.events.merges import MERGED
from poly_pipeline.model.events.migrations import MIGRATION
from poly_pipeline.model.events.splits import SPLIT
from poly_pipeline.model.events.transfers import BATCH
from poly_pipeline.sandbox.abi import ChainLog, encode
from poly_pipeline.sandbox.transaction import Condition, Transaction
from poly_pipeline.sandbox.world import Fill, World
from poly_pipeline_tests.builders import V2_ERA, M, T, iso, market, order, some_hash
from poly_pipeline_tests.ledger import failed_checks

BINARY, NEG_RISK, COMBINING = (each.address for each in MODULES)
MANAGER, SHARES = POSITION_MANAGER.address, 100 * 10**6
NATIVE, TWIN, COMBO, SHORTER = (Condition.in_module(kind << 248 | n << 120) for n, kind in enumerate((1, 1, 3, 3), 7))
OLD = Condition.on_ctf("0x" + "0a" * 20, 1)
LISTED = [
    market(1, OLD.tokens, conditionId=OLD.id, positionIds=list(map(str, TWIN.tokens)), createdAt=iso(V2_ERA)),
]


class Chain:
    def __init__(self):
        self.transactions = []

    def at(self, second):
        named = some_hash(str(second))
        self.transactions.append(Transaction(V2_ERA + second, 10**7 + second // 2, 0, named))
        return self.transactions[-1]

    def mint_match(self, second, condition):
        """T buys 100 Yes for $20, and M as many No."""
        orders = [
            order(0, M, usd=80, token=condition.tokens[1], on=EXCHANGES[-1]),
            order(0, T, usd=20, token=condition.tokens[0], taker=None, on=EXCHANGES[-1]),
        ]
        place = {"second": V2_ERA + second, "block": 10**7 + second // 2, "order_hash": some_hash("order")}
        self.at(second).match(condition, [replace(each, **place) for each in orders])

    def world(self, markets=LISTED):
        logs = [log for each in self.transactions for log in each.logs]
        fills, others = ([log for log in logs if isinstance(log, kind)] for kind in (Fill, ChainLog))
        return World(fills, markets, logs=others)


def position(rig, wallet, *columns):
    return Reader(rig.folder).positions(wallet=wallet)[list(columns)].iloc[0].to_list()


@pytest.mark.very_slow
@pytest.mark.parametrize(("winner", "payout"), [(1, 1), (0, 0)])
def test_a_combo_that_gamma_does_not_list_is_flagged_until_its_legs_give_its_payout(serve, winner, payout):
    """Its legs are a native Yes, which wins before the folder starts, and the No of a twin."""
    chain = Chain()
    chain.at(-2 * DAY).log(COMBINATION, COMBINING, COMBO.id, [NATIVE.tokens[0], TWIN.tokens[1]])
    chain.at(-DAY).resolve(NATIVE, 0)
    chain.mint_match(0, COMBO)
    chain.at(2 * HOUR).resolve(OLD, winner)
    rig, columns = serve(chain.world(), start=V2_ERA, csv=False), ("pnl_usd", "resolved")

    for each, settings in ((rig.beside("fills alone"), {}), (rig, {"ledger": True, "end": V2_ERA + HOUR})):
        assert position(each.run(**settings), T, *columns, "flag") == [0, False, "combo whose payout is not known"]
    rig.run()
    assert position(rig, T, *columns) == [pytest.approx(100 * payout - 20), True]
    assert position(rig, M, *columns) == [pytest.approx(20 - 100 * payout), True]
    assert rig.sql("SELECT sum(pnl_usd) FROM positions WHERE resolved AND flag IS NULL") == [(0,)]
    assert failed_checks(rig) == set()


def test_one_lost_leg_decides_a_combo(serve):
    chain = Chain()
    chain.at(0).log(COMBINATION, COMBINING, COMBO.id, [NATIVE.tokens[0], TWIN.tokens[1]])
    chain.mint_match(2, COMBO)
    chain.at(HOUR).resolve(NATIVE, 1)
    assert position(serve(chain.world(), ledger=True).run(), T, "pnl_usd", "resolved") == [-20, True]


def test_steps_on_a_whole_event_compressions_and_migrations_are_booked(serve):
    chain, event = Chain(), 2 << 248 | 0xABC << 120 | 2 << 104
    yes = [event | place << 8 for place in range(3)]

    def move(step, sender, receiver, tokens, shares, contract=MANAGER):
        step.log(BATCH, contract, ROUTER, sender, receiver, tokens, [shares] * len(tokens))

    def burn(step, module, tokens, shares):
        move(step, T, module, tokens, shares)
        move(step, module, NOBODY, tokens, shares)

    move(step := chain.at(0), NOBODY, T, yes, SHARES)
    step.log(SPLIT.logs[3], NEG_RISK, ROUTER, event, T, SHARES)
    burn(step := chain.at(2), NEG_RISK, yes, SHARES // 4)
    step.log(MERGED.logs[3], NEG_RISK, ROUTER, event, T, SHARES // 4)
    chain.at(4).split(Condition.in_module(yes[0]), T, SHARES)
    burn(step := chain.at(6), NEG_RISK, [yes[0] + 1], SHARES)
    move(step, NOBODY, T, yes[1:], SHARES)
    step.log(CONVERTED.logs[1], NEG_RISK, ROUTER, event, T, 0, SHARES)
    chain.at(8).split(COMBO, T, SHARES)
    for second, kind, recipient in ((10, COMPRESSED.logs[0], []), (12, COMPRESSED.logs[1], [T])):
        burn(step := chain.at(second), COMBINING, [COMBO.tokens[1]], SHARES // 2)
        move(step, NOBODY, T, [SHORTER.tokens[1]], SHARES // 4)
        amounts = (SHARES // 2, SHARES // 4, SHARES // 4)
        step.log(kind, COMBINING, ROUTER if recipient else T, COMBO.tokens[1], SHORTER.tokens[1], *recipient, *amounts)
    chain.at(14).split(OLD, T, SHARES)
    move(step := chain.at(16), T, BINARY, [OLD.tokens[0]], SHARES, CTF.address)
    move(step, NOBODY, T, [TWIN.tokens[0]], SHARES)
    step.log(MIGRATION, BINARY, T, TWIN.id, TWIN.tokens[0], 0, SHARES)
    rig = serve(chain.world(), ledger=True).run()

    steps = "SELECT list(DISTINCT kind), round(sum(cash_usd), 6) FROM activity GROUP BY timestamp ORDER BY timestamp"
    assert [(*kinds, cash) for kinds, cash in rig.sql(steps)] == [
        *(("split", -100), ("merge", 25), ("split", -100), ("conversion", 0)),
        *(("split", -100), ("conversion", 25), ("conversion", 25), ("split", -100), ("migration", 0)),
    ]
    held = dict.fromkeys(yes, 175) | dict.fromkeys((COMBO.tokens[0], OLD.tokens[1], TWIN.tokens[0]), 100)
    assert {int(token): shares for token, shares in rig.sql("SELECT token_id, shares FROM balances")} == held | {
        SHORTER.tokens[1]: 50
    }
    assert dict(rig.sql("SELECT coalesce(market_id, neg_risk_id), sum(usd) FROM open_interest GROUP BY ALL")) == {
        f"0x{event:064x}": 175,
        "1": 100,
    }
    assert Reader(rig.folder).positions("1")["pnl_usd"].sum() == 0
    assert Reader(rig.folder).holders("1")["shares"].to_list() == [100, 100]
    assert failed_checks(rig) == set()


def test_a_step_whose_wallet_is_not_known_is_counted_and_never_booked_to_a_guess(serve):
    """The split does not say which of the two paid."""
    step = (chain := Chain()).at(0)
    for wallet, token in zip((T, M), NATIVE.tokens, strict=True):
        step.transfer(NATIVE, ROUTER, NOBODY, wallet, token, SHARES)
    step.log(SPLIT.logs[2], BINARY, ROUTER, NATIVE.id, T, M, SHARES)
    rig = serve(chain.world(), ledger=True).run()
    assert rig.table("activity").select("kind", "shares", "cash_usd").rows() == [("unclear", 100, 0)] * 2
    assert failed_checks(rig) == {"all_booked"}
    assert "transfers" in position(rig, T, "flag")[0]


def test_both_layouts_of_a_compression_have_their_known_topics():
    assert [kind.topic[:10] for kind in COMPRESSED.logs] == ["0x15689bef", "0x43f975db"]


def test_every_kind_of_log_decodes():
    """An argument that is named as a raw log's column would fail every page that holds it."""
    for event, kind in [(each, log) for each in EVENTS for log in each.logs]:
        values = [[1] if each.kind.endswith("[]") else [] if each.kind == "bytes" else 1 for each in kind.arguments]
        log = (1, 1, 1, some_hash(""), kind.contracts[0].address or T, *encode(kind, *values))
        assert decode(pl.DataFrame([log], RAW_LOGS, orient="row"), [event])[event].rows.height == 1, kind.signature
