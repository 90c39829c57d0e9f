"""The producer's delay and deduplication."""

import pytest
from queues import names
from waiting import until

HOUR_MS = 3_600_000


def produce(client, entries):
    """Gives each entry's ID or handle, by its name."""
    sent = client.start("produce", entries=entries).results("sent")
    assert [event["n"] for event in sent] == [entry["n"] for entry in entries]
    return {event["n"]: event["id"] for event in sent}


def test_only_delayed_entries_wait(client, queue):
    entries = [
        {"n": "first"},
        {"n": "late", "delay_ms": HOUR_MS},
        {"n": "later", "delay_ms": 2 * HOUR_MS},
        {"n": "zero", "delay_ms": 0},
        {"n": "last"},
        {"n": "soon", "delay_ms": 300},
    ]
    sent = produce(client, entries)

    until("the short delay", lambda: len(queue.entries()) >= 4)
    added = queue.entries()
    assert [fields["n"] for fields in added.values()] == ["first", "zero", "last", "soon"]
    assert list(added)[:3] == [sent["first"], sent["zero"], sent["last"]]
    delayed = queue.call("ListDelayed")["entries"]
    assert [entry["handle"] for entry in delayed] == [sent["late"], sent["later"]]
    assert delayed[0]["due_time"][:13] < delayed[1]["due_time"][:13], "the hours must differ"


def test_deduplication_holds_across_producers(client, queue):
    # More than the 100 IDs that Redis remembers.
    entries = [{"n": name, "deduplication_id": f"order-{name}"} for name in names(150)]
    entries.insert(75, {"n": "plain"})
    first = produce(client, entries)
    second = produce(client, entries)

    assert [name for name in first if first[name] != second[name]] == ["plain"]
    assert list(queue.entries()) == [*first.values(), second["plain"]]


@pytest.mark.parametrize(
    "options",
    [{"delay_ms": -1000}, {"delay_ms": HOUR_MS, "deduplication_id": "order"}],
    ids=["negative", "with_deduplication"],
)
def test_a_bad_delay_is_refused(client, queue, options):
    producer = client.start("produce", entries=[{"n": "bad", **options}])

    assert producer.status() == 1
    [error] = producer.events("error")
    assert "delay" in error["message"].lower()
    assert queue.entries() == {}
    assert queue.call("ListDelayed")["entries"] == []
