"""What a handler attaches takes effect with its acknowledgement, once or not at all."""

import threading

import grpc
from queues import names
from waiting import until

AT_ONCE = {"initial": "0s"}
DROPPED = "no longer held"


def consume(client, **options):
    return client.consume(transactional=True, **options)


def exists(queue, key):
    return queue.server.call("Key/Exists", keys=[key])["count"] == "1"


def gate(cleanup):
    """An event that is set by the scenario's end at the latest."""
    event = threading.Event()
    cleanup.callback(event.set)
    return event


def test_each_lane_keeps_its_order_through_failures(client, queue):
    queue.create_group(order_by_field="lane", backoff=AT_ONCE)
    for number in range(12):
        orders = {"to": queue.output_key, "do": "fail-once" if number % 3 == 0 else "ok"}
        for lane in "abc":
            queue.add(f"{lane}{number}", lane=lane, **orders)
        queue.add(f"attaches-nothing-{number}", lane="a")
    consume(client, concurrency=4)

    queue.wait_drained()
    # The sort is stable, so it keeps each lane's order.
    by_lane = sorted(queue.outputs(), key=lambda name: name[0])
    assert by_lane == [*names(12, "a"), *names(12, "b"), *names(12, "c")]


def test_nothing_takes_effect_if_the_handler_a_command_or_a_condition_fails(client, queue):
    bitmap, undone, kept = (f"{queue.key}:{name}" for name in ("bitmap", "undone", "kept"))
    queue.server.call("Bitmap/SetBit", key=bitmap, value=True)
    queue.create_group(max_deliveries=1, dead_letter_key=queue.dead_key)
    queue.add("failing", to=queue.output_key, do="fail")
    queue.add("fatal", to=queue.output_key, do="fatal")
    # The rest get the only slot after this handler has returned.
    queue.add("late", to=queue.output_key, ms=1500)
    queue.add("wrong-type", mark=undone, to=bitmap)
    queue.add("false", mark=undone, to=queue.output_key, unless=bitmap)
    queue.add("only-a-condition", unless=bitmap)
    queue.add("good", mark=kept, to=queue.output_key, unless=undone)
    worker = consume(client, max_handling_ms=1000)

    queue.wait_drained()
    assert worker.stop() == 0
    assert queue.outputs() == ["good"]
    assert (exists(queue, undone), exists(queue, kept)) == (False, True)
    reasons = {letter["n"]: letter["dead_letter.reason"] for letter in queue.dead_letters()}
    assert set(reasons) == {"failing", "fatal", "late", "wrong-type", "false", "only-a-condition"}
    assert "WRONGTYPE" in reasons["wrong-type"]
    assert "conditions[1]" in reasons["false"]
    assert len(worker.logged("WRONGTYPE")) == 1
    assert len(worker.logged("CONDITION_FAILED")) == 2


def test_a_full_output_loses_nothing_and_fails_nothing(client, queue):
    queue.create_group(max_deliveries=1, dead_letter_key=queue.dead_key, order_by_field="lane")
    full = {"max_length": 2, "refuse_when_full": True}
    queue.output().call("Configure", create_stream=True, retention=full)
    queue.add(*names(5), to=queue.output_key, lane="a")
    worker = consume(client, concurrency=2)

    worker.until("a third try", lambda: worker.started().count("2") >= 3)
    assert queue.outputs() == names(2)
    queue.output().call("Configure", retention={**full, "max_length": 5})
    queue.wait_drained()
    assert worker.stop() == 0
    assert queue.outputs() == names(5)
    assert queue.dead_letters() == []
    assert len(worker.logged("STREAM_FULL")) == 1


