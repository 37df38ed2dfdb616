"""Every question on a month of Polymarket's real size: 4 million fills a day."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data, lives
from benchmarks.bench import Bench, Figure, expect, memory
from benchmarks.folders import bytes_of, expect_rows, rows_of
from benchmarks.replies import Prepared
from benchmarks.server import serving
from benchmarks.timing import Timing, cli, job, timed
from poly_pipeline.base.spans import DAY, HOUR, show_day
from poly_pipeline.model.carried_tables import CARRIED
from poly_pipeline.pipeline.steps import ASSETS

MONTH_BLOCKS = 30 * data.BLOCKS_A_DAY
START = data.DAY_ONE - 29 * DAY
# It is on a Thursday afternoon, and so about halfway from one snapshot to the next.
ANY_SECOND = data.DAY_ONE - 21 * DAY + 13 * HOUR + 855
_PLAIN_SUM = """
import sys, duckdb
print(duckdb.sql(f'''
    SELECT wallet, sum(sold_usd - bought_usd - cash_fee_usd) AS cash, sum(bought_usd + sold_usd), sum(fee_usd)
    FROM '{sys.argv[1]}/lake/wallet_flows/*/*.parquet' WHERE date >= '{sys.argv[2]}'
    GROUP BY wallet ORDER BY cash DESC LIMIT 20
'''))
"""


def month_of(bench: Bench) -> Path:
    """A folder with a month of fills. A smaller scale leaves out blocks, and so has fewer fills on each day."""
    every = round(1 / bench.scale)
    every += every % 2 if every > 1 else 0  # Two blocks take a whole number of seconds.
    blocks = MONTH_BLOCKS // every
    return lives.folder_of(bench.scratch / "data", data.FIRST_BLOCK - blocks * every, blocks, every)


def month(bench: Bench) -> Iterator[Figure]:
    folder = month_of(bench)
    with serving(Prepared()) as services:
        where = {"folder": folder, "env": services.env(csv=False)}
        yield from deriving(bench, where)
        expect_rows(folder, "trades", rows_of(folder, "order_filled"))
        yield from questions(bench, where)


def deriving(bench: Bench, where: dict[str, Any]) -> Iterator[Figure]:
    others = job("steps", *(ASSETS.keys() - {"wallet_days", "snapshots", "profiles"}), **where)
    carried = job("steps", "wallet_days", **where)
    yield _against(bench, "Making the carried tables / all other derived tables", carried, others, 0.25)
    hungriest = max(others, carried, key=lambda each: each.peak_bytes)
    yield memory("Making all derived tables", hungriest, 2.5)._replace(peak_bytes=0)
    lake: Path = where["folder"] / "lake"
    sizes = {table.name: bytes_of(list(lake.glob(f"{table.name}/*/*"))) for table in CARRIED}
    whole = bytes_of(list(lake.glob("*/*/*.parquet")))
    detail = ", ".join(f"{name} {100 * size / whole:.1f}" for name, size in sizes.items())
    yield Figure(
        f"The carried tables, % of a lake of {whole / 1e9:.1f} GB", 100 * sum(sizes.values()) / whole, detail, 10
    )


def questions(bench: Bench, where: dict[str, Any]) -> Iterator[Figure]:
    """Each is a whole command, or the first page of a server, against plain DuckDB."""
    top, page = partial(cli, "top", "wallets", **where), partial(job, "page", **where)
    wallets, since = data.wallets(), f"start={START}"
    works = {
        "top wallets, whole days": (partial(top, "--start", START), 0.4),
        "The same by sharpe": (partial(top, "--start", START, "--by", "sharpe"), 0.4),
        "The same from any second": (partial(top, "--start", ANY_SECOND), 1.5),
        "The same for a tag": (partial(top, "--start", START, "--tag", "topic-1"), 2),
        **{
            f"top {kind}": (partial(cli, "top", kind, "--start", START, **where), 0.4)
            for kind in ("trades", "markets", "events")
        },
        "wallet, for one that traded on 3 days": (partial(cli, "wallet", wallets[-1], **where), 0.3),
        "wallet, for one that trades every day": (partial(cli, "wallet", wallets[1_000], **where), None),
        "wallet, for the busiest": (partial(cli, "wallet", wallets[0], **where), 1.5),
        "The page of the busiest market": (partial(page, "market", f"id={lives.market_in(lives.HOTTEST)}"), 0.5),
        "The page of the leaderboard": (partial(page, "leaderboard", since), 1.5),
        "The overview": (partial(page, "overview", since), None),
    }
    plain = partial(timed, "-c", _PLAIN_SUM, where["folder"], show_day(START), **where)
    baseline, *timings = bench.by_turns(plain, *(work for work, _ in works.values()))
    expect("leaderboards of whole P&L", sum("counts order-book trades" in each.output for each in timings[:4]), 4)
    for (name, (_, at_most)), timing in zip(works.items(), timings, strict=True):
        yield _against(bench, f"{name} / plain DuckDB", timing, baseline, at_most)


def _against(bench: Bench, name: str, ours: Timing, baseline: Timing, at_most: float | None) -> Figure:
    return bench.ratio(name, ours, baseline, at_most, f", in {ours.peak_bytes / 1e9:.1f} GB")._replace(peak_bytes=0)
