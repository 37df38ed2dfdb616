"""Publishing to a real S3 server, with kills, while another process reads."""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import boto3
import pytest

from poly_pipeline import PipelineError, Reader
from poly_pipeline.base.spans import HOUR
from poly_pipeline_tests.builders import V2_ERA, busy_world, write
from poly_pipeline_tests.harness import COMMAND, wait_for
from poly_pipeline_tests.system.processes import free_port, running

pytestmark = pytest.mark.system("moto, an S3 server")
URL = "s3://team/polymarket"


@pytest.fixture
def server_log(tmp_path, monkeypatch):
    """Serves an empty bucket. The log has a line for each request."""
    port, log = free_port(), tmp_path / "moto.log"
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], log, port):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("POLY_CACHE_DIR", str(tmp_path / "cache"))
        boto3.client("s3").create_bucket(Bucket="team")
        yield log


def figures(place):
    """Two answers, each from several tables."""
    reader = Reader(place)
    return reader.trades(), reader.wallets()


def test_a_reader_gets_one_whole_version_whenever_a_publisher_is_killed(serve, server_log, monkeypatch, tmp_path):
    rig = serve(busy_world(start=V2_ERA, hours=100, matches=150), csv=False, start="all")
    chance, truths, seen, is_over = random.Random(37), [], [], Event()

    def grow(hours):
        truths.append(figures(rig.run(end=V2_ERA + hours * HOUR).folder))

    def read():
        while not is_over.is_set():
            seen.append(figures(URL))
            time.sleep(0.2)

    def writes():
        return sum(map(server_log.read_text().count, ("PUT /", "DELETE /", "POST /")))

    def was_killed_after(count):
        fatal = writes() + count
        with subprocess.Popen([*COMMAND, "publish", URL, "--grace", "0s"], env=rig.env()) as publisher:
            while publisher.poll() is None and writes() < fatal:
                time.sleep(0.002)
            publisher.kill()
        assert publisher.returncode != 1
        return publisher.returncode != 0

    grow(20)
    assert was_killed_after(3)
    with pytest.raises(PipelineError, match="first version is not complete"):
        Reader(URL)
    rig.cli("publish", URL)
    kills = 0
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for hours in (50, 100):
                grow(hours)
                while was_killed_after(chance.randrange(5, 25)):
                    kills += 1
            wait_for(lambda: reading.done() or seen[-1][1].equals(truths[-1][1]), "the last version is read")
        finally:
            is_over.set()
        reading.result()
    assert kills >= 2
    for answers in zip(*seen, strict=True):
        versions = {answer.attrs["fingerprint"]: answer for answer in answers}
        assert len(versions) > 1
        assert all(answer.equals(versions[answer.attrs["fingerprint"]]) for answer in answers)
        assert all(any(answer.equals(each) for truth in truths for each in truth) for answer in versions.values())

    # The rest takes its credentials from a profile.
    s3 = boto3.client("s3")
    profile = f"[team]\naws_access_key_id = made-up\naws_secret_access_key = {os.environ['AWS_SECRET_ACCESS_KEY']}\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(write(tmp_path / "credentials", profile)))
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("POLY_CACHE_DIR", str(tmp_path / "another cache"))
    listed = s3.list_objects_v2(Bucket="team", Prefix="polymarket/tables/trades/")["Contents"]
    victim = max(listed, key=lambda each: each["Size"])
    name = victim["Key"].removeprefix("polymarket/")
    s3.put_object(Bucket="team", Key=victim["Key"], Body=bytes(victim["Size"]))
    with pytest.raises(PipelineError, match=f"{name} in {URL} is damaged"):
        Reader(URL).trades()
    s3.delete_object(Bucket="team", Key=victim["Key"])
    with pytest.raises(PipelineError, match=f"{name} is missing from {URL}"):
        Reader(URL).trades()
    assert "Uploaded 1 new file," in rig.cli("publish", URL).output
    assert Reader(URL).trades().equals(truths[-1][0])
