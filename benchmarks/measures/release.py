"""This checkout by turns with an earlier one, through public commands alone. Whole processes are timed."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import data, replies
from benchmarks.bench import Bench, Figure
from benchmarks.folders import bytes_of, expect_rows, parts_of
from benchmarks.measures.files import imported
from benchmarks.measures.updating import MINUTE_BLOCKS, Growing
from benchmarks.server import serving
from benchmarks.timing import CHECKOUT, Timing, cli, main_job, timed
from poly_pipeline.poly_data.folder import FILLS_FILE
from poly_pipeline.spans import to_datetime

WORST = 1.1
_TRADES_OF = "import sys; from poly_pipeline import Reader; sys.exit(Reader().trades(sys.argv[1]).empty)"


def release(bench: Bench) -> Iterator[Figure]:
    if bench.release is None:
        yield Figure("Against the release", None, "it needs --release", WORST)
        return
    blocks = bench.blocks(1_000_000)
    head, rows = data.FIRST_BLOCK + blocks, blocks * data.FILLS_A_BLOCK
    prepared = replies.busy_chain("sqd", blocks + bench.repeats * MINUTE_BLOCKS)
    created = to_datetime(data.DAY_ONE).isoformat()
    for market in data.traded_markets().tolist():
        prepared.markets |= {data.token_of(market, side): replies.gamma_market(market, created) for side in (0, 1)}
    with serving(prepared) as services:
        env, places = services.env(start=data.DAY_ONE), (("ours", CHECKOUT), ("release", bench.release))
        sides = [
            Growing(services, head, {"folder": bench.scratch / name, "env": env, "code": code}) for name, code in places
        ]

        def compare(name: str, work: Callable[..., Timing]) -> Figure:
            return figure(name, *bench.by_turns(*(partial(work, **side.where) for side in sides)))

        def figure(name: str, ours: Timing, theirs: Timing) -> Figure:
            detail = f"; {ours.peak_bytes / 1e9:.2f} GB against {theirs.peak_bytes / 1e9:.2f} GB"
            return bench.ratio(f"{name} / the release", ours, theirs, WORST, detail)

        def anew(select: str, folder: Path, **where: object) -> Timing:
            shutil.rmtree(folder, ignore_errors=True)
            timing = main_job(select, folder=folder, **where)
            expect_rows(folder, "trades", rows)
            return timing

        def import_file(folder: Path, **where: object) -> Timing:
            return imported(folder / FILLS_FILE, rows, bench.scratch / "imported", **where)

        services.move_head(head)
        yield compare(f"SQD to trades and both CSV files, {rows:,} fills", partial(anew, "order_filled,trades"))
        yield compare("The main job on the same fills, with their markets", partial(anew, "*"))
        ours, theirs = (bytes_of(parts_of(side.where["folder"])) / rows for side in sides)
        yield Figure(
            "Its tables on disk / the release", ours / theirs, f"{ours:.0f} against {theirs:.0f} bytes a fill", WORST
        )
        yield compare("Import of its orderFilled.csv", import_file)
        yield compare("status", partial(cli, "status"))
        yield compare("The hottest market's trades", partial(timed, "-c", _TRADES_OF, data.traded_markets()[0]))
        yield figure(
            "A new minute in the main job", *bench.by_turns(*(partial(side.minute, main_job) for side in sides))
        )
