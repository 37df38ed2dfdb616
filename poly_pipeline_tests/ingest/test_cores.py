from types import SimpleNamespace

import pytest

from poly_pipeline.ingest import cores


@pytest.fixture
def is_ample_after(monkeypatch):
    """Lets time pass on four cores, of which so many are in use."""
    clock = SimpleNamespace(now=0.0, used=0.0, monotonic=lambda: clock.now, process_time=lambda: clock.used)
    monkeypatch.setattr(cores, "time", clock)
    monkeypatch.setattr(cores, "CORES", 4)
    spare_time = cores.SpareTime()

    def after(seconds, in_use):
        clock.now, clock.used = clock.now + seconds, clock.used + seconds * in_use
        return spare_time.is_ample()

    return after


def test_a_process_that_only_waits_soon_has_time_to_spare_however_busy_it_was(is_ample_after):
    assert not is_ample_after(3600, in_use=4)
    assert is_ample_after(0.3, in_use=0)


def test_short_pauses_in_a_busy_process_do_not_add_up(is_ample_after):
    assert not any(is_ample_after(0.1, in_use=0) or is_ample_after(1, in_use=3) for _ in range(100))


def test_a_long_wait_is_soon_forgotten(is_ample_after):
    assert is_ample_after(3600, in_use=1)
    assert not is_ample_after(1, in_use=4)
