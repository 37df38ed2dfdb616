"""Asking Gamma for particular markets."""

import logging
from collections.abc import Callable

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.model.events.token_ids import is_position_id
from poly_pipeline.model.market_parsing import parse_markets, token_labels
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.sources.gamma import Gamma, LookupFailed
from poly_pipeline.store.lookups.market_table import MarketTable

log = logging.getLogger(__name__)

LOOKUP_SIZE = 40  # about 50 token ids make a URL that Gamma refuses as too long
_COLUMN_OF = {"id": "market_id", "slug": "slug", "condition_ids": "condition_id"}


def by_tokens(gamma: Gamma, tokens: list[str]) -> pl.DataFrame:
    """Return the markets of at most LOOKUP_SIZE tokens. Gamma takes the two kinds of id in separate requests."""
    positions = [token for token in tokens if is_position_id(token)]
    hashed = [token for token in tokens if token not in positions]
    return pl.concat([look_up(gamma, "clob_token_ids", hashed), look_up(gamma, "position_ids", positions)])


def look_up(gamma: Gamma, parameter: str, values: list[str]) -> pl.DataFrame:
    """Return the markets that match any of `values` in Gamma's filter `parameter`.

    Gamma can fail permanently on one market, so a lookup that fails is halved until that market is found and skipped.
    """
    try:
        return _look_up(gamma, parameter, values)
    except LookupFailed:
        if len(values) == 1:
            log.warning("Gamma answers HTTP 500 whenever %s is named, so its market is skipped for now.", values[0])
            return MARKETS.empty()
    middle = len(values) // 2
    return pl.concat([look_up(gamma, parameter, half) for half in (values[:middle], values[middle:])])


def store_answers(table: MarketTable, task: str, keys: list[str], ask: Callable[[list[str]], pl.DataFrame]) -> int:
    """Call `ask` on batches of `keys` and store the markets, even if a later batch fails.

    Return how many markets are new or changed. `task` is the label of the progress bar.
    """
    changed = 0
    answers = [MARKETS.empty()]
    with Progress(task, "ids", len(keys)) as progress:
        try:
            for start in range(0, len(keys), LOOKUP_SIZE):
                batch = keys[start : start + LOOKUP_SIZE]
                answers.append(ask(batch))
                progress.advance(len(batch))
                if len(answers) > 500:
                    changed += table.upsert(pl.concat(answers), "looked_up")
                    del answers[1:]
        finally:
            changed += table.upsert(pl.concat(answers), "looked_up")
    return changed


def _look_up(gamma: Gamma, parameter: str, values: list[str]) -> pl.DataFrame:
    """Search the open markets and then the closed ones, until all `values` are found."""
    found = [MARKETS.empty()]
    # `closed` defaults to false, and its value "any" has not always been accepted.
    for closed in (False, True):
        if not values:
            break
        for page in gamma.matching(parameter, values, closed=closed):
            markets = parse_markets(page.objects)
            named = markets if parameter in _COLUMN_OF else token_labels(markets)
            keys = named.select("market_id", key=_COLUMN_OF.get(parameter, "token_id"))
            hits = keys.filter(pl.col("key").is_in(values))
            found.append(markets.join(hits, on="market_id", how="semi"))
            values = sorted(set(values) - set(hits["key"]))
            # A filter that Gamma does not know is ignored, and the pages would run through every market.
            if hits.is_empty() or not values:
                break
    return pl.concat(found)
