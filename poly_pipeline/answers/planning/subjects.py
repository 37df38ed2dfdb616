"""What an answer is about: its markets, its wallets and its time."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from poly_pipeline.answers.planning.completeness import LIFE, note_earlier_life, require_window
from poly_pipeline.answers.planning.lookup import event_markets, exact_markets, unknown_market, wallet_address
from poly_pipeline.answers.scanning.scan import Reading, Where
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import ALL_TIME, HOUR, Moment, Span, parse_time, show_spans, show_time
from poly_pipeline.model.market_parsing import LABEL_INPUTS, token_labels
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import Table
from poly_pipeline.store.lookups.market_table import MarketTable

Names = str | int | Iterable[str | int] | None

_KEPT = [*LABEL_INPUTS, *LIFE, "event_id", "event_slug", "parent_event_id", "neg_risk", "neg_risk_id"]


@dataclass(frozen=True)
class Question:
    """As it was asked. None means all."""

    market: Names = None
    wallet: Names = None
    start: Moment | None = None
    end: Moment | None = None
    event: Names = None
    tag: Names = None
    series: Names = None
    basis: str | None = None  # of P&L; None for the folder's default


@dataclass(frozen=True)
class Choice:
    markets: pl.DataFrame | None = None
    wallets: list[str] | None = None
    window: Span = ALL_TIME

    def where(self, table: Table) -> Where:
        columns, where = table.schema, Where()
        if self.wallets is not None and (owner := next((n for n in ("maker", "wallet") if n in columns), None)):
            where[owner] = self.wallets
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


def choose(reading: Reading, question: Question, table: Table) -> Choice:
    """For an answer from this table, up to its moment. With no start it is of what the folder holds."""
    start, end = (parse_time(moment) if moment is not None else None for moment in (question.start, question.end))
    window = Span(start or 0, ALL_TIME.end if end is None else end)
    if not window.seconds:
        raise PipelineError("`start` must be before `end`: the start is included, the end is not.")
    reading.depend_on(table, window)
    asked = subjects(reading, question)
    choice = Choice(asked.markets, asked.wallets, reading.until_moment(window))
    holding = reading.coverage.folder_time
    if not choice.window.seconds or window.end <= holding[0].start:
        known = f"It is read as of {show_time(reading.moment)} UTC." if reading.moment == reading.as_of else ""
        cure = known or reading.coverage.sync_for(start)
        raise CannotKnow(f"That window is outside the ranges held: {show_spans(holding)}. {cure}")
    if start is not None:
        require_window(reading, table, choice.window, choice.markets)
    else:
        note_earlier_life(reading, table, choice.markets)
    if end is not None and reading.moment + HOUR < end and reading.moment != reading.as_of and not _has_ended(reading):
        text = f"The folder ends at {show_time(reading.moment)} UTC, and so does this answer."
        reading.note(Note("ends early", text, reading.coverage.sync_for(end)))
    return choice


def subjects(reading: Reading, question: Question) -> Choice:
    """Its markets and wallets, for all time. A folder of some wallets answers for those, unless others are named."""
    focus = reading.coverage.manifest.focus
    wallets = None if question.wallet is None else [wallet_address(name, focus) for name in listed(question.wallet)]
    choice = Choice(chosen_markets(reading, question), (list(focus.wallets) or None) if wallets is None else wallets)
    keeps, add = f"This folder keeps only {focus}.", reading.lake.command
    if focus.wallets and (others := [each for each in wallets or () if each not in focus.wallets]):
        raise CannotKnow(f"{keeps} {add(f'sync --wallet {others[0]}')} adds that one.")
    named = () if choice.markets is None or not focus.markets else choice.markets["market_id"]
    if others := sorted(set(named) - {each.market_id for each in focus.markets}):
        raise CannotKnow(f"{keeps} {add(f'sync --market {others[0]}')} adds that one.")
    if focus.markets and choice.markets is None:  # a wallet's figures would be taken for all of its own
        reading.note(
            Note("focus", f"This is only of {focus}, which is all that the folder keeps.", is_warning=bool(wallets))
        )
    return choice


def chosen_markets(reading: Reading, question: Question) -> pl.DataFrame | None:
    """Those that `market`, `event`, `tag` and `series` all name."""
    found = []
    for names, find in ((question.market, exact_markets), (question.event, event_markets)):
        if names is not None:
            each = {name: find(reading, name) for name in listed(names)}
            if unknown := [name for name, markets in each.items() if markets.is_empty()]:
                raise unknown_market(reading, unknown[0], "market" if find is exact_markets else "event")
            markets = pl.concat([MARKETS.empty(), *each.values()]).select(_KEPT)
            found.append(markets.unique("market_id", maintain_order=True))
    if question.event is not None and question.market is None:
        require_whole_events(reading, found[-1])
    if question.tag is not None:
        tags = _slugs(listed(question.tag))
        is_tagged = pl.col("tags").list.eval(_slug(pl.element()).is_in(tags)).list.any()
        found.append(_having(reading, is_tagged | _slug(pl.col("category")).is_in(tags), "tag", question.tag))
    if question.series is not None:
        found.append(
            _having(reading, _slug(pl.col("series")).is_in(_slugs(listed(question.series))), "series", question.series)
        )
    for others in found[1:]:
        found[0] = found[0].join(others, on="market_id", how="semi", maintain_order="left")
    return found[0] if found else None


def require_whole_events(reading: Reading, markets: pl.DataFrame) -> None:
    """A folder of single markets cannot tell which others their events have."""
    focus = reading.coverage.manifest.focus
    if focus.markets:
        kept = reading.rows(MARKETS, where={"event_slug": focus.events}, columns=["event_id"])["event_id"].implode()
        is_kept = pl.any_horizontal(pl.col("event_id", "parent_event_id").is_in(kept)).fill_null(False)
        if (partial := markets.filter(~is_kept)).height:
            name = partial["event_slug"][0] or partial["event_id"][0]
            cure = f" {reading.lake.command(f'sync --event {shlex.quote(name)}')} fetches them all." if name else ""
            raise CannotKnow(f"This folder keeps only {focus}, so it may lack markets of that event.{cure}")


def listed(names: Names) -> list[str]:
    return [str(names)] if isinstance(names, str) or not isinstance(names, Iterable) else [str(name) for name in names]


def _has_ended(reading: Reading) -> bool:
    """Whether the folder ends because all its markets have."""
    markets = reading.coverage.manifest.focus.markets
    return bool(markets) and all(market.life.end <= reading.moment for market in markets)


def _slug(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", "-")


def _slugs(names: list[str]) -> list[str]:
    return pl.select(_slug(pl.lit(pl.Series(names, dtype=pl.String)))).to_series().to_list()


def _having(reading: Reading, condition: pl.Expr, kind: str, names: Names) -> pl.DataFrame:
    reading.depend_on(MARKETS)
    found = MarketTable(reading.lake).gather(
        reading.coverage.parts(MARKETS), lambda rows: rows.filter(condition).select(_KEPT)
    )
    if (markets := pl.concat([MARKETS.empty().select(_KEPT), *found])).is_empty():
        column, called = ("unnest(tags)", "tag or category") if kind == "tag" else (kind, kind)
        listing = reading.lake.command(
            f'sql "SELECT {column} AS {kind}, count(*) FROM markets GROUP BY 1 ORDER BY 2 DESC"'
        )
        raise PipelineError(
            f"No market here has the {called} {', '.join(map(repr, listed(names)))}. This lists them: {listing}."
        )
    return markets
