"""Comparing wallets' stored transfers with their balances on the chain, and finding the transfers that are missing."""

from collections.abc import Iterator, Sequence

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import Span, intersect
from poly_pipeline.model.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.model.events.contracts import CASH_TOKENS, FIRST_LEDGER_DAY, addresses
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.events.token_ids import contract_of
from poly_pipeline.model.events.transfers import TRANSFERS
from poly_pipeline.model.schema import TEXT, Table, during
from poly_pipeline.pipeline.ingest.confirming import Claim, withdraw_confirmation
from poly_pipeline.pipeline.ingest.rereading import read_skipped
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.failures import TooOld
from poly_pipeline.sources.rpc import Holding
from poly_pipeline.store.scope import held
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

_FEW_BLOCKS = 100  # Any source gives this many blocks in one reply.
_FIRST_STEP_BACK = 50_000  # This many blocks are about a day.
_MOST_OVERDRAFTS = 10
_TIMEOUT = 20
_RETRY_FOR = 60
_HOLDING_COLUMNS = list(Holding._fields)

# For each holding, this is the chain's balance minus the sum of the stored transfers. Where it changes between two
# blocks, a transfer is missing.
Differences = dict[Holding, int]


def prove_balances(run: Run, doubted: list[Span]) -> None:
    """Fetch the transfers that the chain's balances show to be missing, and then confirm the time that was compared.

    Each stretch of held time that overlaps `doubted` is compared, until its balances change just as the chain's do.
    """
    if why := run.why_not_kept(TRANSFERS) or run.why_not_kept(CASH_TRANSFERS):
        raise PipelineError(f"There are no balances to compare with the chain's. {why}")
    coverage = run.coverage()
    node = run.services.node
    focus = coverage.manifest.focus
    whole = held(coverage.parts(ORDER_FILLED))
    for table in (TRANSFERS, CASH_TRANSFERS):
        whole = intersect(whole, coverage.whole(table))
    stretches = [span for span in whole if intersect([span], doubted)]
    if not stretches:
        raise PipelineError("The transfers of that time are not fetched yet.")
    listed = _listed_positions(run, focus.wallets)
    cash = {Holding(contract, wallet, None) for wallet in focus.wallets for contract in addresses(CASH_TOKENS)}
    with node.http.hurried(_TIMEOUT, _RETRY_FOR, "the rows are stored already"):
        for stretch in intersect(stretches, [Span(0, node.head())]):
            claim = Claim(run)
            # Shares are compared first, so that a node which cannot give cash balances still helps to repair them.
            while _fetch_missing_transfers(run, stretch, TRANSFERS, listed) or _fetch_missing_transfers(
                run, stretch, CASH_TRANSFERS, cash
            ):
                claim = Claim(run)
            if claim.focus.wallets == focus.wallets:
                claim.confirm([stretch])
    run.lake.state_file(State.COMPARED).save({"positions": sorted(listed)})


@again_if_replaced
def has_position_not_compared(run: Run, since: int) -> bool:
    """Return whether the index lists a position that the folder cannot account for.

    Such a position was not in the last comparison, and no stored transfer from `since` on has moved it.
    """
    if not run.focus.wallets or run.why_not_kept(TRANSFERS) or run.coverage().footing.unconfirmed:
        return False
    compared = {Holding(*each) for each in run.lake.state_file(State.COMPARED).load().get("positions", ())}
    new = _listed_positions(run, run.focus.wallets) - compared
    if not new:
        return False
    moved = _stored_moves(run, Span(since, run.head()), TRANSFERS).select(_HOLDING_COLUMNS).unique()
    return not new <= {Holding(*row) for row in moved.rows()}


def _listed_positions(run: Run, wallets: Sequence[str]) -> set[Holding]:
    """Return the positions that the Data API lists for these wallets."""
    index = run.services.data_api
    return {Holding(contract_of(token), wallet, token) for wallet in wallets for token in index.positions(wallet)}


def _fetch_missing_transfers(run: Run, stretch: Span, table: Table, also: set[Holding]) -> bool:
    """Compare one table with the chain's balances, fetch what is missing, and return whether anything was.

    The holdings in `also` are compared even if no stored transfer names them.
    """
    found: list[Span] = []
    try:
        with Progress(f"Comparing {table.name} with the chain's balances", "gaps") as progress:
            for span in _Comparison(run, stretch, table).gaps(also):
                found.append(span)
                progress.advance(1)
    finally:
        added = read_skipped(run, found)
    if found and not added:
        cure = run.lake.command(f"verify --repair --start {found[0].start} --end {found[0].end}")
        raise PipelineError(f"A balance changes from {found[0]}, where the source has no log. Try {cure}.")
    return bool(found)


