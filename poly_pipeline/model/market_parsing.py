"""Turning Gamma's market objects into rows, and those rows into token labels."""

import json
import logging
import math
import re
from datetime import UTC, datetime
from typing import Any

import polars as pl

from poly_pipeline.model.events.token_ids import ctf_token
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.model.schema import TEXT
from poly_pipeline.model.tables.derived import LABELS

log = logging.getLogger(__name__)

LABEL_INPUTS = (
    "market_id",
    "condition_id",
    "answer1",
    "answer2",
    "more_answers",
    "token1",
    "token2",
    "alt_token1",
    "alt_token2",
    "more_tokens",
)

# Old markets keep their pool's last price in place of the payout: 0.9999992 for a winner.
WINNING_PRICE = 0.99


def parse_markets(objects: list[Any]) -> pl.DataFrame:
    """Return a row for each of Gamma's market objects. Only the id is required: an absent or odd field becomes null."""
    markets = [
        each
        for each in objects
        if isinstance(each, dict) and isinstance(each.get("id"), str | int) and each["id"] != ""
    ]
    if skipped := len(objects) - len(markets):
        log.warning("Gamma sent %s entries that are no market with an id. They are skipped.", skipped)
    return pl.DataFrame(list(map(_parse, markets)), schema=MARKETS.schema)


