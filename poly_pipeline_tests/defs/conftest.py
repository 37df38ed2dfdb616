import shutil

import dagster as dg
import pytest
from sqlalchemy import Engine, event


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Dagster takes longer to create its databases than most tests take to use them."""
    home = tmp_path_factory.mktemp("home")
    with dg.instance_for_test(temp_dir=str(home)) as opened:
        assert opened.run_storage and opened.event_log_storage and opened.schedule_storage  # each is made on first use
    return home


def without_syncing(connection, _):
    connection.execute("PRAGMA synchronous = OFF")


@pytest.fixture
def instance(request, tmp_path, empty_home):
    """Its databases do not wait for the disk, which they would do for each event of a run."""
    event.listen(Engine, "connect", without_syncing)
    request.addfinalizer(lambda: event.remove(Engine, "connect", without_syncing))
    with dg.instance_for_test(temp_dir=str(shutil.copytree(empty_home, tmp_path / "home"))) as opened:
        yield opened
