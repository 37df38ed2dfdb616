"""Turning the wallets, events and markets that the settings name into the focus that a folder remembers."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import starmap

import polars as pl

from poly_pipeline.answers.folder import Folder, read_folder
from poly_pipeline.answers.planning.lookup import event_markets, exact_markets
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import ALL_TIME, DAY, Span, midnight
from poly_pipeline.markets import name_search, naming
from poly_pipeline.markets.lookups import LOOKUP_SIZE, look_up
from poly_pipeline.markets.walks import locked_market_table
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.focus import MOST_WALLETS, Focus, FocusMarket
from poly_pipeline.model.market_parsing import token_labels
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.pipeline.imports.adoption import awaits_adoption
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.manifest import Manifest

log = logging.getLogger(__name__)

# Gamma's times are those of its own records. A market's first and last rows on the chain only lie near them, so its
# life is given a margin at each end.
_DAYS_BEFORE_CREATION = 1
_DAYS_AFTER_CLOSE = 3


def settle_focus(run: Run, elsewhere: Lake | None = None) -> None:
    """Add what the settings name to the folder's focus. Markets are looked for in `elsewhere` before Gamma is asked."""
    added, markets = asked_focus(run, elsewhere)
    if added:
        _widen(run, added, markets)
        log.info("The folder keeps only %s.", run.focus)
        if added.wallets and run.reads_subgraph:
            log.warning("A subgraph gives a wallet's V1 fills alone, so its balances and P&L will not be exact.")


def refresh_focus(run: Run) -> int:
    """Ask Gamma again about the focus's events and markets, and return how many markets are new or changed.

    An event can gain markets, and a market can gain tokens or close.
    """
    focus = run.focus
    found = pl.concat([MARKETS.empty(), *(name_search.find_event(run.gamma, slug) for slug in focus.events)])
    ids = sorted({each.market_id for each in focus.markets} - set(found["market_id"]))
    others = (look_up(run.gamma, "id", ids[first : first + LOOKUP_SIZE]) for first in range(0, len(ids), LOOKUP_SIZE))
    found = pl.concat([found, *others]).unique("market_id", maintain_order=True)
    return _widen(run, Focus(markets=_members(found)), found)


def asked_focus(run: Run, elsewhere: Lake | None = None) -> tuple[Focus, pl.DataFrame]:
    """Return the focus that the settings would add to the folder's, and the rows of its new markets.

    The focus is empty if the folder already has all that the settings name. Nothing is stored.
    """
    settings = run.settings
    focus = run.focus
    if not settings.names_a_focus:
        return Focus(), MARKETS.empty()
    _refuse_invalid_focus(run)
    # A name that was resolved once is remembered, so that Gamma is not asked for it on every run.
    names = dict(focus.names)
    wallets: list[str] = []
    for text in settings.focus_wallets:
        address = naming.address_in(text)
        if not address:
            profile = naming.profile_in(text) or ""
            address = names.get(profile) or name_search.find_wallet(run.gamma, profile)
            names[profile] = address
        wallets.append(address)
    events: list[str] = []
    found = [MARKETS.empty()]
    for kind, texts in (("event", settings.focus_events), ("market", settings.focus_markets)):
        for text in texts:
            asked = f"{kind} {text.lower()}"
            if asked in names:
                continue
            markets = _markets_of(run, kind, text, elsewhere)
            found.append(markets)
            id_column = "event_slug" if kind == "event" else "market_id"
            names[asked] = markets[id_column][0] or naming.event_in(text)
            if kind == "event":
                events.append(names[asked])
    markets = pl.concat(found).unique("market_id", maintain_order=True)
    added = Focus(tuple(wallets), _members(markets), tuple(events), tuple(names.items()))
    if focus.widened(added) == focus:
        return Focus(), markets
    return added, markets


def with_focus(run: Run, added: Focus, manifest: Manifest) -> Manifest:
    """Return the manifest with `added` joined to its focus."""
    if not manifest.focus:
        # An earlier run that stored no rows may have left a start and windows. Those were meant for all markets.
        keeps_ledger = bool(added.wallets) if run.settings.ledger is None else run.settings.ledger
        manifest = replace(manifest, start=None, csv_start=None, windows=(), ledger=keeps_ledger)
    return replace(manifest, focus=manifest.focus.widened(added))


