"""Trying all that a run needs, quickly, and storing nothing."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from poly_pipeline import catalog
from poly_pipeline.coverage.folder import Coverage
from poly_pipeline.errors import PipelineError, explain
from poly_pipeline.events.order_filled import FILLS
from poly_pipeline.events.selection import Selection
from poly_pipeline.ingest.estimates import CSV_BYTES, LAKE_BYTES
from poly_pipeline.markets.parsing import parse_markets
from poly_pipeline.poly_data.folder import refuse_mixing, refuse_wrong_folder
from poly_pipeline.progress import show_bytes
from poly_pipeline.settings import Settings, source_names
from poly_pipeline.sources.base import source_named
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.sources.http import Http
from poly_pipeline.spans import HOUR, Span, show_duration
from poly_pipeline.store.lake import Lake

DEADLINE = 22.0
TIMEOUT, RETRY_FOR = 8, 2
READ_SECONDS = 120
FILLS_A_DAY, FILLS_IN_ALL = 4_000_000, 2_500_000_000
MOST_CLOCK_ERROR = 120


class Result(NamedTuple):
    subject: str
    verdict: Literal["ok", "warning", "FAILED"]
    detail: str


class Doctor:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lake = settings, Lake(settings.data_dir)
        self._services: list[Http] = []

    def examine(self) -> list[Result]:
        probes = {self._settings.source: self._source, "gamma": self._gamma, "folder": self._folder}
        found: dict[str, list[Result]] = {name: [] for name in probes}
        threads = [
            threading.Thread(target=_collect, args=(name, probes[name], found[name]), daemon=True) for name in probes
        ]
        deadline = time.monotonic() + DEADLINE
        for thread in threads:
            thread.start()
        for name, thread in zip(probes, threads, strict=True):
            thread.join(deadline - time.monotonic())
            if thread.is_alive():
                cure = (
                    "Check POLY_DATA_DIR."
                    if name == "folder"
                    else f"Check POLY_{name.upper()}_URL.{self._others(name)}"
                )
                found[name] = [*found[name], Result(name, "FAILED", f"No answer in {DEADLINE:.0f} s. {cure}")]
        source, gamma, folder = (list(results) for results in found.values())
        source = [each._replace(detail=each.detail + self._others(each.subject, each)) for each in source]
        return [*source, *gamma, self._proxy([*source, *gamma]), self._clock(), *folder]

    def _others(self, subject: str, result: Result | None = None) -> str:
        if subject != self._settings.source or (
            result and (result.verdict != "FAILED" or "POLY_SOURCE" in result.detail)
        ):
            return ""
        return f" Or try another POLY_SOURCE: {', '.join(name for name in source_names() if name != subject)}."

    def _source(self) -> Iterator[Result]:
        name = self._settings.source
        source = source_named(name)(self._settings)
        self._services.append(source.http)
        with source.http.hurried(TIMEOUT, RETRY_FOR, "doctor waits no longer"):
            lag = time.time() - (head := source.head())
            said = f"{source.http.title} is reachable. Its head is {show_duration(max(0, lag))} old."
            yield Result(name, "ok", said) if lag < HOUR else Result(name, "warning", f"{said} It lags the chain.")
            pages = source.pages(Span(max(0, head - READ_SECONDS), head), Selection((FILLS,)))
            page = next(pages)
        fills = page.rows
        if not fills:
            yield Result(name, "warning", f"A read of the newest {READ_SECONDS} s worked, and found no fills.")
            return
        seconds = max(source.http.slowest_reply / self._settings.workers, 1 / (source.http.requests_a_second or 1e9))
        speed = fills / max(seconds, 1e-3)
        yield Result(
            name,
            "ok",
            f"Read and decoded {fills:,} fills. At that pace, with {self._settings.workers} workers, a day takes about "
            f"{show_duration(FILLS_A_DAY / speed)} and all history {show_duration(FILLS_IN_ALL / speed)}. Larger "
            "replies are faster.",
        )

    def _gamma(self) -> Iterator[Result]:
        gamma = Gamma(self._settings)
        self._services.append(gamma.http)
        with gamma.http.hurried(TIMEOUT, RETRY_FOR, "doctor waits no longer"):
            markets = parse_markets(next(gamma.newest_first(closed=False, order="createdAt,id", cursor=None)).objects)
        if not (readable := markets["token1"].count()):
            yield Result("gamma", "warning", f"{gamma.http.title} is reachable, and lists no open market with tokens.")
            return
        newest, took = markets["created_at"].dt.epoch("s").drop_nulls().to_list(), gamma.http.slowest_reply
        age = f" The newest is {show_duration(max(0, time.time() - max(newest)))} old." if newest else ""
        yield Result(
            "gamma",
            "ok",
            f"{gamma.http.title} is reachable. Read {readable} markets in {took:.1f} s.{age} At that pace the open "
            f"markets take about {show_duration(2_500 * took)}, and all markets {show_duration(50_000 * took)}.",
        )

    def _proxy(self, results: list[Result]) -> Result:
        if not (proxy := next(filter(None, (http.proxy for http in self._services)), None)):
            return Result("proxy", "ok", "None is used for these services.")
        if any(each.verdict == "FAILED" and "proxy" in each.detail for each in results):
            return Result("proxy", "FAILED", f"Requests through {proxy} fail. Mend it, or unset that variable.")
        return Result("proxy", "ok", f"Requests go through {proxy.rstrip(',')}.")

    def _clock(self) -> Result:
        errors = [http.clock_error for http in self._services if http.clock_error is not None]
        if not errors:
            return Result("clock", "warning", "No service told its time, so the clock is not checked.")
        if abs(error := min(errors, key=abs)) <= MOST_CLOCK_ERROR:
            return Result("clock", "ok", f"It is within {max(1, abs(error)):.0f} s of the services'.")
        wrong = f"{show_duration(abs(error))} {'ahead of' if error > 0 else 'behind'}"
        return Result("clock", "FAILED", f"It is {wrong} the services'. Set this machine's clock.")

    def _folder(self) -> Iterator[Result]:
        lake = self._lake
        free = lake.free_bytes()
        day = FILLS_A_DAY * (LAKE_BYTES + CSV_BYTES * self._settings.csv)
        said = f"{show_bytes(free)} is free. A day of fills takes about {show_bytes(day)}."
        cure = " Free some space, move POLY_DATA_DIR, or set POLY_CSV=false."
        yield Result(
            "disk", "FAILED" if free < day / 24 else "warning" if free < day else "ok", said + cure * (free < day)
        )
        refuse_wrong_folder(lake)
        refuse_mixing(lake, self._settings.made_up)
        lake.try_writing()
        coverage = Coverage(lake)
        for table in catalog.STORED:
            coverage.require_sound(table)
        rows = sum(part.rows for part in coverage.parts(FILLS.table))
        yield Result("folder", "ok", f"It can be written, and holds {rows:,} fills.")


def _collect(subject: str, probe: Callable[[], Iterator[Result]], found: list[Result]) -> None:
    try:
        for result in probe():
            found.append(result)
    except (PipelineError, OSError) as error:
        found.append(Result(subject, "FAILED", explain(error)))
