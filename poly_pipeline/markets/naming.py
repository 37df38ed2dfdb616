"""Parsing what people type to name a wallet, a market or an event."""

import re
import shlex
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from poly_pipeline.base.errors import PipelineError

SHORTEST_TOKEN_ID = 20
PROXY_ADVICE = (
    "Polymarket trades through a proxy wallet, and not through the one that signs in. Use the address on the user's "
    "profile page, or their @name."
)
_ADDRESS = "0x[0-9a-f]{40}"


def is_url(text: str) -> bool:
    return "polymarket.com" in text.lower() or "://" in text


def market_key_in(text: str) -> str:
    """Return the market slug that a URL selects, or else the end of its path. Other text is only stripped."""
    if not is_url(text):
        return text.strip()
    return parse_qs(_parts_of(text).query).get("marketSlug", [_path_end(text)])[0]


def event_in(text: str) -> str:
    """Return the event's slug from the URL of an event or of one of its markets. Other text is only stripped."""
    if not is_url(text):
        return text.strip()
    found = re.search(r"/event/([^/?#]+)", text)
    return unquote(found[1]) if found else _path_end(text)


def address_in(text: str) -> str | None:
    """Return the address in lower case, if `text` is an address or a URL with one in it.

    What follows an @ is a profile's name, which may be anyone's, so it is not taken as an address.
    """
    name = unquote(text.strip().lower())
    if not is_url(name):
        return name if re.fullmatch(_ADDRESS, name) else None
    found = re.search(rf"(?<![@\w]){_ADDRESS}(?![\w-])", name)
    return found[0] if found else None


def profile_in(text: str) -> str | None:
    """Return `@name` in lower case if `text` is `@name` or a profile's URL, and otherwise None."""
    name = (_path_end(text) if is_url(text) else text.strip()).lower()
    if name.startswith("@") or (is_url(text) and "/profile/" in text):
        return "@" + name.removeprefix("@")
    return None


def _path_end(url: str) -> str:
    return unquote(_parts_of(url).path.rstrip("/").rpartition("/")[2])


def _parts_of(url: str) -> SplitResult:
    """Split a URL. One that is malformed is taken as a path, which then matches nothing."""
    try:
        return urlsplit(url.strip())
    except ValueError:
        return SplitResult("", "", url.strip(), "", "")


def not_a_wallet_error(text: str) -> PipelineError:
    """Return the error for text that was given as a wallet, and is neither an address nor a known name."""
    given = str(text).strip()
    if re.fullmatch("0[xX][0-9a-zA-Z]*", given):
        wrong = re.search("[^0-9a-fA-F]", given[2:])
        fault = f"{wrong[0]!r} is no hex digit" if wrong else f"it has {len(given) - 2} digits after 0x, and needs 40"
        return PipelineError(f"{given!r} is not a wallet address: {fault}. Copy it again.")
    if name := profile_in(given):
        return PipelineError(
            f"This folder knows no wallet named {name!r}. Give its address, or fetch it with "
            f"`poly-pipeline sync --wallet {shlex.quote(name)} -d ANOTHER_FOLDER`."
        )
    return PipelineError(
        f"{given!r} is not a wallet address, or a name that this folder knows. An address is 0x and 40 hex digits, as "
        "on the user's Polymarket profile."
    )
