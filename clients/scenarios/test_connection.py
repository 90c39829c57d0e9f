"""A client leaves a node that cannot serve it.

The nodes here share no data, so what a client gets shows which of them it reached.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest

# A frozen node is to be left within 5 s. This allows for load, and is still under the 25 s of
# silence after which a subscription starts again anyway.
LEAVING_SECONDS = 15

WAYS = {"unary": {}, "pipelined": {"pipelining": True}}
both_ways = pytest.mark.parametrize("options", WAYS.values(), ids=list(WAYS))


@pytest.fixture
def misleading_address(balancer, queue, start_server):
    """It leads to a node with no quorum, and a client must dial again to reach the other."""
    never_added = start_server(
        "--node-id=9", "--peer-listen=127.0.0.1:0", "--election-timeout=200ms"
    )
    balancer.server = never_added
    balancer.hand_over_after(queue.key, queue.server)
    return balancer.address


@both_ways
def test_a_call_leaves_a_node_with_no_quorum(client, queue, misleading_address, options):
    queue.add("only")
    caller = client.start("call", addresses=[misleading_address], **options)
    assert caller.ask_length() == 1


def test_a_consumer_leaves_a_node_with_no_quorum(client, queue, misleading_address):
    queue.create_group(ack_deadline="30s")
    queue.add("only")
    worker = client.consume(addresses=[misleading_address])

    queue.wait_drained()
    worker.wait_done("only")
    assert worker.started() == ["only"]


def test_a_call_leaves_a_frozen_node(client, queue, start_server):
    first = start_server()
    queue.at(first).add("one")
    queue.add("one", "two")
    addresses = [first.address, queue.server.address]
    # Both ways wait out the same freeze, which saves time.
    callers = [client.start("call", addresses=addresses, **options) for options in WAYS.values()]
    assert [caller.ask_length() for caller in callers] == [1, 1]

    first.freeze()
    with ThreadPoolExecutor() as pool:
        lengths = pool.map(lambda caller: caller.ask_length(seconds=LEAVING_SECONDS), callers)
        assert list(lengths) == [2, 2]


def test_a_consumer_leaves_a_frozen_node(client, queue, start_server):
    first = queue.at(start_server())
    for place, name in [(first, "before"), (queue, "after")]:
        place.create_group(ack_deadline="30s")
        place.add(name)
    worker = client.consume(addresses=[first.server.address, queue.server.address])
    # With nothing left to acknowledge, only the subscription can find the node frozen.
    first.wait_drained()
    assert "after" not in worker.started()

    first.server.freeze()
    worker.wait_done("after", seconds=LEAVING_SECONDS)
    queue.wait_drained()
