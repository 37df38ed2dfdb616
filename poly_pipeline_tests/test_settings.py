from pathlib import Path

import pytest

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.settings import Settings, load_settings
from poly_pipeline_tests.harness import PROJECT


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-31",
        "2026-03-31T00:00:00Z",
        "2026-03-31 02:00+02:00",
        " 1774915200 ",
        "2026-03-31 00:00:00 UTC",
        "2026/03/31",
        "31 Mar 2026",
        "March 31, 2026",
    ],
)
def test_a_time_can_be_written_in_several_ways(text):
    assert load_settings(start=text).start == 1774915200


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("START", "03/04/2026", "2026-03-31"),
        ("START", "20260331", "could be a date or Unix seconds"),
        ("START", "10122026", "ambiguous"),
        ("START", "261210", "ambiguous"),
        ("START", "March 2026", "ambiguous"),
        ("START", "2026-03-31 12:00 CST", "not a time"),
        ("START", "1774915200000", "milliseconds"),
        ("END", "all", "not a time"),
        ("SOURCE", "subgraph", "'sqd', 'goldsky', 'rpc' or 'hypersync'"),
        ("BATCH_SIZE", "1001", "1000"),
        ("WORKERS", "0", "greater than or equal to 1"),
        ("CSV", "maybe", "boolean"),
    ],
)
def test_a_wrong_setting_is_named_with_its_cure(monkeypatch, name, value, advice):
    monkeypatch.setenv(f"POLY_{name}", value)
    with pytest.raises(PipelineError, match=f"^POLY_{name} is wrong") as refusal:
        load_settings()
    assert advice in str(refusal.value)


@pytest.mark.parametrize(("name", "value"), [("RPC_URL", "node.example/v3/s3cr3t"), ("SQD_TOKEN", "s3cr3t\nmore")])
def test_a_wrong_secret_is_not_repeated(monkeypatch, name, value):
    monkeypatch.setenv(f"POLY_{name}", value)
    with pytest.raises(PipelineError, match=f"POLY_{name}") as refusal:
        load_settings()
    assert "s3cr3t" not in str(refusal.value)
    assert refusal.value.__context__ is None


def test_the_start_must_come_before_the_end():
    with pytest.raises(PipelineError, match="before POLY_END"):
        load_settings(start="2026-02-01", end="2026-02-01")


def test_an_env_file_from_windows_is_read_with_poly_datas_token():
    Path(".env").write_bytes(b"\xef\xbb\xbfPOLY_SOURCE=HyperSync\r\nHYPERSYNC_API=abc\r\nPOLY_END=\r\n")
    settings = load_settings()
    assert (settings.source, settings.hypersync_token.get_secret_value(), settings.end) == ("hypersync", "abc", None)


@pytest.mark.parametrize("page", [".env.example", "docs/settings.md"])
def test_every_setting_is_documented(page):
    text = (PROJECT / page).read_text(encoding="utf-8")
    assert [name for name in Settings.model_fields if f"POLY_{name.upper()}" not in text] == []


def test_a_length_of_time_means_that_long_ago(monkeypatch):
    monkeypatch.setattr("time.time", lambda: 10**9)
    assert (load_settings(start="30d").start, load_settings(end="6h").end) == (10**9 - 30 * 86_400, 10**9 - 6 * 3_600)
