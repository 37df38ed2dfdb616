"""What an answer is about: its markets, its wallets and its time."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.markets.parsing import LABEL_INPUTS, token_labels
from poly_pipeline.markets.schema import MARKETS
from poly_pipeline.markets.store import MarketTable
from poly_pipeline.query.lookup import event_markets, exact_markets, unknown_market, wallet_address
from poly_pipeline.query.reading import Reading, Where
from poly_pipeline.schema import Table
from poly_pipeline.spans import (
    ALL_TIME,
    DAY,
    HOUR,
    Moment,
    Span,
    midnight,
    parse_duration,
    parse_time,
    show_time,
    to_datetime,
)

Names = str | int | Iterable[str | int] | None

_KEPT = [*LABEL_INPUTS, "created_at"]


@dataclass(frozen=True)
class Question:
    """As it was asked. None means all."""

    market: Names = None
    wallet: Names = None
    start: Moment | None = None
    end: Moment | None = None
    event: Names = None
    tag: Names = None


@dataclass(frozen=True)
class Choice:
    markets: pl.DataFrame | None = None
    wallets: list[str] | None = None
    window: Span = ALL_TIME

    def where(self, table: Table) -> Where:
        columns = table.schema
        where: Where = {} if self.wallets is None else {"maker" if "maker" in columns else "wallet": self.wallets}
        if self.markets is None:
            return where
        if "market_id" in columns:
            return where | {"market_id": self.markets["market_id"]}
        naming = tuple(
            name for name in ("token_id", "condition_id", "maker_asset_id", "taker_asset_id") if name in columns
        )
        return where | {
            naming: pl.concat([token_labels(self.markets)["token_id"], self.markets["condition_id"].drop_nulls()])
        }


def choose(reading: Reading, question: Question, *, by_day: bool = False) -> Choice:
    """With `by_day`, the window must be whole UTC days."""
    window = Span(_time(question.start, 0, by_day), _time(question.end, ALL_TIME.end, by_day))
    if not window.seconds:
        raise PipelineError("`start` must be before `end`: the start is included, the end is not.")
    focus = reading.coverage.manifest.focus
    wallets = None if question.wallet is None else [wallet_address(name, focus) for name in listed(question.wallet)]
    if wallets is None and by_day and focus.wallets:  # of their counterparties it has only a few rows
        wallets = list(focus.wallets)
    choice = Choice(chosen_markets(reading, question), wallets, window)
    _keep_to_the_focus(reading, choice, question)
    if choice.markets is not None and question.start is None:
        note_earlier_life(reading, choice.markets)
    return choice


def chosen_markets(reading: Reading, question: Question) -> pl.DataFrame | None:
    """Those that `market`, `event` and `tag` all name."""
    found = []
    for names, find in ((question.market, exact_markets), (question.event, event_markets)):
        if names is not None:
            each = {name: find(reading, name) for name in listed(names)}
            if unknown := [name for name, markets in each.items() if markets.is_empty()]:
                raise unknown_market(reading, unknown[0], "market" if find is exact_markets else "event")
            found.append(
                pl.concat([MARKETS.empty(), *each.values()]).select(_KEPT).unique("market_id", maintain_order=True)
            )
    if question.tag is not None:
        found.append(_tagged(reading, listed(question.tag)))
    for others in found[1:]:
        found[0] = found[0].join(others, on="market_id", how="semi", maintain_order="left")
    return found[0] if found else None


def listed(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str) or not isinstance(names, Iterable) else [str(name) for name in names]


def note_earlier_life(reading: Reading, markets: pl.DataFrame) -> None:
    if holding := reading.coverage.folder_time:
        # A market is listed a while before its first trade.
        older = markets.filter(pl.col("created_at") < to_datetime(max(0, holding[0].start - HOUR))).sort("created_at")
        if older.height and reading.coverage.has_earlier_trades:
            market_id, created = older.select("market_id", "created_at").row(0)
            others = f", and {older.height - 1:,} more also before it" * (older.height > 1)
            cure = reading.lake.command(f"sync --start {created:%Y-%m-%d}")
            reading.note(
                f"These figures are partial: the folder begins at {show_time(holding[0].start)} UTC, and market "
                f"{market_id} was created on {created:%Y-%m-%d}{others}. {cure} fetches the rest."
            )


def _time(moment: Moment | None, default: int, by_day: bool) -> int:
    second = default if moment is None else parse_time(moment)
    if by_day and second % DAY and parse_duration(str(moment)) is None:
        raise PipelineError("That is kept by UTC day: give `start` and `end` as dates, with no time of day.")
    return midnight(second) if by_day else second


def _tagged(reading: Reading, tags: list[str]) -> pl.DataFrame:
    def slug(text: pl.Expr) -> pl.Expr:
        return text.str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", "-")

    reading.note(*reading.coverage.caveats(MARKETS))
    wanted = pl.select(slug(pl.lit(pl.Series(tags)))).to_series().implode()
    is_tagged = pl.col("tags").list.eval(slug(pl.element()).is_in(wanted)).list.any() | slug(pl.col("category")).is_in(
        wanted
    )
    found = MarketTable(reading.lake).gather(
        reading.coverage.parts(MARKETS), lambda rows: rows.filter(is_tagged).select(_KEPT)
    )
    if (markets := pl.concat([MARKETS.empty().select(_KEPT), *found])).is_empty():
        listing = 'sql "SELECT unnest(tags) AS tag, count(*) FROM markets GROUP BY 1 ORDER BY 2 DESC"'
        raise PipelineError(
            f"No market here has the tag or category {tags[0]!r}. This lists them: {reading.lake.command(listing)}."
        )
    return markets


def _keep_to_the_focus(reading: Reading, choice: Choice, question: Question) -> None:
    if not (focus := reading.coverage.manifest.focus):
        return
    keeps = f"This folder keeps only {focus}"
    if focus.wallets and (others := [each for each in choice.wallets or () if each not in focus.wallets]):
        raise PipelineError(f"{keeps}. {reading.lake.command(f'sync --wallet {others[0]}')} adds that one.")
    if focus.wallets and question.wallet is None:
        beside = ", and those of the matches that they took part in" * (choice.wallets is None)
        reading.note(f"{keeps}, so these are only their rows{beside}.")
    if focus.markets and choice.markets is not None and question.tag is None:
        if others := sorted(set(choice.markets["market_id"]) - {each.market_id for each in focus.markets}):
            raise PipelineError(f"{keeps}. {reading.lake.command(f'sync --market {others[0]}')} adds that one.")
    elif focus.markets:
        reading.note(f"{keeps}, so these figures are of those markets alone.")
