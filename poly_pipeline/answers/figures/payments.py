"""Deposits, withdrawals, rewards and rebates. The rules are in sql/payments.sql."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import polars as pl

from poly_pipeline.answers.planning.subjects import Choice, Question, choose
from poly_pipeline.answers.scanning.scan import USUAL_LAG, Reading, Where
from poly_pipeline.answers.sql import database as views
from poly_pipeline.answers.sql.cash_macros import payment_tables, reward_tables
from poly_pipeline.answers.sql.macros import Scene
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import END_OF_TIME, Span, intersect, show_spans, without
from poly_pipeline.model.schema import Table
from poly_pipeline.model.tables.activity import ACTIVITY

DEPOSIT, WITHDRAWAL, SWAP, UNCLEAR = "deposit", "withdrawal", "swap", "unclear"
_READ = {ACTIVITY: ("timestamp", "block_number", "transaction_hash", "wallet", "kind", "cash_usd")}


def payments(reading: Reading, question: Question) -> pl.DataFrame:
    tables = payment_tables(reading.coverage)
    choice = [choose(reading, question, table) for table in tables][-1]
    with _connect(reading, choice, tables) as connected:
        found: pl.DataFrame = connected.sql("FROM payments ORDER BY timestamp, transaction_hash, wallet, kind").pl()
    if not reading.coverage.manifest.focus.wallets:
        cure = "`poly-pipeline sync --wallet ADDRESS -d ANOTHER_FOLDER` fetches a wallet's deposits and withdrawals."
        reading.note(Note("rewards only", "A folder of everyone has only rewards and rebates.", cure, is_warning=False))
    return found if choice.wallets is None else found.filter(pl.col("wallet").is_in(choice.wallets))


def rewards(reading: Reading, choice: Choice) -> pl.DataFrame:
    """`wallet` and `rewards_usd` of the choice's window."""
    if choice.markets is not None:
        raise CannotKnow("A reward names no market, so rewards are given only for all markets together.")
    for table in (tables := reward_tables(reading.coverage)):
        if why := reading.coverage.why_absent(table):
            raise CannotKnow(why)
        not_held = without(reading.coverage.behind(table), reading.coverage.held(table))
        if gaps := intersect(not_held, [choice.window & Span(0, reading.moment - USUAL_LAG)]):
            raise CannotKnow(f"Rewards are not held for {show_spans(gaps)}. {reading.coverage.sync_for(END_OF_TIME)}")
    for table in tables:
        reading.depend_on(table, choice.window)
    with _connect(reading, choice, tables) as connected:
        found: pl.DataFrame = connected.sql(
            "SELECT wallet, sum(amount)::DOUBLE / 1e6 AS rewards_usd FROM _rewards GROUP BY wallet"
        ).pl()
    return found if choice.wallets is None else found.filter(pl.col("wallet").is_in(choice.wallets))


def rewards_if_known(reading: Reading, choice: Choice) -> pl.DataFrame | None:
    """A folder that is meant to have them, and lacks some, says so."""
    try:
        return rewards(reading, choice)
    except CannotKnow as refusal:
        if choice.markets is None and not any(map(reading.coverage.why_absent, reward_tables(reading.coverage))):
            reading.note(Note("no rewards", str(refusal), is_warning=False))
        return None


def _connect(reading: Reading, choice: Choice, tables: Sequence[Table]) -> AbstractContextManager[views.Views]:
    scene = replace(Scene.of(reading), period=choice.window)
    if (wallets := choice.wallets) is None:
        return views.connect_frugally(scene)

    def of_the_wallets(table: Table) -> Where:
        sides = ("sender", "receiver") if reading.coverage.manifest.focus.wallets else "receiver"
        return {"wallet" if "wallet" in table.schema else sides: wallets}

    rows = {table: reading.rows(table, choice.window, of_the_wallets(table), _READ.get(table)) for table in tables}
    return views.connect_to(scene, rows)
