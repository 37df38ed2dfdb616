"""Validation of the text in poly_data's CSV files, and its conversion to fills and markets.

A line that cannot be read with certainty is reported as bad.
"""

import re
import time

import polars as pl

from poly_pipeline.base.spans import HOUR
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.market_parsing import parse_gamma_time, parse_markets
from poly_pipeline.model.schema import INTEGER, as_time
from poly_pipeline.pipeline.imports.csv_input import MOST_BAD_LINES, BadLine, CsvBlock
from poly_pipeline.pipeline.poly_data.formats import FILL_HEADER, MARKET_HEADER

_TOKENS = ("makerAssetId", "takerAssetId")
_NUMBERS = ("timestamp", "makerAmountFilled", "takerAmountFilled")
_HEX_DIGITS = {"maker": 40, "taker": 40, "transactionHash": 64}
# A spreadsheet keeps 15 digits, and shows the rest as an exponent or as zeros.
_ROUNDED = r"^[0-9]([.,][0-9]+)?[eE]\+?[0-9]+$|^[0-9]{9,16}[1-9]0{40,}$"
_ROUNDED_CURE = (
    "a spreadsheet has rounded it, and the lost digits cannot be recovered. Use the file as poly_data wrote it"
)


def fills_of(block: CsvBlock) -> tuple[pl.DataFrame, list[BadLine]]:
    """Return the block's fills, with their line numbers in `line`, and its bad lines in order."""
    rows, bad = block.rows, block.misshapen
    # Each rule is a separate expression, so that polars checks them on all cores.
    if not all(rows.select(**{name: ok.all() for name, ok in _fill_rules().items()}).row(0)):
        rows = _tidied(rows)
        first_bad_column = pl.coalesce(pl.when(~ok).then(pl.lit(name)) for name, ok in _fill_rules().items())
        faults = rows.with_columns(fault=first_bad_column)
        faulty = faults.drop_nulls("fault").head(MOST_BAD_LINES + 1)  # One over the limit is enough to refuse the file.
        bad = sorted([*bad, *map(_bad_fill, faulty.iter_rows(named=True))])
        rows = faults.filter(pl.col("fault").is_null())
    fills = rows.rename(FILL_HEADER).with_columns(as_time(pl.col("timestamp").cast(INTEGER)))
    fills = fills.with_columns(pl.col("transaction_hash").replace("", None))
    return ORDER_FILLED.conform(fills).with_columns(rows["line"]), bad


def markets_of(block: CsvBlock, *, looked_up: bool) -> tuple[pl.DataFrame, list[BadLine], list[str]]:
    """Return the block's markets, its bad lines, and a description of each unreadable cell.

    An unreadable cell is left empty. Each row is turned into the object that Gamma would send, and parsed as such.
    """
    objects = []
    given = []  # These are the cells from which each object was made.
    bad = list(block.misshapen)
    exact = pl.col(
        "id", "token1", "token2", "condition_id", "createdAt", "closedTime", "neg_risk", "market_slug", "ticker"
    )
    # Gamma's own text can begin with a space, so it is stripped only in a row whose other cells are padded too.
    is_padded = pl.any_horizontal(exact.str.starts_with(" "))
    texts = pl.col("question", "answer1", "answer2")
    rows = block.rows.with_columns(pl.when(is_padded).then(texts.str.strip_chars_start()).otherwise(texts))
    rows = rows.with_columns(exact.str.strip_chars()).with_columns(pl.col(*MARKET_HEADER).replace("", None))
    rows = rows.filter(pl.any_horizontal(pl.col(*MARKET_HEADER).str.strip_chars() != ""))
    rows = rows.filter(pl.col("id").str.to_lowercase().ne_missing("id"))
    for row in rows.iter_rows(named=True):
        if cause := _market_fault(row):
            bad.append(BadLine(row["line"], cause, ",".join(row[name] or "" for name in MARKET_HEADER)))
            continue
        closed_at = parse_gamma_time(row["closedTime"])
        closes_in_future = closed_at is not None and closed_at.timestamp() > time.time()
        # A comma is read as a decimal point unless three digits follow it, since 1,234 could mean 1234 or 1.234.
        volume = re.sub(r"^([0-9]+),([0-9]{1,2}|[0-9]{4,})$", r"\1.\2", (row["volume"] or "").strip())
        given.append(row | {"closedTime": None if closes_in_future else row["closedTime"]})
        objects.append(
            {
                **{name: row[name] for name in ("id", "question", "createdAt")},
                "endDate" if closes_in_future else "closedTime": row["closedTime"],
                "volume": volume,
                "slug": row["market_slug"],
                "conditionId": row["condition_id"],
                "outcomes": [row["answer1"], row["answer2"]],
                "clobTokenIds": [row["token1"], row["token2"]],
                "negRisk": (row["neg_risk"] or "").lower() in ("true", "1"),
                "closed": row["closedTime"] is not None and not closes_in_future,
                "events": [{"ticker": row["ticker"]}],
            }
        )
    markets = parse_markets(objects).with_columns(looked_up=looked_up)
    unread = [
        f"line {given[index]['line']}: {name} is {given[index][name][:90]!r}"
        for name in ("volume", "createdAt", "closedTime")
        for index in markets[MARKET_HEADER[name]].is_null().arg_true()
        if given[index][name]
    ]
    return markets, sorted(bad), unread


