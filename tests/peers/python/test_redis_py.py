"""redis-py, unchanged, against the RESP listener on the port in RESP_PORT."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis


@pytest.fixture(params=[2, 3])
def client(request):
    port = int(os.environ["RESP_PORT"])
    with redis.Redis("127.0.0.1", port, protocol=request.param, client_name="test") as connected:
        connected.flushall()
        yield connected


def test_sign_ins(client):
    with client.pipeline() as transaction:
        transaction.setbit("mon", 7, 1).setbit("tue", 7, 1).bitop("AND", "both", "mon", "tue")
        assert transaction.execute() == [0, 0, 1]
    assert client.bitcount("both") == 1
    assert client.bitfield("both").incrby("u8", 0, 255, overflow="SAT").execute() == [255]


def test_visitors(client):
    assert client.pfadd("uv", "ann", "bo", b"\xff") == 1
    client.set("copy", client.get("uv"), ex=100)
    assert client.pfcount("uv", "copy") == 3
    assert sorted(client.scan_iter()) == [b"copy", b"uv"]


def test_nearby_cars(client):
    client.geoadd("cars", (116.03, 39.03, "33"))
    found = client.geosearch(
        "cars", longitude=116.05, latitude=39.03, radius=5, unit="km", withdist=True
    )
    assert found == [[b"33", pytest.approx(1.728, abs=1e-3)]]


def test_a_blocked_worker_gets_an_order(client):
    client.xgroup_create("orders", "workers", mkstream=True)
    with pytest.raises(redis.ResponseError, match="BUSYGROUP"):
        client.xgroup_create("orders", "workers")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(client.xreadgroup, "workers", "c1", {"orders": ">"}, block=0)
        while client.info("clients")["blocked_clients"] == 0 and not read.done():
            pass
        order = client.xadd("orders", {"type": "paid"})
        assert str((order, {b"type": b"paid"})) in str(read.result())
    assert client.xpending_range("orders", "workers", "-", "+", 9)[0]["times_delivered"] == 1
    assert client.xautoclaim("orders", "workers", "c2", 0, justid=True) == [order]
    assert client.xack("orders", "workers", order) == 1
    assert client.xinfo_stream("orders")["last-generated-id"] == order
    assert client.xinfo_groups("orders")[0]["lag"] == 0


def test_a_read_of_several_streams_is_bounded(client):
    for key in "aab":
        client.xadd(key, {"type": "paid"})
    read = client.xread({"a": 0, "b": 0}, max_count=1)
    assert str(read).count("paid") == 1


def test_the_server_describes_itself(client):
    assert client.command()["xadd"]["arity"] == -5
    assert client.info()["arch_bits"] == 64
    assert client.client_list(client_id=[str(client.client_id())])[0]["name"] == "test"
    assert client.client_info()["lib-name"] == "redis-py"
    with pytest.raises(redis.ResponseError, match="not offered"):
        client.lpush("list", "a")
