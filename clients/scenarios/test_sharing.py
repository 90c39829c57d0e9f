"""Work goes to whoever is free, and running work is not repeated."""

from queues import names
from waiting import until


def test_consumers_at_three_nodes_get_even_shares(client, queue, cluster):
    queue = queue.at(cluster[0])
    queue.create_group(ack_deadline="30s")
    workers = [client.consume(addresses=[node.address]) for node in cluster]
    queue.wait_for_consumers(3)

    # One at a time, so that no consumer gets an entry only because another is full.
    for name in names(45):
        queue.add(name)
        queue.wait_drained()

    assert [worker.stop() for worker in workers] == [0, 0, 0]
    shares = [len(worker.done()) for worker in workers]
    assert sum(shares) == 45
    assert min(shares) >= 10, shares


def test_slow_jobs_are_shared_with_consumers_that_join_later(client, queue):
    queue.create_group(ack_deadline="30s")
    queue.add(*names(100), ms=500)
    first = client.consume(concurrency=1)
    first.wait_done("0")

    later = [client.consume(concurrency=1) for _ in range(2)]
    until("shares for the later ones", lambda: all(len(it.done()) >= 5 for it in later))
    started = [name for worker in client.drivers for name in worker.started()]
    assert len(started) == len(set(started))


def test_a_slow_consumer_holds_few_entries(client, queue):
    queue.create_group(ack_deadline="30s")
    queue.add(*names(100), ms=300)
    worker = client.consume(concurrency=1)
    held = []

    def watch():
        held.append(sum("consumer" in entry for entry in queue.pending()))
        return len(worker.done()) >= 10

    worker.until("ten jobs", watch)
    # A second of this work is about four entries.
    assert 1 <= max(held) <= 10


def test_a_hung_handler_is_capped(client, queue):
    queue.create_group(ack_deadline="30s", max_deliveries=1, dead_letter_key=queue.dead_key)
    [id] = queue.add("stuck", do="hang")
    worker = client.consume(max_handling_ms=1000)

    [letter] = worker.until("a dead letter", queue.dead_letters)
    assert "the handler ran for over" in letter["dead_letter.reason"]
    worker.wait_logged(id)
    assert worker.stop() == 0


def test_entries_behind_a_hung_handler_go_to_another_consumer(client, queue):
    behind = names(10, "behind-")
    queue.create_group(ack_deadline="30s")
    # Quick entries first, so that the consumer is sent more than it can start.
    queue.add(*names(20))
    # The hang begins just after the entries behind it arrive. So they are given back before the
    # handlers have been still for 2 s, and the warning must follow all the same. After a longer
    # job the server would send them again, which gives the client a second chance to warn.
    queue.add("last", ms=50)
    [id] = queue.add("stuck", do="hang")
    queue.add(*behind)
    hung = client.consume(name="hung", concurrency=1)
    hung.wait_started("stuck")
    hung.wait_logged(r"\b(gave|giv\w+)\b.* back")

    other = client.consume()
    other.wait_done(*behind)
    until("the acknowledgements", lambda: len(queue.pending()) == 1)
    assert [(it["id"], it["consumer"]) for it in queue.pending()] == [(id, "hung")]


def test_work_that_outlasts_the_deadline_is_not_repeated(client, queue):
    queue.create_group(ack_deadline="3s")
    queue.add("long", ms=7000)
    worker = client.consume(concurrency=2)

    worker.wait_done("long")
    assert [entry["deliveries"] for entry in queue.pending()] in ([], ["1"])
    queue.wait_drained()
    assert worker.stop() == 0
    assert worker.started() == ["long"]


def test_a_deadline_set_on_a_live_group_repeats_no_running_work(client, queue):
    queue.create_group()
    workers = [client.consume() for _ in range(2)]
    queue.wait_for_consumers(2)
    queue.add("long", ms=7000)
    until("the start", lambda: any(worker.started() for worker in workers))

    queue.call_group("UpdateGroupPolicy", policy={"ack_deadline": "2s"})
    queue.wait_drained()
    assert [worker.stop() for worker in workers] == [0, 0]
    assert [name for worker in workers for name in worker.started()] == ["long"]
