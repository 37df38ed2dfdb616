"""The source that reads logs and balances from any Polygon node, over JSON-RPC."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import polars as pl

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model.events.contracts import SURELY_DEPLOYED_BY
from poly_pipeline.model.events.decoding import RAW_LOGS
from poly_pipeline.model.events.selection import MOST_TOPICS, LogFilter, Selection
from poly_pipeline.settings import Settings
from poly_pipeline.sources.chain import ChainSource, Logs, TooWide, items, quantities, quantity
from poly_pipeline.sources.clock import Block
from poly_pipeline.sources.failures import Denied, NeedsAddress, RateLimited, TooOld, Transient, WrongShape
from poly_pipeline.sources.http import Http
from poly_pipeline.sources.stride import Stride
from poly_pipeline.sources.transport import Reply

POLYGON = 137
_BALANCE_OF, _BALANCE_OF_BATCH = "0x70a08231", "0x4e1273f4"
_MOST_BALANCES = 500  # in one call
_TEXTS = ("blockNumber", "blockTimestamp", "logIndex", "transactionHash", "address", "data")
_LOG = {**dict.fromkeys(_TEXTS, pl.String()), "topics": pl.List(pl.String), "removed": pl.Boolean()}

# Providers reuse each other's error codes, so the message decides. The order matters: a refusal for rate or age
# often mentions a range or a limit too.
_RATE = re.compile(r"\brate\b|ratelimit|too many requests|capacity|quota|request (limit|count)|per second|throughput")
_ARCHIVE = re.compile(r"archive|pruned|missing trie node|historical state|unknown state|first available state")
_TOPICS = re.compile(r"max (addresses or )?topics")
_ADDRESS = re.compile(r"(specify|provide|require|include)\w* (an? |the )?(\w+ )?address|address(es)? (is|are) required")
_LAGGING = re.compile(
    r"invalid block range params|(header|block) not found|unknown block|beyond current head|timed? ?out"
)
_RESULTS = re.compile(r"more than [\d,]+ (results|logs)|too many (results|logs)|response (size|is too)|max results")
_RANGE = re.compile(r"\branges?\b|exceeds limit of|too many blocks")
_KEY = re.compile(r"unauthori[sz]ed|api key|tenant disabled|authenticat|forbidden")
_EDGE_RANGE, _EDGE_AUTH = -32012, -32016
_INVALID_CALL = (-32600, -32601, -32602, 3)


class Holding(NamedTuple):
    contract: str
    wallet: str
    token: str | None  # None for cash


class RpcSource(ChainSource):
    name = "rpc"

    def __init__(self, settings: Settings) -> None:
        # Providers document no common rate, so this one is a cautious guess.
        super().__init__(Http(self.name, "The JSON-RPC node", settings, (10, 1)))
        self._most_calls = 100

    def head(self) -> int:
        chain = self.http.retrying(lambda: quantity(self._call("eth_chainId")))
        if chain != POLYGON:
            raise Denied(f"{self.http.title} serves chain {chain}, not Polygon ({POLYGON}). Check POLY_RPC_URL.")
        return super().head()

    def stride(self, selection: Selection) -> Stride:
        return Stride(blocks=100, rows=20_000, growth=2)

    def _newest(self) -> Block:
        return _header(self._call("eth_getBlockByNumber", "finalized", False))

    def _time_of(self, number: int) -> int:
        block = _header(self._call("eth_getBlockByNumber", hex(number), False))
        if block.number != number:
            raise WrongShape(f"block {number} was asked for, and block {block.number} came")
        return block.second

    def _logs(self, first: int, last: int, filters: list[LogFilter]) -> Logs:
        replies = [self._matching(first, last, wanted) for wanted in filters]
        logs = pl.concat(replies).remove(pl.col("removed"))
        if any(wanted.whole_transactions for wanted in filters) and logs.height:
            hashes = [[each] for each in logs["transactionHash"].unique()]
            others = [
                log for receipt in self._results_of("eth_getTransactionReceipt", hashes) for log in receipt["logs"]
            ]
            logs = pl.concat([logs, pl.read_json(json.dumps(others).encode(), schema=_LOG)])
        logs = logs.with_columns(
            block_number=quantities("blockNumber"),
            second=quantities("blockTimestamp"),
            log_index=quantities("logIndex"),
            transaction_hash="transactionHash",
        )
        # Some nodes send a zero in place of a time that they do not have.
        stamps = logs.select("block_number", "second").unique()
        times = dict(stamps.filter(pl.col("second") > 0).iter_rows())
        lacking = sorted({*stamps["block_number"], last} - times.keys())
        times |= dict(
            map(_header, self._results_of("eth_getBlockByNumber", [[hex(block), False] for block in lacking]))
        )
        logs = logs.with_columns(second=pl.col("block_number").replace_strict(times, return_dtype=pl.Int64))
        blocks_by_filter = [reply["blockNumber"].n_unique() for reply in replies]
        return Logs(logs.select(RAW_LOGS.names()), Block(last, times[last]), blocks_by_filter)

    def _matching(self, first: int, last: int, wanted: LogFilter) -> pl.DataFrame:
        """Return the logs that one filter matches, as the node sends them."""
        query: dict[str, Any] = {"topics": wanted.topics, "fromBlock": hex(first), "toBlock": hex(last)}
        if wanted.addresses:
            query["address"] = wanted.addresses
        reply = self.http.send(body=_request("eth_getLogs", [query], 1))
        answer = reply.columns({"result": pl.List(pl.Struct(_LOG))})
        if answer is not None and not answer["result"].has_nulls():
            return items(answer["result"])
        try:
            self._results(reply, "eth_getLogs")
        except TooWide as refusal:
            # dRPC names a limit that is not its own, so a limit that this request kept to is ignored.
            refusal.most = refusal.most if refusal.most and refusal.most <= last - first else None
            raise
        raise WrongShape("the result is not a list of logs")

    def balances(self, holdings: Sequence[Holding], block: int) -> dict[Holding, int]:
        """Return the balance of each holding at the end of `block`."""
        groups = [[each] for each in holdings if each.token is None]
        for contract in {each.contract for each in holdings if each.token is not None}:
            shares = [each for each in holdings if each.contract == contract]
            groups += [shares[first : first + _MOST_BALANCES] for first in range(0, len(shares), _MOST_BALANCES)]
        calls = [[{"to": group[0].contract, "data": _balance_call(group)}, hex(block)] for group in groups]
        found: dict[Holding, int] = {}
        for group, result in zip(groups, self._results_of("eth_call", calls), strict=True):
            # A contract that is not yet deployed answers "0x". From a deployed one, that is a fault and not zero.
            is_not_deployed = result == "0x" and block < SURELY_DEPLOYED_BY[group[0].contract]
            digits = 64 * len(group)
            if group[0].token:
                digits += 2 * 64  # An array begins with its offset and its length.
            if not (is_not_deployed or re.fullmatch(f"0x[0-9a-fA-F]{{{digits}}}", str(result))):
                raise self.http.refusal("its answer is not the balances that were asked for", "Check POLY_RPC_URL.")
            words = result[2:].zfill(64 * len(group))[-64 * len(group) :]
            found |= {each: int(words[64 * place : 64 * place + 64], 16) for place, each in enumerate(group)}
        return found

    def _results_of(self, method: str, calls: list[list[Any]]) -> list[Any]:
        """Call `method` with each list of parameters in `calls`, and return the results in order."""
        results: list[Any] = []
        while len(results) < len(calls):
            results += self.http.retrying(partial(self._first_results, method, calls[len(results) :]))
        return results

    def _first_results(self, method: str, calls: list[list[Any]]) -> list[Any]:
        """Return the results of the first few calls, sent as one batch if the provider takes batches."""
        while len(calls[: self._most_calls]) > 1:
            asked = calls[: self._most_calls]
            reply = self.http.send(body=[_request(method, params, number) for number, params in enumerate(asked)])
            if reply.status == 413 or (b'"error"' in reply.body and b"batch" in reply.body.lower()):
                self._most_calls = len(asked) // 2
                continue
            # A batch's answers may come in any order, and some may not come.
            by_id = self._results(reply, method)
            if 0 not in by_id:
                raise Transient("the batch came back without its first answer")
            return [by_id[number] for number in takewhile(by_id.__contains__, range(len(asked)))]
        return [self._call(method, *calls[0])]

    def _call(self, method: str, *params: Any) -> Any:
        (result,) = self._results(self.http.send(body=_request(method, list(params), 1)), method).values()
        return result

    def _results(self, reply: Reply, method: str) -> dict[int, Any]:
        """Return the results in a reply by request id, or raise the failure that it reports."""
        answers: list[Any] = []
        # Refusals come under any status, so the body is read first.
        with suppress(Transient):
            answer = reply.json()
            answers = answer if isinstance(answer, list) else [answer]
        for answer in answers:
            if isinstance(answer, dict) and answer.get("error"):
                raise self._failure(answer["error"], reply, method)
        if not answers or reply.status != 200:
            self.http.accepted(reply).json()
        if any(answer["result"] is None for answer in answers):
            raise Transient("it does not have that block yet")
        return {answer.get("id"): answer["result"] for answer in answers}

    def _failure(self, error: Any, reply: Reply, method: str) -> Transient | PipelineError:
        """Return the exception that a JSON-RPC error stands for, judged mostly by its message."""
        code, message = (error.get("code"), str(error.get("message"))) if isinstance(error, dict) else (0, str(error))
        words = message.lower()
        if reply.status == 429 or _RATE.search(words):
            return RateLimited(message, reply.retry_after)
        if method == "eth_getLogs" and _ADDRESS.search(words):
            cure = "Pools have no fixed address: use POLY_SOURCE=sqd, or another POLY_RPC_URL, for the pools' tables."
            return self.http.refusal(message, cure, NeedsAddress)
        if _TOPICS.search(words):
            cure = (
                f"It takes fewer than {MOST_TOPICS:,} values in a filter: use another POLY_RPC_URL, or POLY_SOURCE=sqd."
            )
            return self.http.refusal(message, cure, Denied)
        if _ARCHIVE.search(words):
            cure = "It does not keep blocks this old: use an archive node, a later POLY_START, or POLY_SOURCE=sqd."
            if method == "eth_call":
                cure = "It does not keep balances this old: set POLY_RPC_URL to an archive node that does."
            return self.http.refusal(message, cure, TooOld)
        if _LAGGING.search(words):
            return Transient(message)
        if method == "eth_getLogs" and (_RESULTS.search(words) or _RANGE.search(words) or code == _EDGE_RANGE):
            refusal = TooWide(self.http.refusal(message, "It refuses even one block: use another POLY_RPC_URL."))
            refusal.most = None if _RESULTS.search(words) else _stated_limit(message)
            return refusal
        if reply.status in (401, 402, 403) or code == _EDGE_AUTH or _KEY.search(words):
            return self.http.refusal(message, "Check POLY_RPC_URL and the key in it.", Denied)
        if code in _INVALID_CALL:
            return self.http.refusal(message, f"POLY_RPC_URL must serve {method}, and the block tag 'finalized'.")
        return Transient(message, reply.retry_after)


def _request(method: str, params: list[Any], number: int) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def _balance_call(group: list[Holding]) -> str:
    """Return the call data of `balanceOf` for one cash holding, or of `balanceOfBatch` for shares."""
    wallets = [int(each.wallet, 16) for each in group]
    if group[0].token is None:
        return f"{_BALANCE_OF}{wallets[0]:064x}"
    count = len(group)
    words = (64, 96 + 32 * count, count, *wallets, count, *(int(each.token or 0) for each in group))
    return _BALANCE_OF_BATCH + "".join(f"{word:064x}" for word in words)


def _header(result: Any) -> Block:
    return Block(quantity(result["number"]), quantity(result["timestamp"]))


def _stated_limit(message: str) -> int | None:
    """Return the limit on blocks that an error message names, if it names one."""
    named = re.search(r"(?:up to a|limited to a|limit of|over|range:|maximum(?: is)?) (\d[\d,]*)\b", message)
    return int(named[1].replace(",", "")) if named else None


SOURCE = RpcSource
