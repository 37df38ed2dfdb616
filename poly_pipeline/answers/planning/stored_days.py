"""How far the carried tables are still what the folder's other tables would give.

For each day a run notes a digest of all files up to that day's end. So a late row or price puts that day and all later
ones out of date. Payouts also come from Gamma's markets, which have no time: `carrying/payout_changes.py` covers those.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from poly_pipeline.answers.planning.basis import flows_of_pnl
from poly_pipeline.base.spans import DAY, Span, midnight
from poly_pipeline.model.carried_tables import CARRIED, SNAPSHOTS, VERSION, WALLET_DAYS
from poly_pipeline.model.events.combos import COMBOS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.price_history import MARKET_PRICES
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import LOOKED_UP, Part
from poly_pipeline.store.state import State, StateFile

_REFERENCES = (MARKETS, RESOLUTIONS, COMBOS, CONDITION_TOKENS)


class StoredDay(NamedTuple):
    """A day that a run has made."""

    end: int  # It is the next midnight, except on the folder's last day.
    inputs: str  # The digest of all that it was made from.
    files: Mapping[str, str]  # The lineage of its file in each carried table that has one.

    @property
    def day(self) -> int:
        return midnight(self.end - 1)


class Snapshot(NamedTuple):
    """A file with all open positions as of one midnight."""

    second: int
    part: Part


@dataclass(frozen=True)
class StoredDays:
    """The days that can be used. They run from `start_of_days` with no gap."""

    days: tuple[StoredDay, ...] = ()
    snapshots: tuple[Snapshot, ...] = ()
    references: str = ""  # What `digest_of_references` gave when their payouts were last found right.

    @property
    def until(self) -> int:
        """The second at which the last day ends, or 0."""
        return self.days[-1].end if self.days else 0

    def before(self, second: int) -> "StoredDays":
        """Return just the days that have ended by this second."""
        days = tuple(day for day in self.days if day.end <= second)
        return StoredDays(days, tuple(each for each in self.snapshots if each.second <= second), self.references)


def record_file(lake: Lake) -> StateFile:
    """Return the file in which a run notes the days that it has made."""
    return lake.state_file(State.SETTLED, WALLET_DAYS.name)


def start_of_days(coverage: Coverage) -> int:
    """Return the second at which the stored days begin: at the opening positions, or else at the folder's start."""
    if coverage.opening:
        return coverage.opening.until
    return coverage.folder_time[0].start if coverage.folder_time else 0


def recorded_end(lake: Lake) -> int:
    """Return the second up to which a run last made the days, whether or not they are still right."""
    days = record_file(lake).load().get("days")
    return StoredDay(*days[-1]).end if days else 0


def matching_days(coverage: Coverage) -> StoredDays:
    """Return the recorded days, up to the first whose inputs have changed or one of whose files is not as noted."""
    record = record_file(coverage.lake).load()
    recorded = [StoredDay(*each) for each in record.get("days", ())]
    parts = {table: {part.day: part for part in coverage.parts(table)} for table in CARRIED}

    def has_its_file(day: StoredDay, table: Table) -> bool:
        part = parts[table].get(day.day)
        return day.files.get(table.name) == (part.lineage if part else None)

    days = []
    for day, digest in zip(recorded, input_digests(coverage, [day.end for day in recorded]), strict=True):
        if day.inputs != digest or not all(has_its_file(day, table) for table in CARRIED if table is not SNAPSHOTS):
            break
        days.append(day)
    with_snapshot = (day for day in days if SNAPSHOTS.name in day.files and has_its_file(day, SNAPSHOTS))
    snapshots = tuple(Snapshot(day.end, parts[SNAPSHOTS][day.day]) for day in with_snapshot)
    return StoredDays(tuple(days), snapshots, record.get("references", ""))


def input_digests(coverage: Coverage, ends: list[int]) -> list[str]:
    """Return, for each of these seconds in order, a digest of the flows, prices and resolutions before it."""
    flows = flows_of_pnl(coverage)
    waiting = [
        (part.start, _id_of_daily_file(table, part))
        for table in dict.fromkeys((flows, WALLET_FLOWS, DAILY_CLOSE))
        for part in coverage.parts(table)
        if part.rows
    ]
    # A resolution that is appended later, or looked up, can only concern a token that was open. So the digest ignores
    # those, and `carrying/payout_changes.py` looks at the open tokens again.
    waiting += [(part.start, part.rows_id) for part in coverage.parts(RESOLUTIONS) if part.focus != LOOKED_UP]
    waiting.sort(reverse=True)
    digest = hashlib.sha256(f"{VERSION} {flows.name}".encode())
    if coverage.opening:
        digest.update(coverage.opening.id.encode())
    if coverage.manifest.focus.wallets:
        # There a new price can value a transfer of any earlier day, so any change puts every day out of date.
        digest.update(_digest_of(coverage, (flows, DAILY_CLOSE, MARKET_PRICES, *_REFERENCES)).encode())
    found = []
    for end in ends:
        while waiting and waiting[-1][0] < end:
            digest.update(waiting.pop()[1].encode())
        found.append(digest.hexdigest()[:16])
    return found


def digest_of_references(coverage: Coverage, moment: int) -> str:
    """Return a digest of all that says which market a token belongs to and what it pays, as of this moment."""
    return f"{moment} {_digest_of(coverage, _REFERENCES)}"


def _digest_of(coverage: Coverage, tables: Iterable[Table]) -> str:
    files = [(part.rows_id, part.rows, part.notes) for table in tables for part in coverage.parts(table)]
    return hashlib.sha256(repr(files).encode()).hexdigest()[:16]


def _id_of_daily_file(table: Table, part: Part) -> str:
    """Return what decides a daily file's rows. It stays the same while the file only comes to cover more idle days."""
    within_its_day = part.span & Span(0, part.day + DAY)
    return f"{table.name} {tuple(within_its_day)} {part.recipe_version} {part.inputs} {part.rows}"