class _Comparison:
    """A comparison of one table's stored transfers with the chain's balances, over one stretch of time."""

    def __init__(self, run: Run, stretch: Span, table: Table) -> None:
        self._run = run
        self._node = run.services.node
        self._stretch = stretch
        self._moves = _stored_moves(run, stretch, table)

    def gaps(self, also: set[Holding]) -> Iterator[Span]:
        """Yield short ranges, the newest first, in which a balance does not change as the stored transfers say.

        The search goes back from the end in growing steps, since a node may lack the state of older blocks.
        """
        holdings = list({*also, *(Holding(*row) for row in self._moves.select(_HOLDING_COLUMNS).unique().rows())})
        end = self._node.block_at(self._stretch.end) - 1
        overdrafts = self._overdrafts()
        if end < 0 or not holdings:
            return
        start, at_start = self._opening(holdings)
        high = end
        at_high = self._differences(holdings, end)
        suspects = list({*_changed(at_start, at_high), *overdrafts})
        while high > start:
            earlier_overdrafts = [block for block in overdrafts.values() if block < high]
            if _changed(at_start, at_high):
                withdraw_confirmation(self._run, [self._stretch])
                low = max(start, high - max(_FIRST_STEP_BACK, end - high), *earlier_overdrafts)
            elif earlier_overdrafts:
                low = max(earlier_overdrafts)
            else:
                return
            low, at_low = self._oldest_state_from(low, high, suspects)
            yield from self._bisect(low, high, at_low, at_high)
            high, at_high = low, at_low

    def _opening(self, holdings: Sequence[Holding]) -> tuple[int, Differences]:
        """Return the block before the stretch, and the differences there. Before the ledger began, all were zero."""
        if self._stretch.start <= FIRST_LEDGER_DAY:
            return 0, dict.fromkeys(holdings, 0)
        block = max(0, self._node.block_at(self._stretch.start) - 1)
        return block, self._differences(holdings, block)

    def _overdrafts(self) -> dict[Holding, int]:
        """Return, for a few holdings, the first block in which their stored share balance goes below zero.

        A transfer is missing before such a block. The balances at the end need not show that, since missing transfers
        in and out can cancel.
        """
        is_overdrawn = pl.col("token").is_not_null() & (pl.col("change").cum_sum().over(_HOLDING_COLUMNS) < 0)
        first = self._moves.filter(is_overdrawn).unique(_HOLDING_COLUMNS, keep="first", maintain_order=True)
        rows = first.head(_MOST_OVERDRAFTS).select(*_HOLDING_COLUMNS, "block").rows()
        return {Holding(contract, wallet, token): block for contract, wallet, token, block in rows}

    def _oldest_state_from(self, low: int, high: int, holdings: Sequence[Holding]) -> tuple[int, Differences]:
        """Return the differences at block `low` or, if the node lacks its state, at a later one before `high`."""
        while True:
            try:
                return low, self._differences(holdings, low)
            except TooOld:
                if high - low <= _FEW_BLOCKS:
                    raise
                low = (low + high) // 2

    def _bisect(self, low: int, high: int, at_low: Differences, at_high: Differences) -> Iterator[Span]:
        """Yield the short ranges between two blocks in which a difference changes, the newest first."""
        changed = _changed(at_low, at_high)
        if not changed:
            return
        if high - low <= _FEW_BLOCKS:
            yield Span(self._node.clock.block(low).second, self._node.clock.block(high).second + 1)
            return
        middle = (low + high) // 2
        at_middle = self._differences(changed, middle)
        yield from self._bisect(middle, high, at_middle, at_high)
        yield from self._bisect(low, middle, at_low, at_middle)

    def _differences(self, holdings: Sequence[Holding], block: int) -> Differences:
        """Return, for each holding, the chain's balance at `block` minus the sum of the stored transfers up to it."""
        sums = self._moves.filter(pl.col("block") <= block).group_by(_HOLDING_COLUMNS).agg(pl.sum("change"))
        ours = {row[:-1]: int(row[-1]) for row in sums.rows()}
        return {each: theirs - ours.get(each, 0) for each, theirs in self._node.balances(holdings, block).items()}


def _changed(earlier: Differences, later: Differences) -> list[Holding]:
    """Return the holdings whose difference is not the same at the two blocks."""
    return [each for each in earlier.keys() & later.keys() if earlier[each] != later[each]]


@again_if_replaced
def _stored_moves(run: Run, stretch: Span, table: Table) -> pl.DataFrame:
    """Return the net change of each of the focus's holdings in each block of the stretch, in block order."""
    stored = StoredTable(run.lake, table)
    token = pl.col("token_id") if table is TRANSFERS else pl.lit(None, TEXT)

    def moves(rows: pl.LazyFrame) -> pl.LazyFrame:
        sides = (
            rows.filter(during(stretch), pl.col(side).is_in(run.focus.wallets), pl.col("amount") > 0).select(
                "contract", wallet=side, token=token, block="block_number", change=change
            )
            for side, change in (("sender", -pl.col("amount")), ("receiver", pl.col("amount")))
        )
        return pl.concat(sides).group_by(*_HOLDING_COLUMNS, "block").agg(pl.sum("change"))

    parts = [part for part in stored.parts() if part.rows and part.extent.overlaps(stretch)]
    return pl.concat([moves(table.empty().lazy()).collect(), *stored.gather(parts, moves)]).sort("block")
