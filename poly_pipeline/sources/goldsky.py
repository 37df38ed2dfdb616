"""The source that reads any deployment of Polymarket's orderbook subgraph.

It uses sticky pagination: pages go by time, and when a page ends inside a second, the next request stays on that second
and reads the rest of it by id.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import polars as pl
from gql import Client, GraphQLRequest, gql
from gql.transport import Transport
from graphql import ExecutionResult

from poly_pipeline.base.spans import Span
from poly_pipeline.model.events.decoding import Decoded
from poly_pipeline.model.events.order_filled import FILLS, ORDER_FILLED
from poly_pipeline.model.events.selection import Selection
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import REORG_MARGIN, Page
from poly_pipeline.sources.failures import Transient, WrongShape
from poly_pipeline.sources.http import Http

Event = dict[str, Any]

_TEXT_FIELDS = {
    "transaction_hash": "transactionHash",
    "order_hash": "orderHash",
    "maker": "maker",
    "taker": "taker",
    "maker_asset_id": "makerAssetId",
    "taker_asset_id": "takerAssetId",
}
_NUMBER_FIELDS = {"maker_amount": "makerAmountFilled", "taker_amount": "takerAmountFilled", "fee": "fee"}
_FIELDS = ("id", "timestamp", *_TEXT_FIELDS.values(), *_NUMBER_FIELDS.values())
_META = "_meta { block { number timestamp } hasIndexingErrors }"

HEAD = gql(f"{{ {_META} newest: orderFilledEvents(first: 1, orderBy: timestamp, orderDirection: desc) {{timestamp}} }}")

# An error message with one of these phrases will not go away on a retry.
_PERMANENT = (
    "has no field",
    "cannot query field",
    "unknown argument",
    "unknown type",
    "invalid value",
    "must be between",
    "only has data starting at block",
    "indexing_error",
    "not found",
    "does not exist",
)
_OTHER_SOURCES = (
    "Set POLY_SOURCE=sqd (the default) to read the same events from the chain, or point POLY_GOLDSKY_URL at a working "
    "deployment of the orderbook subgraph."
)


class PagingPosition(NamedTuple):
    """A place in the subgraph's events.

    Every second before `second` has been read in full. If `last_id` is set, `second` has been read up to that id.
    """

    second: int
    last_id: str | None


def turn_page(
    position: PagingPosition, rest: list[Event], later: list[Event], size: int, end: int
) -> tuple[list[Event], PagingPosition]:
    """Return the events to keep from one reply, and the position at which the next request starts.

    `rest` holds the remaining events of the second that the last page cut, and `later` those after that second. A list
    of `size` events is full, so more may follow it.
    """
    if len(rest) >= size:
        # The cut second may have still more events, so the later ones must wait.
        return rest, PagingPosition(position.second, rest[-1]["id"])
    if len(later) >= size:
        return rest + later, PagingPosition(int(later[-1]["timestamp"]), later[-1]["id"])
    return rest + later, PagingPosition(end, None)


@cache
def page_query(*, is_sticky: bool, by_maker: bool) -> GraphQLRequest:
    """Build the query for one page.

    A sticky query asks both for the rest of a cut second and for the later events, so a cut costs no extra request.
    """
    fields = " ".join(_FIELDS)
    makers = ", maker_in: $makers" if by_maker else ""
    later = f"""later: orderFilledEvents(first: $first, orderBy: timestamp, orderDirection: asc,
    where: {{timestamp_gt: $second, timestamp_lt: $end{makers}}}) {{ {fields} }}"""
    rest = f"""rest: orderFilledEvents(first: $first, orderBy: id, orderDirection: asc,
    where: {{timestamp: $second, id_gt: $id{makers}}}) {{ {fields} }}"""
    arguments = "$first: Int!, $second: BigInt!, $end: BigInt!"
    if by_maker:
        arguments += ", $makers: [String!]!"
    if is_sticky:
        return gql(f"query StickyPage({arguments}, $id: ID!) {{ {rest} {later} {_META} }}")
    return gql(f"query Page({arguments}) {{ {later} {_META} }}")


class GoldskySource:
    name: ClassVar[str] = "goldsky"

    def __init__(self, settings: Settings) -> None:
        self.http = Http(self.name, "The subgraph", settings, (50, 10))
        self._size = settings.batch_size
        self._head_block: int | None = None

    def head(self) -> int:
        return self.http.retrying(self._indexed_to) + 1 - REORG_MARGIN

    def pages(self, span: Span, selection: Selection, after_id: str | None = None) -> Iterator[Page]:
        position = PagingPosition(span.start, after_id)
        while position.second < span.end:
            page = self.http.retrying(partial(self._page, position, span.end, selection))
            position = PagingPosition(page.end, page.last_id)
            yield page

    def _indexed_to(self) -> int:
        """Return the time up to which the subgraph has indexed, and remember its newest block."""
        data = self._query(HEAD, {})
        self._head_block = data["_meta"]["block"].get("number")
        # graph-node leaves the time null for blocks that it has not cached.
        indexed = data["_meta"]["block"]["timestamp"]
        return int(indexed if indexed is not None else data["newest"][0]["timestamp"])

    def _page(self, position: PagingPosition, end: int, selection: Selection) -> Page:
        second, last_id = position
        variables: dict[str, Any] = {"first": self._size, "end": str(end)}
        if last_id is None:
            variables["second"] = str(second - 1)
        else:
            variables |= {"second": str(second), "id": last_id}
        if makers := list(selection.focus.wallets):
            variables["makers"] = makers
        ask = partial(self._query, page_query(is_sticky=last_id is not None, by_maker=bool(makers)), variables)
        # An empty page stands for all the time up to `end`, so it is believed only the second time.
        data = ask()
        if not data["later"]:
            data = max(data, ask(), key=lambda answer: len(answer["later"]) + len(answer.get("rest") or ()))
        events, reached = turn_page(position, data["rest"] if last_id else [], data["later"], self._size, end)
        if self._lags(data["_meta"]["block"], min(reached.second, end - 1)):
            raise Transient("the replica that answered has not indexed this far")
        if reached == position:
            raise WrongShape("the page does not move on")
        found = {FILLS: _decoded(events, position, end)}
        return Page(selection.kept(found) if selection.focus else found, *reached)

    def _lags(self, indexed: dict[str, Any], second: int) -> bool:
        """Return whether the replica that answered, whose newest block is `indexed`, is short of `second`.

        If that block has no time, its number is compared with the newest block that the subgraph last reported.
        """
        if indexed["timestamp"] is not None:
            return int(indexed["timestamp"]) < second
        if self._head_block is None:
            self._indexed_to()
        return int(indexed["number"]) < int(self._head_block or 0)

    def _query(self, query: GraphQLRequest, variables: dict[str, Any]) -> dict[str, Any]:
        data = Client(transport=_PolicyTransport(self.http)).execute(GraphQLRequest(query, variable_values=variables))
        if data["_meta"].get("hasIndexingErrors"):
            raise self.http.refusal("it has indexing errors, so it may lack events", _OTHER_SOURCES)
        return data


class _PolicyTransport(Transport):
    """A gql transport that sends through `Http`, and sorts GraphQL errors into transient and permanent ones."""

    def __init__(self, http: Http) -> None:
        self._http = http

    def execute(self, request: GraphQLRequest, *args: Any, **kwargs: Any) -> ExecutionResult:
        reply = self._http.send(body=request.payload)
        # The shutdown notice has the status of an ordinary rate limit; only its body tells them apart.
        with suppress(Transient, LookupError, TypeError):
            if reply.status != 200 and reply.json()["errors"][0]["extensions"]["code"] == "ENDPOINT_DEPRECATED":
                raise self._http.refusal("this endpoint is switched off (ENDPOINT_DEPRECATED)", _OTHER_SOURCES)
        answer = self._http.accepted(reply).json()
        if errors := answer.get("errors"):
            problem = "; ".join(str(error.get("message")) for error in errors)
            if "store" not in problem and any(phrase in problem.lower() for phrase in _PERMANENT):
                raise self._http.refusal(problem, _OTHER_SOURCES)
            raise Transient(problem)
        if not answer["data"]:
            raise WrongShape("it has neither data nor errors")
        return ExecutionResult(data=answer["data"])


def _decoded(events: list[Event], position: PagingPosition, end: int) -> Decoded:
    """Convert the events after `position` to rows. Those with a number too large for 64 bits are set aside."""
    keys = [(int(event["timestamp"]), event["id"]) for event in events]
    if keys != sorted(keys) or (keys and keys[-1][0] >= end):
        raise WrongShape("the events are not in the order or the range that was asked for")
    seen = (position.second, position.last_id or "")
    fresh = {key: event for key, event in zip(keys, events, strict=True) if key > seen}
    too_large = [key for key, event in fresh.items() if any(int(event[name]) >> 63 for name in _NUMBER_FIELDS.values())]
    odd = tuple(
        {"second": key[0], "transaction_hash": fresh[key]["transactionHash"], **fresh.pop(key)} for key in too_large
    )
    # For a thousand rows, plain Python is faster than starting a Polars query.
    events = list(fresh.values())
    columns = {name: [event[field].lower() for event in events] for name, field in _TEXT_FIELDS.items()}
    ids = zip(fresh, columns["transaction_hash"], columns["order_hash"], strict=True)
    columns["subgraph_id"] = [None if id_ == f"{transaction}_{order}" else id_ for (_, id_), transaction, order in ids]
    columns |= {name: [int(event[field]) for event in events] for name, field in _NUMBER_FIELDS.items()}
    columns["timestamp"] = [second * 1_000_000 for second, _ in fresh]
    unknown = dict.fromkeys(ORDER_FILLED.schema, [None] * len(events))
    return Decoded(pl.DataFrame(unknown | columns, schema=ORDER_FILLED.schema), odd)


SOURCE = GoldskySource
