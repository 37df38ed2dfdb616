"""The JSON-RPC source against a node that we did not write."""

from dataclasses import replace

import pytest
import requests

from poly_pipeline.model.events.contracts import EXCHANGES
from poly_pipeline.model.schema import SECOND
from poly_pipeline_tests.builders import NO, V1_ERA, V2_ERA, YES, order, world_of
from poly_pipeline_tests.system.processes import free_port, program, running

# A contract that logs its call: the first four words as topics, the rest as data.
EMITTER = "0x" + "".join(
    [
        "36 6000 6000 37",  # copy the call's data to memory
        "6060 51 6040 51 6020 51 6000 51",  # the four topics, last first
        "6080 36 03 6080",  # the size and the place of what follows them
        "a4 00",  # LOG4, STOP
    ]
).replace(" ", "")


@pytest.mark.system("anvil")
def test_both_events_are_read_from_all_six_addresses(serve, tmp_path):
    port, stranger = free_port(), EXCHANGES[2]._replace(address="0x" + "99" * 20)
    url, first = f"http://127.0.0.1:{port}", V2_ERA - V1_ERA + 10

    def call(method, *params):
        answer = requests.post(
            url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, timeout=60
        ).json()
        assert "error" not in answer, answer
        return answer["result"]

    orders = [
        order(first + pause, side=side, token=token, usd=10 + number, fee=number / 100, on=exchange)
        for pause, side, token in ((0, "BUY", YES), (7, "SELL", NO), (90, "BUY", NO))
        for number, exchange in enumerate([*EXCHANGES, stranger])
    ]
    rig = serve(world_of(orders), source="rpc", rpc_url=url, start=V2_ERA + 1, workers=2)
    node = [program("anvil"), "--host", "127.0.0.1", "--port", port, "--chain-id", 137, "--timestamp", V2_ERA]
    with running([*node, "--no-mining", "--order", "fifo", "--slots-in-an-epoch", 2], tmp_path / "anvil.log", port):
        sender, expected = call("eth_accounts")[0], []
        for exchange in [*EXCHANGES, stranger]:
            call("anvil_setCode", exchange.address, EMITTER)
        for second in sorted({fill.second for fill in rig.world.fills}):
            for fill in (fill for fill in rig.world.fills if fill.second == second):
                topics, data = fill.log()
                words = "0x" + "".join(word[2:] for word in [*topics, data])
                sent = call(
                    "eth_sendTransaction", {"from": sender, "to": fill.exchange, "data": words, "gas": hex(10**5)}
                )
                expected += [replace(fill, transaction_hash=sent)] * (fill.exchange != stranger.address)
            # The last fills lie in a block that is not finalised yet.
            for later in range(6 if second < V2_ERA + 100 else 1):
                call("evm_mine", second + later)
        rig.run().assert_holds(expected[:12])
        call("anvil_mine", hex(10), hex(2))
        rig.run().assert_holds(expected)
        assert "They agree" in rig.cli("verify").stdout
    stored = rig.table("order_filled").select(SECOND, "exchange", "order_hash", "fee")
    assert stored.rows() == [(fill.second, fill.exchange, fill.order_hash, fill.fee) for fill in expected]
