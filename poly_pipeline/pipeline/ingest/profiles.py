"""Looking up the public names of the wallets that people are likely to ask about."""

import logging
import time
from contextlib import suppress
from itertools import chain, zip_longest

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, HOUR, to_datetime
from poly_pipeline.model.carried_tables import WALLET_DAYS
from poly_pipeline.model.events.contracts import SYSTEM_ADDRESSES
from poly_pipeline.model.profiles import PROFILES, PROFILES_FILE
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.pipeline.ingest.markets import HURRIED_TIMEOUT
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.store.parquet import DamagedFile
from poly_pipeline.store.parts import Part, new_lineage
from poly_pipeline.store.soundness import find_damage
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

MOST_REQUESTS = 60  # in a run
FRESH_FOR = 7 * DAY  # A name is not asked for again within this time.
_LEADERS = 100  # of each ranking
_PERIODS = (30, 7, 1)  # days


def update_profiles(run: Run) -> None:
    """Look up the names that are due, and store them. If Gamma fails, this only warns, since no figure needs a name."""
    now = int(time.time())
    wanted = dict.fromkeys([*run.focus.wallets, *_leaders_once_an_hour(run, now)])
    if not wanted:
        return
    with StoredTable(run.lake, PROFILES).transaction() as table:
        table.tidy()
        for damaged in find_damage(table.folder, [PROFILES_FILE]):
            table.set_aside(damaged.path.name)
        stored = pl.concat([PROFILES.empty(), *map(table.rows_of, table.parts())])
        fresh = set(stored.filter(pl.col("checked_at") > to_datetime(now - FRESH_FOR))["wallet"])
        if names := _look_up(run, [wallet for wallet in wanted if wallet not in fresh][:MOST_REQUESTS]):
            new = pl.DataFrame([(*each, to_datetime(now)) for each in names.items()], PROFILES.schema, orient="row")
            rows = pl.concat([stored, new]).unique("wallet", keep="last").sort("wallet")
            table.write(Part(PROFILES_FILE, rows.height, lineage=new_lineage()), rows)
            run.added[PROFILES.name] += rows.height - stored.height
        table.save_index()


def _leaders_once_an_hour(run: Run, now: int) -> list[str]:
    """Return the leading wallets, unless a run has ranked them within the last hour."""
    last_ranking = run.lake.state_file(State.RANKED)
    if 0 <= now - last_ranking.load().get("at", 0) < HOUR:
        return []
    leaders = []
    with suppress(DamagedFile):  # Whatever needs that file says so.
        leaders = _leaders(run)
    if leaders:
        last_ranking.save({"at": now})
    return leaders


def _look_up(run: Run, wallets: list[str]) -> dict[str, str | None]:
    """Return the names of these wallets, up to the first that Gamma fails on."""
    names = {}
    try:
        with run.gamma.http.hurried(HURRIED_TIMEOUT, 0, "names can wait"):
            for wallet in wallets:
                names[wallet] = run.gamma.name_of(wallet)
    except PipelineError as error:
        log.warning("%s Some wallets are shown without their names.", error)
    return names


@again_if_replaced
def _leaders(run: Run) -> list[str]:
    """Return the wallets that lately led by P&L, by loss or by volume, with the first of each ranking first.

    A folder that cannot know everyone's P&L has only the leaders by volume of its last day.
    """
    rankings = []
    for totals in _totals_by_period(run, WALLET_DAYS, _PERIODS, pl.col("pnl_usd", "volume_usd")):
        rankings += [
            _top(totals, pl.col("pnl_usd")),
            _top(totals, -pl.col("pnl_usd")),
            _top(totals, pl.col("volume_usd")),
        ]
    if not rankings:
        volume = (pl.col("bought_usd") + pl.col("sold_usd")).alias("volume_usd")
        rankings = [_top(totals, pl.col("volume_usd")) for totals in _totals_by_period(run, WALLET_FLOWS, (1,), volume)]
    return [wallet for wallet in chain.from_iterable(zip_longest(*rankings)) if wallet]


def _totals_by_period(run: Run, table: Table, periods: tuple[int, ...], amounts: pl.Expr) -> list[pl.DataFrame]:
    """Return each wallet's sums of the amounts over each of these numbers of the table's last days, if it has any."""
    stored = StoredTable(run.lake, table)
    parts = [part for part in stored.parts() if part.rows]
    if not parts:
        return []

    def by_wallet(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.select("wallet", amounts).group_by("wallet").sum()

    return [pl.concat(stored.gather(parts[-days:], by_wallet)).group_by("wallet").sum() for days in periods]


def _top(totals: pl.DataFrame, size: pl.Expr) -> list[str]:
    users = totals.filter(~pl.col("wallet").is_in(SYSTEM_ADDRESSES))
    return users.sort(size, "wallet", descending=True).head(_LEADERS)["wallet"].to_list()