def test_a_paused_worker_and_its_successor_make_one_output(client, queue):
    queue.create_group(ack_deadline="1s", backoff=AT_ONCE)
    paused = consume(client, name="paused")
    queue.add("order", to=queue.output_key, ms=1500)
    paused.wait_started("order")
    paused.freeze()
    assert paused.done() == []

    consume(client, name="successor").wait_done("order")
    queue.wait_drained()
    paused.thaw()
    paused.wait_logged(DROPPED)
    assert paused.stop() == 0
    # A second delivery may have been on its way to the paused worker, and then be run too.
    assert len(paused.logged(DROPPED)) == len(paused.done())
    assert queue.outputs() == ["order"]


def test_a_slow_commit_keeps_its_slot_and_its_entry_and_a_stop_waits(
    client, queue, gateway, cleanup
):
    opened = gate(cleanup)
    gateway.before = opened.wait
    queue.create_group(ack_deadline="2s", max_deliveries=1, dead_letter_key=queue.dead_key)
    # The limit is on the handler, and not on its commit.
    worker = consume(client, addresses=[gateway.address], concurrency=2, max_handling_ms=1500)
    # A first run can be slow.
    queue.add("warm-up", to=queue.output_key, do="fail")
    worker.until("a dead letter", queue.dead_letters)
    queue.add("a", "b", "unstarted", to=queue.output_key)
    worker.until("two commits", lambda: len(gateway.transactions) == 2)

    worker.child.terminate()
    # Each comes after a third of the deadline.
    earlier = gateway.answered.count("Extend")
    worker.until("a deadline to pass", lambda: gateway.answered.count("Extend") >= earlier + 5)
    opened.set()
    assert worker.status() == 0
    assert sorted(worker.started()) == ["a", "b", "warm-up"]
    assert sorted(queue.outputs()) == ["a", "b"]
    assert [letter["n"] for letter in queue.dead_letters()] == ["warm-up"]


def test_a_commit_whose_reply_is_lost_is_sent_again_unchanged(client, queue, gateway):
    def lose_the_first(context):
        if len(gateway.transactions) == 1:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the reply was lost")

    gateway.after = lose_the_first
    queue.create_group()
    queue.add("order", to=queue.output_key)
    queue.add("attaches-nothing")
    worker = consume(client, addresses=[gateway.address])

    queue.wait_drained()
    worker.until("an answer", lambda: "Transact" in gateway.answered)
    assert worker.stop() == 0
    first, second = gateway.transactions
    assert first == second
    # With no request_id, the second would have found the entry gone.
    assert worker.logged(DROPPED) == []
    assert queue.outputs() == ["order"]


def test_an_entry_that_returns_during_its_refused_commit_is_run_if_it_is_held(
    client, queue, gateway, cleanup
):
    stolen, opened = gate(cleanup), gate(cleanup)
    refusals = []

    def hold_the_reply(context):
        refusals.append(context)
        opened.wait()

    gateway.before, gateway.after = stolen.wait, hold_the_reply
    # No deadline would bring them back in time.
    queue.create_group(ack_deadline="3600s")
    ids = queue.add("kept", "lost-again", to=queue.output_key)
    worker = consume(client, addresses=[gateway.address], name="worker", concurrency=3)
    worker.until("two commits", lambda: len(gateway.transactions) == 2)
    queue.call_group("Claim", consumer="thief", ids=ids)
    stolen.set()
    until("two refusals", lambda: len(refusals) == 2)

    queue.call_group("Nack", ids=ids, mode="NACK_MODE_SILENT", delay="0s")
    until("their return", lambda: {it.get("consumer") for it in queue.pending()} == {"worker"})
    # This follows them in the subscription, so the worker has seen all three.
    queue.add("witness")
    worker.wait_done("witness")
    queue.call_group("Ack", ids=ids[1:])
    opened.set()
    worker.until("it to ask about each", lambda: gateway.answered.count("Extend") >= 2)
    queue.add("last")
    queue.wait_drained()
    assert worker.stop() == 0
    assert sorted(worker.started()) == ["kept", "kept", "last", "lost-again", "witness"]
    assert queue.outputs() == ["kept"]
    assert "Nack" not in gateway.answered
