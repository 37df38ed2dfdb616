"""Finding markets and wallets from what people type."""

import difflib
import re

import polars as pl

from poly_pipeline.answers.folder import Folder
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.markets.naming import (
    SHORTEST_TOKEN_ID,
    address_in,
    event_in,
    is_url,
    market_key_in,
    not_a_wallet_error,
    profile_in,
)

_TOKEN_COLUMNS = ("token1", "token2", "alt_token1", "alt_token2")
# A number other than a year, a hash, or a slug of at least three words.
_EXACT_NAME = re.compile(r"(?!20\d\d$)\d+|0x[0-9a-fA-F]+|\w+(-+\w+){2,}")
_MAY_BE_A_SLUG = re.compile(r"\w+(-\w+)+")


def wallet_address(text: str, folder: Folder) -> str:
    """Return the address in the text or in a profile's URL, or that of a known name, with its @ or without."""
    if address := address_in(str(text)):
        return address
    name, focus = profile_in(str(text)) or f"@{str(text).strip().lower()}", folder.focus
    if address := dict(focus.names).get(name):
        return address
    if name.removeprefix("@") in focus.wallets:
        return name.removeprefix("@")
    owners = sorted(address for address, known in folder.names.items() if f"@{known.lower()}" == name)
    if len(owners) > 1:
        raise PipelineError(
            f"Several wallets have had the name {text!r}. Give one by its address: {', '.join(owners)}."
        )
    if not owners:
        if similar := similar_wallet_name(name, folder):
            raise PipelineError(f"This folder knows no wallet named {text!r}. Did you mean {similar}?")
        raise not_a_wallet_error(text)
    return owners[0]


def similar_wallet_name(text: str, folder: Folder) -> str | None:
    """Return the known name, with its @, that the text may be a typo of. Return None if there is none."""
    known = {f"@{name.lower()}": f"@{name}" for name in folder.names.values()}
    similar = difflib.get_close_matches(f"@{text.lower().removeprefix('@')}", known, n=1, cutoff=0.85)
    return known[similar[0]] if similar else None


def exact_markets(folder: Folder, text: str) -> pl.DataFrame:
    """Return the markets with this id, slug, condition id, token id or URL. An event's URL gives all its markets."""
    key = market_key_in(text)
    if re.fullmatch("0[xX][0-9a-fA-F]+", key):
        return folder.markets_where({"condition_id": [key.lower()]})
    found = folder.markets_by_id([key])
    if found.is_empty() and key.isdigit() and len(key) >= SHORTEST_TOKEN_ID:
        found = folder.markets_where({_TOKEN_COLUMNS: [key]})
        if found.is_empty():  # It may be the token of a third or later outcome.
            found = folder.markets_by_id(folder.market_ids_of(pl.Series("token_id", [key])).to_list())
    if found.is_empty():
        found = folder.markets_where({"slug": [key, key.lower()]})
    if found.is_empty() and is_url(text):
        found = folder.markets_where({"event_slug": [key, key.lower()]})
    return found


def event_markets(folder: Folder, text: str) -> pl.DataFrame:
    """Return the markets of the event with this id, slug or URL, and then those of its child events."""
    key = event_in(text)
    own = folder.markets_where({("event_id", "event_slug"): [key, key.lower()]})
    children = folder.markets_where({"parent_event_id": own["event_id"].drop_nulls().unique()})
    return pl.concat([own, children]).unique("market_id", maintain_order=True)


def unknown_market(folder: Folder, text: str, kind: str = "market", *, tried_words: bool = True) -> PipelineError:
    """Return the error for a market or an event that the folder does not have, with what to do about it."""
    is_name = not is_words(text) or _MAY_BE_A_SLUG.fullmatch(text.strip())
    focus, sync = folder.focus, f"sync --{kind} {text if is_name else 'URL'}"
    if not tried_words and not is_name:
        cure = f"Give its id, slug or URL here. {folder.lake.command(f'{kind} WORDS')} finds one by words."
    elif focus:
        command = f"`poly-pipeline {sync} -d ANOTHER_FOLDER`" if focus.wallets else folder.lake.command(sync)
        cure = f"This folder keeps only {focus}. {command} fetches it."
    else:
        check = "Check it for a typo." if is_name else "Check the spelling, or use fewer words."
        cure = f"{check} {folder.lake.command(f'top {kind}s')} lists the busiest."
        if not folder.coverage.manifest.made_up:
            cure += f" For one that closed before this folder's start, run `poly-pipeline {sync} -d ANOTHER_FOLDER`."
    return PipelineError(f"No {kind} matches {text!r}. {cure}")


def is_words(text: str) -> bool:
    """Return whether the text is words, and not a URL, an id or a slug, of which a near miss is another market."""
    return bool(text.split()) and not is_url(text) and not _EXACT_NAME.fullmatch(text.strip())
