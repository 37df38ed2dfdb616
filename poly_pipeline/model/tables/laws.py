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
    """Transactions in which an aggressor's shares are not the resting orders', or these have no aggressor."""
    is_direct = ~pl.col("sender").is_in(contracts.NO_WALLETS) & ~pl.col("receiver").is_in(contracts.NO_WALLETS)
    by_v1 = pl.col("operator").is_in(addresses([*contracts.V1_EXCHANGES, contracts.NEG_RISK_ADAPTER]))
    # On V1 the operator could fill an order itself, which logs no aggressor.
    operator_fills = transfers.filter(by_v1).filter(is_direct)["transaction_hash"].implode()
    is_alone = ~IS_AGGRESSOR & ~pl.col("is_resting") & ~pl.col("transaction_hash").is_in(operator_fills)
    is_uneven = IS_AGGRESSOR & (pl.col("resting_shares") != to_raw(pl.col("token_amount")))
    return matches.filter(is_alone | is_uneven)["transaction_hash"]


def shares_left_behind(transfers: pl.DataFrame, busy: pl.Series) -> pl.Series:
    """Those of the `busy` transactions after which an exchange or an adapter has other shares than before."""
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
    """A pool makes one transfer with the wallet for each purchase, sale, funding and defunding."""
    moves = transfers.lazy().filter(
        pl.col("operator").is_in(pools), pl.col("sender") != NOBODY, pl.col("receiver") != NOBODY
    )
    steps = (inputs[table].lazy().filter(pl.col("contract").is_in(pools)) for table in (POOL_SWAPS, POOL_FUNDING))
    one = pl.lit(1.0)
    return _unequal(
        [_amounts(moves.filter(pl.col("item").fill_null(0) == 0), -one), *(_amounts(s, one) for s in steps)]
    )


def unrepeated_by_adapter(inputs: Inputs, table: Table, amount: str) -> pl.Series:
    """The neg-risk adapter logs again what it does on Conditional Tokens, but for the splits of a conversion."""
    rows = inputs[table].lazy()
    if table is SPLITS:
        rows = rows.join(inputs[CONVERSIONS].lazy(), on="transaction_hash", how="anti")
    done, repeated = rows.filter(ON_CTF, actor=_ADAPTER), rows.filter(contract=_ADAPTER)
    return _unequal([_amounts(done, raw(amount)), _amounts(repeated, -raw(amount))])


def unburnt_by_conversions(inputs: Inputs, transfers: pl.DataFrame) -> pl.Series:
    """The No shares of each converted question go to the address that keeps them for good."""
    conversions = inputs[CONVERSIONS].lazy().filter(contract=_ADAPTER)
    given = transfers.lazy().filter(pl.col("sender") != _ADAPTER, receiver=contracts.CONVERTED_NO)
    given = given.join(conversions, on="transaction_hash", how="semi")
    return _unequal([_amounts(given, raw("amount")), _amounts(conversions, -raw("amount") * QUESTIONS_CONVERTED)])


def uneven_supply(inputs: Inputs, transfers: pl.DataFrame) -> pl.Series:
    """Conditional Tokens mints and burns batches only in splits and merges, the same amount of each outcome."""
    batches, sets = transfers.lazy().filter("is_batch", ON_CTF), raw("amount") * pl.col("partition").list.len()
    faulty = []
    for table, side in ((SPLITS, "sender"), (MERGES, "receiver")):
        moved, logged = batches.filter(pl.col(side) == NOBODY), inputs[table].lazy().filter(ON_CTF)
        faulty.append(_unequal([_amounts(moved, raw("amount")), _amounts(logged, -sets)]))
    return pl.concat(faulty)


def wrong_payouts(inputs: Inputs, transfers: pl.DataFrame) -> pl.Series:
    """Each burnt share pays its fraction, rounded down. Where the resolution is not held, nothing is said."""
    is_plain = (pl.col("parent") == ZERO_BYTES32) & (
        pl.col("index_sets").list.eval(pl.element().bitwise_count_ones()).list.max() == 1
    )
    redemptions = (
        inputs[REDEMPTIONS]
        .filter(ON_CTF)
        .select("transaction_hash", "condition_id", "collateral", TX, AT, is_plain=is_plain, paid=raw("payout"))
    )
    payouts = inputs.find(RESOLUTIONS, redemptions["condition_id"], awaits=False).select("condition_id", "payouts")
    if (checked := redemptions.filter("is_plain").join(payouts, on="condition_id")).is_empty():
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


def _unequal(amounts: list[pl.LazyFrame]) -> pl.Series:
    """The transactions in which these do not cancel out."""
    sums = pl.concat(amounts).group_by("transaction_hash").sum()
    return sums.filter(pl.col("amount") != 0).collect(engine="in-memory")["transaction_hash"]
