"""The docs' examples run, and what they list is what the code has."""

import re
import runpy
import shlex
import time
from itertools import pairwise
from pathlib import Path

import click
import dagster as dg
import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient

from poly_pipeline import Reader
from poly_pipeline.answers.sql.dictionary import data_dictionary
from poly_pipeline.base.spans import DAY, HOUR
from poly_pipeline.cli.main import main
from poly_pipeline.pipeline.quality.asset_checks import CHECKS
from poly_pipeline.sandbox.crowd import ELECTION
from poly_pipeline.sandbox.made_up import made_up_profiles, made_up_world, market_maker
from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import PROJECT, cli

PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in PROJECT.glob("docs/*.md"))]


def text_of(page):
    return (PROJECT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S)


def commands(page):
    """The arguments of each line that begins with our command."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"^ *poly-pipeline (.*)", lines, re.M)]


def run_python(code):
    printed = []
    exec(code, names := {"print": printed.append})
    assert printed, code
    assert all(len(result) for result in printed), code
    return names


def test_the_examples_run_on_the_demos_data(serve, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    end = int(time.time()) - 600
    thinner_demo = made_up_world(7, end - 7 * DAY, end, 700, markets=16, proposals=True)
    rig = serve(thinner_demo).beside("demo-data")
    rig.sandbox.gamma.profiles = made_up_profiles(thinner_demo)
    rig.run(ledger=True)
    rig.beside("theo").run(start=None, focus_wallets=market_maker(thinner_demo), scan=True).folder.rename(
        rig.folder / "market-maker"
    )
    best = cli("top", "wallets", "-d", rig.folder).stdout.splitlines()[1].split(",")[0]
    found = {}
    for page in (
        "README.md",
        "docs/tutorial.md",
        "docs/questions.md",
        "docs/data.md",
        "docs/ledger.md",
        "docs/statements.md",
        "docs/recipes.md",
    ):
        for code in blocks(page, "python"):
            found |= run_python(code) if '"demo-data' in code else {}
        for words in (words for words in commands(page) if any(word.startswith("demo-data") for word in words)):
            shown = cli(*(best if word == "$wallet" else word for word in words)).stdout
            written = [Path(name) for flag, name in pairwise(words) if flag in ("-o", "--plot")]
            assert all(path.stat().st_size for path in written) if written else len(shown.splitlines()) > 1, words

    assert found["curve"]["happened"].between(0, 1).all()
    assert (found["copied"]["copy_price"] - found["copied"]["price"]).abs().median() < 0.05
    assert 0 < len(found["copied"]) < len(found["trades"])
    assert found["whales"]["share"].groupby("outcome").sum().tolist() == pytest.approx([1, 1])
    assert Path("favourites.png").stat().st_size
    assert Path("calibration.png").stat().st_size

    Path("my_project.py").write_text(blocks("docs/recipes.md", "python")[-1], encoding="utf-8")
    with rig.applied():
        job = runpy.run_path("my_project.py")["defs"].resolve_implicit_global_asset_job_def()
        job.execute_in_process(asset_selection=[dg.AssetKey("large_trades")])
    large = rig.table("trades").filter("is_taker_order", pl.col("usd_amount") >= 100)
    assert large.height
    assert pl.read_parquet("large_trades.parquet").equals(large)


@pytest.mark.slow
def test_a_jupyter_kernel_runs_a_sync_a_query_and_a_plot(serve, tmp_path):
    rig = serve(busy_world(start=int(time.time()) - 3 * HOUR, matches=100, markets=2, ledger=True))
    (example,) = (code for code in blocks("docs/questions.md", "python") if "poly_pipeline.sync" in code)
    example = example.replace("presidential-election-winner-2024", ELECTION["slug"])
    query = f"prices = lake.prices(event={ELECTION['slug']!r}); print(len(prices.columns), len(lake.fills()))"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in (example, query)])

    private = {name: str(tmp_path / "jupyter") for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR")}
    NotebookClient(notebook, kernel_name="python3").execute(env=rig.env(start=None) | private)

    synced, asked = (cell.outputs for cell in notebook.cells)
    assert synced[-1].data["image/png"].startswith("iVBOR")  # PNG's signature, in base 64
    assert [output.text for output in synced if output.get("name") == "stderr"] == []
    tokens = {token for market in rig.world.markets[2:] for token in re.findall(r"\d+", market["clobTokenIds"])}
    fills = [fill for fill in rig.world.fills if str(fill.maker_asset_id or fill.taker_asset_id) in tokens]
    assert [output.text for output in asked if output.get("name") == "stdout"] == [f"10 {len(fills)}\n"]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_flag_exists(page):
    for words in commands(page):
        command = main
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        own = words[: words.index("|")] if "|" in words else words
        assert {word for word in own if word.startswith("-")} <= known, command.name


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (PROJECT / page).parent / name if name else PROJECT / page
        assert target.exists(), name
        if heading:
            titles = re.findall(r"^#+ (.*)", text_of(target), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        (["docs/data.md"], [f"`.{name}(" for name in dir(Reader) if not name.startswith("_")]),
        (["docs/operating.md", "docs/ledger.md"], [f"`{check.name}`" for check in CHECKS]),
        (["README.md"], [f"]({page})" for page in PAGES[1:]]),
    ],
    ids=["Reader's calls", "checks", "pages"],
)
def test_a_list_in_the_docs_is_whole(pages, names):
    text = "".join(map(text_of, pages))
    assert [name for name in names if name not in text] == []


def test_the_data_dictionary_is_made_from_the_schemas():
    assert text_of("docs/data-dictionary.md") == data_dictionary(), "run `make dictionary`"
