"""A made-up Polygon node behind a provider's limits. By default it refuses as dRPC does."""

from typing import Any

from poly_pipeline.model.events.selection import LogFilter
from poly_pipeline.sandbox.abi import ChainLog, address_in
from poly_pipeline.sandbox.holdings import Holdings
from poly_pipeline.sandbox.wire import Request, Response, as_json
from poly_pipeline.sandbox.world import World

_BALANCE_OF, _BALANCE_OF_BATCH = "0x70a08231", "0x4e1273f4"


class _Refusal(Exception):
    def __init__(self, status: int, code: int, message: str) -> None:
        self.status, self.error = status, {"code": code, "message": message}


class Rpc:
    def __init__(self, world: World) -> None:
        self.chain_id = 137
        self.most_blocks = 150
        self.range_refusal = (400, 35, "ranges over 10000 blocks are not supported on freetier")
        self.most_logs = 10_000
        self.most_calls = 1_000
        self.most_topics = 1_000
        self.needs_address = False
        self.logs_have_times = True
        self.pruned_before = 0
        self.first_state = 0  # Earlier blocks have headers and logs, but no balances.
        self.removed: list[ChainLog] = []  # logs that a reorganisation took back, which a node still sends
        self._world = world
        self._blocks: dict[str, int] = {}  # the block of each transaction whose logs it has served

    def answer(self, request: Request) -> Response:
        is_batch = isinstance(request.body, list)
        calls = request.body if is_batch else [request.body]
        try:
            if len(calls) > self.most_calls:
                raise _Refusal(200, -32600, f"Batch of more than {self.most_calls} requests are not allowed")
            answers = [{"jsonrpc": "2.0", "id": call["id"], "result": self._result(call)} for call in calls]
        except _Refusal as refusal:
            return as_json({"jsonrpc": "2.0", "id": None, "error": refusal.error}, refusal.status)
        # A batch's answers may come in any order.
        return as_json(answers[::-1] if is_batch else answers[0])

    def _result(self, call: dict[str, Any]) -> Any:
        if call["method"] == "eth_chainId":
            return hex(self.chain_id)
        if call["method"] == "eth_getBlockByNumber":
            block = self._number(call["params"][0])
            header = {"number": hex(block), "timestamp": hex(self._world.time_of(block))}
            return header if block <= self._world.tip else None
        if call["method"] == "eth_getLogs":
            return self._logs(call["params"][0])
        if call["method"] == "eth_getTransactionReceipt":
            block = self._blocks[call["params"][0]]
            logs = [log for log in self._world.between(block, block) if log.transaction_hash == call["params"][0]]
            return {
                "logs": [
                    {key: value for key, value in self._log(log).items() if key != "blockTimestamp"} for log in logs
                ]
            }
        if call["method"] == "eth_call":
            return self._balances(call["params"][0], self._number(call["params"][1]))
        raise _Refusal(200, -32601, "the method does not exist")

    def _number(self, tag: str) -> int:
        """Return the block that a hex number or a tag names, and refuse one that is pruned."""
        if tag.startswith("0x"):
            block = int(tag, 16)
        else:
            block = {"finalized": self._world.head, "latest": self._world.tip}[tag]
        if block < self.pruned_before:
            raise _Refusal(403, -32602, "Archive requests require a personal token")
        return block

    def _logs(self, wanted: dict[str, Any]) -> list[dict[str, Any]]:
        first, last = self._number(wanted["fromBlock"]), self._number(wanted["toBlock"])
        if last > self._world.tip:
            raise _Refusal(200, -32000, "invalid block range params")
        if any(len(some or ()) > self.most_topics for some in wanted["topics"]):
            raise _Refusal(200, -32000, "exceed max topics")
        if self.needs_address and not wanted.get("address"):
            raise _Refusal(200, -32701, "Please specify an address in your request, or order a dedicated full node")
        if last - first + 1 > self.most_blocks:
            raise _Refusal(*self.range_refusal)
        found, _ = self._world.page(first, last, [LogFilter(wanted.get("address"), wanted["topics"])], self.most_logs)
        if len(found) > self.most_logs:
            raise _Refusal(200, -32005, f"query returned more than {self.most_logs} results")
        self._blocks |= {log.transaction_hash: log.block for log in found}
        taken_back = (self._log(log) | {"removed": True} for log in self.removed if first <= log.block <= last)
        return [*map(self._log, found), *taken_back]

    def _balances(self, call: dict[str, str], block: int) -> str:
        """Answer an `eth_call` of `balanceOf` or `balanceOfBatch`."""
        if block < self.first_state:
            raise _Refusal(400, 27, f"Unknown state. First available state is {self.first_state}")
        holdings = self._world.worked_out(Holdings)
        data = call["data"]
        words = [data[place : place + 64] for place in range(10, len(data), 64)]
        if data.startswith(_BALANCE_OF):
            return f"0x{holdings.at((call['to'], address_in(words[0]), None), block):064x}"
        if not data.startswith(_BALANCE_OF_BATCH):
            raise _Refusal(200, 3, "execution reverted")
        count = int(words[2], 16)
        pairs = zip(words[3 : 3 + count], words[-count:], strict=True)
        held = [holdings.at((call["to"], address_in(wallet), int(token, 16)), block) for wallet, token in pairs]
        return "0x" + "".join(f"{word:064x}" for word in (32, count, *held))

    def _log(self, log: ChainLog) -> dict[str, Any]:
        return {
            "topics": log.topics,
            "data": log.data,
            "address": log.address,
            "blockNumber": hex(log.block),
            "transactionHash": log.transaction_hash,
            "logIndex": hex(log.log_index),
            "removed": False,
            **({"blockTimestamp": hex(log.second)} if self.logs_have_times else {}),
        }
