"""Which action each of a wallet's transfers belongs to, and how an action's cash is shared out over them.

A leg is one wallet's side of one transfer. Amounts are floats of whole millionths.
"""

from collections.abc import Sequence

import polars as pl

from poly_pipeline.model.events import contracts
from poly_pipeline.model.events.contracts import FEE_TAKERS, NOBODY, ROUTER, USDCE, WCOL, addresses
from poly_pipeline.model.events.event import AT
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.token_ids import COMBO_MODULE, KNOWN_MODULES, ctf_token, module_of, position_condition
from poly_pipeline.model.schema import INTEGER, NUMBER, TEXT, hash_of
from poly_pipeline.model.tables.actions import raw
from poly_pipeline.model.tables.derived import Inputs, only

PLACE = ("timestamp", "block_number", "log_index", "transaction_hash")
POSITION = hash_of("tx", "wallet", "token_id").alias("position")

_EXCHANGES = addresses(contracts.EXCHANGES)
_COMBINING = contracts.MODULES[COMBO_MODULE - 1].address
_SHARES, _CASH = pl.col("shares"), pl.col("cash")
_ON_PROTOCOL_V2 = pl.col("contract") == contracts.POSITION_MANAGER.address


def wallet_legs(transfers: pl.DataFrame, no_wallets: list[str]) -> pl.DataFrame:
    """Return each wallet's side of each transfer, in the chain's order. Shares sent to oneself do not move."""
    moves = transfers.lazy().filter(pl.col("amount") > 0, pl.col("sender") != pl.col("receiver"))
    sides = (
        moves.filter(~pl.col(own).is_in(no_wallets)).select(
            *PLACE, "tx", AT, "token_id", "operator", wallet=own, other=other, shares=sign * raw("amount")
        )
        for own, other, sign in (("sender", "receiver", -1), ("receiver", "sender", 1))
    )
    return pl.concat(sides).with_columns(POSITION).sort("at", maintain_order=True).collect(engine="in-memory")


def protocol_v2_tokens(transfers: pl.DataFrame) -> pl.DataFrame:
    """Return `token_id`, `module` and `own_condition` for each Protocol V2 token that these transfers move."""
    tokens = transfers.filter(_ON_PROTOCOL_V2)["token_id"].drop_nulls().unique()
    described = [(token, module, position_condition(token)) for token in tokens if (module := module_of(token))]
    return pl.DataFrame(described, {"token_id": TEXT, "module": INTEGER, "own_condition": TEXT}, orient="row")


