"""Lots that are worked out for all moves at once are those of booking one move after another."""

from collections import defaultdict

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poly_pipeline.answers.figures.average_cost import _Lot, _lots_of_lone_tokens

MOVE = st.tuples(st.sampled_from("ab"), st.sampled_from([0, 1, -1, 2.5, -2.5, 0.1, -0.3, -9]), st.integers(0, 100))


@given(st.lists(MOVE, max_size=25))
def test_any_purchases_and_sales(moves):
    lots = defaultdict(_Lot)
    for token, shares, cents in moves:
        lots[token].book(shares, shares * cents / 100)
    rows = [("w", token, shares, -shares * cents / 100 - 0.01, 0.01) for token, shares, cents in moves]
    columns = {"wallet": str, "token_id": str, "shares": float, "cash_usd": float, "fee_usd": float}
    found = _lots_of_lone_tokens(pl.DataFrame(rows, columns, orient="row")).sort("token_id").drop("wallet").rows()
    assert found == [
        pytest.approx((token, lot.shares, lot.cost, lot.entry_price)) for token, lot in sorted(lots.items())
    ]
