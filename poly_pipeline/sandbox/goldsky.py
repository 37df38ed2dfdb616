"""A made-up orderbook subgraph: real GraphQL, executed against the subgraph's schema with graph-node's rules."""

import operator
from bisect import bisect_left
from itertools import islice
from typing import Any

from graphql import GraphQLError, build_schema, graphql_sync

from poly_pipeline.model.events.contracts import V1_EXCHANGES, addresses
from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import Fill, World

_COMPARISONS = {"": operator.eq, "_gt": operator.gt, "_gte": operator.ge, "_lt": operator.lt, "_lte": operator.le}
_FILTERS = " ".join(f"id{suffix}: ID timestamp{suffix}: BigInt" for suffix in _COMPARISONS)

SCHEMA = build_schema(
    f"""
    scalar BigInt
    scalar Bytes
    enum OrderDirection {{ asc desc }}
    enum OrderFilledEvent_orderBy {{ id timestamp }}
    input OrderFilledEvent_filter {{ {_FILTERS} maker_in: [String!] or: [OrderFilledEvent_filter] }}
    type OrderFilledEvent {{
        id: ID!  transactionHash: Bytes!  timestamp: BigInt!  orderHash: Bytes!  maker: String!  taker: String!
        makerAssetId: String!  takerAssetId: String!  makerAmountFilled: BigInt!  takerAmountFilled: BigInt!
        fee: BigInt!
    }}
    type _Block_ {{ number: Int!  hash: Bytes  timestamp: Int  parentHash: Bytes }}
    type _Meta_ {{ block: _Block_!  deployment: String!  hasIndexingErrors: Boolean! }}
    type Query {{
        orderFilledEvents(
            skip: Int = 0, first: Int = 100, orderBy: OrderFilledEvent_orderBy, orderDirection: OrderDirection,
            where: OrderFilledEvent_filter
        ): [OrderFilledEvent!]!
        _meta: _Meta_
    }}
    """
)


class Goldsky:
    def __init__(self, world: World) -> None:
        self.switched_off = self.has_indexing_errors = False
        self._world = world
        self._indexed: tuple[tuple[int, int], list[Fill]] = ((-1, -1), [])

    def answer(self, request: Request) -> Response:
        if self.switched_off:
            extensions = {"code": "ENDPOINT_DEPRECATED", "migrateTo": "https://edge.goldsky.com/data/docs/"}
            return as_json({"errors": [{"message": "This endpoint is retired", "extensions": extensions}]}, 429)
        root = {"orderFilledEvents": self._events, "_meta": self._meta}
        result = graphql_sync(SCHEMA, request.body["query"], root, variable_values=request.body.get("variables"))
        return as_json(result.formatted)

    def _meta(self, _: object) -> dict[str, Any]:
        block = {"number": self._world.tip, "timestamp": self._world.time_of(self._world.tip)}
        return {"block": block, "deployment": "made-up", "hasIndexingErrors": self.has_indexing_errors}

    def _events(self, _: object, first: int, skip: int, **arguments: Any) -> list[dict[str, str]]:
        where = arguments.get("where") or {}
        if not 0 <= first <= 1000:
            raise GraphQLError(f"The `first` argument must be between 0 and 1000, but is {first}")
        if "or" in where:
            raise GraphQLError("Query timed out")
        fills = self._in_seconds(where)
        if "maker_in" in where:
            fills = [fill for fill in fills if fill.maker in where["maker_in"]]
        if arguments.get("orderBy", "id") == "id":
            fills = sorted(fills, key=lambda fill: fill.subgraph_id)
        id_tests = [(test, where[f"id{suffix}"]) for suffix, test in _COMPARISONS.items() if f"id{suffix}" in where]
        ordered = reversed(fills) if arguments.get("orderDirection") == "desc" else fills
        found = (fill for fill in ordered if all(test(fill.subgraph_id, value) for test, value in id_tests))
        return [as_event(fill) for fill in islice(found, skip, skip + first)]

    def _in_seconds(self, where: dict[str, Any]) -> list[Fill]:
        """Return the fills that pass the timestamp filters in `where`."""

        def bounds(*shifts: tuple[str, int]) -> list[int]:
            return [
                int(where[f"timestamp{suffix}"]) + shift for suffix, shift in shifts if f"timestamp{suffix}" in where
            ]

        low = max(bounds(("", 0), ("_gte", 0), ("_gt", 1)), default=0)
        high = min(bounds(("", 1), ("_lte", 1), ("_lt", 0)), default=2**62)
        fills = self._by_time_and_id()
        first, last = (bisect_left(fills, second, key=lambda fill: fill.second) for second in (low, high))
        return fills[first:last]

    def _by_time_and_id(self) -> list[Fill]:
        """Return the fills that the subgraph has indexed, sorted by time and id.

        It has only V1 fills. An order that is filled twice in one transaction has one row, since both fills have one
        id.
        """
        state = (self._world.tip, len(self._world.fills))
        if self._indexed[0] != state:
            on_v1 = addresses(V1_EXCHANGES)
            seen = [fill for fill in self._world.fills if fill.block <= state[0] and fill.exchange in on_v1]
            unique = {fill.subgraph_id: fill for fill in seen}
            self._indexed = state, sorted(unique.values(), key=lambda fill: (fill.second, fill.subgraph_id))
        return self._indexed[1]


def as_event(fill: Fill) -> dict[str, str]:
    """Return a fill as the subgraph serves it."""
    return {
        "id": fill.subgraph_id,
        "transactionHash": fill.transaction_hash,
        "timestamp": str(fill.second),
        "orderHash": fill.order_hash,
        "maker": fill.maker,
        "taker": fill.taker,
        "makerAssetId": str(fill.maker_asset_id),
        "takerAssetId": str(fill.taker_asset_id),
        "makerAmountFilled": str(fill.maker_amount),
        "takerAmountFilled": str(fill.taker_amount),
        "fee": str(fill.fee),
    }
