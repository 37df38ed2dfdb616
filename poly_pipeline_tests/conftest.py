import gc
import os
import shutil
import threading
from contextlib import ExitStack

import hypothesis
import psutil
import pytest
import tenacity

from poly_pipeline.pipeline.follow import notify
from poly_pipeline.sandbox.server import SERVICES, Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.harness import REAL, Rig
from poly_pipeline_tests.inbox import Inbox

pytest.register_assert_rewrite("poly_pipeline_tests.ledger")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

# A bucket library that lacks credentials would ask a cloud's metadata address for some.
MADE_UP_CLOUD = {
    "AWS_ACCESS_KEY_ID": "made-up-id",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
}


def pytest_addoption(parser):
    parser.addoption("--system", action="store_true", help="also run the tests that need a browser, servers or pip")
    parser.addoption("--slow", action="store_true", help="also run the slow tests that CI has time for")
    parser.addoption("--very-slow", action="store_true", help="also run every slow test")
    parser.addoption(
        "--live", action="store_true", help="let the tests in live/ ask the services that the settings name"
    )


def is_thorough(config):
    return config.getoption("--slow") or config.getoption("--very-slow")


def pytest_configure(config):
    # xdist's workers inherit this. They fill the cores already, so polars' threads would only compete.
    if config.getoption("numprocesses", None) and not is_thorough(config):
        os.environ.setdefault("POLARS_MAX_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def one_core_for_each_worker(pytestconfig):
    """A small sync hands work between its threads hundreds of times, which is slow when the other core is busy."""
    worker, process = getattr(pytestconfig, "workerinput", None), psutil.Process()
    if worker and not is_thorough(pytestconfig) and hasattr(process, "cpu_affinity"):  # macOS has none.
        cores = process.cpu_affinity()
        if len(cores) == worker["workercount"]:
            process.cpu_affinity([cores[int(worker["workerid"].removeprefix("gw")) % len(cores)]])


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that Dagster, pandas and polars have imported
    gc.set_threshold(50_000)


def mark_further_cases_slow(items):
    """Of a test that is marked `alike_cases`, `make test` runs the first case that is not slow anyway."""
    have_a_quick_case = set()
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        if "alike_cases" in markers and markers.isdisjoint({"slow", "very_slow"}):
            if item.function in have_a_quick_case:
                item.add_marker(pytest.mark.slow)
            have_a_quick_case.add(item.function)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by the markers
def pytest_collection_modifyitems(config, items):
    mark_further_cases_slow(items)
    for item in items:
        if (marker := item.get_closest_marker("system")) and not config.getoption("--system"):
            item.add_marker(pytest.mark.skip(f"needs {marker.args[0]}; .ci/run sets that up and passes --system"))
        if config.getoption("--very-slow"):
            continue
        if item.get_closest_marker("very_slow"):
            item.add_marker(pytest.mark.skip("very slow; `make test-slow` and `.ci/run --very-slow` run it"))
        elif item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip("slow; `make test-slow` and `.ci/run` run it"))


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk(pytestconfig):
    """A small sync calls fsync 80 times, which matters only when the power fails. With --slow the calls are real."""
    with pytest.MonkeyPatch.context() as patch:
        if not is_thorough(pytestconfig):
            patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, tmp_path_factory, monkeypatch):
    """No test sees the developer's settings, and none can reach a real service, unless that is asked for."""
    if request.config.getoption("--live") and request.path.parent.name == "live":
        return
    for name in [name for name in os.environ if name.startswith(("POLY_", "DAGSTER_", "HYPERSYNC_", "AWS_"))]:
        monkeypatch.delenv(name)
    for setting in SERVICES.values():
        monkeypatch.setenv(setting, "http://127.0.0.1:9")
    for name, value in MADE_UP_CLOUD.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("POLY_RETRY_FOR", "0")
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)


def tables_left_out(request):
    """Names, tokens and wallets' days are over half of a small sync's time, so few tests make them all."""
    folder = request.path.parent.name
    if request.config.getoption("--very-slow") or folder in ("defs", "release", "system", "poly_pipeline_tests"):
        return None
    if folder in ("derive", "quality"):
        return "profiles"
    if folder in ("answers", "cli", "explorer", "follow"):
        return "profiles" if is_thorough(request.config) else "profiles,market_tokens"
    return "profiles,wallet_days,market_tokens"


def workers_for(request):
    """A second worker adds a fifth to a small sync, so in `make test` only the tests of fetching have one."""
    return 2 if is_thorough(request.config) or request.path.parent.name in ("ingest", "sources", "store") else 1


@pytest.fixture
def serve(request, tmp_path):
    """Serves a world, and gives a rig that points the pipeline at it. Given `chunks`, SQD's replies end with those."""
    with ExitStack() as stack:

        def start(world, chunks=ONE_CHUNK, **settings):
            sandbox = Sandbox(world, chunks=chunks).__enter__()
            stack.callback(threading.Thread(target=sandbox.__exit__).start)  # it waits for the server's next poll
            usual = {"start": world.start, "workers": workers_for(request), "skip": tables_left_out(request)}
            return Rig(sandbox, tmp_path / "data", usual | settings)

        yield start


@pytest.fixture(scope="session")
def synced_folders():
    return {}


@pytest.fixture
def serve_synced(request, serve, synced_folders, tmp_path_factory):
    """Like `serve(world, **settings).run(**first_run)`, but the folder is a copy: equal worlds are synced only once.

    The sandbox has had no request. Other tests get the same folder, so nothing may be patched before the call.
    """

    def start(world, first_run=None, **settings):
        key = repr((world.fills, world.logs, world.markets, world.head, first_run, settings, tables_left_out(request)))
        if key not in synced_folders:
            folder = tmp_path_factory.mktemp("synced") / "data"
            serve(world, **settings).run(data_dir=folder, **first_run or {})
            synced_folders[key] = folder
        rig = serve(world, **settings)
        shutil.copytree(synced_folders[key], rig.folder)  # with the files' times, which the state files record
        return rig

    return start


@pytest.fixture
def short_pauses(monkeypatch):
    """Each pause before a retry is the shortest that the backoff can draw."""
    monkeypatch.setattr(tenacity, "wait_random_exponential", lambda **given: tenacity.wait_fixed(given["min"]))


@pytest.fixture
def real():
    if not REAL.is_dir():
        pytest.skip("the real data, ../shared/real, is absent")
    return REAL


@pytest.fixture
def inbox(monkeypatch):
    monkeypatch.setattr(notify, "RESEND_AFTER", 0)
    with Inbox() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
