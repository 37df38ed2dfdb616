import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from poly_pipeline.model.events.abi.arguments import with_arguments
from poly_pipeline.model.events.contracts import CTF
from poly_pipeline.model.events.decoding import RAW_LOGS, decode
from poly_pipeline.model.events.event import Log
from poly_pipeline.model.events.transfers import BATCH, TRANSFERRED
from poly_pipeline.model.events.words import ZERO_BYTES32, address, bytes32, integer, token, wide
from poly_pipeline.sandbox.abi import encode

FORMS = {
    address: lambda number: f"0x{number % 2**160:040x}",
    bytes32: lambda number: f"0x{number:064x}",
    integer: lambda number: number if number < 2**63 else None,
    wide: lambda number: number if number < 10**38 else None,
    token: str,
}
EVERY_FORM = Log(
    (CTF,),
    "Made(uint256* topic, uint256[] many, uint256 one)",
    {f"{form.__name__} {name}": form(name) for form in FORMS for name in ("topic", "many", "one")},
)

near_a_limit = st.builds(int.__add__, st.sampled_from([1, 2**63, 2**64, 10**38, 2**127, 2**192]), st.integers(-1, 1))
numbers = near_a_limit | st.integers(0, 2**256 - 1)


def as_logs(encoded):
    rows = [(1, 1, place, ZERO_BYTES32, CTF.address, topics, data) for place, (topics, data) in enumerate(encoded)]
    return pl.DataFrame(rows, RAW_LOGS, orient="row")


@given(st.lists(st.tuples(numbers, st.lists(numbers, max_size=3), numbers), max_size=4))
def test_each_form_is_the_number_that_was_logged_or_null(logged):
    found = with_arguments(as_logs(encode(EVERY_FORM, *each) for each in logged), EVERY_FORM)
    for form, expected in FORMS.items():
        wanted = [(expected(topic), list(map(expected, many)), expected(one)) for topic, many, one in logged]
        assert found.select(map(form, ("topic", "many", "one"))).rows() == wanted


@given(st.sampled_from([0, 1, 2, 5]), st.integers(2**8, 2**256 - 1))
def test_a_list_that_reaches_past_its_log_never_reads_the_next_one(word, number):
    topics, data = good = encode(BATCH, 1, 2, 3, [7, 8], [70, 80])
    start = 2 + 64 * word
    bad = topics, f"{data[:start]}{number:064x}{data[start + 64 :]}"
    rows, odd_logs = decode(as_logs([bad, good]), [TRANSFERRED])[TRANSFERRED]
    assert rows.select("log_index", "token_id", "amount").rows() == [(1, "7", 70), (1, "8", 80)]
    assert [log["data"] for log in odd_logs] == [bad[1]]
