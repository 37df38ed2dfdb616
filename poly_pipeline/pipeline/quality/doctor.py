"""The `doctor` command's quick test of every service and resource that a run needs. It stores nothing."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from poly_pipeline.base.errors import PipelineError, explain
from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.spans import ALL_TIME, DAY, HOUR, Span, show_duration
from poly_pipeline.markets.name_search import find_event
from poly_pipeline.model import catalog
from poly_pipeline.model.events.contracts import CTF, FIRST_FILL_DAY
from poly_pipeline.model.events.order_filled import FILLS
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.market_parsing import parse_markets
from poly_pipeline.pipeline.ingest.estimates import CSV_BYTES, LAKE_BYTES, estimate
from poly_pipeline.pipeline.ingest.holes import Hole
from poly_pipeline.pipeline.poly_data.folder import refuse_mixing, refuse_wrong_folder
from poly_pipeline.settings import Settings, source_names
from poly_pipeline.sources.base import source_named
from poly_pipeline.sources.chain import ChainSource
from poly_pipeline.sources.data_api import DataApi
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.sources.http import Http
from poly_pipeline.sources.rpc import Holding, RpcSource
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake

DEADLINE = 22.0
TIMEOUT, RETRY_FOR = 8, 2
READ_SECONDS = 120
FILLS_A_DAY = 4_000_000
KNOWN_NAME, KNOWN_WALLET = "Theo4", "0x56687bf447db6ffa42ffe2204a05edaa20f55839"
MOST_CLOCK_ERROR = 120
# A run can do without what these probes test. If one fails, it is reported as a warning with this advice.
_ADVICE_IF_OPTIONAL = {
    "speed": "`poly-pipeline sync --dry-run` waits longer for an estimate.",
    "data_api": "Without the Data API a wallet or a market needs every block, which takes hours.",
    "balances": "Without an archive node in POLY_RPC_URL, a wallet's folder may stay unconfirmed.",
}


class Result(NamedTuple):
    """One line of the doctor's report."""

    subject: str
    verdict: Literal["ok", "warning", "FAILED"]
    detail: str


