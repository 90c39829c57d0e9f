import queue
import threading

import pytest
from helpers import PATIENCE, fetch_as, fill, pending, running, seconds

import fourfold
from fourfold import FatalError, FourfoldError, NewGroup, v1


class Gate:
    """A handler that reports each entry, and then waits for `release`."""

    def __init__(self):
        self.entered = queue.SimpleQueue()
        self.release = threading.Event()

    def __call__(self, entry):
        self.entered.put(entry.id)
        self.release.wait(PATIENCE)

    def next(self):
        return self.entered.get(timeout=PATIENCE)


def test_handlers_run_at_once_up_to_the_concurrency(api, client, key):
    keys = [key, f"{key}:other"]
    ids = [entry_id for name in keys for entry_id in fill(client, name, range(150))]
    gate = Gate()
    with running(api.Consumer(client, keys, "g", gate, concurrency=3, create=NewGroup())):
        seen = [gate.next() for _ in range(3)]
        with pytest.raises(queue.Empty):
            gate.entered.get(timeout=0.1)
        gate.release.set()
        seen += [gate.next() for _ in range(297)]
    assert sorted(seen) == sorted(ids)
    assert pending(client, keys[0]) == pending(client, keys[1]) == []


def test_acknowledgements_are_batched(api, client, key):
    fill(client, key, range(96))
    gate = Gate()
    with running(api.Consumer(client, key, "g", gate, concurrency=4, create=NewGroup())):
        gate.next()
        before = client.admin.Status(v1.StatusRequest()).applied_index
        gate.release.set()
        for _ in range(95):
            gate.next()
    assert pending(client, key) == []
    assert client.admin.Status(v1.StatusRequest()).applied_index - before < 96


@pytest.mark.parametrize(
    ("error", "deliveries", "reason"),
    [
        (ValueError("坏" * 500), [1, 2, 3], "ValueError: " + "坏" * 337),
        (FatalError("no such card \ud800"), [1], "no such card ?"),
    ],
    ids=["failing", "fatal"],
)
def test_failures_become_dead_letters(api, client, key, error, deliveries, reason):
    seen = []

    def handle(entry):
        seen.append(entry.deliveries)
        raise error

    fill(client, key, [7])
    group = NewGroup(policy=v1.GroupPolicy(max_deliveries=3, dead_letter_key=f"{key}:dead"))
    with (
        running(api.Consumer(client, key, "g", handle, create=group)),
        api.Reader(client, {f"{key}:dead": "0"}) as dead_letters,
    ):
        letter = next(dead_letters)
    assert (letter["n"], letter["dead_letter.reason"]) == ("7", reason)
    assert seen == deliveries


def test_deadlines_are_extended_for_running_and_queued_entries(api, client, key):
    ids = fill(client, key, range(2))
    gate = Gate()
    group = NewGroup(policy=v1.GroupPolicy(ack_deadline=seconds(1.5)))
    with running(api.Consumer(client, key, "g", gate, create=group)):
        assert gate.next() == ids[0]
        assert fetch_as(client, key, "rival", block=2.5) == []
        assert [entry.deliveries for entry in pending(client, key)] == [1, 1]
        gate.release.set()
        assert gate.next() == ids[1]
    assert pending(client, key) == []


@pytest.mark.parametrize("policy", [None, v1.GroupPolicy(ack_deadline=seconds(300))], ids=bool)
def test_a_drain_finishes_what_runs_and_gives_back_the_rest(api, client, key, policy):
    ids = fill(client, key, range(5))
    gate = Gate()
    consumer = api.Consumer(client, key, "g", gate, create=NewGroup(policy=policy))
    with running(consumer) as finished:
        assert gate.next() == ids[0]
        consumer.stop()
        returned = fetch_as(client, key, "heir", block=PATIENCE)
        assert not finished.done()
        gate.release.set()
    returned += fetch_as(client, key, "heir")
    assert sorted((entry.id, entry.deliveries) for entry in returned) == [(i, 1) for i in ids[1:]]
    assert [entry.id for entry in pending(client, key)] == ids[1:]
    assert gate.entered.empty()


def test_a_drain_gives_back_entries_that_never_arrived(api, client, key):
    fill(client, key, [0])
    gate = Gate()
    consumer = api.Consumer(client, key, "g", gate, create=NewGroup(), max_in_flight=1)
    with running(consumer):
        gate.next()
        [unseen] = fill(client, key, [1])
        assert [entry.id for entry in fetch_as(client, key, consumer.name)] == [unseen]
        consumer.stop()
        gate.release.set()
    assert [entry.id for entry in fetch_as(client, key, "heir", block=PATIENCE)] == [unseen]


def test_deleted_entries_are_acknowledged_unseen(api, client, key):
    ids = fill(client, key, range(2))
    client.stream.CreateGroup(v1.CreateGroupRequest(key=key, group="g", start="0"))
    fetch_as(client, key, "me")
    client.stream.Delete(v1.StreamServiceDeleteRequest(key=key, ids=ids[:1]))
    gate = Gate()
    gate.release.set()
    with running(api.Consumer(client, key, "g", gate, name="me", create=NewGroup())):
        assert gate.next() == ids[1]
    assert pending(client, key) == []


def test_a_resent_entry_does_not_run_twice_at_once(api, own_server, key):
    server = own_server()
    gate = Gate()
    with api.Client(server.address) as client:
        [first] = fill(client, key, [0])
        with running(api.Consumer(client, key, "g", gate, concurrency=3, create=NewGroup())):
            assert gate.next() == first
            server.kill()
            server.start()
            [second] = fill(client, key, [1])
            assert gate.next() == second
            gate.release.set()
        assert gate.entered.empty()
        assert pending(client, key) == []


def test_a_missing_group_ends_the_run(api, client, key):
    with pytest.raises(FourfoldError, match="NOGROUP"):
        api.Consumer(client, key, "g", print).run()


def test_the_blocking_consumer_refuses_an_async_handler(server, key):
    async def handle(entry):
        raise AssertionError(entry)

    with fourfold.Client(server.address) as client, pytest.raises(TypeError, match="aio"):
        fourfold.Consumer(client, key, "g", handle)
