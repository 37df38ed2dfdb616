"""Finding the markets and the wallets that a question is about, and refusing those outside the folder's focus."""

import shlex
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.lookup import event_markets, exact_markets, unknown_market, wallet_address
from poly_pipeline.answers.question import Names, Question, as_list
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import Span
from poly_pipeline.model.focus import Focus
from poly_pipeline.model.market_parsing import LABEL_INPUTS
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.lookups.market_table import MarketTable

# The columns of a market that a plan keeps.
PLANNED_COLUMNS = [
    *LABEL_INPUTS,
    *("created_at", "closed_at", "resolved"),
    *("event_id", "event_slug", "parent_event_id", "neg_risk", "neg_risk_id"),
]


class Subjects(NamedTuple):
    """The markets and the wallets of a question. None means all."""

    markets: pl.DataFrame | None
    wallets: list[str] | None
    notes: tuple[Note, ...] = ()


def find_subjects(folder: Folder, question: Question) -> Subjects:
    """Return what the question names. A folder of some wallets answers for those where no wallet is named."""
    focus = folder.focus
    named_wallets = (
        [] if question.wallet is None else [wallet_address(each, folder) for each in as_list(question.wallet)]
    )
    markets = find_markets(folder, question)
    _require_in_focus(folder, named_wallets, markets)
    wallets = named_wallets if question.wallet is not None else list(focus.wallets) or None
    if not focus.markets or question.market is not None or question.event is not None:
        return Subjects(markets, wallets)
    # Warn when a wallet, a tag or a series is named, since these figures would be taken for all of its own.
    text = f"This is partial: it counts only {focus}, since the folder keeps nothing else."
    return Subjects(markets, wallets, (Note("focus", text, is_warning=bool(named_wallets) or markets is not None),))


def find_markets(folder: Folder, question: Question) -> pl.DataFrame | None:
    """Return the markets that match each of the question's `market`, `event`, `tag` and `series`, or None for all."""
    matches = []
    if question.market is not None:
        matches.append(_markets_named(folder, as_list(question.market)))
    if question.event is not None:
        matches.append(_look_up_each(folder, as_list(question.event), event_markets, "event"))
        if question.market is None:
            require_whole_events(folder, matches[-1])
    if question.tag is not None:
        tags = _slugs(question.tag)
        has_tag = pl.col("tags").list.eval(_slug(pl.element()).is_in(tags)).list.any()
        matches.append(_markets_having(folder, has_tag | _slug(pl.col("category")).is_in(tags), "tag", question.tag))
    if question.series is not None:
        is_in_series = _slug(pl.col("series")).is_in(_slugs(question.series))
        matches.append(_markets_having(folder, is_in_series, "series", question.series))
    if not matches:
        return None
    markets = matches[0]
    for others in matches[1:]:
        markets = markets.join(others, on="market_id", how="semi", maintain_order="left")
    return markets


def require_whole_events(folder: Folder, markets: pl.DataFrame) -> None:
    """Raise CannotKnow if the folder may lack other markets of these markets' events.

    A folder that was synced by single markets cannot tell which others their events have.
    """
    focus = folder.focus
    if not focus.markets:
        return
    kept_events = folder.markets_where({"event_slug": focus.events}, ["event_id"])["event_id"].implode()
    is_kept = pl.any_horizontal(pl.col("event_id", "parent_event_id").is_in(kept_events)).fill_null(False)
    partial = markets.filter(~is_kept)
    if partial.is_empty():
        return
    message = f"This folder keeps only {focus}, so it may lack markets of that event."
    if event := partial["event_slug"][0] or partial["event_id"][0]:
        message += f" {folder.lake.command(f'sync --event {shlex.quote(event)}')} fetches them all."
    raise CannotKnow(message)


def lives_in_focus(focus: Focus, markets: pl.DataFrame | None) -> list[Span]:
    """Return the time that a folder of markets keeps for each of these markets. Other folders give an empty list."""
    ids = None if markets is None else set(markets["market_id"])
    return [each.life for each in focus.markets if each.life.seconds and (ids is None or each.market_id in ids)]


def _require_in_focus(folder: Folder, wallets: list[str], markets: pl.DataFrame | None) -> None:
    focus, missing = folder.focus, []
    if focus.wallets:
        missing = [f"--wallet {wallet}" for wallet in wallets if wallet not in focus.wallets]
    elif focus.markets and markets is not None:
        kept = {market.market_id for market in focus.markets}
        missing = [f"--market {market_id}" for market_id in sorted(set(markets["market_id"]) - kept)]
    if missing:
        raise CannotKnow(f"This folder keeps only {focus}. {folder.lake.command(f'sync {missing[0]}')} adds that one.")


def _markets_named(folder: Folder, names: list[str]) -> pl.DataFrame:
    """Return the markets with these names, in their order. A list of plain ids is looked up all at once."""
    if len(names) > 1 and all(name.isdigit() for name in names):
        ids = pl.DataFrame({"market_id": list(dict.fromkeys(names))})
        found = ids.join(folder.markets_by_id(names, PLANNED_COLUMNS), on="market_id", maintain_order="left")
        if found.height == ids.height:
            return found.select(PLANNED_COLUMNS)
    return _look_up_each(folder, names, exact_markets, "market")


def _look_up_each(
    folder: Folder, names: list[str], look_up: Callable[[Folder, str], pl.DataFrame], kind: str
) -> pl.DataFrame:
    found = [MARKETS.empty()]
    for name in names:
        found.append(look_up(folder, name))
        if found[-1].is_empty():
            raise unknown_market(folder, name, kind, tried_words=False)
    return pl.concat(found).select(PLANNED_COLUMNS).unique("market_id", maintain_order=True)


def _markets_having(folder: Folder, condition: pl.Expr, kind: str, names: Names) -> pl.DataFrame:
    """Return the markets with a tag or a series. Raise PipelineError, with a query that lists those, if none has."""
    folder.coverage.require_sound(MARKETS)
    found = MarketTable(folder.lake).gather(
        folder.coverage.parts(MARKETS), lambda rows: rows.filter(condition).select(PLANNED_COLUMNS)
    )
    markets = pl.concat([MARKETS.empty().select(PLANNED_COLUMNS), *found])
    if markets.height:
        return markets
    column, title = ("unnest(tags)", "tag or category") if kind == "tag" else (kind, kind)
    listing = folder.lake.command(f'sql "SELECT {column} AS {kind}, count(*) FROM markets GROUP BY 1 ORDER BY 2 DESC"')
    asked = ", ".join(map(repr, as_list(names)))
    raise PipelineError(f"No market here has the {title} {asked}. This lists them: {listing}.")


def _slug(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", "-")


def _slugs(names: Names) -> list[str]:
    return pl.select(_slug(pl.lit(pl.Series(as_list(names), dtype=pl.String)))).to_series().to_list()
