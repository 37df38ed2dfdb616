"""`import hf://datasets/…`, against a hub on loopback."""

from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace

import pytest
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, Span, parse_time, to_datetime
from poly_pipeline.pipeline.imports.hub import bar_that_advances
from poly_pipeline.sandbox.server import URL_KEY
from poly_pipeline.sandbox.wire import Response
from poly_pipeline_tests.builders import V1_ERA, iso, market, resolved, swap, world_of
from poly_pipeline_tests.harness import as_rows
from poly_pipeline_tests.pipeline.imports.archive_files import write_archive

ARCHIVE = "hf://datasets/someone/fills"
JULY, AUGUST = parse_time("2025-07-01"), parse_time("2025-08-01")


@pytest.fixture
def rig(serve, tmp_path):
    """Four months, each of whose days trades until just before midnight."""
    seconds = [day * DAY + 14 * 3_600 - 1 for day in range(122)]
    july = market(2, (7, 8), createdAt=iso(JULY + 5 * DAY), **resolved(at=JULY + 9 * DAY))
    rig = serve(world_of([fill for second in seconds for fill in swap(second, token=7)], [july]), start=None)
    files = {"daily_aligned/2025_07.parquet": b"not for us"}
    for month, fills in groupby(rig.world.fills, lambda fill: f"{to_datetime(fill.second):%Y_%m}"):
        files[f"OrderFilled/{month}.parquet"] = write_archive(tmp_path / "a.parquet", list(fills)).read_bytes()
    rig.sandbox.hub.datasets["someone/fills"] = files
    return rig


def downloaded(rig):
    return sorted({each.route[-15:-8] for each in rig.asked("hub") if "/resolve/" in each.route})


def without_hashes(rows):
    return sorted(row[:-1] for row in rows)


def test_only_the_windows_files_are_downloaded_and_none_is_kept_or_downloaded_twice(rig):
    rig.cli("import", ARCHIVE, "--start", "2025-07-01", "--end", "2025-08-01")
    assert downloaded(rig) == ["2025_07"]
    assert rig.new_run().coverage().folder_time == [Span(JULY, AUGUST)]
    in_july = [fill for fill in rig.world.fills if JULY <= fill.second < AUGUST]
    assert without_hashes(rig.fills()) == without_hashes(as_rows(in_july))
    assert not list(rig.lake.state.rglob("*.parquet"))
    rig.sandbox.requests.clear()
    rig.cli("import", ARCHIVE)
    assert downloaded(rig) == ["2025_06", "2025_08", "2025_09"]
    assert rig.table("order_filled").height == len(rig.world.fills)


def test_a_file_that_has_grown_is_imported_again_and_no_other(rig, tmp_path):
    files, july = rig.sandbox.hub.datasets["someone/fills"], "OrderFilled/2025_07.parquet"
    in_july = [fill for fill in rig.world.fills if JULY <= fill.second < AUGUST]
    whole, files[july] = files[july], write_archive(tmp_path / "half.parquet", in_july[::2]).read_bytes()
    rig.cli("import", ARCHIVE, "--end", "2025-09-01")
    rig.sandbox.requests.clear()
    files[july] = whole
    assert f"added {len(in_july) // 2}." in rig.cli("import", ARCHIVE, "--end", "2025-09-01").stdout
    assert downloaded(rig) == ["2025_07"]
    until_september = [fill for fill in rig.world.fills if fill.second < parse_time("2025-09-01")]
    assert without_hashes(rig.fills()) == without_hashes(as_rows(until_september))


def test_a_download_that_the_hub_reports_twice_counts_once():
    progress, size = Progress("Downloading", "MB"), 100_000_000
    report = SimpleNamespace(
        **dict.fromkeys(("total_bytes", "total_bytes_completed"), size),
        **dict.fromkeys(("total_transfer_bytes", "total_transfer_bytes_completed"), size),
        **dict.fromkeys(("total_bytes_completion_rate", "total_transfer_bytes_completion_rate"), 1.0),
    )
    bar = bar_that_advances(progress)
    with XetDownloadProgressReporter(reconstruction_desc="", total=size, log_level=0, tqdm_class=bar) as reporter:
        reporter.update_progress(report)
    assert progress.done == 100


def test_a_markets_life_chooses_the_files(rig):
    rig.cli("import", ARCHIVE, "--market", "2")
    assert (downloaded(rig), rig.table("order_filled").height) == (["2025_07"], 2 * 8)


def test_a_torn_download_goes_on_and_after_a_failure_the_command_goes_on_with_that_file(rig):
    def intercept(request, answer):
        if "2025_08" in request.route:
            return Response(403, request.target.encode())
        is_first_try = "2025_06" in request.route and sum("2025_06" in each.route for each in rig.asked("hub")) == 2
        return replace(answer(request), delivery="torn") if is_first_try else answer(request)

    healthy, rig.sandbox.intercept = rig.sandbox.intercept, intercept
    said = rig.cli("import", ARCHIVE, expect=1).output
    assert "HF_ENDPOINT" in said
    assert URL_KEY not in said
    assert rig.new_run().coverage().folder_time == [Span(V1_ERA // DAY * DAY, AUGUST)]
    rig.sandbox.intercept = healthy
    rig.sandbox.requests.clear()
    rig.cli("import", ARCHIVE)
    assert downloaded(rig) == ["2025_08", "2025_09"]


@pytest.mark.parametrize(("url", "message"), [("hf://datasets/no/such", "no data set"), ("hf://x/y", "is named as")])
def test_a_wrong_name_is_refused_before_the_folder_is_made(rig, url, message):
    assert message in rig.cli("import", url, expect=1).output
    assert not rig.folder.exists()
