"""Comparing wallets' stored transfers with their balances on the chain, and finding the transfers that are missing."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.events.cash_transfers import CASH_TRANSFERS
from poly_pipeline.events.contracts import CASH_TOKENS, FIRST_LEDGER_DAY, addresses
from poly_pipeline.events.order_filled import ORDER_FILLED
from poly_pipeline.events.token_ids import contract_of
from poly_pipeline.events.transfers import TRANSFERS
from poly_pipeline.ingest.rereading import read_skipped
from poly_pipeline.progress import Progress
from poly_pipeline.run.opening import Run
from poly_pipeline.schema import TEXT, Table, during
from poly_pipeline.sources.rpc import Holding
from poly_pipeline.spans import Span, intersect
from poly_pipeline.store.scope import held
from poly_pipeline.store.table import StoredTable, again_if_replaced

_FEW_BLOCKS = 100  # any source gives so many in one reply
_MOST_OVERDRAFTS = 10
_TIMEOUT, _RETRY_FOR = 20, 60
_HOLDING = list(Holding._fields)

Differences = dict[Holding, int]  # by how much the chain's balance is above the sum of the stored transfers


def prove_balances(run: Run, doubted: list[Span]) -> Iterator[Span]:
    """Gives each stretch of held time in which the balances, once mended, change as the chain's do."""
    if why := run.why_off(TRANSFERS) or run.why_off(CASH_TRANSFERS):
        raise PipelineError(f"There are no balances to compare with the chain's. {why}")
    coverage, node = run.coverage(), run.services.node
    whole = held(coverage.parts(ORDER_FILLED))
    for table in (TRANSFERS, CASH_TRANSFERS):
        whole = intersect(whole, coverage.whole(table))
    if not (stretches := [span for span in whole if intersect([span], doubted)]):
        raise PipelineError("The transfers of that time are not held yet.")
    listed = {
        Holding(contract_of(token), wallet, token)
        for wallet in run.focus.wallets
        for token in run.services.data_api.positions(wallet)
    }
    cash = {Holding(contract, wallet, None) for wallet in run.focus.wallets for contract in addresses(CASH_TOKENS)}
    with node.http.hurried(_TIMEOUT, _RETRY_FOR, "the rows are stored already"):
        for stretch in intersect(stretches, [Span(0, node.head())]):
            # Shares by themselves first, so that a node which cannot tell cash still helps to mend them.
            while _mend(run, stretch, TRANSFERS, listed) or _mend(run, stretch, CASH_TRANSFERS, cash):
                pass
            yield stretch


def _mend(run: Run, stretch: Span, table: Table, also: set[Holding]) -> bool:
    """Fetches what one comparison shows to be missing. Returns whether there was anything."""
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
        self._node, self._stretch, self._moves = run.services.node, stretch, _stored_moves(run, stretch, table)

    def gaps(self, also: set[Holding]) -> Iterator[Span]:
        """Short ranges in which a balance changes otherwise than the stored transfers say."""
        holdings = list({*also, *(Holding(*row) for row in self._moves.select(_HOLDING).unique().rows())})
        end, overdrafts = self._node.block_at(self._stretch.end) - 1, self._overdrafts()
        if end < 0 or not holdings:
            return
        differences = {block: self._differences(holdings, block) for block in [*overdrafts, end] if block <= end}
        # All history begins with nothing, which a node need not be an archive to confirm.
        if self._stretch.start <= FIRST_LEDGER_DAY and not any(any(each.values()) for each in differences.values()):
            return
        start = max(0, self._node.block_at(self._stretch.start) - 1)
        differences[start] = self._differences(holdings, start)
        for low, high in pairwise(sorted(differences)):
            yield from self._halving(low, high, differences[low], differences[high])

    def _overdrafts(self) -> list[int]:
        """Blocks in which shares are spent that nothing brought. Gifts in and out would cancel by the end."""
        is_overdrawn = pl.col("token").is_not_null() & (pl.col("change").cum_sum().over(_HOLDING) < 0)
        first = self._moves.filter(is_overdrawn).unique(_HOLDING, keep="first", maintain_order=True)
        return first["block"].head(_MOST_OVERDRAFTS).to_list()

    def _halving(self, low: int, high: int, at_low: Differences, at_high: Differences) -> Iterator[Span]:
        if not (changed := [each for each in at_low.keys() & at_high.keys() if at_low[each] != at_high[each]]):
            return
        if high - low <= _FEW_BLOCKS:
            yield Span(self._node.clock.block(low).second, self._node.clock.block(high).second + 1)
            return
        at_middle = self._differences(changed, middle := (low + high) // 2)
        yield from self._halving(low, middle, at_low, at_middle)
        yield from self._halving(middle, high, at_middle, at_high)

    def _differences(self, holdings: Sequence[Holding], block: int) -> Differences:
        sums = self._moves.filter(pl.col("block") <= block).group_by(_HOLDING).agg(pl.sum("change"))
        ours = {row[:-1]: int(row[-1]) for row in sums.rows()}
        return {each: theirs - ours.get(each, 0) for each, theirs in self._node.balances(holdings, block).items()}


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
