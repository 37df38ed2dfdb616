"""Finding the markets and conditions that describe some tokens, so that only their rows need be read."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.subjects import PLANNED_COLUMNS
from poly_pipeline.answers.scanning.slices import Slice
from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.combos import COMBOS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.token_ids import related_conditions
from poly_pipeline.model.market_parsing import token_labels
from poly_pipeline.model.markets import MARKETS, created_before
from poly_pipeline.model.schema import TEXT
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS

# The long texts of a market, which no SQL of ours reads.
TEXT_COLUMNS = ("description", "question", "tags")
_POT_COLUMNS = [*PLANNED_COLUMNS, "version"]


class RelatedKeys(NamedTuple):
    """What is needed to label some tokens, and to find their prices and payouts."""

    markets: pl.DataFrame
    combos: pl.DataFrame  # The legs of those tokens that are combos.
    conditions: list[str]  # The conditions that the rows name.
    resolved_conditions: list[str]  # Every condition whose resolution can decide one of the payouts.
    unlisted_tokens: pl.Series  # The tokens of which no market is known.


class CollateralPots(NamedTuple):
    """What the open interest of some markets is summed over. A neg-risk event's markets share one pot."""

    markets: pl.DataFrame  # The markets that were asked about, and then their siblings.
    sharing: pl.DataFrame  # The markets that were asked about and that share a pot.
    siblings: pl.DataFrame  # The other markets that share those pots.
    tokens: pl.DataFrame  # The rows of condition_tokens for all those markets.
    keys: list[str]  # The conditions and the neg-risk events, as collateral_changes names them.


def related_keys(plan: Plan, naming_tokens: list[pl.DataFrame]) -> RelatedKeys:
    """Return the keys related to the tokens in these frames, each of which also names a market or a condition."""
    folder = plan.folder
    ids, tokens, unlabelled, conditions = set[str](), set[str](), set[str](), set[str]()
    for rows in naming_tokens:
        if "market_id" in rows.columns:
            ids.update(_distinct(rows["market_id"]))
            unlabelled.update(_distinct(rows.filter(pl.col("market_id").is_null())["token_id"]))
        else:
            conditions.update(_distinct(rows["condition_id"]))
            tokens.update(_distinct(rows["token_id"]))
    ids.update(folder.markets_where({"condition_id": list(conditions)}, ["market_id"])["market_id"])
    # The chain can describe a token that Gamma does not list.
    described = folder.scan.rows(Slice(CONDITION_TOKENS, Span(0, plan.moment), {"token_id": list(unlabelled)}))
    conditions.update(described["condition_id"])
    tokens |= unlabelled

    combos = folder.scan.rows(Slice(COMBOS, Span(0, plan.moment), {"condition_id": _conditions_in_ids(tokens)}))
    # A combo's leg, and a token of Protocol V2, can have its market listed under another condition.
    listed_elsewhere = {*combos["leg"], *(token for token in tokens if related_conditions(token))}
    ids.update(folder.market_ids_of(pl.Series("token_id", list(listed_elsewhere), TEXT)))
    markets = folder.markets_by_id(list(ids), [name for name in MARKETS.schema if name not in TEXT_COLUMNS])
    resolved_conditions = {*conditions, *conditions_of(markets), *_conditions_in_ids(listed_elsewhere)}
    unlisted = pl.Series(list(tokens - set(token_labels(markets)["token_id"])), dtype=TEXT)
    return RelatedKeys(markets, combos, list(conditions), list(resolved_conditions), unlisted)


def resolutions_of(plan: Plan, markets: pl.DataFrame) -> pl.DataFrame:
    """Return the chain's resolutions, up to the plan's moment, that can decide these markets' payouts."""
    scan, known = plan.folder.scan, Slice(RESOLUTIONS, Span(0, plan.moment))
    if not scan.files.parts(known):
        return RESOLUTIONS.empty()
    return scan.rows(Slice(RESOLUTIONS, known.window, {"condition_id": conditions_of(markets)}))


def conditions_of(markets: pl.DataFrame) -> list[str]:
    """Return the markets' conditions, and those that their Protocol V2 tokens name."""
    first_tokens = pl.concat([markets["token1"], markets["alt_token1"]])
    return list({*_distinct(markets["condition_id"]), *_conditions_in_ids(_distinct(first_tokens))})


def collateral_pots(plan: Plan) -> CollateralPots:
    """Return the pots of collateral of the plan's markets, or of all markets if the plan names none."""
    folder, known = plan.folder, Span(0, plan.moment)
    existed = created_before(plan.moment)
    if plan.markets is None:
        asked = folder.markets_where({}, _POT_COLUMNS).filter(existed)
    else:
        asked = folder.markets_by_id(plan.markets["market_id"].to_list(), _POT_COLUMNS).filter(existed)
    prepared = folder.scan.rows(Slice(CONDITION_TOKENS, known, {"condition_id": asked["condition_id"].drop_nulls()}))
    neg_risk_ids = _distinct(pl.concat([asked["neg_risk_id"], prepared["neg_risk_id"]]))
    sharing = asked.filter(
        pl.col("neg_risk_id").is_not_null()
        | pl.col("condition_id").is_in(prepared.drop_nulls("neg_risk_id")["condition_id"].implode())
        | (pl.col("neg_risk") & (pl.col("version") == "v2"))
    )
    of_same_events = folder.markets_where(
        {("event_id", "parent_event_id"): _distinct(sharing["event_id"])}, _POT_COLUMNS
    )
    siblings = of_same_events.filter("neg_risk", existed).join(asked, on="market_id", how="anti")
    in_same_pots = folder.scan.rows(Slice(CONDITION_TOKENS, known, {"neg_risk_id": neg_risk_ids}))

    markets = pl.concat([asked, siblings])
    tokens = pl.concat([prepared, in_same_pots]).unique()
    conditions = {*_distinct(markets["condition_id"]), *tokens["condition_id"]}
    v2_conditions = _conditions_in_ids(token_labels(markets)["token_id"])
    v2_events = [f"{condition[:60]}000000" for condition in v2_conditions]
    keys = {*conditions, *neg_risk_ids, *v2_conditions, *v2_events}
    return CollateralPots(markets, sharing, siblings, tokens, list(keys))


def _conditions_in_ids(tokens: Iterable[str]) -> list[str]:
    """Return the conditions that the ids of Protocol V2 tokens spell out. Other tokens give none."""
    return list({condition for token in tokens for condition in related_conditions(token)})


def _distinct(values: pl.Series) -> list[str]:
    return values.drop_nulls().unique().to_list()
