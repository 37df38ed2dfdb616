"""What people type for a wallet, a market or an event, and what Gamma says that it is."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

import polars as pl

from poly_pipeline.errors import PipelineError
from poly_pipeline.markets.lookups import by_tokens, look_up
from poly_pipeline.markets.parsing import parse_markets
from poly_pipeline.sources.gamma import Gamma

SHORTEST_TOKEN_ID = 20


def is_url(text: str) -> bool:
    return "polymarket.com" in text.lower() or "://" in text


def key_in(text: str) -> str:
    """The end of a URL's path, or the text itself."""
    return unquote(urlsplit(text.strip()).path.rstrip("/").rpartition("/")[2]) if is_url(text) else text.strip()


def event_in(text: str) -> str:
    """A market's URL names its event too."""
    found = re.search(r"/event/([^/?#]+)", text) if is_url(text) else None
    return unquote(found[1]) if found else key_in(text)


def address_in(text: str) -> str | None:
    """From an address in any letter case, or a profile's URL with one in it."""
    name = text.strip().lower()
    found = re.search(r"0x[0-9a-f]{40}(?![0-9a-f])", name) if is_url(name) else re.fullmatch(r"0x[0-9a-f]{40}", name)
    return found[0] if found else None


def profile_in(text: str) -> str | None:
    """`@name` in lower case, from that or from a profile's URL."""
    name = key_in(text).lower()
    return "@" + name.removeprefix("@") if name.startswith("@") or (is_url(text) and "/profile/" in text) else None


def no_wallet(text: str) -> PipelineError:
    return PipelineError(
        f"{text!r} is not a wallet address: that is 0x and 40 hex digits, or a profile's URL with them. "
        "`poly-pipeline sync --wallet` also takes an @name, and its folder then knows that name."
    )


def find_wallet(gamma: Gamma, profile: str) -> str:
    """Gamma's search is fuzzy, so only the very name counts."""
    name = profile.removeprefix("@")
    found = [(each, address) for each in gamma.profiles(name) if (address := address_in(str(each.get("proxyWallet"))))]
    for field in ("name", "pseudonym"):
        if len(exact := {address for each, address in found if str(each.get(field)).lower() == name}) == 1:
            return exact.pop()
        if exact:
            break
    near = "; ".join(f"@{each.get('name') or each.get('pseudonym')} is {address}" for each, address in found[:10])
    advice = f"Give one of these by its address: {near}." if near else "Give the address that its profile page shows."
    raise PipelineError(f"No single profile has exactly the name {profile}. {advice}")


def find_event(gamma: Gamma, text: str) -> pl.DataFrame:
    """Its markets. Gamma nests them in the event, where they do not name it."""
    event: dict[str, Any] = gamma.event(event_in(text).lower()) or {}
    nested = (each for each in event.get("markets") or () if isinstance(each, dict))
    return parse_markets([each | {"events": [event]} for each in nested])


def find_market(gamma: Gamma, text: str) -> pl.DataFrame:
    """An event's URL stands for all its markets."""
    key = key_in(text).lower()
    if key.isdigit():
        return by_tokens(gamma, [key]) if len(key) >= SHORTEST_TOKEN_ID else look_up(gamma, "id", [key])
    found = look_up(gamma, "condition_ids" if re.fullmatch("0x[0-9a-f]+", key) else "slug", [key])
    return find_event(gamma, key) if found.is_empty() and is_url(text) else found
