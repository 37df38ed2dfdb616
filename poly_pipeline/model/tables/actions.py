"""Actions: one row for each split, merge, redemption, conversion and step in a pool, with its wallet and its cash.

Amounts are floats of whole millionths. `at` is the place in the chain of an action's last log.
"""

import polars as pl

from poly_pipeline.model.events import contracts
from poly_pipeline.model.events.compressions import COMPRESSIONS
from poly_pipeline.model.events.contracts import AGENTS, CTF, NEG_RISK_ADAPTER, NOBODY, REDEEMERS, addresses
from poly_pipeline.model.events.conversions import CONVERSIONS
from poly_pipeline.model.events.event import AT
from poly_pipeline.model.events.merges import MERGES
from poly_pipeline.model.events.migrations import MIGRATIONS
from poly_pipeline.model.events.neg_risk_markets import NEG_RISK_MARKETS
from poly_pipeline.model.events.pool_funding import POOL_FUNDING
from poly_pipeline.model.events.pool_payouts import POOL_PAYOUTS
from poly_pipeline.model.events.pool_swaps import POOL_SWAPS
from poly_pipeline.model.events.pools import IS_POLYMARKETS, POOLS
from poly_pipeline.model.events.redemptions import REDEMPTIONS
from poly_pipeline.model.events.splits import SPLITS
from poly_pipeline.model.events.words import ZERO_BYTES32
from poly_pipeline.model.schema import NUMBER, TEXT, Table
from poly_pipeline.model.tables.derived import Inputs

COLLATERAL_TABLES = (SPLITS, MERGES, REDEMPTIONS, CONVERSIONS, COMPRESSIONS)
POOL_TABLES = (POOL_SWAPS, POOL_FUNDING, POOL_PAYOUTS)
ACTION_TABLES = (*COLLATERAL_TABLES, *POOL_TABLES, MIGRATIONS)

TX = pl.col("transaction_hash").hash().alias("tx")
ON_CTF = pl.col("contract") == CTF.address
QUESTIONS_CONVERTED = pl.sum_horizontal(
    pl.col("index_set").str.slice(2 + 8 * n, 8).str.to_integer(base=16).bitwise_count_ones() for n in range(8)
).clip(1)

_PLACE = ("timestamp", "block_number", "log_index", "transaction_hash", "contract")
_ACTOR = pl.col("actor")
_FOR_WHOM = pl.coalesce("recipient", "actor")


def raw(name: str) -> pl.Expr:
    """Return a column of stored millionths as floats."""
    return pl.col(name).cast(NUMBER)


def every_column(*tables: Table) -> dict[Table, list[str]]:
    """Return a recipe's inputs, with all the columns of each of these tables."""
    return {table: table.schema.names() for table in tables}


