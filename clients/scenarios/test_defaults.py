"""The shortest consumer is safe."""

import re

from queues import names


def test_the_shortest_consumer_misses_nothing_and_leaves_nothing(client, queue):
    earlier = names(3)
    queue.add(*earlier)
    worker = client.consume(create=True)
    worker.wait_done(*earlier)

    policy = queue.info()["policy"]
    assert policy["ack_deadline"] == "30s"
    assert policy["idle_consumer_timeout"] == "3600s"
    [name] = queue.consumers()
    assert re.fullmatch(rf".+-{worker.child.pid}-[0-9a-f]{{6}}", name)

    assert worker.stop() == 0
    assert queue.is_drained()
    assert queue.consumers() == []


def test_a_policy_in_code_gets_a_deadline_too(client, queue):
    queue.add("earlier")
    worker = client.consume(policy={"order_by_field": "n"})
    worker.wait_done("earlier")

    policy = queue.info()["policy"]
    assert policy["order_by_field"] == "n"
    assert policy["ack_deadline"] == "30s"


def test_a_missing_group_is_not_created_unasked(client, queue):
    queue.add("earlier")
    worker = client.consume()

    assert worker.status() == 1
    assert [error["reason"] for error in worker.events("error")] == ["NOGROUP"]
    assert queue.call("ListGroups")["groups"] == []


def test_abandoned_entries_are_recovered_in_a_group_with_no_policy(client, queue):
    queue.create_group()
    [old, recent] = queue.add("old", "recent")
    queue.take("gone")
    # This spares the scenario the default's 30 s.
    queue.call_group("Claim", consumer="gone", ids=[old], idle="31s")

    worker = client.consume()
    worker.wait_done("old", seconds=25)
    assert worker.stop() == 0
    assert [(it["id"], it["consumer"]) for it in queue.pending()] == [(recent, "gone")]
    assert "policy" not in queue.info()


def test_the_idle_time_before_a_claim_can_be_set(client, queue):
    queue.create_group()
    queue.add("abandoned")
    queue.take("gone")

    worker = client.consume(claim_idle_ms=1000)
    # Sooner than the default would.
    worker.wait_done("abandoned", seconds=25)
    assert worker.stop() == 0
    assert queue.pending() == []
