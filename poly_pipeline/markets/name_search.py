"""What Gamma says that a name is: a wallet, an event or a market."""

import re
from typing import Any

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.markets.lookups import by_tokens, look_up
from poly_pipeline.markets.naming import SHORTEST_TOKEN_ID, address_in, event_in, is_url, key_in
from poly_pipeline.model.market_parsing import parse_markets
from poly_pipeline.sources.gamma import Gamma


def find_wallet(gamma: Gamma, profile: str) -> str:
    """Gamma's search is fuzzy, so only the very name counts."""
    name = profile.removeprefix("@")
    found: list[tuple[dict[str, Any], str]] = []
    for page in gamma.profiles(name):
        found += [(each, address) for each in page if (address := address_in(str(each.get("proxyWallet"))))]
        if any(str(each.get("name")).lower() == name for each, _ in found):
            break
    for field in ("name", "pseudonym"):
        if len(exact := {address for each, address in found if str(each.get(field)).lower() == name}) == 1:
            return exact.pop()
        if exact:
            break
    else:
        if address := address_in(name):  # the site shows a wallet that has no name under its address
            return address
    near = "; ".join(f"@{each.get('name') or each.get('pseudonym')} is {address}" for each, address in found[:10])
    advice = f"Give one of these by its address: {near}." if near else "Give the address that its profile page shows."
    raise PipelineError(f"No single profile has exactly the name {profile}. {advice}")


def find_event(gamma: Gamma, text: str) -> pl.DataFrame:
    """Its markets, and those of its child events. Gamma nests them in an event, where they do not name it."""
    event: dict[str, Any] = next(filter(None, map(gamma.event, _spellings(event_in(text)))), {})
    family = [event, *(gamma.child_events(str(event["id"])) if event.get("id") else ())]
    nested = ((each, member) for member in family for each in member.get("markets") or () if isinstance(each, dict))
    return parse_markets([each | {"events": [member]} for each, member in nested]).unique(
        "market_id", maintain_order=True
    )


def find_market(gamma: Gamma, text: str) -> pl.DataFrame:
    """An event's URL stands for all its markets."""
    key = key_in(text)
    if key.isdigit():
        return by_tokens(gamma, [key]) if len(key) >= SHORTEST_TOKEN_ID else look_up(gamma, "id", [key])
    if re.fullmatch("0x[0-9a-f]+", key.lower()):
        return look_up(gamma, "condition_ids", [key.lower()])
    found = look_up(gamma, "slug", _spellings(key))
    return find_event(gamma, key) if found.is_empty() and is_url(text) else found


def _spellings(slug: str) -> list[str]:
    """Nearly all slugs are in lower case, and Gamma takes a few others only as they are."""
    return list(dict.fromkeys([slug, slug.lower()]))