def token_labels(markets: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each token of each market, with the columns of LABELS."""
    shared = ("market_id", "condition_id")
    rows = markets.lazy()
    pairs = [
        rows.select(*shared, token_id=f"{kind}{n}", nonusdc_side=pl.lit(f"token{n}"), outcome=f"answer{n}")
        for kind in ("token", "alt_token")
        for n in (1, 2)
    ]
    later = (
        rows.filter(pl.col("more_tokens").list.len() > 0)
        .with_columns(place=pl.int_ranges(pl.col("more_tokens").list.len()))
        .explode("more_tokens", "place")
        .select(
            *shared,
            token_id="more_tokens",
            nonusdc_side="token" + (pl.col("place") + 3).cast(TEXT),
            outcome=pl.col("more_answers").list.get(pl.col("place"), null_on_oob=True),
        )
    )
    return pl.concat([*pairs, later]).drop_nulls("token_id").select(LABELS.names()).collect(engine="in-memory")


def later_tokens(condition: str | None, tokens: list[str | None]) -> list[str | None]:
    """Return the token ids of the third and later outcomes.

    Gamma's ids for those are not the chain's. If its first id is the one that follows from the condition, the later
    ones are computed in the same way. Otherwise Gamma's are kept.
    """
    if (
        len(tokens) > 2
        and condition
        and re.fullmatch("0x[0-9a-f]{64}", condition)
        and tokens[0] == ctf_token(condition, 0)
    ):
        return [ctf_token(condition, outcome) for outcome in range(2, min(len(tokens), 256))]
    return tokens[2:]


def parse_gamma_time(value: object) -> datetime | None:
    """Return an ISO time as a UTC datetime, or None if it is not one. A time with no zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(str(value))
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def _parse(market: dict[str, Any]) -> dict[str, Any]:
    answers = _texts(market.get("outcomes"))
    tokens, others = _texts(market.get("clobTokenIds")), _texts(market.get("positionIds"))
    if (market.get("version") == "v2" and others) or not tokens:
        tokens, others = others, tokens
    event = next((event for event in _array(market.get("events")) if isinstance(event, dict)), {})
    payouts = _payouts(market)
    tagged = [*_array(market.get("tags")), *_array(event.get("tags"))]
    tags = [tag.get("slug") or tag.get("label") if isinstance(tag, dict) else tag for tag in tagged]
    condition = (_text(market.get("conditionId")) or "").lower() or None
    states = [
        str(each).lower() for each in (*_array(market.get("umaResolutionStatuses")), market.get("umaResolutionStatus"))
    ]
    return {
        "market_id": _text(market["id"]),
        "condition_id": condition,
        "question": _text(market.get("question")),
        "slug": _text(market.get("slug")),
        **_pair("answer", answers),
        **_pair("token", [token or None for token in tokens]),
        **_pair("alt_token", [token or None for token in others]),
        **_pair("payout", payouts),
        "neg_risk": market.get("negRisk") is True,
        "closed": market.get("closed") is True,
        "resolved": bool(payouts),
        "event_id": _text(event.get("id")),
        "event_slug": _text(event.get("slug")),
        "event_ticker": _text(event.get("ticker")),
        "tags": list(dict.fromkeys(_texts(tags))) or None,
        "volume": _number(market.get("volume") or market.get("volumeNum", market.get("volume"))),
        "created_at": parse_gamma_time(market.get("createdAt")),
        "updated_at": parse_gamma_time(market.get("updatedAt")),
        "end_at": parse_gamma_time(market.get("endDate")),
        "closed_at": parse_gamma_time(market.get("closedTime")),
        "version": _text(market.get("version")) or "v1",
        "more_answers": answers[2:] or None,
        "more_tokens": later_tokens(condition, tokens) or None,
        "looked_up": False,
        "event_title": _text(event.get("title")),
        "group_item_title": _text(market.get("groupItemTitle")) or None,
        "category": _text(market.get("category") or event.get("category")),
        "description": _text(market.get("description")),
        "game_start_at": parse_gamma_time(market.get("gameStartTime")),
        "neg_risk_id": _neg_risk_id(market),
        "neg_risk_request_id": (_text(market.get("negRiskRequestID")) or "").lower() or None,
        "disputed": states[-1] == "disputed",
        "was_disputed": "disputed" in states,
        "more_payouts": payouts[2:] or None,
        "winner": next((answer for answer, payout in zip(answers, payouts, strict=False) if payout == 1), None),
        "parent_event_id": _text(event.get("parentEventId") or None),
        "series": _text(event.get("seriesSlug") or None),
        "starts_at": parse_gamma_time(market.get("eventStartTime")),
        **_pair("price", [_number(price) for price in _array(market.get("outcomePrices"))]),
    }


def _neg_risk_id(market: dict[str, Any]) -> str | None:
    """Return the neg-risk event's id on the chain. On Protocol V2 it is in a field that other markets have too."""
    on_protocol_v2 = market.get("onchainEventId") if market.get("negRisk") is True else None
    return (_text(market.get("negRiskMarketID") or on_protocol_v2) or "").lower() or None


def _payouts(market: dict[str, Any]) -> list[float]:
    """Return what a share of each outcome pays, or an empty list while that is not known."""
    prices = [_number(price) or 0.0 for price in _array(market.get("outcomePrices"))]
    if len(prices) < 2 or not math.isclose(sum(prices), 1, abs_tol=0.011):
        return []
    if market.get("version") == "v2":
        given_status = market.get("resolutionStatus") or market.get("umaResolutionStatus")
    else:
        given_status = market.get("umaResolutionStatus") or market.get("resolutionStatus")
    status = str(given_status or "").lower()
    has_winner = max(prices) >= WINNING_PRICE
    settled_without_status = not status and market.get("closed") is True and (has_winner or prices == [0.5, 0.5])
    if status not in ("resolved", "settled") and not settled_without_status:
        return []
    return [float(price >= WINNING_PRICE) for price in prices] if has_winner else prices


def _pair(prefix: str, values: list[Any]) -> dict[str, Any]:
    """Return the first two values as numbered columns, such as `token1` and `token2`."""
    return {f"{prefix}{place}": value for place, value in enumerate(values[:2], start=1)}


def _array(value: object) -> list[Any]:
    """Return the value as a list, or an empty one if it is none. Gamma sends some arrays as JSON inside a string."""
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return []
    return parsed if isinstance(parsed, list) else []


def _texts(value: object) -> list[str | None]:
    return [_text(item) for item in _array(value)]


def _text(value: object) -> str | None:
    # JSON can carry half of a surrogate pair, which UTF-8 cannot.
    return None if value is None else str(value).encode(errors="replace").decode()


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def one_label_each(labels: pl.DataFrame) -> pl.DataFrame:
    """Return rows of `token_labels` with each token once. If two markets have it, the lower id wins."""
    return labels.sort(pl.col("market_id").str.zfill(20), "nonusdc_side").unique("token_id", keep="first")
