"""From the settings' wallets, events and markets to the focus that a folder remembers."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import starmap

import polars as pl

from poly_pipeline.answers.planning.lookup import event_markets, exact_markets
from poly_pipeline.answers.scanning.scan import Reading, read
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import ALL_TIME, DAY, Span, midnight
from poly_pipeline.markets import name_search, naming
from poly_pipeline.markets.lookups import LOOKUP_SIZE, look_up
from poly_pipeline.markets.walks import asking_gamma
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.focus import MOST_WALLETS, Focus, FocusMarket
from poly_pipeline.model.market_parsing import token_labels
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.pipeline.imports.adoption import awaits_adoption
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.manifest import Manifest

log = logging.getLogger(__name__)

# Gamma's times are those of its own records. The chain's first and last rows of a market lie near them.
_DAYS_BEFORE_CREATION, _DAYS_AFTER_CLOSE = 1, 3


def settle_focus(run: Run, elsewhere: Lake | None = None) -> None:
    """Add what the settings name to the folder's focus. Markets are looked for in `elsewhere` before Gamma is asked."""
    added, markets = asked_focus(run, elsewhere)
    if added:
        _widen(run, added, markets)
        log.info("The folder keeps only %s.", run.focus)
        if added.wallets and run.reads_subgraph:
            log.warning("A subgraph gives a wallet's V1 fills alone, so its balances and P&L will not be exact.")


def refresh_focus(run: Run) -> int:
    """An event can gain markets, and a market can gain tokens or end. Returns how many are new or changed."""
    focus = run.focus
    found = pl.concat([MARKETS.empty(), *(name_search.find_event(run.gamma, slug) for slug in focus.events)])
    ids = sorted({each.market_id for each in focus.markets} - set(found["market_id"]))
    others = (look_up(run.gamma, "id", ids[first : first + LOOKUP_SIZE]) for first in range(0, len(ids), LOOKUP_SIZE))
    found = pl.concat([found, *others]).unique("market_id", maintain_order=True)
    return _widen(run, Focus(markets=_members(found)), found)


def asked_focus(run: Run, elsewhere: Lake | None = None) -> tuple[Focus, pl.DataFrame]:
    """What the settings name and the folder does not yet know, with its markets. Stores nothing."""
    settings, focus = run.settings, run.focus
    if not settings.names_a_focus:
        return Focus(), MARKETS.empty()
    _refuse_what_cannot_be(run)
    names, wallets, events, found = dict(focus.names), list[str](), list[str](), [MARKETS.empty()]
    for text in settings.focus_wallets:
        if not (address := naming.address_in(text)):
            profile = naming.profile_in(text) or ""
            address = names[profile] = names.get(profile) or name_search.find_wallet(run.gamma, profile)
        wallets.append(address)
    for kind, texts in (("event", settings.focus_events), ("market", settings.focus_markets)):
        for text in texts:
            if (asked := f"{kind} {text.lower()}") not in names:
                found.append(markets := _markets_of(run, kind, text, elsewhere))
                names[asked] = markets["event_slug" if kind == "event" else "market_id"][0] or naming.event_in(text)
                if kind == "event":
                    events.append(names[asked])
    markets = pl.concat(found).unique("market_id", maintain_order=True)
    added = Focus(tuple(wallets), _members(markets), tuple(events), tuple(names.items()))
    return (Focus() if focus.widened(added) == focus else added), markets


def with_focus(run: Run, added: Focus, manifest: Manifest) -> Manifest:
    if not manifest.focus:  # what a run that stored nothing left behind was meant for all markets
        keeps_ledger = bool(added.wallets) if run.settings.ledger is None else run.settings.ledger
        manifest = replace(manifest, start=None, csv_start=None, windows=(), ledger=keeps_ledger)
    return replace(manifest, focus=manifest.focus.widened(added))


def _widen(run: Run, added: Focus, markets: pl.DataFrame) -> int:
    changed = 0
    if markets.height:
        with asking_gamma(run.lake) as table:
            changed = table.upsert(markets, "listed")
    run.lake.change_manifest(lambda manifest: with_focus(run, added, manifest))
    return changed


def _refuse_what_cannot_be(run: Run) -> None:
    settings, focus = run.settings, run.focus
    asks_for_markets = settings.focus_events or settings.focus_markets
    if (settings.focus_wallets or focus.wallets) and (asks_for_markets or focus.markets):
        kept = f", and this one keeps {focus}" if focus else ""
        raise PipelineError(
            f"A folder's focus is wallets, or else events and markets{kept}. "
            "Give each kind a folder of its own, with -d."
        )
    named = {naming.address_in(text) or naming.profile_in(text): text for text in settings.focus_wallets}
    if None in named:
        raise naming.no_wallet(named[None])
    if (count := len({*(dict(focus.names).get(str(name), name) for name in named), *focus.wallets})) > MOST_WALLETS:
        raise PipelineError(
            f"That makes {count:,} wallets, and a folder can keep {MOST_WALLETS}. Use several folders, or fetch "
            "everything with no --wallet."
        )
    parts = run.coverage().parts(ORDER_FILLED)
    if not focus and (any(not part.focus for part in parts) or (awaits_adoption(run.lake) and not parts)):
        raise PipelineError(
            f"{run.lake.root} holds all markets and wallets, so it takes no focus. Just query it, as with "
            "`poly-pipeline wallet` or `poly-pipeline event`, or name another folder with -d."
        )


def _markets_of(run: Run, kind: str, text: str, elsewhere: Lake | None) -> pl.DataFrame:
    in_a_folder: Callable[[Reading, str], pl.DataFrame] = event_markets if kind == "event" else exact_markets
    at_gamma: Callable[[Gamma, str], pl.DataFrame] = (
        name_search.find_event if kind == "event" else name_search.find_market
    )
    found = read(elsewhere, lambda reading: in_a_folder(reading, text))[0] if elsewhere else MARKETS.empty()
    if found.is_empty() and (found := at_gamma(run.gamma, text)).is_empty():
        raise PipelineError(f"Gamma knows no {kind} {text!r}. Give its URL on polymarket.com, its slug or its id.")
    return found


def _members(markets: pl.DataFrame) -> tuple[FocusMarket, ...]:
    """A market lives until it closes, resolved or not. A placeholder with no tokens has yet to begin."""
    tokens = dict(token_labels(markets).group_by("market_id").agg("token_id").rows())

    def member(market_id: str, created: int | None, closed: int | None, *names: str | None) -> FocusMarket:
        start = 0 if created is None else max(0, midnight(created) - _DAYS_BEFORE_CREATION * DAY)
        end = ALL_TIME.end if closed is None else midnight(closed) + _DAYS_AFTER_CLOSE * DAY
        life = Span(start, start) if market_id not in tokens else Span(start, end) if start < end else ALL_TIME
        return FocusMarket(market_id, life, tuple(sorted({*tokens.get(market_id, ()), *filter(None, names)})))

    # Closing changes a market's record, so it happened no later than the last change.
    times = pl.col("created_at"), pl.when("closed").then(pl.coalesce("closed_at", "updated_at"))
    described = markets.select("market_id", *(each.dt.epoch("s") for each in times), "condition_id", "neg_risk_id")
    return tuple(starmap(member, described.rows()))
