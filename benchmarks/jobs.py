"""What is timed in a process of its own: `python -m benchmarks.jobs NAME ARGUMENT...` ends with the time it took."""

import sys

import psutil

import poly_pipeline.cli  # noqa: F401  (first, for the command's allocator settings)

# isort: split

from benchmarks.timing import run_the_named_job
from poly_pipeline.answers.reader import Reader
from poly_pipeline.cli.main import main
from poly_pipeline.pipeline.follow.helper import Helper
from poly_pipeline.pipeline.follow.loop import Follower
from poly_pipeline.pipeline.run.run import open_run
from poly_pipeline.pipeline.runner import run_steps
from poly_pipeline.settings import load_settings
from poly_pipeline.store.lake import Lake


def steps(*assets: str) -> None:
    """The main job without Dagster: these assets, or all."""
    run_steps(open_run(load_settings(), assets or None))


def follow(updates: str) -> None:
    """As `sync --follow`, with no pauses. Prints the memory in use after each update."""
    follower = Follower(load_settings(), helper := Helper())
    for _ in range(int(updates)):
        follower.update()
        if follower.trouble:
            sys.exit(follower.trouble)
        print(psutil.Process().memory_info().rss, flush=True)
    helper.wait(60)


def command(*arguments: str) -> None:
    main(list(arguments), standalone_mode=False)


def wallet(address: str) -> None:
    print(len(Reader().trades(wallet=address)), len(Reader().pnl(address)))


def market(market_id: str) -> None:
    print(len(Reader().trades(market_id)), len(Reader().candles(market_id, interval="1h")))


def forecasts(*horizons: str) -> None:
    found = Reader().forecasts(horizons=map(int, horizons)).query("known_from == 'proposal'")
    print(found["market_id"].nunique(), found["price"].count(), round(found["price"].sum()))


def holders(market_id: str) -> None:
    print(len(Reader().holders(market_id)))


def trades_of(market_id: str, start: str, end: str) -> None:
    print(len(Reader().trades(market_id, start=start, end=end)))


def page(path: str, *parameters: str) -> None:
    """The HTML of a page of the explorer, from a server that has just started."""
    from poly_pipeline.explorer.site import Site
    from poly_pipeline.explorer.visit import Visit

    visit = Visit(path.removeprefix("overview"), tuple(tuple(each.split("=")) for each in parameters))
    html = Site(Lake(load_settings().data_dir)).html(visit)
    if 'id="refusal"' in html or "<table" not in html:
        sys.exit(f"The page has no answer: {html[-2000:]}")


if __name__ == "__main__":
    run_the_named_job(steps, follow, command, wallet, market, forecasts, holders, trades_of, page)
