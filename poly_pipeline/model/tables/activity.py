"""Activity: every change of a wallet's shares or cash, once.

Shares are always those of the transfers, so that they add up to the chain's balances. Fills and actions explain them,
and bring the cash. What nothing explains is a transfer or, if one of Polymarket's contracts took part, unclear.
"""

import polars as pl

from poly_pipeline.model import schema
from poly_pipeline.model.events import contracts
from poly_pipeline.model.events.contracts import SYSTEM_ADDRESSES, addresses
from poly_pipeline.model.events.fee_refunds import FEE_REFUNDS
from poly_pipeline.model.events.merges import MERGES
from poly_pipeline.model.events.neg_risk_markets import NEG_RISK_MARKETS
from poly_pipeline.model.events.pools import POOLS
from poly_pipeline.model.events.redemptions import REDEMPTIONS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.splits import SPLITS
from poly_pipeline.model.events.token_ids import is_position_id, position_condition
from poly_pipeline.model.events.transfers import TRANSFERS
from poly_pipeline.model.schema import FLAG, NUMBER, TEXT, from_raw, table, to_raw
from poly_pipeline.model.tables import laws, legs, matches
from poly_pipeline.model.tables.actions import ACTION_TABLES, TX, every_column, raw, wallet_actions
from poly_pipeline.model.tables.condition_tokens import CONDITION_TOKENS
from poly_pipeline.model.tables.derived import Derived, Inputs, only
from poly_pipeline.model.tables.matches import BUYS
from poly_pipeline.model.tables.trades import TRADES

ACTIVITY = table(
    "activity",
    "One row per change of one wallet's shares or cash. It names the wallet, never a contract that acted for it.",
    schema.TIMESTAMP,
    schema.BLOCK,
    schema.LOG_INDEX,
    schema.TRANSACTION,
    ("wallet", TEXT, "The wallet's address."),
    (
        "kind",
        TEXT,
        "trade, pool trade, split, merge, redemption, conversion, transfer, refund, liquidity, migration, or unclear "
        "for a step of Polymarket's contracts that is not understood.",
    ),
    ("condition_id", TEXT, "The condition. Null while that of the token is unknown."),
    ("token_id", TEXT, "The outcome token. Null where only cash moved."),
    ("shares", NUMBER, "The change in its shares."),
    ("cash_usd", NUMBER, "The change in cash, fees included. An action's cash is shared out over its tokens."),
    ("fee_usd", NUMBER, "The fee within that, one in shares at the fill's price. Negative for a refund."),
    ("volume_usd", NUMBER, "Dollars traded: before fees on an exchange, with them in a pool."),
    ("fee_known", FLAG, "False for a trade that was imported without its fee, or whose refund is missing."),
    ("counterparty", TEXT, "For a transfer, the other address."),
    indexed=("wallet", "token_id", "condition_id"),
)

UNBOOKED = "events that cannot be booked"
VALUED_AT_THEIR_PRICE = ("transfer", "unclear")  # kinds whose shares have no known cash, and so are no gain or loss

_EXCHANGES = addresses(contracts.EXCHANGES)
_SHARES, _CASH = pl.col("shares"), pl.col("cash")


