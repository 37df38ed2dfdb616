"""A month's leaderboard from a published folder, over HTTP."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.bench import Bench, Figure, expect
from benchmarks.folders import bytes_of, rows_of
from benchmarks.measures.month import START, month_of
from benchmarks.replies import Prepared
from benchmarks.server import serving
from benchmarks.timing import cli, job


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _web_server(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def published(bench: Bench) -> Iterator[Figure]:
    folder, shared, cache = month_of(bench), bench.scratch / "shared", bench.scratch / "cache"
    with serving(Prepared()) as services, _web_server(shared) as url:
        where = {"folder": folder, "env": services.env(csv=False, skip="profiles", cache_dir=cache)}
        job("steps", **where)
        first, again = (cli("publish", shared, **where) for _ in range(2))
        top = partial(cli, "top", "wallets", "--start", START, **where)
        cold = top("-d", url)
        downloaded = bytes_of([path for path in (cache / "published").rglob("*") if path.is_file()])
        warm, local = bench.by_turns(partial(top, "-d", url), top)
    leaders = [{line for line in each.output.splitlines() if line.startswith("0x")} for each in (warm, local)]
    expect("equal leaders", len(leaders[0] & leaders[1]), 20)
    whole = bytes_of(list(folder.glob("lake/*/*/*.parquet")))
    name = f"Publishing {rows_of(folder, 'trades'):,} fills, {whole / 1e9:.1f} GB, to a path, seconds"
    yield Figure(name, bench.seconds(first), f"{bench.seconds(again):.1f} s with nothing new")
    detail = f"{downloaded / 1e6:.0f} MB, in {bench.seconds(cold):.1f} s"
    yield Figure("A month's leaderboard from a cold cache, % of the lake", 100 * downloaded / whole, detail, 5)
    yield bench.ratio("The same from a warm cache / from the folder", warm, local, 1.3)
