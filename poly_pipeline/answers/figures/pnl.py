"""Positions and P&L. The sums and the marks are in sql/scripts/pnl.sql."""

import polars as pl

from poly_pipeline.answers.asking import answer
from poly_pipeline.answers.carrying.books import as_wallet_days
from poly_pipeline.answers.carrying.codes import Codes
from poly_pipeline.answers.carrying.days import days_of_named_wallets, wallets_days
from poly_pipeline.answers.figures.average_cost import open_lots
from poly_pipeline.answers.figures.moves import share_moves
from poly_pipeline.answers.figures.pnl_notes import note_doubts
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.plan import Reads
from poly_pipeline.answers.session import Session
from poly_pipeline.answers.sql.inputs import OPENING_FLOWS
from poly_pipeline.model.schema import as_time, exact_sum, from_raw, to_raw

# What groups the tokens of one market. Tokens of an unknown market go by their condition, or else stand alone.
MARKET_KEY = pl.coalesce("market_id", "condition_id", "token_id").alias("market_key")
IS_OPEN = (pl.col("net_shares") != 0) & ~pl.col("resolved")
PNL_NEEDS = Needs(valuation="pnl", is_summary=True)


@answer(Needs(valuation="movements"))
def positions(session: Session) -> pl.DataFrame:
    """Return a row for each wallet and token, from the flows of the window alone, marked at the window's end."""
    found = session.database.frame("SELECT * EXCLUDE (complete) FROM positions ORDER BY wallet, token_id")
    note_doubts(session, found)
    if session.plan.question.start is None:
        return found
    # This leaves out what was held before the start, so it is not the period's P&L.
    return found.rename({"pnl_usd": "movements_pnl_usd"})


@answer(PNL_NEEDS)
def by_token(session: Session) -> pl.DataFrame:
    """Return the period's P&L for each wallet and token.

    For named wallets it is split into realised and unrealised, and `last_step` is the kind of the newest move.
    """
    found = session.database.frame(f"FROM {pnl_relation(session)} ORDER BY wallet, token_id")
    if session.plan.wallets is not None:
        moves = share_moves(session).drop_nulls("token_id")
        found = _with_realised_pnl(found, *open_lots(moves, session.plan.window.start))
        last_steps = moves.filter(pl.col("shares") != 0).group_by("wallet", "token_id").agg(last_step=pl.last("kind"))
        found = found.join(last_steps, on=["wallet", "token_id"], how="left", maintain_order="left")
        found = _without_unknown_costs(found, session.inputs.rows(OPENING_FLOWS))
    note_doubts(session, found)
    return found


@answer(PNL_NEEDS)
def by_market(session: Session) -> pl.DataFrame:
    """Return the period's P&L for each wallet and market, with its basis."""
    return sum_by_market(by_token(session)).with_columns(basis=pl.lit(session.plan.basis))


@answer(Needs(valuation="pnl"))
def by_day(session: Session) -> pl.DataFrame:
    """Return the plan's wallets' P&L since the start, at each UTC day's close."""
    wallets = Codes()
    days = as_wallet_days(list(wallets_days(session, wallets)), wallets).group_by("date").agg(exact_sum("pnl_usd"))
    return days.sort("date").with_columns(from_raw(to_raw(pl.col("pnl_usd")).cum_sum()))


def over_time(session: Session) -> pl.DataFrame:
    """Return `timestamp` and the named wallets' `pnl_usd` until then: by day, or in the plan's steps if it has any."""
    plan, period = session.plan, session.plan.held_window
    with_earlier_time = days_of_named_wallets(session, Codes(), in_steps=plan.step is not None)
    days = [day for day in with_earlier_time if day.span.start >= plan.window.start]
    start = max(period.start, days[0].span.start) if days and plan.step is None else period.start
    gains = {start: 0.0} | dict.fromkeys(plan.cuts[1:], 0.0)
    gains |= {day.span.end: float(day.amounts["pnl_usd"].sum()) for day in days}
    gains.setdefault(period.end, 0.0)
    rows = pl.DataFrame({"timestamp": list(gains), "pnl_usd": list(gains.values())}).sort("timestamp")
    return rows.select(as_time(pl.col("timestamp")), from_raw(pl.col("pnl_usd").cum_sum()))


def pnl_relation(session: Session) -> str:
    """Return the SQL that names the P&L of the plan's wallets and markets, with a row for each wallet and token."""
    plan = session.plan
    if plan.reads is Reads.CHOSEN_ROWS or plan.markets is None:
        return "_pnl"
    session.database.register("chosen_markets", plan.markets.select("market_id"))
    return "(FROM _pnl SEMI JOIN chosen_markets USING (market_id))"


def sum_if_known(name: str) -> pl.Expr:
    """Return an expression for a column's sum, which is null if any of its values is."""
    return pl.when(~pl.col(name).has_nulls()).then(pl.col(name).sum())


def sum_by_market(tokens: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `by_token` with each market's outcomes taken together. An unknown amount stays unknown."""
    amounts = [name for name in ("pnl_usd", "realised_usd", "unrealised_usd") if name in tokens.columns]
    flags = pl.col("flag").drop_nulls().str.split("; ").explode().unique(maintain_order=True).str.join("; ")
    rows = tokens.group_by("wallet", MARKET_KEY, maintain_order=True).agg(
        pl.col("market_id", "condition_id").first(),
        *(sum_if_known(name).round(9) for name in amounts),
        (exact_sum("bought_usd") + exact_sum("sold_usd")).round(6).alias("volume_usd"),
        exact_sum("fee_usd"),
        pl.col("resolved").any(),
        IS_OPEN.any().alias("is_open"),
        pl.col("fees_known").all(),
        flags.replace("", None),
    )
    return rows.sort("wallet", "market_key").drop("market_key")


def _with_realised_pnl(tokens: pl.DataFrame, first_lots: pl.DataFrame, last_lots: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with `entry_price`, `unrealised_usd` and `realised_usd`, given the lots at the period's ends.

    A lot's unrealised gain is its worth less its cost. A payout realises it, redeemed or not.
    """

    def unrealised_gain(rows: pl.DataFrame, mark: str, is_resolved: str) -> pl.Series:
        gain = (pl.col("lot") * pl.col(mark) - pl.col("cost")).fill_null(0)
        return rows.select(pl.when(is_resolved).then(0.0).otherwise(gain)).to_series()

    at_start = tokens.join(first_lots, on=["wallet", "token_id"], how="left", maintain_order="left")
    at_end = tokens.join(last_lots, on=["wallet", "token_id"], how="left", maintain_order="left")
    change = unrealised_gain(at_end, "mark", "resolved") - unrealised_gain(at_start, "first_mark", "was_resolved")
    return tokens.with_columns(at_end["entry_price"], unrealised_usd=change.round(9)).with_columns(
        realised_usd=(pl.col("pnl_usd") - pl.col("unrealised_usd")).round(9)
    )


def _without_unknown_costs(tokens: pl.DataFrame, opening: pl.DataFrame) -> pl.DataFrame:
    """Return the rows with null for all that depends on a cost from before these opening positions."""
    bought_before = opening.filter(pl.col("bought_shares") > 0).select("wallet", "token_id", is_unknown=True)
    rows = tokens.join(bought_before, on=["wallet", "token_id"], how="left", maintain_order="left")
    figures = ("entry_price", "unrealised_usd", "realised_usd")
    return rows.with_columns(pl.when(pl.col("is_unknown").is_null()).then(name) for name in figures).drop("is_unknown")
