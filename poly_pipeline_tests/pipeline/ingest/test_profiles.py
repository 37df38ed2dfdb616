"""The names of the leading wallets."""

import json
import time

import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.pipeline.ingest import profiles
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, M, T, busy_world, swap, world_of
from poly_pipeline_tests.explorer.test_serving import serving
from poly_pipeline_tests.pipeline.ingest.test_disturbed import flip


def named(serve, **names):
    rig = serve(world_of([*swap(0, usd=20), *swap(60, usd=50)]), skip=None)
    rig.sandbox.gamma.profiles = [{"proxyWallet": wallet, "name": names.get(wallet)} for wallet in (T, M)]
    return rig


def asked(rig):
    return [request.query["address"][0] for request in rig.asked("gamma", "/public-profile")]


def test_the_leaders_by_gain_loss_and_volume_come_first_within_a_budget(serve, monkeypatch, time_machine):
    monkeypatch.setattr(profiles, "MOST_REQUESTS", 3)
    rig = serve(busy_world(), skip=None).run()
    figures = Reader(rig.folder).wallets().set_index("wallet")
    assert {figures["pnl_usd"].idxmax(), figures["pnl_usd"].idxmin(), figures["volume_usd"].idxmax()} <= set(asked(rig))
    assert len(asked(rig.run())) == 3
    time_machine.move_to(time.time() + 2 * HOUR)
    assert len(set(asked(rig.run()))) == 6
    time_machine.move_to(time.time() + 8 * DAY)
    assert asked(rig.run())[6:] == asked(rig)[:3]


def test_a_name_is_shown_beside_its_address_and_finds_its_wallet(serve):
    rig = named(serve, **{T: "Théo 4"}).run()
    assert rig.cli("top", "wallets").stdout.splitlines()[1].startswith(f"{T},Théo 4,")
    assert f"{T},Théo 4," in rig.cli("top", "trades").stdout
    assert json.loads(rig.cli("wallet", "@THÉO 4", "--json").stdout)["wallet"] == T
    trades = Reader(rig.folder).follow(wallet="@théo 4", start=V1_ERA)
    assert [next(trades)[name] for name in ("maker", "name")] == [T, "Théo 4"]
    with serving(rig.lake) as get:
        assert f"{T[-4:]} @Théo 4<" in get("/leaderboard").text
        assert "<h1>@Théo 4</h1>" in get("/wallet?id=@théo 4").text


def test_a_name_stays_text(serve):
    name = "=1+1 <b>[red]\x1b[2J" + "x" * 500
    rig = named(serve, **{T: name, M: "\ud800"}).run()
    assert Reader(rig.folder).wallets()["name"].tolist() == [name[:100], "?"]
    assert f"{T},'=1+1" in rig.cli("top", "wallets").stdout
    assert "\x1b" not in rig.cli("wallet", T).stdout
    with serving(rig.lake) as get:
        assert "1+1 <b>" not in get("/leaderboard").text + get(f"/wallet?id={T}").text


@pytest.mark.parametrize(
    ("profile", "shown"),
    [
        ({"name": f"{T.upper()}-1712345678901"}, None),
        ({"name": "Secret", "pseudonym": "Calm-Otter", "displayUsernamePublic": False}, "Calm-Otter"),
        ({"name": ["odd"]}, None),
        ({"name": "Another", "proxyWallet": M}, None),
    ],
)
def test_only_a_public_name_of_that_very_wallet_counts(serve, profile, shown, monkeypatch):
    rig = named(serve)
    reply = Response(200, json.dumps({"proxyWallet": T} | profile).encode())
    monkeypatch.setattr(rig.sandbox.gamma, "answer", lambda _: reply)
    assert rig.new_run().gamma.name_of(T) == shown


def test_a_name_that_two_wallets_have_had_is_refused_and_one_like_an_address_is_a_name(serve):
    with pytest.raises(PipelineError, match=f"Several wallets.*{min(T, M)}"):
        Reader(named(serve, **{T: "Same", M: "same"}).run().folder).pnl("@same")
    rig = named(serve, **{M: T}).beside("other").run()
    assert set(Reader(rig.folder).pnl(f"@{T}")["wallet"]) == {M}


def test_a_failing_lookup_or_a_damaged_file_fails_nothing_else(serve, monkeypatch, caplog, time_machine):
    rig = named(serve, **{T: "Theo"})
    answer = rig.sandbox.gamma.answer
    with monkeypatch.context() as patch:
        patch.setattr(
            rig.sandbox.gamma, "answer", lambda it: Response(500, b"") if "profile" in it.route else answer(it)
        )
        assert Reader(rig.run().folder).wallets()["name"].isna().all()
    assert "shown without their names" in caplog.text
    for _ in range(2):
        time_machine.move_to(time.time() + 2 * HOUR)
        assert Reader(rig.run().folder).wallets()["name"][0] == "Theo"
        flip(rig.folder / "lake" / "profiles" / "profiles.parquet", 10)
        assert Reader(rig.folder).wallets()["name"].isna().all()


def test_poly_skip_leaves_the_names_out_and_a_focus_gets_its_own(serve):
    rig = named(serve, **{T: "Theo"})
    assert not asked(rig.run(skip="profiles"))
    assert rig.beside("own", start=None).run(focus_wallets=T).table("profiles")["name"].to_list() == ["Theo"]
