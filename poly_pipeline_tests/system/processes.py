"""Starting servers for a test, and ending them and all that they started."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil

from poly_pipeline_tests.harness import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on the PATH; .ci/run installs it"
    return path


def kill_family(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@contextmanager
def running(command, log, port=None, **options):
    """With `port`, waits until the process listens there. Its output is printed if the test fails."""
    with log.open("wb") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        if port:
            wait_for(lambda: _listens(process, port), f"{command[0]} listens", 240)
        yield process
    finally:
        kill_family(process)
        print(f"--- {log.name}\n{log.read_text(errors='replace')[-4000:]}")


def _listens(process, port):
    assert process.poll() is None, "it has exited"
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
