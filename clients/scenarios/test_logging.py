"""What goes wrong is logged, with no set-up. Each client has its own wording."""

import re

from queues import Queue, names


def test_a_failure_is_logged_on_one_line(client, queue):
    queue = Queue(queue.server, queue.key, "packers\nforged")
    queue.create_group(ack_deadline="30s")
    [id] = queue.add("bad", do="fail")
    worker = client.consume(group=queue.group)

    line = worker.wait_logged(f"{id}.*made to fail|made to fail.*{id}")
    assert queue.key in line
    assert "packers" in line
    assert worker.stop() == 0
    assert worker.logged("^forged") == []


def test_a_differing_policy_is_logged_once(client, queue):
    queue.create_group(ack_deadline="20s", max_deliveries=731, dead_letter_key=queue.dead_key)
    before = queue.info()["policy"]
    queue.add("first")
    worker = client.consume(
        policy={"ack_deadline_ms": 45000, "max_deliveries": 946, "dead_letter_key": queue.dead_key}
    )
    worker.wait_done("first")
    assert worker.stop() == 0

    [line] = worker.logged("update_?group_?policy")
    for part in ["ack_?deadline", "max_?deliveries", "731", "946"]:
        assert re.search(part, line, re.IGNORECASE)
    assert not re.search("dead_?letter_?key", line, re.IGNORECASE)
    assert queue.info()["policy"] == before


def test_a_policy_that_the_group_lacks_is_logged(client, queue):
    queue.create_group()
    worker = client.consume(policy={"ack_deadline_ms": 45000})

    assert queue.key in worker.wait_logged("policy")
    assert "policy" not in queue.info()


def test_a_trim_that_overtakes_the_group_is_logged(client, queue):
    queue.create_group(ack_deadline="30s")
    ids = queue.add(*names(5))
    queue.call("Trim", trim={"max_length": 2})
    worker = client.consume()

    worker.wait_done("3", "4")
    assert queue.key in worker.wait_logged(ids[2])


def test_a_consumer_logs_an_outage_once(client, queue, balancer):
    queue.create_group(ack_deadline="30s")
    queue.add("before")
    worker = client.consume(addresses=[balancer.address])
    queue.wait_drained()

    quiet = len(worker.log)
    balancer.cut()
    check_outage_is_logged_once(worker, quiet, balancer, queue.server)
    queue.add("after")
    worker.wait_done("after")


def test_a_producer_logs_an_outage_once(client, queue, balancer):
    balancer.cut()
    producer = client.start("produce", addresses=[balancer.address], entries=[{"n": "late"}])

    check_outage_is_logged_once(producer, 0, balancer, queue.server)
    [sent] = producer.results("sent")
    assert queue.entries() == {sent["id"]: {"n": "late"}}


def check_outage_is_logged_once(driver, quiet, balancer, server):
    """`quiet` is the length of the log before the outage, which this ends."""

    def wait_for_retries(count):
        dials = balancer.dials + count
        driver.until("retries", lambda: balancer.dials >= dials)

    driver.until("word of the outage", lambda: driver.log[quiet:])
    # By then all of the first record is in, even if it has several lines.
    wait_for_retries(1)
    reported = driver.log[:]
    wait_for_retries(2)
    assert driver.log == reported

    balancer.server = server
    driver.until("word of the return", lambda: driver.log[len(reported) :])
