"""Publishing to a path, and reading it from there and over plain HTTP."""

import gzip
import hashlib
import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import DAY, HOUR, midnight
from poly_pipeline.pipeline.publishing.publish import publish
from poly_pipeline.store.published.remote import RETRIES
from poly_pipeline_tests.builders import V2_ERA, busy_world, write
from poly_pipeline_tests.harness import cli, fingerprint
from poly_pipeline_tests.pipeline.follow.test_follow import follower_of
from poly_pipeline_tests.pipeline.publishing.web import serving
from poly_pipeline_tests.test_docs import blocks

SHARED = Path("polymarket")
FIRST_END, WHOLE_DAY = V2_ERA + 50 * HOUR, midnight(V2_ERA) + DAY


@pytest.fixture
def rig(serve_synced, monkeypatch, tmp_path):
    """A folder that is published, and that a further run adds to."""
    world = busy_world(start=V2_ERA, hours=70, matches=90)
    rig = serve_synced(world, {"end": FIRST_END}, csv=False, skip="profiles", start="all")
    monkeypatch.setenv("POLY_CACHE_DIR", str(tmp_path / "cache"))
    rig.cli("publish", SHARED)
    return rig


def version_at(place):
    return json.loads(cli("status", "--json", "-d", place).stdout)["fingerprint"]


def objects(table="*"):
    return sorted(SHARED.glob(f"tables/{table}/*"))


def change_catalogue(change):
    pointer = json.loads((SHARED / "published.json").read_text())
    catalogue = json.loads(
        gzip.decompress((SHARED / f"catalogues/{pointer['catalogue']['sha256']}.json.gz").read_bytes())
    )
    change(catalogue)
    content = gzip.compress(json.dumps(catalogue).encode())
    pointer["catalogue"] = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
    write(SHARED / f"catalogues/{pointer['catalogue']['sha256']}.json.gz", content)
    write(SHARED / "published.json", json.dumps(pointer))


def test_every_face_answers_from_a_url_as_from_the_folder_and_names_the_version(rig):
    wallet, market = rig.table("trades").select("maker", "market_id").row(0)
    with serving(SHARED) as (url, _):
        for words in (
            ("top", "wallets", "--start", V2_ERA + 30 * HOUR),
            ("top", "trades"),
            ("wallet", wallet, "--csv"),
            ("market", market, "--csv"),
            ("sql", "SELECT count(*), sum(usd_amount::DECIMAL(18, 6)) FROM trades"),
        ):
            assert cli(*words, "-d", url).stdout == cli(*words, "-d", rig.folder).stdout, words
        assert Reader(url).connect().sql("SELECT count(*) FROM trades").fetchall() == [(rig.table("trades").height,)]
        assert Reader(url).table("trades").collect().equals(rig.table("trades"))
        version = rig.status()["published"]["fingerprint"]
        assert Reader(url).volume().attrs["fingerprint"] == version_at(url) == version
        assert version in cli("top", "markets", "-d", url).stderr
        copy = rig.beside("copy")
        copy.cli("import", url)
    assert copy.fills() == rig.fills()
    assert "is a published folder" in rig.cli("sync", "-d", SHARED, expect=1).output


def test_an_answer_downloads_only_what_it_needs_and_only_once(rig):
    with serving(SHARED) as (url, asked):
        Reader(url).connect()
        assert sum("/trades/" in path for path in asked) <= 1
        shutil.rmtree("cache")
        asked.clear()
        Reader(url).wallets(start=WHOLE_DAY, end=WHOLE_DAY + DAY)
        assert sum("/wallet_days/" in path for path in asked) == 1
        assert not [path for path in asked if re.search("/(trades|order_filled)/", path)]
        asked.clear()
        Reader(url).wallets(start=WHOLE_DAY, end=WHOLE_DAY + DAY)
        assert set(asked) == {"/published.json"}


