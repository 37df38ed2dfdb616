"""A made-up Data API."""

import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_left
from collections.abc import Callable
from operator import itemgetter

from poly_pipeline.base.spans import DAY, END_OF_TIME, HOUR, to_datetime
from poly_pipeline.model.schema import UNIT
from poly_pipeline.sandbox.holdings import Holdings
from poly_pipeline.sandbox.index import Index, Result, Row
from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import World

Query = dict[str, str]

REACH = 3 * 365 * DAY
MOST_ROWS, MOST_PRICES, MOST_IDS = 1_000, 10_000, 20
_AMOUNTS = (
    *("avg_price", "entry_cost_usdc", "entry_fees_usdc", "total_cost_usdc", "current_price", "current_value"),
    *("total_size", "realized_pnl", "unrealized_pnl", "total_pnl", "percent_pnl", "percent_realized_pnl"),
)
_TOTALS = (
    *("trade_count", "realized_market_pnl", "realized_lp_pnl", "realized_combo_pnl", "realized_pnl"),
    *("volume", "volume_usdc"),
)
_FLAGS = ("redeemable", "mergeable", "negative_risk", "archived", "verified")


class _BadRequest(Exception):
    pass


class DataApi:
    def __init__(self, world: World) -> None:
        self.page_rows = MOST_PRICES
        self.lag = 0  # seconds by which the index is behind the chain
        self.admits_lag: bool | None = True  # whether its status shows the lag; None stands for "not measured yet"
        self.inactive: set[str] = set()  # conditions that list no trades and no positions
        self.tips: set[str] = set()  # the hashes of the transactions that it lists as tips
        self.distort: Callable[[list[Row]], list[Row]] = lambda rows: rows  # alters a feed before it is cut into pages
        self.names_blocks = True  # whether a resolution names its block
        self.names_blocks_of_losers = False  # the same for an event's losers, which have no log in that block
        self._world = world
        self._routes = {
            "/v2/activity": self._activity,
            "/v2/activity/combos": lambda _: [],
            "/v2/trades": self._trades,
            "/v2/positions": self._positions,
            "/v2/prices-history": self._prices,
            "/v2/resolutions": self._resolutions,
        }

    def answer(self, request: Request) -> Response:
        query = {name: values[0] for name, values in request.query.items()}
        if request.route == "/v2/user-stats":
            return as_json({"data": self._stats(query["user"])})
        if request.route == "/v2/status":
            return self._status()
        if request.route not in self._routes:
            return _error(404, "not_found")
        try:
            return self._page(query, self._routes[request.route](query), request.route)
        except (_BadRequest, KeyError) as error:
            return _error(400, str(error))

    @property
    def _index(self) -> Index:
        return self._world.worked_out(Index)

    @property
    def _newest(self) -> int:
        """The newest second that the index knows of."""
        return self._world.time_of(self._world.tip) - self.lag

    def _status(self) -> Response:
        if self.admits_lag is None:
            return _error(503, "no freshness measured yet")
        serving = {"lag_seconds": self.lag if self.admits_lag else 0, "worst": "activity_feed", "mechanisms": []}
        ingestion = {"chain_id": 137, "cursors": 1, "lagging": [], "most_lagged": None}
        return as_json({"data": {"age_seconds": 0, "serving": serving, "ingestion": ingestion}})

    def _page(self, query: Query, rows: list[Row], route: str) -> Response:
        """Return the page of `rows` that the query's cursor and limit select."""
        most_rows = MOST_PRICES if route == "/v2/prices-history" else MOST_ROWS
        filters = {name: value for name, value in query.items() if name != "cursor"}
        first, cursor_filters = json.loads(urlsafe_b64decode(query["cursor"])) if "cursor" in query else (0, filters)
        if "offset" in query or int(query.get("limit", 100)) > most_rows or cursor_filters != filters:
            raise _BadRequest("an offset, too high a limit, or a cursor of other filters")
        end = first + min(int(query.get("limit", 100)), self.page_rows)
        cursor = urlsafe_b64encode(json.dumps([end, filters]).encode()).decode() if end < len(rows) else None
        return as_json({"data": rows[first:end], "pagination": {"has_more": bool(cursor), "next_cursor": cursor}})

    def _activity(self, query: Query) -> list[Row]:
        start = int(query.get("start") or time.time() - REACH)
        end = min(int(query.get("end", END_OF_TIME)), self._newest)
        hidden = () if query.get("exclude_deposits_withdrawals") == "false" else ("DEPOSIT", "WITHDRAWAL")
        rows = self.distort(self._index.activity.get(query["user"], []))
        rows = [row | {"type": "TIP"} if row["transaction_hash"] in self.tips else row for row in rows]
        rows = [row for row in rows if start <= row["timestamp"] <= end and row["type"] not in hidden]
        if "type" in query:
            rows = [row for row in rows if row["type"] in query["type"].split(",")]
        else:
            rows = [row for row in rows if row["type"] != "TIP"]
        return rows if query.get("sort_direction") == "ASC" else rows[::-1]

    def _trades(self, query: Query) -> list[Row]:
        """Return the markets' trades, the newest first. The real API also ignores the times and order asked for."""
        conditions = _ids(query["condition"]) - self.inactive
        oldest, newest = time.time() - REACH, self._newest
        return [
            {name: value for name, value in row.items() if name not in ("is_taker", "type", "usdc_size")}
            for row in reversed(self.distort(self._index.trades))
            if row["condition_id"] in conditions and oldest <= row["timestamp"] <= newest and row["size"] >= 0.01
            if row["is_taker"] or query.get("taker_only") == "false"
        ]

    def _positions(self, query: Query) -> list[Row]:
        index = self._index
        least = float(query.get("filter_amount", 0.1))
        held = self._world.worked_out(Holdings).shares_of(query["user"], self._world.block_at(self._newest + 1) - 1)
        return [
            {"proxy_wallet": query["user"], "token_id": str(token), "condition_id": index.condition_of(token)}
            | {"current_size": shares / UNIT, "status": "OPEN", **dict.fromkeys(_AMOUNTS, 0)}
            | {"current_price": self._last_price(str(token))}
            | dict.fromkeys(_FLAGS, False)
            for token, shares in held.items()
            if shares and shares / UNIT >= least and str(token) in index.tokens
            if index.condition_of(token) not in self.inactive
        ]

    def _last_price(self, token: str) -> float:
        last: float = (self._prices({"token_id": token, "interval": "max"}) or [{"price": 0.5}])[-1]["price"]
        return last

    def _stats(self, wallet: str) -> Row | None:
        """Return a wallet's totals, or None for a wallet with no activity.

        P&L is what the wallet's cash and shares are worth beyond its payments, so a transfer counts in it. As in the
        real API, it is overstated for a wallet that converts.
        """
        index = self._index
        if wallet not in index.activity:
            return None
        held = self._positions({"user": wallet, "filter_amount": "0", "include_archived": "true"})
        cash = self._world.worked_out(Holdings).cash_gained(wallet) - index.paid_in[wallet]
        pnl = cash / UNIT + sum(row["current_size"] * row["current_price"] for row in held)
        pnl += index.converted[wallet] / UNIT / 2
        income = index.income[wallet] / UNIT
        point: Row = {"timestamp": self._newest, "source_block": self._world.tip, **dict.fromkeys(_TOTALS, 0)}
        point |= {"position_pnl": str(pnl), "wallet_income": str(income), "economic_pnl": str(pnl + income)}
        joined = index.activity[wallet][0]["timestamp"]
        return {
            "proxy_wallet": wallet,
            "trades": 0,
            "biggest_win": 0,
            "views": 0,
            "join_date": joined,
            "all_time_pnl": point,
        }

    def _prices(self, query: Query) -> list[Row]:
        """Return a token's sampled prices.

        Each sample is stamped at its interval's start, and has the last trade before that interval's end. The payout
        comes last, stamped within the window even if the market was resolved after it.
        """
        index = self._index
        token = query["token_id"]
        start = int(query.get("start", 0))
        end = min(int(query.get("end", END_OF_TIME)), self._newest + 1)
        if len(query.keys() & {"interval", "start"}) != 1 or (start and end - start > 15 * DAY):
            raise _BadRequest("one of interval and start, and at most 15 days")
        pair = index.tokens.get(token, [token])
        result = self._result(index.condition_of(token))
        trades = [
            (row["timestamp"], row["price"] if row["token_id"] == token else 1 - row["price"])
            for row in index.trades
            if row["token_id"] in pair and not row["is_taker"]
        ]
        if not trades:
            return []
        step = _sample_interval(end - start)
        until = min(end, result.log.second) if result else end
        points = []
        for second in range(max(start + -start % step, trades[0][0] - trades[0][0] % step), until, step):
            if place := bisect_left(trades, min(second + step, until), key=itemgetter(0)):
                points.append(
                    {"timestamp": second, "price": round(trades[place - 1][1], 6), "resolution_seconds": step}
                )
        if result:
            stamp = min(end, result.log.second + -result.log.second % step)
            points.append({"timestamp": stamp, "price": result.payouts[pair.index(token)], "resolution_seconds": 0})
        return points

    def _result(self, condition: str) -> Result | None:
        """Return a condition's resolution, if the index has reached it."""
        result = self._index.resolutions.get(condition)
        return result if result and result.log.second <= self._newest else None

    def _resolutions(self, query: Query) -> list[Row]:
        rows = []
        for condition in sorted(_ids(query["condition"])):
            if not (result := self._result(condition)):
                continue
            row: Row = {
                "condition_id": condition,
                "status": "resolved",
                "last_update_timestamp": f"{to_datetime(result.log.second):%FT%TZ}",
                "payouts": [round(payout * UNIT) for payout in result.payouts],
                "resolution_source": "derived" if result.is_derived else "reported",
                **dict.fromkeys(("extended_review", "was_disputed", "new_version_q"), False),
            }
            names_block = self.names_blocks_of_losers if result.is_derived else self.names_blocks
            if names_block:
                row |= {"resolved_block": result.log.block, "resolved_at": row["last_update_timestamp"]}
            elif result.is_derived:
                row |= {"resolved_block": None}
            rows.append(row)
        return rows


def _sample_interval(seconds: int) -> int:
    """Return the interval of the samples in a window of this length."""
    for longest, grain in ((12 * HOUR, 60), (7 * DAY, 300), (15 * DAY, 1_800)):
        if seconds <= longest:
            return grain
    return 12 * HOUR


def _ids(text: str) -> set[str]:
    ids = text.split(",")
    if len(ids) > MOST_IDS:
        raise _BadRequest(f"over {MOST_IDS} ids")
    return set(ids)


def _error(status: int, message: str) -> Response:
    return as_json({"error": message, "code": "invalid_request", "retryable": False, "trace_id": "made-up"}, status)
