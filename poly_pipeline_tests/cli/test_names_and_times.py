"""What people type means what they meant, or is refused."""

import io
import sys
import time

import polars as pl
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR, is_whole_day, parse_time
from poly_pipeline.cli.answering import write_csv
from poly_pipeline_tests.builders import V1_ERA, YES, M, T, busy_world, market, swap, world_of, write
from poly_pipeline_tests.harness import as_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MARCH_31 = 1774915200


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        *((day, None) for day in ("2026-03-31", "2026/3/31", "31 Mar 2026", "March 31, 2026", "2026-03-31 UTC")),
        *((f"2026-03-31 12:00{zone}", 10) for zone in (" UTC+2", " GMT+02:00", "+02", " +0200")),
        ("2026-03-31 12:00 UTC-5", 17),
        ("2026-03-31 5pm", 17),
        ("2026-03-31T00:00:00.000Z", 0),
        ("20260331T060000Z", 6),
    ],
)
def test_a_time_is_read(text, hours):
    assert parse_time(text) == MARCH_31 + (hours or 0) * HOUR
    assert is_whole_day(text) == (hours is None)


@pytest.mark.parametrize(
    "text",
    ["03/04/2026", "2026-13-01", "March 2026", "31 Mar 26", "5pm", "2026-03-31 12:00 CST", "3M", "9" * 5000],
    ids=lambda text: text[:20],
)
def test_a_time_that_is_not_sure_is_refused(text):
    with pytest.raises(PipelineError):
        parse_time(text)


def test_an_answer_names_its_window(serve_synced, time_machine):
    rig = serve_synced(world_of(swap(0)))
    time_machine.move_to(V1_ERA + 100, tick=False)
    assert parse_time("1y") == time.time() - 365 * DAY
    for command in (["top", "trades"], ["market", "1"], ["wallet", M]):
        assert "From 1 Jun 2025 09:58:40 to" in rig.cli(*command, "--start", "3m").output


def test_holders_at_an_hour_are_of_that_moment(serve):
    rig = serve(busy_world(hours=12, matches=60, ledger=True), ledger=True).run()
    at_five, exact, day = (
        Reader(rig.folder).holders(as_of=moment) for moment in ("2025-06-01 5pm", V1_ERA + 7 * HOUR, "2025-06-01")
    )
    assert at_five.equals(exact)
    assert not at_five.equals(day)


def test_a_url_a_slug_with_capitals_and_a_year_name_their_market(serve):
    game = {"events": [{"id": "9", "slug": "game"}]}
    markets = [
        market(1, slug="game", **game),
        market(2, slug="game-total", question="Over by 2027?", **game),
        market(3, slug="set-winner-Aaa-vs-Bbb", question="Aaa by 120271?", events=[{"id": "8", "slug": "Aaa-vs-Bbb"}]),
    ]
    rig = serve(world_of([fill for n in range(3) for fill in swap(n, token=YES + 2 * n)], markets)).run()
    url = "https://polymarket.com/event/game?marketSlug=game-total&outcomeIndex=1"
    for text in (url, "2027"):
        assert rig.cli("market", text).stdout.startswith("Over by 2027?")
    assert len(Reader(rig.folder).markets(event=url)) == 2
    asked = [("markets", url, 2), ("markets", "set-winner-Aaa-vs-Bbb", 4), ("events", "Aaa-vs-Bbb", 4)]
    for number, (kind, text, first) in enumerate(asked):
        focused = rig.beside(str(number)).fetch(**{f"focus_{kind}": text})
        assert focused.fills() == as_rows(rig.world.fills[first : first + 2])


@pytest.mark.alike_cases
@pytest.mark.parametrize("form", ["https://polymarket.com/@{}", "https://polymarket.com/profile/%40{}", "@{}"])
def test_a_name_that_looks_like_an_address_is_looked_up_on_every_page(serve, form):
    name = "0x" + "EF" * 20
    rig = serve(world_of(swap(0)), ledger=False, start=None)
    lookalikes = [{"name": f"{name}-{number}", "proxyWallet": T} for number in range(45)]
    rig.sandbox.gamma.profiles = [*lookalikes, {"name": name, "proxyWallet": M}]
    assert rig.run(focus_wallets=form.format(name)).lake.manifest().focus.wallets == (M,)
    assert rig.cli("wallet", form.format(name)).stdout.startswith(M)
    assert "knows no wallet named" in rig.cli("wallet", form.format(T), expect=1).output
    nameless = rig.beside("nameless").run(focus_wallets=form.format(T))
    assert nameless.cli("wallet", form.format(T)).stdout.startswith(T)


@pytest.mark.parametrize(("header_too", "question"), [(True, '"Yes, or no?"'), (False, "Yes or no?")])
def test_spaces_after_the_commas_of_a_markets_file_are_no_part_of_its_text(serve, header_too, question):
    rig = serve(world_of(swap(0), [market(1, question=question.strip('"'))])).run()
    header, row = rig.markets_csv.read_text().splitlines()
    row = row.replace(question, "Q").replace(",", ", ").replace("Q", question)
    copy = rig.beside("copy")
    write(copy.markets_csv, f"{header.replace(',', ', ') if header_too else header}\n{row}\n")
    copy.fetch()
    columns = ["question", "answer1", "answer2", "slug"]
    assert copy.table("markets")[columns].equals(rig.table("markets")[columns])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_csv_on_a_terminal_has_no_escape_codes_and_in_a_pipe_is_exact(monkeypatch, is_terminal):
    screen = io.TextIOWrapper(io.BytesIO())
    monkeypatch.setattr(screen, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys, "stdout", screen)
    write_csv(pl.DataFrame({"question": ["Who\x1b[2J\x9b?"]}))
    assert screen.buffer.getvalue().decode() == "question\n" + ("Who [2J ?\n" if is_terminal else "Who\x1b[2J\x9b?\n")