def collateral_actions(inputs: Inputs, transfers: pl.DataFrame) -> pl.DataFrame:
    """Return the actions that move collateral, without yet looking through contracts that act for a wallet.

    `is_adopted` is false for an action on another collateral than Polymarket's. What the neg-risk adapter does on
    Conditional Tokens is left out, since its own log stands for it.
    """
    singles = transfers.filter(~pl.col("is_batch"))
    # Where a partition leaves out an outcome, a position takes the collateral's place, right beside the batch.
    burnt, minted = (
        singles.filter(pl.col(side) == NOBODY).select(AT).to_series().implode() for side in ("receiver", "sender")
    )
    is_collateral = pl.col("collateral").is_in([contracts.USDCE.address, contracts.WCOL.address])
    is_adopted = ~ON_CTF | (is_collateral & (pl.col("parent") == ZERO_BYTES32))
    is_plain = ~ON_CTF | (NEG_RISK_ADAPTER.address != _ACTOR)
    # A module's split does not name its payer, so it is booked only where one wallet got both outcomes.
    has_one_owner = (pl.col("second_recipient") == pl.col("recipient")).fill_null(True)
    found = [
        _actions(
            inputs[SPLITS].lazy().filter(is_plain),
            "split",
            pl.when(has_one_owner).then(_FOR_WHOM),
            -raw("amount"),
            is_adopted & ~(ON_CTF & (AT - 2).is_in(burnt)),
        ),
        _actions(
            inputs[MERGES].lazy().filter(is_plain),
            "merge",
            _FOR_WHOM,
            raw("amount"),
            is_adopted & ~(ON_CTF & (AT - 1).is_in(minted)),
        ),
        _actions(
            inputs[REDEMPTIONS].lazy().filter(is_plain),
            "redemption",
            _FOR_WHOM,
            raw("payout"),
            is_adopted,
            token_id=pl.col("token_id"),
        ),
        _actions(
            inputs[CONVERSIONS].lazy(),
            "conversion",
            _FOR_WHOM,
            (QUESTIONS_CONVERTED - 1) * raw("amount"),
            converted=raw("amount"),
        ),
        _actions(inputs[COMPRESSIONS].lazy(), "conversion", _FOR_WHOM, raw("cash")),
    ]
    return pl.concat(found, how="diagonal").collect(engine="in-memory")


