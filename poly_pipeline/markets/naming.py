"""What people type for a wallet, a market or an event."""

import re
from urllib.parse import unquote, urlsplit

from poly_pipeline.errors import PipelineError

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
