"""Each part of the client passes over a node with no majority, and then a dead one."""

import queue

import pytest
from helpers import PATIENCE, fill, pending, running
from servers import Minority

from fourfold import v1


@pytest.fixture
def minority():
    node = Minority()
    yield node
    node.kill()


@pytest.fixture
def addresses(minority, own_server, server):
    dead = own_server()
    dead.kill()
    return [minority.address, dead.address, server.address]


def test_calls_move_on(api, addresses, minority, key):
    with api.Client(addresses) as client:
        client.bitmap.SetBit(v1.SetBitRequest(key=key, offset=0, value=True))
    with api.Client(addresses, local_reads=True) as client:
        frames = client.bitmap.Export(v1.ExportRequest(key=key))
        assert [frame.data for frame in frames] == [b"\x80"]
    assert minority.calls == [("SetBit", None), ("Export", "local")]


def test_a_producer_and_a_reader_move_on(api, addresses, minority, key):
    with api.Client(addresses) as client, api.Producer(client) as producer:
        entry_id = producer.send(key, {"n": "0"})
    with (
        api.Client(addresses, local_reads=True) as client,
        api.Reader(client, {key: "0"}) as reader,
    ):
        assert next(reader).id == entry_id
    assert minority.calls == [("Add", None), ("Read", "local")]


def test_a_consumer_moves_on(api, client, addresses, minority, key):
    [entry_id] = fill(client, key, [0])
    client.stream.CreateGroup(v1.CreateGroupRequest(key=key, group="g", start="0"))
    handled = queue.SimpleQueue()
    with (
        api.Client(addresses, local_reads=True) as moving,
        running(api.Consumer(moving, key, "g", handled.put)),
    ):
        assert handled.get(timeout=PATIENCE).id == entry_id
    assert pending(client, key) == []
    assert minority.calls == [("ListGroups", None)]