def test_only_new_files_are_uploaded_and_a_replaced_version_lasts_for_the_grace_period(rig, time_machine):
    mine = [write(SHARED / name, "mine") for name in ("README", "tables/trades/notes.parquet", "state/notes")]
    first, before, reader = version_at(SHARED), fingerprint(SHARED), Reader(SHARED)
    earlier = reader.trades()
    assert "Uploaded 0 new files" in rig.cli("publish", SHARED).output
    assert fingerprint(SHARED) == before

    rig.run().cli("publish", SHARED)
    after = fingerprint(SHARED)
    assert [path.name for path in before if before[path] != after[path]] == ["published.json"]
    assert len(reader.trades()) == rig.table("trades").height > len(earlier)
    shutil.rmtree("cache")
    pd.testing.assert_frame_equal(Reader(f"{SHARED}#{first}").trades(), earlier)

    time_machine.move_to(time.time() + DAY + 10)
    rig.cli("publish", SHARED)
    assert len(objects("trades")) == len(rig.stored("trades").parts()) + 1
    assert all(path.exists() for path in mine)
    with pytest.raises(PipelineError, match=f"has no version {first}"):
        Reader(f"{SHARED}#{first}")
    assert len(reader.trades()) == rig.table("trades").height


def test_two_at_once_do_no_harm(rig):
    rig.run()
    twin = rig.beside("twin")
    shutil.copytree(rig.folder, twin.folder)
    runs = [each.new_run(publish_url=SHARED) for each in (rig, rig, twin)]
    with ThreadPoolExecutor() as pool:
        versions = {done.fingerprint for done in pool.map(lambda run: publish(run.lake, run.settings), runs)}
    assert versions == {version_at(SHARED)}
    assert Reader(SHARED).table("trades").collect().equals(rig.table("trades"))


def test_a_wrong_destination_is_refused_and_left_as_it_is(rig):
    other = rig.beside("other").fetch(start=V2_ERA, end=V2_ERA + 9 * HOUR)
    before = fingerprint(SHARED)
    for words, said in (
        ((SHARED,), "holds another folder"),
        ((rig.folder,), "holds a data folder"),
        ((other.folder / "lake/trades",), "among the folder's own tables"),
        (("http://127.0.0.1:9/a",), "is a web address"),
        (("new", "--table", "trade"), "no table 'trade'"),
        ((), "Name a destination"),
    ):
        assert said in other.cli("publish", *words, expect=1).output
    assert fingerprint(SHARED) == before
    other.cli("publish", SHARED, "--replace")
    assert Reader(SHARED).table("order_filled").collect().equals(other.table("order_filled"))


def test_the_daily_tables_alone_give_a_leaderboard_and_refuse_what_needs_trades(rig):
    assert "terms" in rig.cli("publish", "daily", "--table", "daily").output
    assert not Path("daily/tables/trades").exists()
    days = {"start": WHOLE_DAY, "end": WHOLE_DAY + DAY}
    pd.testing.assert_frame_equal(Reader("daily").wallets(**days), Reader(rig.folder).wallets(**days))
    for words in (("top", "trades"), ("sql", "SELECT count(*) FROM trades")):
        assert "--table trades" in cli(*words, "-d", "daily", expect=1).output
    with pytest.raises(duckdb.Error, match="--table trades"):
        Reader("daily").connect().sql("SELECT count(*) FROM trades").fetchall()


def test_a_damaged_or_missing_object_is_named_and_a_damaged_copy_is_downloaded_again(rig):
    victim = max(objects("trades"), key=lambda path: path.stat().st_size)
    victim.write_bytes(victim.read_bytes()[::-1])
    assert re.search(f"{victim.name} in .* is damaged", cli("sql", "FROM trades", "-d", SHARED, expect=1).output)
    victim.unlink()
    with pytest.raises(PipelineError, match=f"{victim.name} is missing"):
        Reader(SHARED).trades()
    rig.cli("publish", SHARED)
    whole = Reader(SHARED).trades()
    (copy,) = Path("cache").rglob(victim.name)
    copy.write_bytes(copy.read_bytes()[:200] + b"harm" + copy.read_bytes()[204:])
    pd.testing.assert_frame_equal(Reader(SHARED).trades(), whole)