def claim(
    legs: pl.DataFrame, actions: pl.DataFrame, no_wallets: list[str], v2_tokens: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split the legs into those that belong to an action, which get the column `action`, and the rest.

    Shares from or to one of Polymarket's contracts belong to the wallet's next action. Protocol V2 logs a redemption
    for each token, and several can follow one batch, so there it is the next of that very token. Nothing else can claim
    a token of an unknown module.
    """
    may_belong = pl.col("other").is_in(sorted({*no_wallets} - {*_EXCHANGES, *FEE_TAKERS}))
    ends = actions.select("tx", "wallet", "token_id", "at", "is_adopted", action="at").sort("at")
    of_one_token = ends.drop_nulls("token_id").select("tx", "wallet", "token_id", "at", own_action="action")
    goes_by_token = pl.col("action").is_in(of_one_token["own_action"].implode()) | _is_of_unknown_module(v2_tokens)
    near = (
        legs.filter(may_belong)
        .join_asof(ends.drop("token_id"), on="at", by=["tx", "wallet"], strategy="forward", check_sortedness=False)
        .join_asof(of_one_token, on="at", by=["tx", "wallet", "token_id"], strategy="forward", check_sortedness=False)
        .with_columns(action=pl.when(goes_by_token).then("own_action").otherwise("action"))
        .drop("own_action")
    )
    is_claimed = pl.col("is_adopted").fill_null(False) & pl.col("action").is_not_null()
    return near.filter(is_claimed), pl.concat([legs.filter(~may_belong), near.filter(~is_claimed).select(legs.columns)])


def take_combo_exchanges(
    claimed: pl.DataFrame, loose: pl.DataFrame, actions: pl.DataFrame, v2_tokens: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Take out the legs that exchange combos for others. Return the claimed legs, the loose legs and those.

    The combo module's logs of such exchanges are not read. The legs are what a wallet hands in and is minted in one
    transaction, beside the tokens of the splits, merges and redemptions that the module does log.
    """
    is_combo = pl.col("token_id").is_in(v2_tokens.filter(module=COMBO_MODULE)["token_id"].implode())
    with_combos = pl.concat([each.filter(is_combo)["tx"] for each in (claimed, loose)])
    if with_combos.is_empty():
        return claimed, loose, loose.clear()
    is_near = pl.col("tx").is_in(with_combos.implode())
    steps = actions.filter(pl.col("contract") == _COMBINING, pl.col("condition_id").is_not_null())
    steps = steps.select("condition_id", action="at", makes_shares=pl.col("kind") == "split")
    fits_its_step = (pl.col("own_condition") == pl.col("condition_id")) & (pl.col("makes_shares") == (_SHARES > 0))
    is_loose = pl.col("action").is_null()
    is_with_the_module = pl.col("other").is_in([NOBODY, _COMBINING, ROUTER])
    is_unexplained = pl.when(is_loose).then(is_with_the_module).otherwise(~fits_its_step)
    near = (
        pl.concat([claimed.filter(is_near), loose.filter(is_near)], how="diagonal")
        .join(v2_tokens, on="token_id", how="left", maintain_order="left")
        .join(steps, on="action", how="left", maintain_order="left")
        .with_columns(is_unexplained=(is_unexplained & pl.col("module").is_in(KNOWN_MODULES)).fill_null(False))
    )
    needed = (_SHARES < 0, _SHARES > 0, is_combo)
    has_each = ((pl.col("is_unexplained") & each).any().over("tx", "wallet") for each in needed)
    is_exchanged = near.select(pl.all_horizontal("is_unexplained", *has_each)).to_series()
    rest = near.filter(~is_exchanged)
    return (
        pl.concat([claimed.filter(~is_near), rest.filter(~is_loose).select(claimed.columns)]),
        pl.concat([loose.filter(~is_near), rest.filter(is_loose).select(loose.columns)]),
        near.filter(is_exchanged).select(loose.columns).sort("at", maintain_order=True),
    )


def _is_of_unknown_module(v2_tokens: pl.DataFrame) -> pl.Expr:
    return pl.col("token_id").is_in(v2_tokens.filter(~pl.col("module").is_in(KNOWN_MODULES))["token_id"].implode())


def split_off_unclear(
    loose: pl.DataFrame, transfers: pl.DataFrame, v2_tokens: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split the legs that no action explains into plain transfers, and those of a step that is not understood.

    The latter are from or to one of Polymarket's contracts, or of a token that an unknown module mints or burns in that
    transaction. Such a module looks like a wallet, so they are netted, and it is left with none.
    """
    is_of_unknown_module = _is_of_unknown_module(v2_tokens)
    is_mint_or_burn = (pl.col("sender") == NOBODY) | (pl.col("receiver") == NOBODY)
    changing_supply = transfers.filter(is_of_unknown_module, is_mint_or_burn)["tx"].implode()
    is_unclear = pl.col("other").is_in(sorted({*contracts.SYSTEM_ADDRESSES} - {*_EXCHANGES, *FEE_TAKERS})) | (
        is_of_unknown_module & pl.col("tx").is_in(changing_supply)
    )
    netted = loose.filter(is_unclear).with_columns(_SHARES.sum().over("position"))
    return loose.filter(~is_unclear), netted.unique("position", keep="first", maintain_order=True)


def with_cash(inputs: Inputs, legs: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
    """Return the legs, each with its share of its action's cash, and a row for any cash that goes with no leg.

    Cash goes with the shares that went the other way, by their number. A redemption's goes by their payouts.
    """
    of_action = actions.select("wallet", "kind", "condition_id", "cash", "fee", action="at")
    legs = legs.join(of_action, on=["action", "wallet"], maintain_order="left")
    legs = _weighted_by_payouts(inputs, legs.with_columns(weight=only(_SHARES * _CASH < 0, _SHARES.abs())))
    # Each leg gets the difference of two rounded running totals, so that the legs add up to exactly the action's cash.
    up_to, before = (
        (pl.col("cash", "fee") * (part / pl.col("total")).fill_nan(0)).round()
        for part in (pl.col("so_far"), pl.col("so_far") - pl.col("weight"))
    )
    shared_out = (
        legs.lazy()
        .with_columns(so_far=pl.col("weight").cum_sum().over("action"), total=pl.col("weight").sum().over("action"))
        .with_columns(up_to - before)
        .collect(engine="in-memory")
    )
    alone = actions.filter(~pl.col("at").is_in(shared_out.filter(pl.col("weight") > 0)["action"].implode()))
    rows = pl.concat(
        [shared_out, alone.sort("at").select(*PLACE, "wallet", "kind", "condition_id", "cash", "fee")], how="diagonal"
    )
    return rows.with_columns(volume=only(pl.col("kind") == "pool trade", _CASH.abs()))


def _weighted_by_payouts(inputs: Inputs, legs: pl.DataFrame) -> pl.DataFrame:
    """Weigh the legs of each redemption of several tokens by what they paid. Until that is known they weigh nothing."""
    weight = pl.col("weight")
    is_paid = (pl.col("kind") == "redemption") & (weight > 0)
    legs = legs.with_columns(
        paid_legs=is_paid.sum().over("action"), whole_legs=(is_paid & (weight == _CASH)).sum().over("action")
    )
    # Of two outcomes, one that accounts for all the cash has won, unless the other would as well.
    has_a_winner = (pl.col("paid_legs") == 2) & (pl.col("whole_legs") == 1)
    needs_payouts = (pl.col("paid_legs") > 1) & ~has_a_winner
    payouts = _payouts(inputs, legs.filter(needs_payouts)["condition_id"].drop_nulls().unique().to_list())
    by_payout = (weight * pl.col("payout")).round().fill_null(0)
    return legs.join(payouts, on="token_id", how="left", maintain_order="left").with_columns(
        weight=pl.when(has_a_winner)
        .then(only(weight == _CASH, weight))
        .when(needs_payouts)
        .then(by_payout)
        .otherwise(weight)
    )


def _payouts(inputs: Inputs, conditions: Sequence[str]) -> pl.DataFrame:
    """Return `token_id` and `payout` for these conditions of Conditional Tokens: the chain's, or else Gamma's."""
    resolved = dict(
        inputs.find(RESOLUTIONS, pl.Series(conditions, dtype=TEXT)).select("condition_id", "payouts").rows()
    )
    resolved |= inputs.listed_payouts([each for each in conditions if each not in resolved])
    rows = [
        (ctf_token(condition, outcome, collateral.address), payout)
        for condition, payouts in resolved.items()
        for outcome, payout in enumerate(payouts)
        for collateral in (USDCE, WCOL)
    ]
    return pl.DataFrame(rows, {"token_id": TEXT, "payout": NUMBER}, orient="row")
