import threading

import pytest
from helpers import PATIENCE, in_thread, seconds, stored

from fourfold import Entry, v1


@pytest.fixture
def gated(scripted):
    """A server whose appends wait for `release`."""
    arrived, release = threading.Event(), threading.Event()

    def answer(request, _):
        arrived.set()
        release.wait(PATIENCE)
        return v1.StreamServiceAddResponse(ids=["1-0"] * len(request.entries))

    yield scripted("Stream", "Add", answer), arrived, release
    release.set()


def test_each_key_keeps_its_order_and_close_flushes(api, client, key):
    keys = [f"{key}:{n}" for n in range(40)]
    with api.Producer(client, buffer_bytes=200_000) as producer:
        sent = [producer.submit(keys[n % 40], {"n": str(n)}) for n in range(400)]
    for first, name in enumerate(keys):
        expected = [(sent[n].result(0), str(n)) for n in range(first, 400, 40)]
        assert [(entry.id, entry.fields[0].text) for entry in stored(client, name)] == expected
    with pytest.raises(RuntimeError, match="closed"):
        producer.send(key, {"n": "late"})


def test_what_arrives_meanwhile_is_batched_up_to_the_caps(api, gated):
    server, arrived, release = gated
    with api.Client(server.address) as client, api.Producer(client) as producer:
        producer.submit("k", {"n": "first"})
        assert arrived.wait(PATIENCE)
        for value in ["small"] * 1001 + ["x" * 400_000] * 3:
            producer.submit("k", {"n": value})
        release.set()
    assert [len(request.entries) for request in server.requests] == [1, 1000, 3, 1]


def test_a_batch_holds_only_neighbours_with_like_options(api, gated):
    server, arrived, release = gated
    options = [{}, {"delay": 0}, {"delay": 5}, {"delay": seconds(5)}, {"delay": 6}]
    options += [{"deduplication_id": "a"}, {"deduplication_id": "b", "delay": 0}, {}]
    with api.Client(server.address) as client, api.Producer(client, name="till") as producer:
        producer.submit("k", {"n": "first"})
        assert arrived.wait(PATIENCE)
        for each in options:
            producer.submit("k", {"n": "x"}, **each)
        release.set()
    batches = [(len(r.entries), r.delay.seconds, r.deduplication.ids) for r in server.requests[1:]]
    assert batches == [(2, 0, []), (2, 5, []), (1, 6, []), (2, 0, ["a", "b"]), (1, 0, [])]
    assert server.requests[4].deduplication.producer == "till"


def test_a_forwarded_entry_keeps_names_that_repeat(api, client, key):
    with api.Producer(client) as producer:
        producer.send(key, Entry("other", "1-0", (("n", "a"), ("n", "b"))))
    assert [field.text for field in stored(client, key)[0].fields] == ["a", "b"]


def test_a_full_buffer_makes_senders_wait(api, gated):
    server, arrived, release = gated
    with api.Client(server.address) as client, api.Producer(client, buffer_bytes=1) as producer:
        producer.submit("a", {"n": "0"})
        assert arrived.wait(PATIENCE)
        waiting = in_thread(producer.submit, "b", {"n": "1"})
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        release.set()
        assert waiting.result(PATIENCE).result(PATIENCE) == "1-0"


def test_bad_entries_fail_alone(api, client, key):
    bad = {20: {}, 21: {"n": b"x" * (2 << 20)}, 45: {}}
    with api.Producer(client) as producer:
        sent = [producer.submit(key, bad.get(n, {"n": str(n)})) for n in range(60)]
        with pytest.raises(TypeError, match="str or bytes"):
            producer.send(key, {"n": 1})
    reasons = {n: error.reason for n, future in enumerate(sent) if (error := future.exception(0))}
    assert reasons == {20: "INVALID_ARGUMENT", 21: "TOO_LARGE", 45: "INVALID_ARGUMENT"}
    kept = [int(entry.fields[0].text) for entry in stored(client, key)]
    assert kept == [n for n in range(60) if n not in bad]
