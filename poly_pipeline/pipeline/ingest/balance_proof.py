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
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.sources.failures import TooOld
from poly_pipeline.sources.rpc import Holding
from poly_pipeline.store.scope import held
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

_FEW_BLOCKS = 100  # any source gives so many in one reply
_FIRST_STEP_BACK = 50_000  # blocks: about a day
_MOST_OVERDRAFTS = 10
_TIMEOUT, _RETRY_FOR = 20, 60
_HOLDING = list(Holding._fields)

Differences = dict[Holding, int]  # by how much the chain's balance is above the sum of the stored transfers


def prove_balances(run: Run, doubted: list[Span]) -> None:
    """Confirm each stretch of held time in which the balances, once mended, change as the chain's do."""
    if why := run.why_off(TRANSFERS) or run.why_off(CASH_TRANSFERS):
        raise PipelineError(f"There are no balances to compare with the chain's. {why}")
    coverage, node = run.coverage(), run.services.node
    focus, whole = coverage.manifest.focus, held(coverage.parts(ORDER_FILLED))
    for table in (TRANSFERS, CASH_TRANSFERS):
        whole = intersect(whole, coverage.whole(table))
    if not (stretches := [span for span in whole if intersect([span], doubted)]):
        raise PipelineError("The transfers of that time are not held yet.")
    listed = _listed_positions(run, focus.wallets)
    cash = {Holding(contract, wallet, None) for wallet in focus.wallets for contract in addresses(CASH_TOKENS)}
    with node.http.hurried(_TIMEOUT, _RETRY_FOR, "the rows are stored already"):
        for stretch in intersect(stretches, [Span(0, node.head())]):
            claim = Claim(run)
            # Shares by themselves first, so that a node which cannot tell cash still helps to mend them.
            while _mend(run, stretch, TRANSFERS, listed) or _mend(run, stretch, CASH_TRANSFERS, cash):
                claim = Claim(run)
            if claim.focus.wallets == focus.wallets:
                claim.confirm([stretch])
    run.lake.state_file(State.COMPARED).save({"positions": sorted(listed)})


@again_if_replaced
def has_position_not_compared(run: Run, since: int) -> bool:
    """Return whether the index now lists a position that no comparison has had, and no transfer since then brought."""
    if not run.focus.wallets or run.why_off(TRANSFERS) or run.coverage().footing.unconfirmed:
        return False
    compared = {Holding(*each) for each in run.lake.state_file(State.COMPARED).load().get("positions", ())}
    if not (new := _listed_positions(run, run.focus.wallets) - compared):
        return False
    moved = _stored_moves(run, Span(since, run.head()), TRANSFERS).select(_HOLDING).unique()
    return not new <= {Holding(*row) for row in moved.rows()}


def _listed_positions(run: Run, wallets: Sequence[str]) -> set[Holding]:
    index = run.services.data_api
    return {Holding(contract_of(token), wallet, token) for wallet in wallets for token in index.positions(wallet)}


def _mend(run: Run, stretch: Span, table: Table, also: set[Holding]) -> bool:
    """Fetch what one comparison shows to be missing. Return whether there was anything."""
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
    def __init__(self, run: Run, stretch: Span, table: Table) -> None:
        self._run, self._node, self._stretch = run, run.services.node, stretch
        self._moves = _stored_moves(run, stretch, table)

    def gaps(self, also: set[Holding]) -> Iterator[Span]:
        """Yield short ranges in which a balance changes otherwise than the stored transfers say, the newest first.

        The search goes back from the end in growing steps, since a node may lack the state of older blocks.
        """
        holdings = list({*also, *(Holding(*row) for row in self._moves.select(_HOLDING).unique().rows())})
        end, overdrafts = self._node.block_at(self._stretch.end) - 1, self._overdrafts()
        if end < 0 or not holdings:
            return
        start, at_start = self._opening(holdings)
        high, at_high = end, self._differences(holdings, end)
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
            yield from self._halving(low, high, at_low, at_high)
            high, at_high = low, at_low

    def _opening(self, holdings: Sequence[Holding]) -> tuple[int, Differences]:
        """Return the block before the stretch, and the balances then. Before the ledger began, all were zero."""
        if self._stretch.start <= FIRST_LEDGER_DAY:
            return 0, dict.fromkeys(holdings, 0)
        block = max(0, self._node.block_at(self._stretch.start) - 1)
        return block, self._differences(holdings, block)

    def _overdrafts(self) -> dict[Holding, int]:
        """Return the blocks in which shares are spent that nothing brought. By the end, such a gift has cancelled."""
        is_overdrawn = pl.col("token").is_not_null() & (pl.col("change").cum_sum().over(_HOLDING) < 0)
        first = self._moves.filter(is_overdrawn).unique(_HOLDING, keep="first", maintain_order=True)
        rows = first.head(_MOST_OVERDRAFTS).select(*_HOLDING, "block").rows()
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

    def _halving(self, low: int, high: int, at_low: Differences, at_high: Differences) -> Iterator[Span]:
        if not (changed := _changed(at_low, at_high)):
            return
        if high - low <= _FEW_BLOCKS:
            yield Span(self._node.clock.block(low).second, self._node.clock.block(high).second + 1)
            return
        at_middle = self._differences(changed, middle := (low + high) // 2)
        yield from self._halving(middle, high, at_middle, at_high)
        yield from self._halving(low, middle, at_low, at_middle)

    def _differences(self, holdings: Sequence[Holding], block: int) -> Differences:
        sums = self._moves.filter(pl.col("block") <= block).group_by(_HOLDING).agg(pl.sum("change"))
        ours = {row[:-1]: int(row[-1]) for row in sums.rows()}
        return {each: theirs - ours.get(each, 0) for each, theirs in self._node.balances(holdings, block).items()}


def _changed(earlier: Differences, later: Differences) -> list[Holding]:
    return [each for each in earlier.keys() & later.keys() if earlier[each] != later[each]]


@again_if_replaced
def _stored_moves(run: Run, stretch: Span, table: Table) -> pl.DataFrame:
    """What each holding gained in each block, in the chain's order."""
    stored, token = StoredTable(run.lake, table), pl.col("token_id") if table is TRANSFERS else pl.lit(None, TEXT)

    def moves(rows: pl.LazyFrame) -> pl.LazyFrame:
        sides = (
            rows.filter(during(stretch), pl.col(side).is_in(run.focus.wallets), pl.col("amount") > 0).select(
                "contract", wallet=side, token=token, block="block_number", change=change
            )
            for side, change in (("sender", -pl.col("amount")), ("receiver", pl.col("amount")))
        )
        return pl.concat(sides).group_by(*_HOLDING, "block").agg(pl.sum("change"))

    parts = [part for part in stored.parts() if part.rows and part.extent.overlaps(stretch)]
    return pl.concat([moves(table.empty().lazy()).collect(), *stored.gather(parts, moves)]).sort("block")