def _widen(run: Run, added: Focus, markets: pl.DataFrame) -> int:
    """Store the markets, add `added` to the folder's focus, and return how many markets are new or changed."""
    changed = 0
    if markets.height:
        with locked_market_table(run.lake) as table:
            changed = table.upsert(markets, "listed")
    run.lake.change_manifest(lambda manifest: with_focus(run, added, manifest))
    return changed


def _refuse_invalid_focus(run: Run) -> None:
    """Raise if the folder cannot take the focus that the settings name.

    A focus cannot mix wallets with markets, have too many wallets, or narrow a folder that holds everything.
    """
    settings = run.settings
    focus = run.focus
    asks_for_markets = settings.focus_events or settings.focus_markets
    if (settings.focus_wallets or focus.wallets) and (asks_for_markets or focus.markets):
        kept = f", and this one keeps {focus}" if focus else ""
        raise PipelineError(
            f"A folder keeps either wallets, or events and markets{kept}. Give each kind a folder of its own, with -d."
        )
    named = {naming.address_in(text) or naming.profile_in(text): text for text in settings.focus_wallets}
    if None in named:
        raise naming.not_a_wallet_error(named[None])
    known_addresses = dict(focus.names)
    asked_wallets = {known_addresses.get(str(name), name) for name in named}
    count = len(asked_wallets.union(focus.wallets))
    if count > MOST_WALLETS:
        raise PipelineError(
            f"That makes {count:,} wallets, and a folder can keep {MOST_WALLETS}. Use several folders, or fetch "
            "everything with no --wallet."
        )
    parts = run.coverage().parts(ORDER_FILLED)
    if not focus and (any(not part.focus for part in parts) or (awaits_adoption(run.lake) and not parts)):
        raise PipelineError(
            f"{run.lake.root} keeps all markets and wallets, so it cannot be limited to some. Just query it, as with "
            "`poly-pipeline wallet` or `poly-pipeline event`, or name another folder with -d."
        )


def _markets_of(run: Run, kind: str, text: str, elsewhere: Lake | None) -> pl.DataFrame:
    """Return the markets of the event or market that `text` names, from `elsewhere` or else from Gamma."""
    in_a_folder: Callable[[Folder, str], pl.DataFrame] = event_markets if kind == "event" else exact_markets
    at_gamma: Callable[[Gamma, str], pl.DataFrame] = (
        name_search.find_event if kind == "event" else name_search.find_market
    )
    found = read_folder(elsewhere, lambda folder: in_a_folder(folder, text)) if elsewhere else MARKETS.empty()
    if found.is_empty():
        found = at_gamma(run.gamma, text)
    if found.is_empty():
        raise PipelineError(f"Polymarket knows no {kind} {text!r}. Give its URL on polymarket.com, its slug or its id.")
    return found


def _members(markets: pl.DataFrame) -> tuple[FocusMarket, ...]:
    """Return the markets as members of a focus, each with its life and the keys by which rows name it.

    A market lives until it closes, resolved or not. A placeholder with no tokens has yet to begin, so its life is
    empty.
    """
    tokens = dict(token_labels(markets).group_by("market_id").agg("token_id").rows())

    def member(market_id: str, created: int | None, closed: int | None, *names: str | None) -> FocusMarket:
        start = 0 if created is None else max(0, midnight(created) - _DAYS_BEFORE_CREATION * DAY)
        end = ALL_TIME.end if closed is None else midnight(closed) + _DAYS_AFTER_CLOSE * DAY
        if market_id not in tokens:
            life = Span(start, start)
        elif start < end:
            life = Span(start, end)
        else:
            life = ALL_TIME
        keys = set(tokens.get(market_id, ()))
        keys.update(name for name in names if name)
        return FocusMarket(market_id, life, tuple(sorted(keys)))

    # Closing changes a market's record, so it happened no later than the last change.
    times = pl.col("created_at"), pl.when("closed").then(pl.coalesce("closed_at", "updated_at"))
    described = markets.select("market_id", *(each.dt.epoch("s") for each in times), "condition_id", "neg_risk_id")
    return tuple(starmap(member, described.rows()))
