"""Deciding whether a P&L gets what was held before its window from the folder's flows or its opening positions."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from poly_pipeline.answers.planning.basis import BASES, LEDGER, NEW_TRADES
from poly_pipeline.answers.planning.completeness import Lack, how_to_get_opening, missing_history
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import Span, time_in_words
from poly_pipeline.base.text import plural
from poly_pipeline.model.events.token_ids import combos_among
from poly_pipeline.model.markets import MARKETS, created_before, paid_out_before
from poly_pipeline.model.tables.daily_close import DAILY_CLOSE
from poly_pipeline.model.tables.wallet_flows import WALLET_FLOWS
from poly_pipeline.store.coverage.opening import Opening
from poly_pipeline.store.lookups.market_table import MarketTable

_HAS_NO_MARKET = pl.col("market_id").is_null()


class HoldingsUnknown(CannotKnow):
    """The folder does not know what was held before the window, so it can give no P&L but that of new trades."""


def opening_for(plan: Plan) -> tuple[Opening | None, Lack | None]:
    """Return the opening positions that the plan needs, if any, and what the folder lacks even with those."""
    folder, opening = plan.folder, plan.folder.coverage.opening
    lack = missing_history(folder, plan.flows, plan.window, plan.markets)
    if lack is None or opening is None or plan.flows is not WALLET_FLOWS:
        return None, lack
    start = opening.until if plan.question.start is None else plan.window.start
    if not opening.until <= start < plan.window.end:
        return None, lack
    return opening, missing_history(folder, plan.flows, Span(start, plan.window.end), plan.markets, opening)


def notes_on_opening(plan: Plan) -> Iterator[Note]:
    """Yield a note if markets have turned up that the plan's opening positions were summed without."""
    opening = plan.opening_positions
    if opening is None or opening.unlisted is None:
        return
    cure = f"Delete lake/opening_positions, and {plan.folder.lake.command('sync --opening')} sums them again."
    if markets := _looked_up_markets_open_at(plan, opening.until).difference(opening.unlisted):
        text = (
            f"The opening positions lack {plural(len(markets), 'market')} that Gamma lists nowhere and that turned up "
            f"later, such as {min(markets)}. Shares that wallets owned there before are not counted."
        )
        yield Note("unlisted markets", text, cure, rows=len(markets))
    if plan.markets is None and (tokens := _traded_tokens_of_no_market(plan).difference(opening.unlisted)):
        text = (
            f"Polymarket lists no market for {plural(len(tokens), 'token')} that turned up after the opening positions "
            "were made. If wallets owned any of those before the folder's start, that is not counted."
        )
        yield Note("unlisted tokens", text, cure, rows=len(tokens))


def _looked_up_markets_open_at(plan: Plan, second: int) -> set[str]:
    """Return the ids of the plan's markets that were open at this second, and that only a lookup has found."""
    was_open = created_before(second) & ~paid_out_before(second)
    buckets = [bucket for bucket in plan.folder.coverage.parts(MARKETS) if bucket.notes["looked_up"][0]]
    table = MarketTable(plan.folder.lake)
    found = table.gather(buckets, lambda rows: rows.filter("looked_up", was_open).select("market_id"))
    markets = {market for rows in found for market in rows["market_id"]}
    return markets if plan.markets is None else markets.intersection(plan.markets["market_id"])


def _traded_tokens_of_no_market(plan: Plan) -> set[str]:
    """Return the tokens with no known market that traded since the opening positions, apart from combos."""
    closes = Slice(DAILY_CLOSE, plan.history)
    found = plan.folder.scan.files.gather(closes, lambda rows: rows.filter(_HAS_NO_MARKET).select("token_id"))
    tokens = pl.concat([DAILY_CLOSE.empty().select("token_id"), *found]).to_series().unique()
    return set(tokens) - set(combos_among(tokens))


def note_on_period(plan: Plan) -> Note:
    """Return the note for a P&L that was asked for with no start, and that begins at the opening positions."""
    text = f"This is the P&L since {time_in_words(plan.window.start)} UTC, when the folder begins, and not of all time."
    return Note("earlier life", text, plan.folder.coverage.sync_for(None))


def refusal_of_pnl(plan: Plan, asked_basis: str | None, lack: Lack) -> HoldingsUnknown:
    """Return the error for a P&L whose earlier holdings are not known, with each way out that fits the question."""
    coverage, question = plan.folder.coverage, plan.question
    instead = f'`--basis {NEW_TRADES}` (in Python, `basis="{NEW_TRADES}"`) gives {BASES[NEW_TRADES].meaning}.'
    can_have_opening = not (coverage.manifest.focus or coverage.manifest.made_up)
    # The fills of a few markets are fetched sooner than those of all that were open.
    is_about_few_markets = question.market is not None or question.event is not None
    if can_have_opening and lack.is_before_start and asked_basis != LEDGER and not is_about_few_markets:
        lack = replace(lack, cure=how_to_get_opening(coverage.lake))
    if can_have_opening and plan.wallets and len(plan.wallets) == 1:
        quickest = f"`poly-pipeline sync --wallet {plan.wallets[0]} -d ANOTHER_FOLDER` fetches this wallet in minutes."
        lack = replace(lack, cure=f"{quickest} {lack.cure}")
    cause = f"P&L depends on the shares that wallets already owned, and this folder cannot know those: {lack.cause}."
    return HoldingsUnknown(f"{cause} {lack.cure} {instead}")
