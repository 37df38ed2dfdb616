"""Conservation laws that hold within each transaction. A log that is missing breaks one, with no second source."""

import polars as pl

from poly_pipeline.model.events import contracts
from poly_pipeline.model.events.contracts import NOBODY, addresses
from poly_pipeline.model.events.conversions import CONVERSIONS
from poly_pipeline.model.events.event import AT
from poly_pipeline.model.events.merges import MERGES
from poly_pipeline.model.events.pool_funding import POOL_FUNDING
from poly_pipeline.model.events.pool_swaps import POOL_SWAPS
from poly_pipeline.model.events.redemptions import REDEMPTIONS
from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.events.splits import SPLITS
from poly_pipeline.model.events.token_ids import ctf_token
from poly_pipeline.model.events.words import ZERO_BYTES32
from poly_pipeline.model.schema import NUMBER, TEXT, Table, hash_of, to_raw
from poly_pipeline.model.tables.actions import ON_CTF, QUESTIONS_CONVERTED, TX, raw
from poly_pipeline.model.tables.derived import Inputs
from poly_pipeline.model.tables.matches import IS_AGGRESSOR

FILLS_MATCH_TRANSFERS = "fills match their transfers"
EQUAL_SUPPLY = "outcomes are minted and burnt in whole sets"
PAYOUTS_MATCH = "payouts match what was burnt"
LAWS = (FILLS_MATCH_TRANSFERS, EQUAL_SUPPLY, PAYOUTS_MATCH)

_EXCHANGES = addresses(contracts.EXCHANGES)
_ADAPTER = contracts.NEG_RISK_ADAPTER.address
_PASSING_ON = [*_EXCHANGES, *contracts.AGENTS, _ADAPTER]


def unbalanced_matches(matches: pl.DataFrame, transfers: pl.DataFrame) -> pl.Series:
    """Return the transactions in which an aggressor's shares differ from the resting orders', or it is missing."""
    is_direct = ~pl.col("sender").is_in(contracts.SYSTEM_ADDRESSES) & ~pl.col("receiver").is_in(
        contracts.SYSTEM_ADDRESSES
    )
    by_v1 = pl.col("operator").is_in(addresses([*contracts.V1_EXCHANGES, contracts.NEG_RISK_ADAPTER]))
    # On V1 the operator could fill an order itself, which logs no aggressor.
    operator_fills = transfers.filter(by_v1).filter(is_direct)["transaction_hash"].implode()
    is_alone = ~IS_AGGRESSOR & ~pl.col("is_resting") & ~pl.col("transaction_hash").is_in(operator_fills)
    is_uneven = IS_AGGRESSOR & (pl.col("resting_shares") != to_raw(pl.col("token_amount")))
    return matches.filter(is_alone | is_uneven)["transaction_hash"]


def shares_left_behind(transfers: pl.DataFrame, busy: pl.Series) -> pl.Series:
    """Return the `busy` transactions that change the balance of an exchange or an adapter.

    Those contracts only pass shares on. `busy` holds the `tx` of each transaction that has a trade or an action.
    """
    moves = (
        transfers.lazy()
        .filter(pl.col(side).is_in(_PASSING_ON))
        .select("tx", "token_id", holder=side, shares=sign * raw("amount"))
        for side, sign in (("sender", -1), ("receiver", 1))
    )
    left = (
        pl.concat(moves)
        .group_by(hash_of("tx", "holder", "token_id").alias("key"))
        .agg(pl.col("tx").first(), pl.col("shares").sum())
    )
    found = left.filter(pl.col("shares") != 0, pl.col("tx").is_in(busy.implode())).collect(engine="in-memory")
    return transfers.join(found, on="tx", how="semi")["transaction_hash"]


def unmatched_pool_steps(inputs: Inputs, transfers: pl.DataFrame, pools: list[str]) -> pl.Series:
    """Return the transactions in which a pool's logs and its transfers differ in number.

    A pool makes one transfer with the wallet for each purchase, sale, funding and defunding.
    """
    moves = transfers.lazy().filter(
        pl.col("operator").is_in(pools), pl.col("sender") != NOBODY, pl.col("receiver") != NOBODY
    )
    steps = (inputs[table].lazy().filter(pl.col("contract").is_in(pools)) for table in (POOL_SWAPS, POOL_FUNDING))
    one = pl.lit(1.0)
    return _not_cancelling(
        [_amounts(moves.filter(pl.col("item").fill_null(0) == 0), -one), *(_amounts(s, one) for s in steps)]
    )


