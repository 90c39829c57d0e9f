"""Request IDs and retries, as a scripted server sees them."""

import threading
import uuid

import pytest
from grpc import StatusCode
from helpers import PATIENCE, in_thread
from servers import refuse

from fourfold import FourfoldError, v1


def test_a_write_is_retried_under_one_id(api, scripted):
    failures = [
        (StatusCode.UNAVAILABLE, "SHUTTING_DOWN"),
        (StatusCode.RESOURCE_EXHAUSTED, "OVERLOADED"),
        (StatusCode.UNKNOWN, "OUTCOME_UNKNOWN"),
        (StatusCode.INTERNAL, None),
    ]
    server = scripted(
        "Bitmap", "SetBit", lambda _, call: failures and refuse(call, *failures.pop())
    )
    request = v1.SetBitRequest(key="k")
    with api.Client(server.address) as client:
        client.bitmap.SetBit(request)
        client.bitmap.SetBit(request)
        client.bitmap.SetBit(v1.SetBitRequest(key="k", request_id="mine"))
    *attempts, second, own = [seen.request_id for seen in server.requests]
    assert attempts == [str(uuid.UUID(attempts[0]))] * 5
    assert second not in ("", attempts[0])
    assert own == "mine"
    assert request == v1.SetBitRequest(key="k")


@pytest.mark.parametrize(
    ("method", "message", "gets_id"),
    [
        ("Combine", v1.CombineRequest(keys=["a"]), False),
        ("Combine", v1.CombineRequest(keys=["a"], destination=""), True),
        ("Fields", v1.FieldsRequest(operations=[v1.FieldOperation(bits=8)]), False),
        ("Fields", v1.FieldsRequest(operations=[v1.FieldOperation(bits=8, set=0)]), True),
        ("AssignOffsets", v1.AssignOffsetsRequest(ids=["ann"]), True),
    ],
)
def test_only_writes_get_an_id(api, scripted, method, message, gets_id):
    server = scripted("Bitmap", method)
    with api.Client(server.address) as client:
        getattr(client.bitmap, method)(message)
    assert bool(server.requests[0].request_id) == gets_id


@pytest.mark.parametrize("method", ["Execute", "Transact"])
def test_a_batch_gets_an_id_only_if_it_writes(api, scripted, method):
    server = scripted("Batch", method)
    request = getattr(v1, f"{method}Request")
    reads = [v1.Command(stream_length={"key": "a"}), v1.Command(bitmap_combine={"keys": ["a"]})]
    with api.Client(server.address) as client:
        call = getattr(client.batch, method)
        call(request(commands=reads))
        call(request(commands=[*reads, v1.Command(bitmap_set_bit={})]))
    assert [bool(seen.request_id) for seen in server.requests] == [False, True]


@pytest.mark.parametrize(
    "failure",
    [
        (StatusCode.RESOURCE_EXHAUSTED, "OOM"),
        (StatusCode.ABORTED, "CONDITION_FAILED"),
        (StatusCode.UNAUTHENTICATED, None),
    ],
)
def test_other_errors_are_not_retried(api, scripted, failure):
    server = scripted("Bitmap", "SetBit", lambda _, call: refuse(call, *failure))
    with api.Client(server.address) as client, pytest.raises(FourfoldError) as raised:
        client.bitmap.SetBit(v1.SetBitRequest())
    assert (raised.value.code, raised.value.reason) == failure
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("budget", "timeout", "code"),
    [(0.2, None, StatusCode.UNAVAILABLE), (600, 0.2, StatusCode.DEADLINE_EXCEEDED)],
)
def test_retries_end(api, scripted, budget, timeout, code):
    server = scripted("Bitmap", "SetBit", lambda _, call: refuse(call, StatusCode.UNAVAILABLE))
    with api.Client(server.address, retry_budget=budget) as client:
        with pytest.raises(FourfoldError) as raised:
            client.bitmap.SetBit(v1.SetBitRequest(), timeout=timeout)
        assert raised.value.code is code


def test_a_client_stays_with_the_address_that_works(api, scripted):
    leaving = scripted("Bitmap", "SetBit", lambda _, call: refuse(call, StatusCode.UNAVAILABLE))
    working = scripted("Bitmap", "SetBit")
    with api.Client([leaving.address, working.address]) as client:
        for _ in range(3):
            client.bitmap.SetBit(v1.SetBitRequest())
    assert (len(leaving.requests), len(working.requests)) == (1, 3)


def test_a_call_in_flight_outlives_a_new_connection(api, scripted):
    arrived, release = threading.Event(), threading.Event()
    peers = []

    def answer(request, call):
        peers.append(call.peer())
        if request.key == "slow":
            arrived.set()
            release.wait(PATIENCE)
        elif len(peers) == 2:
            refuse(call, StatusCode.UNAVAILABLE)
        return v1.SetBitResponse(previous=True)

    server = scripted("Bitmap", "SetBit", answer)
    with api.Client(server.address) as client:
        slow = in_thread(client.bitmap.SetBit, v1.SetBitRequest(key="slow"))
        assert arrived.wait(PATIENCE)
        client.bitmap.SetBit(v1.SetBitRequest(key="refused once"))
        release.set()
        assert slow.result(PATIENCE).previous
    first, refused, retried = peers
    assert first == refused != retried