def _build(inputs: Inputs) -> pl.DataFrame:
    transfers = inputs[TRANSFERS].with_columns(TX)
    actions, pools = wallet_actions(inputs, transfers)
    no_wallets = [*SYSTEM_ADDRESSES, *pools]
    trades = _trades(inputs, transfers)
    fills = _fills(trades)
    v2_tokens = legs.protocol_v2_tokens(transfers)
    claimed, loose = legs.claim(legs.wallet_legs(transfers, no_wallets), actions, no_wallets, v2_tokens)
    claimed, loose, exchanged = legs.take_combo_exchanges(claimed, loose, actions, v2_tokens)
    # An action's cash is shared out over all its tokens, also those of other markets, whose fills are not kept.
    loose = loose.filter(inputs.in_focus(None, "token_id"))
    is_filled = pl.col("position").is_in(fills["position"].implode())
    unexplained = _unexplained(loose.filter(is_filled), fills)
    loose = loose.filter(~is_filled)

    conditions = _conditions(
        inputs,
        pl.concat(
            [
                each.filter(inputs.in_focus(None, "token_id"))["token_id"].unique()
                for each in (fills, claimed, exchanged, loose)
            ]
        ),
    )
    loose = loose.filter(pl.col("token_id").is_in(conditions["token_id"].implode()))
    is_booked = pl.col("is_adopted") & ~pl.col("wallet").is_in(no_wallets)
    plain, unclear = legs.split_off_unclear(loose, transfers, v2_tokens)
    without_cash = (("conversion", exchanged), ("transfer", unexplained), ("transfer", plain), ("unclear", unclear))
    rows = pl.concat(
        [
            fills,
            legs.with_cash(inputs, claimed, actions.filter(is_booked)),
            *(each.with_columns(kind=pl.lit(kind)) for kind, each in without_cash),
        ],
        how="diagonal",
    )

    _report(inputs, transfers, trades, actions, unexplained, loose, unclear, pools)
    kept = rows.lazy().filter(
        ~pl.col("wallet").is_in(no_wallets), inputs.in_focus("wallet", "token_id", "condition_id")
    )
    return (
        kept.join(conditions.lazy(), on="token_id", how="left", maintain_order="left")
        .with_columns(pl.col("shares", "cash", "fee", "volume").fill_null(0))
        .filter((_SHARES != 0) | (_CASH != 0))
        .with_columns(
            condition_id=pl.coalesce("of_token", "condition_id"),
            shares=from_raw(_SHARES),
            cash_usd=from_raw(_CASH),
            fee_usd=from_raw(pl.col("fee")),
            volume_usd=from_raw(pl.col("volume")),
            fee_known=pl.col("fee_known").fill_null(True),
            counterparty=pl.when(kind="transfer").then("other"),
        )
        .select(ACTIVITY.schema.names())
        .sort("timestamp", "block_number", "log_index", maintain_order=True)
        .collect(engine="in-memory")
    )


def _trades(inputs: Inputs, transfers: pl.DataFrame) -> pl.DataFrame:
    """Return the trades grouped into matches, with their fees as logged and the refund of each."""
    trades = inputs[TRADES].rename({f"logged_{name}": name for name in matches.FEE_INPUTS})
    if trades["transaction_hash"].has_nulls():
        # A public archive has no hashes, but a match's last row follows its transfers.
        hashes = transfers.select("block_number", "log_index", found="transaction_hash")
        trades = trades.join_asof(hashes, on="log_index", by="block_number", check_sortedness=False)
        trades = trades.with_columns(
            transaction_hash=pl.coalesce("transaction_hash", matches.of_aggressor(pl.col("found")), "found")
        )
    with_refunds = matches.with_refunds(matches.in_matches(trades), inputs[FEE_REFUNDS], inputs.lacks(FEE_REFUNDS))
    return with_refunds.collect(engine="in-memory")


def _fills(trades: pl.DataFrame) -> pl.DataFrame:
    """Return a row of activity for each fill, with its fee as logged, and one for each refund."""
    shares, cash, fee, fee_shares, cash_fee = (
        to_raw(pl.col(name)) for name in ("token_amount", "usd_amount", "fee_usd", "fee_shares", "cash_fee_usd")
    )
    refund = pl.col("refund")
    rows = trades.lazy().with_columns(TX, wallet="maker")
    shared = (*legs.PLACE, "tx", "wallet", "token_id", legs.POSITION)
    as_logged = rows.select(
        *shared,
        "fee_known",
        kind=pl.lit("trade"),
        shares=pl.when(BUYS).then(shares - fee_shares).otherwise(-shares),
        cash=pl.when(BUYS).then(-cash).otherwise(cash) - cash_fee,
        fee=fee,
        volume=cash,
    )
    refunds = rows.filter(refund > 0).select(
        *shared,
        kind=pl.lit("refund"),
        shares=only(fee_shares > 0, refund),
        cash=only(fee_shares == 0, refund),
        fee=-(fee * refund / (fee_shares + cash_fee)).round(),
    )
    return pl.concat([as_logged, refunds], how="diagonal").collect(engine="in-memory")


def _unexplained(moved: pl.DataFrame, fills: pl.DataFrame) -> pl.DataFrame:
    """Return the shares by which transfers differ from fills, for each transaction, wallet and token where they do."""
    both = pl.concat([moved.select("position", "shares"), fills.select("position", -_SHARES)])
    differences = both.group_by("position").agg(_SHARES.sum()).filter(_SHARES != 0)
    first_fills = (
        fills.drop("shares")
        .join(differences, on="position", maintain_order="left")
        .unique("position", keep="first", maintain_order=True)
    )
    return first_fills.select(*legs.PLACE, "wallet", "token_id", "shares", "fee_known")


