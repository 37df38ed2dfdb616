"""The wallets that won or traded most."""

from typing import Literal

import streamlit as st

from poly_pipeline.answers import rankings
from poly_pipeline.explorer import table
from poly_pipeline.explorer.filters import filtered, recent_start
from poly_pipeline.explorer.markup import show_title, wallet_link
from poly_pipeline.explorer.visit import Visit
from poly_pipeline.query.choice import Question

_LISTED = 100
_RANKINGS: dict[str, Literal["pnl", "volume"]] = {"Profit": "pnl", "Volume": "volume"}


def show(visit: Visit) -> None:
    show_title("Leaderboard", visit.made_up, f"The top {_LISTED} wallets, without Polymarket's own contracts")
    question = filtered(Question(), visit.ask(recent_start))
    by = st.radio("Rank by", list(_RANKINGS), key="by", horizontal=True, bind="query-params")
    same_choice = {"start": question.start, "end": question.end, "tag": question.tag}
    table.show_table(
        "leaderboard",
        visit.ask(rankings.wallets, question, _RANKINGS[by], _LISTED).with_row_index("rank", 1),
        table.text("#", "rank"),
        table.Column("Wallet", lambda row: wallet_link(row["wallet"], **same_choice)),
        *(table.gain("P&L", "pnl_usd"), table.money("Volume", "volume_usd"), table.money("Fees", "fee_usd")),
        *(table.number("Positions", "positions", ","), table.number("Flagged", "flagged", ",")),
    )