def unrepeated_by_adapter(inputs: Inputs, table: Table, amount: str) -> pl.Series:
    """Return the transactions in which the neg-risk adapter's logs do not match its steps on Conditional Tokens.

    The adapter logs each of those steps again, except the splits of a conversion.
    """
    rows = inputs[table].lazy()
    if table is SPLITS:
        rows = rows.join(inputs[CONVERSIONS].lazy(), on="transaction_hash", how="anti")
    done, repeated = rows.filter(ON_CTF, actor=_ADAPTER), rows.filter(contract=_ADAPTER)
    return _not_cancelling([_amounts(done, raw(amount)), _amounts(repeated, -raw(amount))])


def unburnt_by_conversions(inputs: Inputs, transfers: pl.DataFrame) -> pl.Series:
    """Return the transactions in which a conversion does not give up the right number of No shares.

    The No shares of each converted question go to an address that keeps them for good.
    """
    conversions = inputs[CONVERSIONS].lazy().filter(contract=_ADAPTER)
    given = transfers.lazy().filter(pl.col("sender") != _ADAPTER, receiver=contracts.CONVERTED_NO)
    given = given.join(conversions, on="transaction_hash", how="semi")
    return _not_cancelling(
        [_amounts(given, raw("amount")), _amounts(conversions, -raw("amount") * QUESTIONS_CONVERTED)]
    )


def uneven_supply(inputs: Inputs, transfers: pl.DataFrame) -> pl.Series:
    """Return the transactions in which the batches minted or burnt do not match the splits and merges.

    Conditional Tokens mints and burns batches only in splits and merges, with the same amount of each outcome.
    """
    batches = transfers.lazy().filter("is_batch", ON_CTF)
    sets = raw("amount") * pl.col("partition").list.len()
    faulty = []
    for table, side in ((SPLITS, "sender"), (MERGES, "receiver")):
        moved = batches.filter(pl.col(side) == NOBODY)
        logged = inputs[table].lazy().filter(ON_CTF)
        faulty.append(_not_cancelling([_amounts(moved, raw("amount")), _amounts(logged, -sets)]))
    return pl.concat(faulty)


def wrong_payouts(inputs: Inputs, transfers: pl.DataFrame) -> pl.Series:
    """Return the transactions in which a redemption does not pay what its burnt shares are due.

    Each burnt share pays its outcome's fraction, rounded down. A redemption whose resolution is not held is not
    checked.
    """
    is_plain = (pl.col("parent") == ZERO_BYTES32) & (
        pl.col("index_sets").list.eval(pl.element().bitwise_count_ones()).list.max() == 1
    )
    redemptions = (
        inputs[REDEMPTIONS]
        .filter(ON_CTF)
        .select("transaction_hash", "condition_id", "collateral", TX, AT, is_plain=is_plain, paid=raw("payout"))
    )
    payouts = inputs.find(RESOLUTIONS, redemptions["condition_id"], awaits=False).select("condition_id", "payouts")
    checked = redemptions.filter("is_plain").join(payouts, on="condition_id")
    if checked.is_empty():
        return checked["transaction_hash"]
    fractions = pl.DataFrame(
        [
            (ctf_token(condition, index, collateral), fraction)
            for condition, collateral, each in checked.select("condition_id", "collateral", "payouts")
            .unique()
            .iter_rows()
            for index, fraction in enumerate(each)
            if fraction
        ],
        schema={"token_id": TEXT, "fraction": NUMBER},
        orient="row",
    )
    burns = transfers.filter(~pl.col("is_batch"), ON_CTF, receiver=NOBODY).join(
        fractions, on="token_id", maintain_order="left"
    )
    burns = burns.select("tx", AT, due=raw("amount") * pl.col("fraction")).join_asof(
        redemptions.select("tx", "at", redemption="at"), on="at", by="tx", strategy="forward", check_sortedness=False
    )
    due = burns.group_by("redemption").agg(pl.col("due").sum(), burns=pl.len())
    compared = checked.join(due, left_on="at", right_on="redemption", how="left").fill_null(0)
    # A fraction such as a third is no exact float, so each burn may be off by one millionth.
    return compared.filter((pl.col("due") - pl.col("paid")).abs() > pl.col("burns"))["transaction_hash"]


def _amounts(rows: pl.LazyFrame, amount: pl.Expr) -> pl.LazyFrame:
    return rows.select("transaction_hash", amount=amount)


def _not_cancelling(amounts: list[pl.LazyFrame]) -> pl.Series:
    """Return the transactions in which these amounts do not add up to zero."""
    sums = pl.concat(amounts).group_by("transaction_hash").sum()
    return sums.filter(pl.col("amount") != 0).collect(engine="in-memory")["transaction_hash"]
