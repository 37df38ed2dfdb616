"""Small files that unpack to huge ones are refused, in little memory."""

import gzip
import subprocess
import tarfile
import time
from contextlib import suppress

import psutil
import pytest

from poly_pipeline_tests.builders import HEADER
from poly_pipeline_tests.harness import COMMAND, stored_fills


def repeated(path, start, piece, megabytes):
    """Gzip members can follow each other, so one is packed and repeated."""
    member = gzip.compress(piece * (2**20 // len(piece)))
    path.write_bytes(gzip.compress(start) + member * megabytes)
    return path


def refusal_of(path):
    with subprocess.Popen([*COMMAND, "import", path, "--skip-bad-lines"], stderr=subprocess.PIPE, text=True) as child:
        watched = psutil.Process(child.pid)
        try:
            while child.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    assert watched.memory_info().rss < 10**9
                time.sleep(0.01)
        finally:
            child.kill()
        assert child.returncode == 1
        return child.stderr.read()


@pytest.mark.alike_cases
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"a\n", "too many to skip"),
        (b"a,a,a,a,a,a,a,a\n", "too many to skip"),
        (b"\n", "empty lines"),
        pytest.param(b" \n", "empty lines", marks=pytest.mark.slow),
        pytest.param(b",,,,,,,\n", "empty lines", marks=pytest.mark.slow),
    ],
)
def test_millions_of_short_lines(tmp_path, line, cause):
    assert cause in refusal_of(repeated(tmp_path / "a.csv.gz", f"{HEADER}\n".encode(), line, 200))
    assert not stored_fills(tmp_path / "data")


@pytest.mark.alike_cases
@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_tar_header_of_gigabytes(tmp_path, kind):
    header = tarfile.TarInfo("orderFilled.csv")
    header.type, header.size = kind, 3 * 2**30
    assert "headers take over" in refusal_of(repeated(tmp_path / "a.tar.gz", header.tobuf(), b"0", 3 * 2**10))
