import os
import subprocess
import sys

SHOW = """
import gc, os
before = gc.get_threshold()
import poly_pipeline, poly_pipeline.definitions
poly_pipeline.Reader, poly_pipeline.sync
print(gc.get_threshold() == before, gc.get_freeze_count(), "narenas" in os.environ.get("_RJEM_MALLOC_CONF", ""))
"""


def test_importing_the_library_leaves_the_allocator_and_the_collector_alone():
    env = {name: value for name, value in os.environ.items() if name != "_RJEM_MALLOC_CONF"}
    done = subprocess.run([sys.executable, "-c", SHOW], env=env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "0", "False"]
