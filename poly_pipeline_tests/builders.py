"""Small worlds, written by hand."""

import hashlib
import json
from dataclasses import replace

from poly_pipeline.base.spans import HOUR, parse_time, to_datetime
from poly_pipeline.model.events.contracts import EXCHANGES, V1
from poly_pipeline.sandbox.abi import ChainLog, encode
from poly_pipeline.sandbox.made_up import made_up_world
from poly_pipeline.sandbox.world import Fill, World
from poly_pipeline_tests.harness import as_row

V1_ERA, V2_ERA = parse_time("2025-06-01T10:00"), parse_time("2026-10-01T10:00")
V1_EXCHANGE, V2_EXCHANGE = EXCHANGES[0], EXCHANGES[2]
YES, NO = 2**255 + 1, 2**255 + 2
M, T = "0x" + "ab" * 20, "0x" + "cd" * 20
HEADER = "timestamp,maker,makerAssetId,makerAmountFilled,taker,takerAssetId,takerAmountFilled,transactionHash"


def busy_world(seed=1, start=V1_ERA, hours=2, matches=300, **options):
    return made_up_world(seed, start, start + int(hours * HOUR), matches, **options)


def order(second, maker=M, side="BUY", shares=100, usd=60, token=YES, taker=T, fee=0, on=V1_EXCHANGE):
    """`second` counts from V1_ERA. A taker of None is the exchange. `world_of` gives it its place and hashes."""
    cash, held = (0, round(usd * 10**6)), (token, round(shares * 10**6))
    gives, gets = (cash, held) if side == "BUY" else (held, cash)
    amounts = (gives[0], gets[0], gives[1], gets[1], round(fee * 10**6))
    return Fill(V1_ERA + second, 0, 0, on.address, "", "", maker, taker or on.address, *amounts, on.name in V1)


def swap(second, shares=100, usd=60, **options):
    """T buys from M."""
    return [
        order(second, M, "SELL", shares, usd, **options),
        order(second, T, "BUY", shares, usd, taker=None, **options),
    ]


def mint(second):
    return [order(second, M, "BUY", 100, 40, NO), order(second, T, "BUY", 100, 60, YES, taker=None)]


def placed(orders):
    """A block for each second, and hashes whose order has nothing to do with the chain's."""
    first = min(fill.second for fill in orders)
    return [
        replace(
            fill,
            block=1000 + fill.second - first,
            log_index=index,
            transaction_hash=fill.transaction_hash or some_hash(f"transaction {index}"),
            order_hash=fill.order_hash or some_hash(f"order {index}"),
        )
        for index, fill in enumerate(orders)
    ]


def world_of(orders, markets=None, logs=()):
    """`logs` follow the fills of their seconds."""
    first = min(fill.second for fill in orders)
    logs = [log._replace(block=1000 + log.second - first, log_index=10**5 + index) for index, log in enumerate(logs)]
    return World(placed(orders), [market(1)] if markets is None else markets, logs=logs)


def logged(beside, kind, contract, *values):
    """A log in the second and the transaction of a fill."""
    transaction = beside.transaction_hash or some_hash(str(values))
    return ChainLog(beside.second, 0, 0, transaction, contract.address, *encode(kind, *values))


def some_hash(text):
    return "0x" + hashlib.sha256(text.encode()).hexdigest()


def iso(second):
    return f"{to_datetime(second):%Y-%m-%dT%H:%M:%SZ}"


def market(number, tokens=None, **fields):
    tokens = tokens or (YES + 2 * (number - 1), NO + 2 * (number - 1))
    return {
        "id": str(number),
        "question": f"Question {number}?",
        "slug": f"question-{number}",
        "conditionId": some_hash(f"condition {number}"),
        "outcomes": '["Yes", "No"]',
        "outcomePrices": '["0.6", "0.4"]',
        "positionIds" if fields.get("version") == "v2" else "clobTokenIds": (
            list(map(str, tokens)) if fields.get("version") == "v2" else json.dumps(list(map(str, tokens)))
        ),
        "closed": False,
        "createdAt": iso(V1_ERA),
        "updatedAt": iso(V1_ERA),
        **fields,
    }


def resolved(prices=("1", "0"), at=V1_ERA + 300):
    times = {"closedTime": iso(at), "updatedAt": iso(at)}
    return {"closed": True, "umaResolutionStatus": "resolved", "outcomePrices": json.dumps(prices), **times}


def in_subgraph_order(fills):
    return sorted(fills, key=lambda fill: (fill.second, fill.subgraph_id))


def csv_text(fills):
    """An orderFilled.csv of these fills, in this order."""
    return "".join(f"{line}\n" for line in [HEADER, *(",".join(as_row(fill)) for fill in fills)])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
