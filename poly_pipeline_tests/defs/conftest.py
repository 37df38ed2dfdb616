import shutil

import dagster as dg
import pytest


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Dagster takes longer to create its databases than most tests take to use them."""
    home = tmp_path_factory.mktemp("home")
    with dg.instance_for_test(temp_dir=str(home)) as opened:
        assert opened.run_storage and opened.event_log_storage and opened.schedule_storage  # each is made on first use
    return home


@pytest.fixture
def instance(tmp_path, empty_home):
    with dg.instance_for_test(temp_dir=str(shutil.copytree(empty_home, tmp_path / "home"))) as opened:
        yield opened