@pytest.mark.alike_cases
@pytest.mark.parametrize("field", ["name", "table", "sha256", "footer"])
def test_a_catalogue_leads_nowhere_outside_the_cache(rig, tmp_path, field):
    def change(catalogue):
        for number, file in enumerate(each for each in catalogue["files"] if each["table"] == "trades"):
            file[field] = {"start": "soon"} if field == "footer" else f"../../../../escaped-{number}"
        catalogue["retired"] = {"../mine": 0}

    mine = write(tmp_path / "mine", "mine")
    change_catalogue(change)
    if field in ("sha256", "footer"):
        with pytest.raises(PipelineError, match=r"catalogue of .* is damaged"):
            Reader(SHARED).trades()
    else:
        Reader(SHARED).table("trades").collect()
    rig.cli("publish", SHARED)
    assert mine.exists()
    assert not list(tmp_path.parent.rglob("escaped*"))
    assert len(Reader(SHARED).trades()) == rig.table("trades").height


def test_the_cache_stays_within_its_size(rig, monkeypatch):
    limit = max(sum(path.stat().st_size for path in objects(name)) for name in ("trades", "order_filled")) + 9_000
    monkeypatch.setenv("POLY_CACHE_SIZE", str(limit))
    for name in ("trades", "order_filled", "trades"):
        assert Reader(SHARED).table(name).collect().equals(rig.table(name))
        assert sum(path.stat().st_size for path in Path("cache/published").rglob("*") if path.is_file()) <= limit
    monkeypatch.setenv("POLY_CACHE_SIZE", "5000")
    with pytest.raises(PipelineError, match="raise POLY_CACHE_SIZE"):
        Reader(SHARED).table("order_filled")


def test_no_message_shows_a_key(rig, monkeypatch):
    monkeypatch.setitem(RETRIES, "max_retries", 0)
    with serving(SHARED) as (url, _):
        places = (f"{url}/hush-key", "http://me:hush-word@127.0.0.1:9/hush-key?token=hush-token", "s3://bucket/a")
        said = [cli("status", "-d", place, expect=1).output for place in places]
    assert all(re.search("is no published folder|could not be used", each) for each in said)
    assert not re.search("hush|made-up-secret", "".join(said))


def test_the_job_and_follow_publish_last_and_a_failure_there_stops_nothing_else(rig, monkeypatch):
    monkeypatch.setitem(RETRIES, "max_retries", 0)
    assert "could not be used" in rig.cli("sync", publish_url="s3://bucket/a", expect=1).output
    assert rig.table("trades").height == len(rig.world.fills)
    said = rig.cli("sync", publish_url=SHARED).output
    assert version_at(SHARED) in said
    follower_of(rig, publish_url="followed").update()
    assert Reader("followed").table("trades").collect().equals(rig.table("trades"))


def test_the_docs_recipe_loads_just_what_has_changed(rig):
    (recipe,), printed = blocks("docs/publishing.md", "python"), []
    for _ in range(3):
        exec(recipe, {"print": printed.append})
        with duckdb.connect("warehouse.duckdb") as warehouse:
            loaded = warehouse.sql("SELECT transaction_hash FROM trades ORDER BY 1").pl().to_series()
        assert loaded.equals(rig.table("trades")["transaction_hash"].sort())
        rig.run().cli("publish", SHARED)
    counts = [tuple(map(int, re.findall(r"(?:loaded|dropped) (\d+)", line))) for line in printed]
    assert 0 < counts[1][0] < len(rig.stored("trades").parts())
    assert (counts[1][1], counts[2]) == (1, (0, 0))