def _market_fault(row: dict[str, str | None]) -> str | None:
    """Return why the row's market id or token ids are invalid, or None if they are valid."""
    for name in ("id", "token1", "token2"):
        value = row[name] or ""
        if re.search(_ROUNDED, value):
            return f"{name} is {value[:90]!r}: {_ROUNDED_CURE}"
        if not re.fullmatch("[0-9]+" if name == "id" else "[0-9]*", value):
            return f"{name} is {value[:90]!r}: it is not a whole number of plain digits"
    return None


def _fill_rules() -> dict[str, pl.Expr]:
    """Return the condition that a valid cell meets, for each column of a file of fills."""
    number = {name: pl.col(name).cast(INTEGER, strict=False) for name in _NUMBERS}
    rules = {name: value >= 0 for name, value in number.items()}
    rules["timestamp"] = number["timestamp"].is_between(0, int(time.time()) + HOUR)
    for name in _TOKENS:
        token = pl.col(name)
        rules[name] = (
            token.str.contains("^(0|[1-9][0-9]*)$") & (token.str.len_bytes() <= 78) & ~token.str.contains(_ROUNDED)
        )
    for name, digits in _HEX_DIGITS.items():
        rules[name] = pl.col(name).str.contains("^0x[0-9a-f]*$") & (pl.col(name).str.len_bytes() == 2 + digits)
    rules["transactionHash"] |= pl.col("transactionHash") == ""  # The public archives have no hashes.
    return {name: rules[name].fill_null(False) for name in (*_TOKENS, *_NUMBERS, *_HEX_DIGITS)}


def _tidied(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows without the harmless changes that spreadsheets and editors make.

    This removes empty rows, repeated headers, padding, capitals, zero decimals, thousands separators, and the marks
    that make a spreadsheet treat digits as text.
    """
    cells = pl.col(*FILL_HEADER)
    rows = rows.with_columns(cells.str.strip_chars(" \t\u00a0\ufeff'\"=").str.to_lowercase())
    rows = rows.filter(pl.any_horizontal(cells != ""), pl.col("timestamp") != "timestamp")
    numbers = pl.col(*_NUMBERS, *_TOKENS).str.replace(r"^([0-9]{1,15})[.,]00?$", "$1")
    # Two separators are required, since a number such as 60.000 could also be an amount in dollars.
    is_grouped = pl.col(*_NUMBERS).str.contains(r"^[0-9]{1,3}([.,\s][0-9]{3}){2,}$")
    ungrouped = pl.when(is_grouped).then(pl.col(*_NUMBERS).str.replace_all("[^0-9]", "")).otherwise(pl.col(*_NUMBERS))
    return rows.with_columns(numbers).with_columns(ungrouped)


def _bad_fill(row: dict[str, str]) -> BadLine:
    """Return the BadLine for a row whose first invalid column is named in its `fault`."""
    name = row["fault"]
    value = row[name]
    if name in _HEX_DIGITS:
        cause = f"it is not 0x and {_HEX_DIGITS[name]} hex digits"
    elif re.search(_ROUNDED, value):
        cause = _ROUNDED_CURE
    elif name == "timestamp":
        cause = "it is not a past time in Unix seconds"
    else:
        cause = "it is not a whole number of plain digits"
    text = ",".join(row[column] for column in FILL_HEADER)
    cut_short = name == "transactionHash" and len(value) < 66
    shown = value[:90]
    if "e+" in value:
        shown = shown.upper()  # A spreadsheet writes E+, which `_tidied` has put in lower case.
    return BadLine(int(row["line"]), f"{name} is {shown!r}: {cause}", text, cut_short)
