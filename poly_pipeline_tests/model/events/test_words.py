import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poly_pipeline.model.events.abi.arguments import with_arguments
from poly_pipeline.model.events.contracts import CTF, USDC, Contract
from poly_pipeline.model.events.decoding import RAW_LOGS, decode
from poly_pipeline.model.events.event import Among, Event, Log, event_table
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.model.events.transfers import BATCH, TRANSFERRED
from poly_pipeline.model.events.words import ZERO_BYTES32, digits, hash_of, keccak256, value, values, wide, word
from poly_pipeline.model.schema import INTEGER, TEXT
from poly_pipeline.sandbox.abi import encode

NUMBER_FORMS = {
    word: lambda number: f"0x{number % 2**256:064x}",
    value: lambda number: number if -(2**63) <= number < 2**63 else None,
    wide: lambda number: number if abs(number) < 10**38 else None,
    digits: str,
}
LIMITS = [1, 2**63, 2**64, 10**38, 2**127, 2**192]
near_a_limit = st.builds(int.__add__, st.sampled_from(LIMITS), st.integers(-1, 1))
NUMBERS = {
    "uint256": near_a_limit | st.integers(0, 2**256 - 1),
    "int256": near_a_limit | near_a_limit.map(int.__neg__) | st.integers(-(2**255), 2**255 - 1),
}
NOTES = event_table("notes", "", ("who", TEXT, ""), ("note", TEXT, ""), ("change", INTEGER, ""))
NOTE = "Noted(bytes32* id, address* who, string note, int256 change)"


def as_logs(encoded):
    rows = [(1, 1, place, ZERO_BYTES32, CTF.address, topics, data) for place, (topics, data) in enumerate(encoded)]
    return pl.DataFrame(rows, RAW_LOGS, orient="row")


def read(signature, columns, logged):
    log = Log((CTF,), signature, dict(enumerate(columns)))
    return with_arguments(as_logs(encode(log, *each) for each in logged), log).select(columns).rows()


@pytest.mark.parametrize("kind", NUMBERS)
@given(data=st.data())
def test_each_form_is_the_number_that_was_logged_or_null(kind, data):
    numbers = NUMBERS[kind]
    logged = data.draw(st.lists(st.tuples(numbers, st.lists(numbers, max_size=3), numbers), max_size=4))
    for form, expected in NUMBER_FORMS.items():
        found = read(
            f"Made({kind}* topic, {kind}[] many, {kind} one)", list(map(form, ("topic", "many", "one"))), logged
        )
        assert found == [(expected(topic), list(map(expected, many)), expected(one)) for topic, many, one in logged]


@given(st.lists(st.tuples(st.binary(max_size=70), st.text(max_size=40), st.booleans()), max_size=4))
def test_bytes_strings_and_flags_are_what_was_logged(logged):
    columns = [value("raw"), hash_of("raw"), value("text"), value("flag")]
    as_given = [(raw, text.encode(), int(flag)) for raw, text, flag in logged]
    found = read("Said(bytes raw, string text, bool flag)", columns, as_given)
    assert found == [("0x" + raw.hex(), "0x" + keccak256(raw).hex(), text, flag) for raw, text, flag in logged]


def test_a_string_that_is_not_utf_8_or_reaches_past_its_log_is_odd_and_spoils_no_other():
    log = Log((CTF,), NOTE, values("who", "note", "change"))
    event = Event(NOTES, (log,))
    topics, data = encode(log, 1, USDC.address, b"x" * 40, 5)
    logs = [encode(log, 1, USDC.address, b"\xff", 5), (topics, data[:-64]), encode(log, 1, USDC.address, b"ok", -1)]
    rows, odd_logs = decode(as_logs(logs), [event])[event]
    assert rows.select("who", "note", "change").rows() == [(USDC.address, "ok", -1)]
    assert [each["log_index"] for each in odd_logs] == [0, 1]


@pytest.mark.parametrize(
    ("signature", "declared", "message"),
    [
        (NOTE, {"columns": {"note": wide("note")}}, r"note is string: value\(\) or hash_of\(\) reads it, not wide"),
        (NOTE, {"columns": {"who": digits("who")}}, "who is an indexed address"),
        (NOTE, {"columns": {"change": hash_of("change")}}, "change is int256"),
        (NOTE, {"columns": values("notes")}, "no argument notes"),
        (NOTE, {"columns": values("id")}, "the column id, which notes does not have"),
        (NOTE, {"columns": {}, "only": Among("change", "payers")}, "no indexed address change"),
        ("Noted(string* note)", {"columns": values("note")}, r"an indexed string: hash_of\(\) reads it"),
        ("Noted(uint change)", {"columns": {}}, "uint is no ABI type"),
        ("Noted((uint256,bool) pair)", {"columns": {}}, "not a supported ABI type"),
    ],
)
def test_a_declaration_that_does_not_fit_its_signature_fails_at_once(signature, declared, message):
    with pytest.raises(ValueError, match=message):
        Event(NOTES, (Log((CTF,), signature, **declared),))


@pytest.mark.parametrize("is_sent", [True, False])
def test_a_logs_filter_keeps_only_its_addresses_whether_or_not_the_source_applies_it(is_sent):
    log = Log((CTF,), NOTE, values("who", "change"), only=Among("who", (Contract("one", USDC.address),), is_sent))
    event = Event(NOTES, (log,))
    selection = Selection((event,))
    logs = [encode(log, 1, USDC.address, b"", 7), encode(log, 1, CTF.address, b"", 2**200)]
    rows, odd_logs = selection.decode(as_logs(logs))[event]
    assert (rows["change"].to_list(), odd_logs) == ([7], ())
    ((asked,),) = selection.requests
    assert asked.topics == ([[log.topic], None, [logs[0][0][2]]] if is_sent else [[log.topic]])


@given(st.sampled_from([0, 1, 2, 5]), st.integers(2**8, 2**256 - 1))
def test_a_list_that_reaches_past_its_log_never_reads_the_next_one(place, number):
    topics, data = good = encode(BATCH, 1, 2, 3, [7, 8], [70, 80])
    start = 2 + 64 * place
    bad = topics, f"{data[:start]}{number:064x}{data[start + 64 :]}"
    rows, odd_logs = decode(as_logs([bad, good]), [TRANSFERRED])[TRANSFERRED]
    assert rows.select("log_index", "token_id", "amount").rows() == [(1, "7", 70), (1, "8", 80)]
    assert [log["data"] for log in odd_logs] == [bad[1]]
