import os
import subprocess
import sys

SETTING = "_RJEM_MALLOC_CONF"
SHOW = f"import poly_pipeline.schema, os; print(os.environ['{SETTING}'])"


def setting_that_polars_got(**env):
    others = {name: value for name, value in os.environ.items() if name != SETTING}
    done = subprocess.run([sys.executable, "-c", SHOW], env=others | env, capture_output=True, text=True, check=True)
    assert "jemalloc" not in done.stderr
    return done.stdout


def test_polars_gets_our_allocator_settings_and_understands_them():
    assert "oversize_threshold:0" in setting_that_polars_got()


def test_the_users_own_allocator_settings_take_their_place():
    found = setting_that_polars_got(**{SETTING: "narenas:3"})
    assert "narenas:3" in found
    assert "oversize_threshold" not in found
