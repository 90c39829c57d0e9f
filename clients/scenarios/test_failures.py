"""An entry dies only of its own failures, and its retries wait."""

import time

import pytest
from queues import names
from waiting import until

CRASHED = 9


@pytest.mark.parametrize("naming", [{}, {"name": "worker"}], ids=["unnamed", "named"])
def test_a_crashing_entry_is_the_only_dead_letter(client, queue, naming):
    good = names(99)
    queue.create_group(ack_deadline="2s", max_deliveries=2, dead_letter_key=queue.dead_key)
    queue.add(*good[:10])
    queue.add("poison", do="crash")
    queue.add(*good[10:])

    def supervise():
        worker = client.consume(**naming)
        until("a crash or the last entry", lambda: worker.has_ended() or queue.is_drained())
        return worker

    while (worker := supervise()).has_ended():
        assert worker.status() == CRASHED
        assert len(client.drivers) < 10, "the entry is never given up"

    letters = queue.dead_letters()
    assert [letter["n"] for letter in letters] == ["poison"]
    assert letters[0]["dead_letter.reason"]
    # The last worker may still be starting, when a signal would end it at once.
    queue.add("last")
    worker.wait_done("last")
    assert worker.stop() == 0
    assert {name for it in client.drivers for name in it.done()} == {*good, "last"}


def test_a_rolling_restart_makes_no_dead_letters(client, queue, cluster):
    queue = queue.at(cluster[0])
    queue.create_group(ack_deadline="30s", max_deliveries=1, dead_letter_key=queue.dead_key)
    worker = client.consume(addresses=[node.address for node in cluster], concurrency=2)
    added = []
    # In the order of the consumer's addresses, so that each restart breaks its subscription.
    for number, node in enumerate(cluster):
        batch = names(30, f"{number}-")
        added += batch
        queue.at(node).add(*batch, ms=100)
        worker.wait_done(batch[4])
        node.restart()
        node.wait_for_quorum()

    queue.wait_drained()
    assert queue.dead_letters() == []
    worker.wait_done(*added)


@pytest.mark.parametrize("policy", [{"ack_deadline": "30s"}, {}], ids=["policy", "no_policy"])
def test_a_failed_entry_is_retried_after_a_wait(client, queue, policy):
    queue.create_group(**policy)
    worker = client.consume()
    queue.add("warm-up")
    worker.wait_done("warm-up")

    # Timed from before the append, so that load can only lengthen it.
    began = time.monotonic()
    queue.add("flaky", do="fail-once")
    # Sooner than a deadline or a claim would bring it back.
    worker.wait_done("flaky", seconds=20)
    assert time.monotonic() - began >= 0.5
    assert worker.started() == ["warm-up", "flaky", "flaky"]
    queue.wait_drained()


def test_a_backoff_of_zero_retries_at_once(client, queue):
    # The default back-off would take minutes over this many.
    policy = {"max_deliveries": 10, "dead_letter_key": queue.dead_key, "backoff_ms": 0}
    queue.add("bad", do="fail")
    worker = client.consume(policy=policy)

    [letter] = worker.until("a dead letter", queue.dead_letters)
    assert "made to fail" in letter["dead_letter.reason"]
    assert worker.stop() == 0
    assert worker.started() == ["bad"] * 10


def test_a_fatal_failure_is_a_dead_letter_at_once(client, queue):
    queue.create_group(max_deliveries=5, dead_letter_key=queue.dead_key)
    queue.add("bad", do="fatal")
    worker = client.consume()

    [letter] = worker.until("a dead letter", queue.dead_letters)
    assert letter["dead_letter.reason"]
    assert worker.stop() == 0
    assert worker.started() == ["bad"]


def test_a_fatal_failure_rests_if_there_is_no_dead_letter_key(client, queue):
    queue.create_group()
    [id] = queue.add("bad", do="fatal")
    worker = client.consume(claim_idle_ms=1000)
    worker.wait_logged(id)

    # This outlasts the idle time, after which the other would be claimed.
    queue.add("slow", ms=2500)
    worker.wait_done("slow")
    assert worker.stop() == 0
    assert worker.started() == ["bad", "slow"]
    assert [(it["id"], it["stage"]) for it in queue.pending()] == [(id, "PENDING_STAGE_RESTING")]
