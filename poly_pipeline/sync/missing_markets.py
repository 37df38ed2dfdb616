"""Looking up the markets of traded tokens that no listing brought, and asking again about unresolved ones."""

import logging
import time
from collections.abc import Callable

import polars as pl

from poly_pipeline.polymarket.markets import token_labels
from poly_pipeline.polymarket.schemas import CASH, DAILY_VOLUME, INTEGER, MARKETS, TEXT
from poly_pipeline.progress import Progress
from poly_pipeline.sources.gamma import LOOKUP_SIZE
from poly_pipeline.spans import DAY, END_OF_TIME
from poly_pipeline.store import files, parquet
from poly_pipeline.store.catalog import Catalog, again_if_replaced
from poly_pipeline.store.checklist import Checklist
from poly_pipeline.store.market_table import MarketTable
from poly_pipeline.store.parts import fills_table
from poly_pipeline.sync.adoption import adopt
from poly_pipeline.sync.markets import publish_markets
from poly_pipeline.sync.pipeline import Pipeline

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 600, 30 * DAY
MOST_ASKED_AGAIN = 4_000  # in one run; Gamma may never list the tokens of combos
_TOKENS_AT_ONCE = 200_000
_UNKNOWN = pl.Schema({"token_id": TEXT, "asks": INTEGER, "due": INTEGER})


def sync_missing_markets(pipeline: Pipeline, *, refresh_unresolved: bool = False) -> int:
    """Returns how many markets are new or changed."""
    adopt(pipeline.lake, pipeline.settings.made_up, believe_cursor=pipeline.settings.start is None)
    with pipeline.lake.lock("gamma"):
        _note_unknown_tokens(pipeline)
        changed = _ask_about_due_tokens(pipeline)
        if refresh_unresolved:
            changed += _ask_about_unresolved(pipeline)
    publish_markets(pipeline)
    return changed


@again_if_replaced
def _note_unknown_tokens(pipeline: Pipeline) -> None:
    fills, markets = fills_table(pipeline.lake), MarketTable(pipeline.lake)
    checklist = Checklist(pipeline.lake, "missing_markets", fills.parts())
    pending, tokens = checklist.pending(), pl.Series("token_id", [], TEXT)
    with Progress("Collecting traded tokens", "parts", len(pending)) as progress:
        for part in pending:
            rows = fills.rows_of(part, ["maker_asset_id", "taker_asset_id"])[checklist.rows_done(part) :]
            tokens = pl.concat([tokens, *(column.unique() for column in rows)]).unique()
            checklist.tick(part)
            progress.advance(1)
            if len(tokens) > _TOKENS_AT_ONCE or part is pending[-1]:
                new = tokens.to_frame().filter(pl.col("token_id") != CASH, pl.col("token_id").str.contains("^[0-9]+$"))
                new = markets.unknown(new["token_id"]).to_frame()
                if new.height:
                    unknown = _load_unknown(pipeline)
                    new = new.join(unknown, on="token_id", how="anti").with_columns(asks=0, due=0).cast(_UNKNOWN)
                    _save_unknown(pipeline, pl.concat([unknown, new]))
                checklist.save()
                tokens = tokens.clear()


def _ask_about_due_tokens(pipeline: Pipeline) -> int:
    path, now = pipeline.lake.state / "unknown.tokens", int(time.time())
    if not path.exists() or parquet.read_footer(path)["due"] > now:
        return 0
    unknown = _load_unknown(pipeline).sort("asks", "due")
    due = unknown.filter(pl.col("due") <= now)
    tokens = due.head(int((due["asks"] == 0).sum()) + MOST_ASKED_AGAIN)["token_id"]
    found = set(tokens) - set(MarketTable(pipeline.lake).unknown(tokens))
    asked: set[str] = set()

    def ask(batch: list[str]) -> pl.DataFrame:
        # A market found for one token also answers for its other one.
        markets = pipeline.gamma.by_tokens([token for token in batch if token not in found])
        found.update(token_labels(markets)["token_id"])
        asked.update(batch)
        return markets

    changed = _in_batches(pipeline, "Looking up tokens", sorted(set(tokens) - found), ask)
    was_asked, asks = pl.col("token_id").is_in(asked), pl.col("asks")
    # Again on the next run, then after 10 minutes, 40 minutes, and so on.
    pause = pl.when(asks == 0).then(0).otherwise((FIRST_PAUSE * 4 ** (asks - 1).clip(0, 10)).clip(0, LONGEST_PAUSE))
    unknown = unknown.filter(~pl.col("token_id").is_in(found)).with_columns(
        asks=asks + was_asked.cast(INTEGER), due=pl.when(was_asked).then(now + pause).otherwise("due")
    )
    _save_unknown(pipeline, unknown)
    if asked - found:
        log.info("Gamma has no market for %s traded tokens; their trades stay unlabelled.", f"{len(asked - found):,}")
    return changed


def _ask_about_unresolved(pipeline: Pipeline) -> int:
    markets, volume = MarketTable(pipeline.lake), Catalog(pipeline.lake, DAILY_VOLUME.name)
    unresolved = pl.Series("market_id", [], TEXT)
    for name in markets.scan():
        unresolved.append(markets.read(name, ["market_id", "resolved"]).filter(~pl.col("resolved"))["market_id"])
    traded: set[str] = set()
    for name in volume.scan():
        traded.update(volume.read(name, ["market_id"]).join(unresolved.to_frame(), on="market_id")["market_id"])
    return _in_batches(pipeline, "Asking about unresolved markets", sorted(traded), pipeline.gamma.by_ids)


def _in_batches(pipeline: Pipeline, task: str, keys: list[str], ask: Callable[[list[str]], pl.DataFrame]) -> int:
    table, changed, answers = MarketTable(pipeline.lake), 0, [MARKETS.empty()]
    with Progress(task, "ids", len(keys)) as progress:
        try:
            for start in range(0, len(keys), LOOKUP_SIZE):
                answers.append(ask(batch := keys[start : start + LOOKUP_SIZE]))
                progress.advance(len(batch))
                if len(answers) > 500:
                    changed += table.upsert(pl.concat(answers), "looked_up")
                    del answers[1:]
        finally:
            changed += table.upsert(pl.concat(answers), "looked_up")
    return changed


def _load_unknown(pipeline: Pipeline) -> pl.DataFrame:
    path = pipeline.lake.state / "unknown.tokens"
    return parquet.read_rows(path) if path.exists() else pl.DataFrame(schema=_UNKNOWN)


def _save_unknown(pipeline: Pipeline, unknown: pl.DataFrame) -> None:
    due = unknown["due"].min() if unknown.height else END_OF_TIME
    files.replace(pipeline.lake.state / "unknown.tokens", parquet.encode(unknown.cast(_UNKNOWN), {"due": due}))
