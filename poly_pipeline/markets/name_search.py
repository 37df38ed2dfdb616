"""Asking Gamma which wallet, event or market a name stands for."""

import re
from typing import Any

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.markets.lookups import by_tokens, look_up
from poly_pipeline.markets.naming import SHORTEST_TOKEN_ID, address_in, event_in, is_url, market_key_in
from poly_pipeline.model.market_parsing import parse_markets
from poly_pipeline.sources.gamma import Gamma


def find_wallet(gamma: Gamma, profile: str) -> str:
    """Return the address of the profile with this name. Gamma's search is fuzzy, so only an exact match counts."""
    name = profile.removeprefix("@")
    found: list[tuple[dict[str, Any], str]] = []
    for page in gamma.profiles(name):
        for each in page:
            if address := address_in(str(each.get("proxyWallet"))):
                found.append((each, address))
        if any(str(each.get("name")).lower() == name for each, _ in found):
            break
    exact = {address for each, address in found if str(each.get("name")).lower() == name}
    if not exact:
        exact = {address for each, address in found if str(each.get("pseudonym")).lower() == name}
    if len(exact) == 1:
        return exact.pop()
    # The site shows a wallet that has no name under its address.
    if not exact and (address := address_in(name)):
        return address
    near = "; ".join(f"@{each.get('name') or each.get('pseudonym')} is {address}" for each, address in found[:10])
    advice = f"Give one of these by its address: {near}." if near else "Give the address that its profile page shows."
    raise PipelineError(f"No single profile on Polymarket has the name {profile}. {advice}")


def find_event(gamma: Gamma, text: str) -> pl.DataFrame:
    """Return the markets of the event that a slug, id or URL names, and those of its child events."""
    event: dict[str, Any] = {}
    for spelling in _spellings(event_in(text)):
        event = gamma.event(spelling) or {}
        if event:
            break
    family = [event]
    if event.get("id"):
        family += gamma.child_events(str(event["id"]))
    # A market that Gamma nests in an event does not name that event, so it is added here.
    markets = [
        market | {"events": [member]}
        for member in family
        for market in member.get("markets") or ()
        if isinstance(market, dict)
    ]
    return parse_markets(markets).unique("market_id", maintain_order=True)


def find_market(gamma: Gamma, text: str) -> pl.DataFrame:
    """Return the markets that an id, token id, condition id, slug or URL names. An event's URL names all of its own."""
    key = market_key_in(text)
    if key.isdigit():
        return by_tokens(gamma, [key]) if len(key) >= SHORTEST_TOKEN_ID else look_up(gamma, "id", [key])
    if re.fullmatch("0x[0-9a-f]+", key.lower()):
        return look_up(gamma, "condition_ids", [key.lower()])
    found = look_up(gamma, "slug", _spellings(key))
    return find_event(gamma, key) if found.is_empty() and is_url(text) else found


def _spellings(slug: str) -> list[str]:
    """Return the slug as typed and in lower case. Nearly all are in lower case, but a few match only as they are."""
    return list(dict.fromkeys([slug, slug.lower()]))
