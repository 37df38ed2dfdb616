"""What every measure is given, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import data
from benchmarks.timing import Timing, typical


class Figure(NamedTuple):
    name: str
    value: float | None  # None where it was not measured
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None
    peak_bytes: int = 0


@dataclass(frozen=True)
class Bench:
    scratch: Path  # an empty folder
    scale: float = 1
    repeats: int = 3
    processor_time: bool = False
    cryo: str | None = None

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def blocks(self, fills: int) -> int:
        return -(-self.scaled(fills) // data.FILLS_A_BLOCK)

    def seconds(self, timing: Timing) -> float:
        return timing.processor if self.processor_time else timing.elapsed

    def by_turns(self, *works: Callable[[], Timing]) -> list[Timing]:
        """One run of each at a time, so that a machine whose speed drifts slows all alike."""
        rounds = [[work() for work in works] for _ in range(self.repeats)]
        return [typical(timings) for timings in zip(*rounds, strict=True)]

    def ratio(self, name: str, ours: Timing, baseline: Timing, at_most: float | None, detail: str = "") -> Figure:
        one, other = self.seconds(ours), self.seconds(baseline)
        return Figure(name, one / other, f"{one:.2f} s against {other:.2f} s{detail}", at_most, None, ours.peak_bytes)


def memory(name: str, timing: Timing, at_most: float | None, detail: str = "") -> Figure:
    return Figure(f"{name}, peak memory in GB", timing.peak_bytes / 1e9, detail, at_most, None, timing.peak_bytes)


def expect(what: str, found: int, wanted: int) -> None:
    """No figure is reported for work that was not done."""
    if found != wanted:
        raise SystemExit(f"There are {found:,} {what}, not {wanted:,}.")