class Doctor:
    """A set of probes for the services and the folder that the settings name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lake = Lake(settings.data_dir)
        self._services: list[Http] = []

    def examine(self) -> list[Result]:
        """Run all the probes in parallel, for at most DEADLINE seconds, and return their results.

        The failure of something that a run can do without is only a warning.
        """
        needed = {self._settings.source: self._probe_source, "gamma": self._probe_gamma, "folder": self._probe_folder}
        probes = needed | {
            "speed": self._probe_speed,
            "data_api": self._probe_data_api,
            "balances": self._probe_balances,
        }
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
                timeout = Result(name, "FAILED", f"No answer in {DEADLINE:.0f} s.{self._timeout_advice(name)}")
                # Make a new list, since the thread may still append to the old one.
                found[name] = [*found[name], timeout]
        source, gamma, folder, speed, data_api, balances = found.values()
        source = [
            each._replace(detail=each.detail + self._suggest_other_sources(each.subject, each)) for each in source
        ]
        optional = [*data_api, *balances]
        if source[-1].verdict != "FAILED":
            optional = [*speed, *optional]
        optional = [_as_warning(each) if each.verdict == "FAILED" else each for each in optional]
        return [*source, *gamma, *optional, self._check_proxy([*source, *gamma]), self._check_clock(), *folder]

    def _timeout_advice(self, subject: str) -> str:
        """Return the advice to append when the probe of `subject` gives no answer in time."""
        if subject in _ADVICE_IF_OPTIONAL:
            return ""
        if subject == "folder":
            return " Check POLY_DATA_DIR."
        return f" Check POLY_{subject.upper()}_URL.{self._suggest_other_sources(subject)}"

    def _suggest_other_sources(self, subject: str, result: Result | None = None) -> str:
        """Return a sentence that suggests other sources, if `subject` is the configured source.

        Return an empty string if `result` is not a failure, or already mentions POLY_SOURCE.
        """
        if subject != self._settings.source:
            return ""
        if result and (result.verdict != "FAILED" or "POLY_SOURCE" in result.detail):
            return ""
        return f" Or try another POLY_SOURCE: {', '.join(name for name in source_names() if name != subject)}."

    def _probe_source(self) -> Iterator[Result]:
        """Test that the source is reachable and current, and that its newest fills can be decoded."""
        name = self._settings.source
        source = source_named(name)(self._settings)
        self._services.append(source.http)
        with source.http.hurried(TIMEOUT, RETRY_FOR, "doctor waits no longer"):
            now = time.time()
            head = source.head()
            lag = now - head
            message = f"{source.http.title} is reachable. Its newest block is {show_duration(max(0, lag))} old."
            if lag < HOUR:
                yield Result(name, "ok", message)
            else:
                yield Result(name, "warning", f"{message} It lags the chain.")
            pages = source.pages(Span(max(0, head - READ_SECONDS), head), Selection((FILLS,)))
            page = next(pages)
        fills = page.rows
        if not fills:
            yield Result(name, "warning", f"A read of the newest {READ_SECONDS} s worked, and found no fills.")
            return
        yield Result(name, "ok", f"Read and decoded {fills:,} fills.")

    def _probe_speed(self) -> Iterator[Result]:
        """Estimate the time and the disk space that fetching all history would take."""
        source = source_named(self._settings.source)(self._settings)
        with source.http.hurried(TIMEOUT, RETRY_FOR, "doctor waits no longer"):
            head = source.head()
            if isinstance(source, ChainSource):
                yield Result(
                    "speed", "ok", f"A request for one wallet covers {blocks_per_wallet_reply(source):,} blocks."
                )
            history = Hole(Span(FIRST_FILL_DAY if head > FIRST_FILL_DAY else 0, head), (FILLS.name,))
            size = estimate(source, self._settings, [history], lambda _: Selection((FILLS,)))
        takes = f"about {show_duration(size.seconds)} and {show_bytes(size.disk)}"
        yield Result("speed", "ok", f"With {self._settings.workers} workers, all history takes {takes}.")

    def _probe_data_api(self) -> Iterator[Result]:
        """Test that the Data API returns a known wallet's activity."""
        index = DataApi(self._settings)
        self._services.append(index.http)
        with index.http.hurried(TIMEOUT, RETRY_FOR, "doctor waits no longer"):
            next(index.activity(KNOWN_WALLET, ALL_TIME))
        yield Result("data_api", "ok", f"{index.http.title} is reachable. It lists a wallet's activity.")

    def _probe_balances(self) -> Iterator[Result]:
        """Test that the RPC node can tell a balance from 30 days ago, which takes an archive node."""
        node = RpcSource(self._settings)
        with node.http.hurried(TIMEOUT, RETRY_FOR, "doctor waits no longer"):
            head = node.head()
            old_block = node.clock_until(head).estimate(head - 30 * DAY).before
            node.balances([Holding(CTF.address, KNOWN_WALLET, "1")], old_block)
        yield Result("balances", "ok", f"{node.http.title} tells balances, also in old blocks.")

    def _probe_gamma(self) -> Iterator[Result]:
        """Test Gamma's listing of markets, its profile search and its lookup of an event."""
        gamma = Gamma(self._settings)
        self._services.append(gamma.http)
        with gamma.http.hurried(TIMEOUT, RETRY_FOR, "doctor waits no longer"):
            markets = parse_markets(next(gamma.newest_first(closed=False, order="createdAt,id", cursor=None)).objects)
            next(gamma.profiles(KNOWN_NAME))
            slugs = markets["event_slug"].drop_nulls().head(1)
            members = sum(find_event(gamma, slug).height for slug in slugs)
        readable = markets["token1"].count()
        if not readable:
            yield Result("gamma", "warning", f"{gamma.http.title} is reachable, and lists no open market with tokens.")
            return
        created = markets["created_at"].dt.epoch("s").drop_nulls().to_list()
        took = gamma.http.slowest_reply
        age = f" The newest is {show_duration(max(0, time.time() - max(created)))} old." if created else ""
        yield Result(
            "gamma",
            "ok",
            f"{gamma.http.title} is reachable. Read {readable} markets in {took:.1f} s.{age} At that pace the open "
            f"markets take about {show_duration(2_500 * took)}, and all markets {show_duration(50_000 * took)}.",
        )
        message = f"Its search for wallets' names answers, and an event came with {members} markets."
        yield Result("gamma", "ok" if members or slugs.is_empty() else "warning", message)

    def _check_proxy(self, results: list[Result]) -> Result:
        """Report whether the probes used a proxy, and whether any failure in `results` blames it."""
        proxy = next((http.proxy for http in self._services if http.proxy), None)
        if not proxy:
            return Result("proxy", "ok", "None is used for these services.")
        if any(each.verdict == "FAILED" and "proxy" in each.detail for each in results):
            return Result("proxy", "FAILED", f"Requests through {proxy} fail. Mend it, or unset that variable.")
        return Result("proxy", "ok", f"Requests go through {proxy.rstrip(',')}.")

    def _check_clock(self) -> Result:
        """Compare this machine's clock with the services' clocks, going by the one that agrees best."""
        errors = [http.clock_error for http in self._services if http.clock_error is not None]
        if not errors:
            return Result("clock", "warning", "No service told its time, so the clock is not checked.")
        error = min(errors, key=abs)
        if abs(error) <= MOST_CLOCK_ERROR:
            return Result("clock", "ok", f"It is within {max(1, abs(error)):.0f} s of the services'.")
        wrong = f"{show_duration(abs(error))} {'ahead of' if error > 0 else 'behind'}"
        return Result("clock", "FAILED", f"It is {wrong} the services'. Set this machine's clock.")

    def _probe_folder(self) -> Iterator[Result]:
        """Test that the folder has free space, is of the right kind, can be written, and is not damaged."""
        lake = self._lake
        free = lake.free_bytes()
        bytes_per_fill = LAKE_BYTES
        if self._settings.csv:
            bytes_per_fill += CSV_BYTES
        day = FILLS_A_DAY * bytes_per_fill
        message = f"{show_bytes(free)} is free. A day of fills takes about {show_bytes(day)}."
        cure = " Free some space, move POLY_DATA_DIR, or set POLY_CSV=false."
        if free < day / 24:
            yield Result("disk", "FAILED", message + cure)
        elif free < day:
            yield Result("disk", "warning", message + cure)
        else:
            yield Result("disk", "ok", message)
        refuse_wrong_folder(lake)
        refuse_mixing(lake, self._settings.made_up)
        lake.try_writing()
        coverage = Coverage(lake)
        for table in catalog.STORED:
            coverage.require_sound(table)
        rows = sum(part.rows for part in coverage.parts(FILLS.table))
        yield Result("folder", "ok", f"It can be written, and holds {rows:,} fills.")


def blocks_per_wallet_reply(source: ChainSource) -> int:
    """Return how many blocks one reply covers when the source is asked for a single wallet's fills."""
    selection = Selection((FILLS,), Focus((KNOWN_WALLET,)))
    head = source.head()
    first, last = (source.clock.estimate(second).before for second in (head - 2 * DAY, head))
    stride = source.stride(selection)
    reached = source.logs_from(first, last, selection, stride).reached.number
    if reached == last:
        return last + 1 - first
    # The first reply began in the middle of one of the source's chunks of blocks, so measure the second.
    return source.logs_from(reached + 1, last, selection, stride).reached.number - reached


def _as_warning(failure: Result) -> Result:
    return Result(failure.subject, "warning", f"{failure.detail} {_ADVICE_IF_OPTIONAL[failure.subject]}")


def _collect(subject: str, probe: Callable[[], Iterator[Result]], found: list[Result]) -> None:
    """Run a probe, appending each result to `found` as it comes. An expected error becomes a failed result."""
    try:
        for result in probe():
            found.append(result)
    except (PipelineError, OSError) as error:
        found.append(Result(subject, "FAILED", explain(error)))
