import pytest

from poly_pipeline.model.market_parsing import parse_markets, token_labels
from poly_pipeline.pipeline.poly_data.formats import MARKETS_CSV
from poly_pipeline_tests.builders import market


@pytest.mark.parametrize(
    ("fields", "prices", "payouts"),
    [
        ({"umaResolutionStatus": "resolved"}, '["0", "1"]', (0, 1)),
        ({"umaResolutionStatus": "resolved"}, '["0.5", "0.5"]', (0.5, 0.5)),
        ({"umaResolutionStatus": "resolved"}, '["0", "0"]', (None, None)),
        ({"umaResolutionStatus": "proposed"}, '["1", "0"]', (None, None)),
        ({"version": "v2", "resolutionStatus": "resolved"}, '["1", "0"]', (1, 0)),
        ({"version": "v2", "resolutionStatus": "active"}, '["1", "0"]', (None, None)),
        ({}, '["0.9999992", "0.0000008"]', (1, 0)),
        ({}, '["0.75", "0.25"]', (None, None)),
        ({"closed": False}, '["0.999", "0.001"]', (None, None)),
    ],
)
def test_closed_is_not_resolved(fields, prices, payouts):
    row = parse_markets([market(1, **{"closed": True, "outcomePrices": prices, **fields})])
    assert row.select("resolved", "payout1", "payout2").row(0) == (payouts[0] is not None, *payouts)


def test_odd_markets_are_kept_and_text_is_untrimmed():
    broken = {"id": 2, "outcomes": "[not json", "createdAt": "soon", "volume": "many", "events": [None]}
    rows = parse_markets([{"id": "1"}, broken, market(3, question=" Who?\n ", conditionId="")])
    assert rows.select("market_id", "question", "condition_id", "answer1").rows() == [
        ("1", None, None, None),
        ("2", None, None, None),
        ("3", " Who?\n ", None, "Yes"),
    ]


def test_every_token_of_both_kinds_gets_a_label():
    seven = market(1, tokens=range(11, 18), outcomes='["a", "b", "c", "d", "e", "f", "g"]', positionIds=["21", "22"])
    labels = token_labels(parse_markets([seven])).select("token_id", "nonusdc_side", "outcome").rows()
    assert len(labels) == 9
    assert {("11", "token1", "a"), ("17", "token7", "g"), ("22", "token2", "b")} <= set(labels)


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("-2+cmd|x!A0", "'-2+cmd|x!A0"),
        ("-1.5", "-1.5"),
        ("@x wins", "@x wins"),
    ],
)
def test_a_formula_stays_text_in_markets_csv(text, spelled):
    assert MARKETS_CSV.text(parse_markets([market(1, question=text)])).decode().split(",")[2] == spelled