def wallet_actions(inputs: Inputs, transfers: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return the actions of every kind, and the addresses of the pools that were seen.

    Each action has the wallet that it was for, or null where nothing shows that.
    """
    in_pools, pools = _pool_actions(inputs)
    # A pool is no wallet, even if its own log is missing, or it was only sent shares.
    parties = pl.concat([transfers["operator"], transfers["receiver"]])
    pools = sorted({*pools, *inputs.find(POOLS, parties, awaits=False)["pool"]})
    migrations = _actions(inputs[MIGRATIONS].lazy(), "migration", pl.col("wallet"), pl.lit(0.0)).collect()
    actions = collateral_actions(inputs, transfers)
    # A module's log of a redeemer's call is dropped, since the redeemer's own log names the wallet.
    actions = actions.filter(
        ~(
            pl.col("contract").is_in(addresses(contracts.MODULES)) & pl.col("wallet").is_in(addresses(REDEEMERS))
        ).fill_null(False)
    )
    # Two passes are needed, since an adapter may have been called by a redeemer.
    for _ in range(2):
        actions = _for_whom_agents_acted(actions, transfers)
    return pl.concat([_after_conversion_fees(inputs, actions, transfers), in_pools, migrations], how="diagonal"), pools


def _actions(
    rows: pl.LazyFrame, kind: str, wallet: pl.Expr, cash: pl.Expr, is_adopted: pl.Expr | bool = True, **more: pl.Expr
) -> pl.LazyFrame:
    """Return an event's rows in the columns that all actions share, with any further ones in `more`."""
    named = [name for name in ("condition_id", "neg_risk_id") if name in rows.collect_schema()]
    return rows.select(
        *_PLACE,
        *named,
        TX,
        AT,
        kind=pl.lit(kind),
        wallet=wallet,
        cash=cash,
        is_adopted=is_adopted,
        **{"fee": pl.lit(0.0), **more},
    )


def _for_whom_agents_acted(actions: pl.DataFrame, transfers: pl.DataFrame) -> pl.DataFrame:
    """Replace each agent in the column `wallet` with the address that it acted for.

    Shares that an agent made go on to that address in its next batch, and those it used came in its last one.
    """
    is_by_agent = pl.col("wallet").is_in(AGENTS).fill_null(False)
    by_agents = actions.filter(is_by_agent).sort("at")
    if by_agents.is_empty():
        return actions
    batches = transfers.filter("is_batch")
    makes_shares = pl.col("kind").is_in(["split", "conversion"])
    found = [actions.filter(~is_by_agent)]
    for is_later, agent, other in ((True, "sender", "receiver"), (False, "receiver", "sender")):
        near = batches.filter(pl.col(agent).is_in(AGENTS), pl.col(other) != NOBODY).select(
            TX, AT, batch_at=AT, wallet=agent, owner=other
        )
        joined = by_agents.filter(makes_shares == is_later).join_asof(
            near,
            on="at",
            by=["tx", "wallet"],
            strategy="forward" if is_later else "backward",
            check_sortedness=False,
            allow_exact_matches=False,
        )
        found.append(
            joined.with_columns(wallet="owner", at=pl.max_horizontal("at", "batch_at")).select(actions.columns)
        )
    return pl.concat(found)


def _after_conversion_fees(inputs: Inputs, actions: pl.DataFrame, transfers: pl.DataFrame) -> pl.DataFrame:
    """Return the actions with the fee taken off the cash of each of the neg-risk adapter's conversions.

    A conversion pays for all its questions but one, less the fee. The rate comes from the neg-risk event, or else from
    the Yes shares that the conversion gave. If neither is known, the action is left with no wallet.
    """
    has_fee = (pl.col("contract") == NEG_RISK_ADAPTER.address) & (pl.col("kind") == "conversion")
    conversions = actions.filter(has_fee).sort("at")
    if conversions.is_empty():
        return actions
    events = inputs.find(NEG_RISK_MARKETS, conversions["neg_risk_id"]).drop_nulls("fee_bips")
    given = transfers.filter("is_batch", pl.col("sender").is_in([NEG_RISK_ADAPTER.address, *AGENTS]))
    conversions = conversions.join(
        events.select("neg_risk_id", "fee_bips"), on="neg_risk_id", how="left", maintain_order="left"
    ).join_asof(
        given.select(TX, AT, wallet="receiver", yes_shares=raw("amount")),
        on="at",
        by=["tx", "wallet"],
        check_sortedness=False,
    )
    amount = pl.col("converted")
    taken = pl.coalesce(
        (amount.cast(pl.Int128) * pl.col("fee_bips") // 10_000).cast(NUMBER), amount - pl.col("yes_shares")
    )
    fee = pl.when(pl.col("cash") > 0).then((pl.col("cash") / amount).round() * taken).otherwise(0.0)
    booked = conversions.with_columns(
        cash=pl.col("cash") - fee, fee=fee, wallet=pl.when(fee.is_not_null()).then("wallet")
    )
    return pl.concat([actions.filter(~has_fee), booked.select(actions.columns)])


def _pool_actions(inputs: Inputs) -> tuple[pl.DataFrame, list[str]]:
    """Return the trades, fundings and fee payouts of pools as actions, and the addresses of the known pools."""
    swaps, funding = inputs[POOL_SWAPS].lazy(), inputs[POOL_FUNDING].lazy()
    payouts = inputs[POOL_PAYOUTS].lazy().with_columns(contract="pool")
    with_a_log = pl.concat(rows.select("transaction_hash", "contract") for rows in (swaps, funding))
    wallet = pl.col("wallet")
    funded = pl.col("amounts").cast(pl.List(NUMBER)).list.max()
    found = [
        _actions(
            swaps, "pool trade", wallet, raw("cash") * pl.when(direction="BUY").then(-1).otherwise(1), fee=raw("fee")
        ),
        _actions(funding, "liquidity", wallet, pl.when("is_added").then(-funded).otherwise(raw("fees"))),
        _actions(
            payouts.join(with_a_log, on=["transaction_hash", "contract"], how="anti"),
            "liquidity",
            wallet,
            raw("amount"),
        ),
    ]
    actions = pl.concat(found).collect(engine="in-memory")
    pools = inputs.find(POOLS, actions["contract"]).select("condition_id", contract="pool", is_adopted=IS_POLYMARKETS)
    actions = actions.drop("is_adopted").join(pools, on="contract", how="left")
    return actions.with_columns(pl.col("condition_id").cast(TEXT)), pools["contract"].to_list()
