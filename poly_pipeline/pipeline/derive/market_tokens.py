"""Bringing `market_tokens` up to date. It has one file for each file of markets.

Only some markets are worked out again: those whose own columns have changed, and those that a resolution which has come
or gone may concern.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.figures.tokens import work_out_tokens
from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.plan import Reads
from poly_pipeline.answers.planning.stored_tokens import (
    are_tokens_current,
    id_of_resolutions,
    record_token_files,
    state_of_tokens,
    token_files_at_last_update,
    token_files_now,
)
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.answers.session import Session, open_session
from poly_pipeline.answers.sql.public_views import plan_for_views
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import END_OF_TIME, to_datetime
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.token_ids import deciding_conditions, position_tokens
from poly_pipeline.model.market_tokens import MADE_FROM, MARKET_TOKENS, VERSION
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.lookups.market_table import bucket_name
from poly_pipeline.store.parts import Part
from poly_pipeline.store.soundness import find_damage
from poly_pipeline.store.state import State, StateFile
from poly_pipeline.store.table import StoredTable, Transaction, again_if_replaced

_FILES_AT_ONCE = 20  # Their resolutions are looked for together, since each search opens every day's file.


@again_if_replaced
def update_market_tokens(lake: Lake) -> int:
    """Bring the table up to date with the markets and the resolutions, and return the number of rows added."""
    with StoredTable(lake, MARKET_TOKENS).transaction() as table:
        table.tidy()
        for damaged in find_damage(table.folder, [part.name for part in table.parts()]):
            table.replace([damaged.path.relative_to(table.folder).as_posix()], {})
        before = sum(part.rows for part in table.parts())
        coverage = Coverage(lake)
        if not are_tokens_current(coverage):
            # The table is of no one moment. It holds all that is known, and an answer leaves out what came later.
            plan = replace(plan_for_views(Folder.of(coverage), None, ()), moment=END_OF_TIME, reads=Reads.CHOSEN_ROWS)
            with open_session(plan) as session:
                _Update(session, table).apply()
        table.save_index()
        return sum(part.rows for part in table.parts()) - before


class _File(NamedTuple):
    """A file of the table that is being brought up to date."""

    name: str
    kept_rows: pl.DataFrame  # The stored rows that are still right.
    changed_markets: pl.DataFrame  # The markets whose rows must be worked out.
    market_hashes: pl.Series  # A hash of each of its markets, by which the next update finds those that have changed.


class _Update:
    """One update of the table."""

    def __init__(self, session: Session, table: Transaction) -> None:
        self._session, self._folder, self._table = session, session.folder, table
        self._present = token_files_now(self._folder.coverage)
        self._recorded = token_files_at_last_update(table.lake)
        self._stored = {part.name: part for part in table.parts()}
        # These files are as the last update left them. Any other is made from nothing, since its inputs are not known.
        self._trusted = {name for name, _ in self._present.tokens.items() & self._recorded.tokens.items()}
        self._with_other_payouts = set[str]()

    def apply(self) -> None:
        """Write the files that have changed, remove those whose markets are gone, and record the new state."""
        if self._trusted:
            self._with_other_payouts = {*self._markets_of_new_resolutions(), *self._markets_of_lost_resolutions()}
        due = self._buckets_to_update()
        with Progress(f"Making {MARKET_TOKENS.name}", "files", len(due)) as progress:
            for first in range(0, len(due), _FILES_AT_ONCE):
                files = [self._compare(bucket) for bucket in due[first : first + _FILES_AT_ONCE]]
                self._update_files(files)
                progress.advance(len(files))
        for name in self._stored.keys() - self._present.markets.keys():
            self._table.replace([name], {})
            self._hashes_file(name).remove()
        tokens = {part.name: state_of_tokens(part) for part in self._table.parts()}
        record_token_files(self._table.lake, self._present._replace(tokens=tokens))

    def _buckets_to_update(self) -> list[Part]:
        """Return the files of markets whose tokens may not be stored as they should be."""
        now, then = self._present.markets, self._recorded.markets
        unchanged = {name for name in self._trusted if now.get(name) == then.get(name)}
        unchanged -= set(map(bucket_name, self._with_other_payouts))
        return [bucket for bucket in self._folder.coverage.parts(MARKETS) if bucket.name not in unchanged]

    def _markets_of_new_resolutions(self) -> list[str]:
        """Return the ids of the markets that a resolution can decide which the last update has not seen."""
        conditions = {each for condition in self._newly_resolved() for each in deciding_conditions(condition)}
        # Gamma may list a market of Protocol V2 under another condition, so its tokens are looked for too.
        keys = [*conditions, *(token for condition in conditions for token in position_tokens(condition))]
        found = self._folder.markets_where({("condition_id", "token1", "alt_token1"): keys}, ["market_id"])
        return found["market_id"].to_list()

    def _newly_resolved(self) -> Iterator[str]:
        """Yield the condition of each resolution that has been stored since the last update."""
        resolutions = StoredTable(self._table.lake, RESOLUTIONS)
        for part in self._folder.coverage.parts(RESOLUTIONS):
            _, rows_seen = self._recorded.resolutions.get(id_of_resolutions(part), (0, 0))
            if part.rows > rows_seen:
                yield from resolutions.rows_of(part, ["condition_id"]).to_series().slice(rows_seen)

    def _markets_of_lost_resolutions(self) -> list[str]:
        """Return the ids of the markets whose payout may have come from a file that has since been replaced."""
        starts = []
        for part_id, (start, rows) in self._recorded.resolutions.items():
            _, rows_now = self._present.resolutions.get(part_id, (0, 0))
            if rows_now < rows:
                starts.append(start)
        if not starts:
            return []
        is_in_doubt = pl.col("is_paid_on_chain") & (pl.col("resolved_at") >= to_datetime(min(starts)))
        files = self._folder.scan.files
        found = files.gather(Slice(MARKET_TOKENS), lambda rows: rows.filter(is_in_doubt).select("market_id"))
        return [market_id for rows in found for market_id in rows["market_id"]]

    def _compare(self, bucket: Part) -> _File:
        """Return which of a file's markets have changed, and the stored rows of the others."""
        markets = StoredTable(self._table.lake, MARKETS).rows_of(bucket, MADE_FROM)
        hashes, saved = markets.hash_rows().alias("hash"), self._hashes_file(bucket.name)
        if bucket.name not in self._trusted or saved.load_notes().get("of") != self._present.tokens[bucket.name]:
            return _File(bucket.name, MARKET_TOKENS.empty(), markets, hashes)
        is_same = hashes.is_in(saved.load_rows()["hash"].implode())
        is_same &= ~markets["market_id"].is_in(list(self._with_other_payouts))
        kept = self._table.rows_of(self._stored[bucket.name]).join(markets.filter(is_same), on="market_id", how="semi")
        return _File(bucket.name, kept, markets.filter(~is_same), hashes)

    def _update_files(self, files: list[_File]) -> None:
        """Work out the changed markets of several files together, and write each file whose rows are now different."""
        changed = pl.concat(file.changed_markets for file in files)
        made = work_out_tokens(self._session, changed) if changed.height else MARKET_TOKENS.empty()
        for file in files:
            rows = pl.concat([file.kept_rows, made.join(file.changed_markets, on="market_id", how="semi")])
            rows = rows.sort("market_id", "outcome_index", "token_id")
            part = Part(file.name, rows.height, lineage=f"{rows.hash_rows().sum():016x}", recipe_version=VERSION)
            if part != self._stored.get(file.name):
                self._table.write(part, rows)
            self._hashes_file(file.name).save_rows(file.market_hashes.to_frame(), {"of": state_of_tokens(part)})

    def _hashes_file(self, name: str) -> StateFile:
        return self._table.lake.state_file(State.MARKET_HASHES, Path(name).stem)