def _conditions(inputs: Inputs, tokens: pl.Series) -> pl.DataFrame:
    """Return the condition, as `of_token`, of each token that is Polymarket's.

    It comes from the structure of the token's id, from its market, or from the condition's preparation on the chain.
    """
    tokens = tokens.drop_nulls().unique()
    structured = list(filter(is_position_id, tokens.to_list()))
    own = pl.DataFrame(
        {"token_id": structured, "condition_id": list(map(position_condition, structured))},
        {"token_id": TEXT, "condition_id": TEXT},
    )
    tokens = tokens.filter(~tokens.is_in(structured))
    listed = inputs.labels(tokens).select(own.columns)
    prepared = inputs.find(CONDITION_TOKENS, tokens.filter(~tokens.is_in(listed["token_id"].implode())))
    return pl.concat([own, listed, prepared.select(own.columns)]).rename({"condition_id": "of_token"})


def _report(
    inputs: Inputs,
    transfers: pl.DataFrame,
    trades: pl.DataFrame,
    actions: pl.DataFrame,
    unexplained: pl.DataFrame,
    loose: pl.DataFrame,
    unclear: pl.DataFrame,
    pools: list[str],
) -> None:
    """Note in the file's footer the transactions that break a law, and those that cannot be booked."""
    in_matches = pl.col("transaction_hash").is_in(trades["transaction_hash"].implode())
    # An exchange pays its fees to whoever operates it, and that is no fill.
    takes_from_exchange = pl.col("other").is_in(_EXCHANGES) & (_SHARES < 0)
    between_wallets = pl.col("operator").is_in(addresses(contracts.V2_EXCHANGES))
    busy = pl.concat([trades.select(TX), actions.select("tx")]).to_series()
    inputs.report(
        laws.FILLS_MATCH_TRANSFERS,
        unexplained.filter("fee_known")["transaction_hash"],
        loose.filter((takes_from_exchange & in_matches) | between_wallets)["transaction_hash"],
        laws.unbalanced_matches(trades, transfers),
        laws.shares_left_behind(transfers, busy),
        laws.unmatched_pool_steps(inputs, transfers, pools),
    )
    inputs.report(
        laws.EQUAL_SUPPLY,
        laws.uneven_supply(inputs, transfers),
        laws.unburnt_by_conversions(inputs, transfers),
        *(laws.unrepeated_by_adapter(inputs, each, "amount") for each in (SPLITS, MERGES)),
    )
    inputs.report(
        laws.PAYOUTS_MATCH,
        laws.wrong_payouts(inputs, transfers),
        laws.unrepeated_by_adapter(inputs, REDEMPTIONS, "payout"),
    )
    # A step that pays a module is part of a chain, whose cash only pUSD's own transfers would show.
    modules = addresses(contracts.MODULES)
    is_chained = pl.col("contract").is_in(modules) & pl.col("wallet").is_in([*modules, contracts.ROUTER])
    is_ownerless = pl.col("is_adopted") & (pl.col("wallet").is_null() | is_chained)
    if inputs.focus.markets:  # the folder has all its event's conversions, even those of other markets' shares
        is_ownerless &= pl.col("tx").is_in(transfers.filter(inputs.in_focus(None, "token_id"))["tx"].implode())
    is_from_unknown_pool = pl.col("is_adopted").is_null() & pl.col("tx").is_in(loose["tx"].implode())
    refunded = pl.concat(
        [
            trades.select("transaction_hash", amount=-pl.col("refund")),
            inputs[FEE_REFUNDS].select("transaction_hash", raw("amount")),
        ]
    )
    inputs.report(
        UNBOOKED,
        actions.filter(is_ownerless | is_from_unknown_pool)["transaction_hash"],
        unclear["transaction_hash"],
        refunded.filter(pl.col("amount") != 0)
        .group_by("transaction_hash")
        .sum()
        .filter(pl.col("amount") != 0)["transaction_hash"],
    )


ACTIVITY_RECIPE = Derived(
    ACTIVITY,
    4,
    {
        **every_column(TRANSFERS),
        TRADES: (*matches.MATCH_INPUTS, "logged_fee_usd", "logged_fee_shares", "log_index"),
        **every_column(*ACTION_TABLES),
    },
    _build,
    optional={FEE_REFUNDS: matches.REFUND_INPUTS},
    tokens=pl.col("token_id"),
    finds={POOLS: "pool", NEG_RISK_MARKETS: "neg_risk_id", CONDITION_TOKENS: "token_id", RESOLUTIONS: "condition_id"},
    files_at_once=2,
)
