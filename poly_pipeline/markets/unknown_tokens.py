"""Finding the markets of stored tokens that no listing brought.

A token that Gamma does not know is asked about again, at ever longer intervals.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from operator import attrgetter

import polars as pl

from poly_pipeline.base.progress import Progress
from poly_pipeline.base.spans import DAY, END_OF_TIME
from poly_pipeline.markets.lookups import by_tokens, store_answers
from poly_pipeline.model.market_parsing import token_labels
from poly_pipeline.model.schema import CASH, INTEGER, TEXT, Table
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.store.checklist import checklist
from poly_pipeline.store.lookups.market_table import MarketTable
from poly_pipeline.store.parts import in_groups
from poly_pipeline.store.state import State
from poly_pipeline.store.table import StoredTable, again_if_replaced

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 600, 30 * DAY
MOST_ASKED_AGAIN = 4_000  # in one run; Gamma may never list the tokens of combos
_TOKENS_AT_ONCE = 200_000
_UNKNOWN = pl.Schema({"token_id": TEXT, "asks": INTEGER, "due": INTEGER})


def find_markets_of_tokens(gamma: Gamma, markets: MarketTable, columns: Mapping[Table, Sequence[str]]) -> int:
    """Look up the stored tokens that have no market yet, and return how many markets are new or changed.

    `columns` names the columns that hold token ids, by table.
    """
    lake = markets.lake
    file = lake.state_file(State.UNKNOWN_TOKENS)
    if not file.load_notes():
        for table in columns:
            lake.state_file(State.CHECKLIST, f"{table.name}.tokens").remove()
        _save(markets, pl.DataFrame(schema=_UNKNOWN))
    for table, names in columns.items():
        _note_unknown(markets, StoredTable(lake, table), names)
    now = int(time.time())
    # A time further off than any pause was noted while the clock was wrong.
    noted = file.load_notes()
    if now < noted["due"] and noted.get("latest", 0) <= now + LONGEST_PAUSE:
        return 0
    return _ask_about_due_tokens(gamma, markets, now)


def unknown_tokens(markets: MarketTable) -> pl.Series:
    """Return the stored tokens for which the last search found no market."""
    if not markets.lake.state_file(State.UNKNOWN_TOKENS).load_notes():
        return pl.Series("token_id", [], TEXT)
    return _load(markets)["token_id"]


@again_if_replaced
def _note_unknown(markets: MarketTable, table: StoredTable, columns: Sequence[str]) -> None:
    """Add to the list of unknown tokens those without a market in the rows of `table` that were not yet searched."""
    with checklist(markets.lake, f"{table.name}.tokens", table.parts()) as done:
        pending = done.pending()
        tokens = pl.Series("token_id", [], TEXT)
        read = []
        with Progress(f"Collecting the tokens of {table.name}", "parts", len(pending)) as progress:
            for group in in_groups(pending, attrgetter("rows")):
                new = pl.concat(rows[done.rows_done(part) :] for part, rows in table.each_with_rows(group, columns))
                tokens = pl.concat([tokens, *(column.unique().drop_nulls() for column in new)]).unique()
                read += group
                progress.advance(len(group))
                if len(tokens) > _TOKENS_AT_ONCE or group[-1] is pending[-1]:
                    _add(markets, markets.unknown(tokens.filter((tokens != CASH) & tokens.str.contains("^[0-9]+$"))))
                    for each in read:
                        done.tick(each)
                    tokens = tokens.clear()
                    read = []


def _add(markets: MarketTable, tokens: pl.Series) -> None:
    """Add these tokens to the list of unknown ones, due at once, unless they are on it already."""
    if len(tokens):
        unknown = _load(markets)
        new = tokens.to_frame().join(unknown, on="token_id", how="anti").with_columns(asks=0, due=0).cast(_UNKNOWN)
        _save(markets, pl.concat([unknown, new]))


def _ask_about_due_tokens(gamma: Gamma, markets: MarketTable, now: int) -> int:
    """Look up the tokens that are due, and reschedule those that Gamma still lacks.

    Return how many markets are new or changed.
    """
    unknown = _load(markets).with_columns(due=pl.when(pl.col("due") <= now + LONGEST_PAUSE).then("due").otherwise(0))
    due = unknown.filter(pl.col("due") <= now).sort("asks", "due")
    tokens = due.head(int((due["asks"] == 0).sum()) + MOST_ASKED_AGAIN)["token_id"]
    found = set(tokens) - set(markets.unknown(tokens))
    asked: set[str] = set()

    def ask(batch: list[str]) -> pl.DataFrame:
        # A market found for one token also answers for its other one.
        answer = by_tokens(gamma, [token for token in batch if token not in found])
        found.update(token_labels(answer)["token_id"])
        asked.update(batch)
        return answer

    changed = store_answers(markets, "Looking up tokens", sorted(set(tokens) - found), ask)
    was_asked = pl.col("token_id").is_in(asked)
    asks = pl.col("asks")
    # A token is asked about again on the next run, then after 10 minutes, 40 minutes, and so on.
    pause = pl.when(asks == 0).then(0).otherwise((FIRST_PAUSE * 4 ** (asks - 1).clip(0, 10)).clip(0, LONGEST_PAUSE))
    unknown = unknown.filter(~pl.col("token_id").is_in(found)).with_columns(
        asks=asks + was_asked.cast(INTEGER), due=pl.when(was_asked).then(now + pause).otherwise("due")
    )
    _save(markets, unknown)
    if asked - found:
        log.info("Polymarket lists no market for %s tokens, so their trades name none yet.", f"{len(asked - found):,}")
    return changed


def _load(markets: MarketTable) -> pl.DataFrame:
    """Return the unknown tokens, with how often each was asked about and when it is next due."""
    return markets.lake.state_file(State.UNKNOWN_TOKENS).load_rows()


def _save(markets: MarketTable, unknown: pl.DataFrame) -> None:
    """Save the unknown tokens. The footer has the first and last due times, so a run need not read the rows."""
    footer = {"due": unknown["due"].min(), "latest": unknown["due"].max()} if unknown.height else {"due": END_OF_TIME}
    markets.lake.state_file(State.UNKNOWN_TOKENS).save_rows(unknown.cast(_UNKNOWN), footer)
