import queue

import pytest
from helpers import PATIENCE, Gate, create_group, fetch_as, fill, pending, running, seconds

from fourfold import FatalError, FourfoldError, NewGroup, v1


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
    policy = v1.GroupPolicy(max_deliveries=3, dead_letter_key=f"{key}:dead")
    policy.backoff.initial.FromSeconds(0)
    group = NewGroup(policy=policy)
    with (
        running(api.Consumer(client, key, "g", handle, create=group)),
        api.Reader(client, {f"{key}:dead": "0"}) as dead_letters,
    ):
        letter = next(dead_letters)
    assert (letter["n"], letter["dead_letter.reason"]) == ("7", reason)
    assert seen == deliveries


def queue_behind(client, key):
    """A busy consumer is sent no more of one stream, but is sent an entry of another."""
    [entry_id] = fill(client, key, [1])
    while not pending(client, key):
        pass
    return entry_id


def test_deadlines_are_extended_for_running_and_queued_entries(api, client, key):
    other = f"{key}:other"
    [first] = fill(client, key, [0])
    gate = Gate()
    deliveries = []

    def handle(entry):
        deliveries.append(entry.deliveries)
        gate(entry)

    policy = v1.GroupPolicy(ack_deadline=seconds(1.5), backoff=v1.Backoff(initial=seconds(0)))
    with running(api.Consumer(client, [key, other], "g", handle, create=NewGroup(policy=policy))):
        assert gate.next() == first
        second = queue_behind(client, other)
        assert fetch_as(client, key, "rival", block=2.5) == []
        gate.release.set()
        assert gate.next() == second
    assert deliveries == [1, 1]
    assert pending(client, key) == pending(client, other) == []


def test_a_running_entry_is_not_claimed_in_a_group_with_no_policy(api, client, key):
    fill(client, key, [0])
    create_group(client, key)
    gate = Gate()
    claim = v1.FetchGroupRequest(
        streams=[v1.Cursor(key=key)],
        group="g",
        consumer="rival",
        claim_idle=seconds(1.5),
        block=seconds(2.5),
    )
    with running(api.Consumer(client, key, "g", gate, claim_idle=1.5)):
        gate.next()
        assert not client.stream.FetchGroup(claim).batches
        assert [entry.deliveries for entry in pending(client, key)] == [1]
        gate.release.set()


@pytest.mark.parametrize("policy", [None, v1.GroupPolicy(ack_deadline=seconds(300))], ids=bool)
def test_a_drain_finishes_what_runs_and_gives_back_the_rest(api, client, key, policy):
    other = f"{key}:other"
    [first] = fill(client, key, [0])
    create_group(client, key, policy)
    create_group(client, other, policy)
    gate = Gate()
    consumer = api.Consumer(client, [key, other], "g", gate)
    with running(consumer) as finished:
        assert gate.next() == first
        queued = queue_behind(client, other)
        consumer.stop()
        returned = fetch_as(client, other, "heir", block=PATIENCE)
        assert not finished.done()
        gate.release.set()
    assert [(entry.id, entry.deliveries) for entry in returned] == [(queued, 1)]
    assert [entry.consumer for entry in pending(client, other)] == ["heir"]
    assert pending(client, key) == []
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
        # It does not wait for the handler, whose own entry stays.
        assert [entry.id for entry in fetch_as(client, key, "heir", block=PATIENCE / 2)] == [unseen]
        gate.release.set()
    assert [entry.id for entry in pending(client, key)] == [unseen]


def test_deleted_entries_are_acknowledged_unseen(api, client, key):
    ids = fill(client, key, range(2))
    create_group(client, key)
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


def test_a_retry_delay_replaces_the_backoff(api, client, key):
    handled = queue.SimpleQueue()

    def handle(entry):
        handled.put(entry.deliveries)
        if entry.deliveries == 1:
            raise ValueError("not yet")

    fill(client, key, [0])
    create_group(client, key, v1.GroupPolicy(backoff=v1.Backoff(initial=seconds(3600))))
    with running(api.Consumer(client, key, "g", handle, retry_delay=0)):
        assert [handled.get(timeout=PATIENCE) for _ in range(2)] == [1, 2]


def test_an_error_cannot_forge_a_line_of_the_log(api, client, key, caplog):
    def handle(_):
        consumer.stop()
        raise ValueError("one\nforged\x1b[2K") from OSError("two\rforged")

    fill(client, key, [0])
    consumer = api.Consumer(client, key, "g", handle, create=NewGroup())
    consumer.run()
    first, *traceback = caplog.text.splitlines()
    assert "handler failed" in first
    assert any("in handle" in line for line in traceback)
    assert all(line.startswith("  | ") and line.isprintable() for line in traceback)


def test_a_policy_is_compared_as_the_server_keeps_it(api, client, key, caplog):
    fill(client, key, [0])
    policy = v1.GroupPolicy(ack_deadline=seconds(9.0001), backoff=v1.Backoff(initial=seconds(2)))
    consumer = api.Consumer(
        client, key, "g", lambda _: consumer.stop(), create=NewGroup("0", policy)
    )
    consumer.run()
    assert caplog.messages == []


@pytest.mark.parametrize("name", [None, "lasting"])
def test_only_a_generated_name_is_deleted(api, client, key, name):
    fill(client, key, [0])
    create_group(client, key)
    consumer = api.Consumer(client, key, "g", lambda _: consumer.stop(), name=name)
    consumer.run()
    left = client.iterate(v1.ListConsumersRequest(key=key, group="g"))
    assert [each.name for each in left] == ([name] if name else [])
