import os
import threading
from contextlib import ExitStack

import hypothesis
import pytest

from poly_pipeline.pipeline.follow import notify
from poly_pipeline.sandbox.server import SERVICES, Sandbox
from poly_pipeline.sandbox.sqd import ONE_CHUNK
from poly_pipeline_tests.harness import REAL, Rig
from poly_pipeline_tests.inbox import Inbox

pytest.register_assert_rewrite("poly_pipeline_tests.ledger")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--system", action="store_true", help="also run the tests that need a browser, servers or pip")
    parser.addoption("--slow", action="store_true", help="also run the slow tests that CI has time for")
    parser.addoption("--very-slow", action="store_true", help="also run every slow test")
    parser.addoption(
        "--live", action="store_true", help="let the tests in live/ ask the services that the settings name"
    )


def pytest_collection_modifyitems(config, items):
    for item in items:
        if (marker := item.get_closest_marker("system")) and not config.getoption("--system"):
            item.add_marker(pytest.mark.skip(f"needs {marker.args[0]}; .ci/run sets that up and passes --system"))
        if config.getoption("--very-slow"):
            continue
        if item.get_closest_marker("very_slow"):
            item.add_marker(pytest.mark.skip("very slow; `make test-slow` and `.ci/run --very-slow` run it"))
        elif item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip("slow; `make test-slow` and `.ci/run` run it"))


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, tmp_path_factory, monkeypatch):
    """No test sees the developer's settings, and none can reach a real service, unless that is asked for."""
    if request.config.getoption("--live") and request.path.parent.name == "live":
        return
    for name in [name for name in os.environ if name.startswith(("POLY_", "DAGSTER_", "HYPERSYNC_"))]:
        monkeypatch.delenv(name)
    for setting in SERVICES.values():
        monkeypatch.setenv(setting, "http://127.0.0.1:9")
    monkeypatch.setenv("POLY_RETRY_FOR", "0")
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def serve(tmp_path):
    """Serves a world, and gives a rig that points the pipeline at it. Given `chunks`, SQD's replies end with those."""
    with ExitStack() as stack:

        def start(world, chunks=ONE_CHUNK, **settings):
            sandbox = stack.enter_context(Sandbox(world, chunks=chunks))
            return Rig(sandbox, tmp_path / "data", {"start": world.start, "workers": 2, **settings})

        yield start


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
