"""In a split cluster, a client calls a key's leader if it can reach it.

A cluster is costly, so each scenario has one for all the languages and all its steps. The drivers
start together and then take turns, since a node counts the calls of all its clients together.
"""

import itertools
import math
import time
from contextlib import closing

import pytest
from queues import Queue
from servers import Port
from split_cluster import Node, SplitCluster
from waiting import until

# One for each place where a request can have its first key, and a subscription.
METHODS = ["Add", "Exists", "Merge", "Fetch", "Execute", "Read"]


@pytest.fixture
def split(cleanup):
    return SplitCluster(cleanup)


def start_callers(split, clients, **options):
    """They connect at their first call."""
    return [it.start("route", addresses=[split.seed.address], **options) for it in clients]


def receivers(split, caller, method, key):
    return split.receivers(method, lambda: caller.ask(f"{method} {key}"))


def wait_direct(split, caller, method, key):
    caller.until(
        f"{method} to reach the leader alone",
        lambda: receivers(split, caller, method, key) == [split.leader_of(key)],
    )


def test_calls_go_to_their_leaders_and_outlive_one(split, every_client):
    unrouted = start_callers(split, every_client, no_direct_routing=True)
    callers = start_callers(split, every_client)
    callers += start_callers(split, every_client, pipelining=True)
    split.start()

    check_that_routing_can_be_turned_off(split, unrouted)
    check_that_calls_reach_their_leaders(split, callers)
    check_that_consumers_acknowledge_at_the_leader(split, every_client)
    check_that_killing_a_leader_fails_no_call_and_repeats_none(split, callers)


def check_that_routing_can_be_turned_off(split, callers):
    count = 5
    key = split.new_key(split.nodes[1])

    def add():
        for caller in callers:
            caller.tell(*[f"Add {key}"] * count)
        for caller in callers:
            assert caller.finish() == 0

    def add_at_the_seed():
        assert split.receivers("Add", add) == [split.seed]

    assert split.receivers("ListPartitions", add_at_the_seed) == []


def check_that_calls_reach_their_leaders(split, callers):
    keys = [split.new_key(node) for node in split.nodes[1:]]
    for key in keys:
        Queue(split.seed, key).add("for the reader")
    for caller in callers:
        for method, key in zip(METHODS, itertools.cycle(keys)):
            wait_direct(split, caller, method, key)


def check_that_consumers_acknowledge_at_the_leader(split, clients):
    queues = {}
    for client in clients:
        queue = Queue(split.seed, split.new_key(split.nodes[2]))
        queue.create_group(ack_deadline="30s")
        queues[client.consume(addresses=[split.seed.address], key=queue.key)] = queue
    for worker, queue in queues.items():
        wait_for_a_direct_ack(split, worker, queue)
        assert worker.stop() == 0


def wait_for_a_direct_ack(split, worker, queue):
    def pass_an_entry():
        queue.add("entry")
        queue.wait_drained()

    worker.until(
        "an acknowledgement to reach the leader alone",
        lambda: split.receivers("Ack", pass_an_entry) == [split.leader_of(queue.key)],
    )


def check_that_killing_a_leader_fails_no_call_and_repeats_none(split, callers):
    half = 10
    victim = split.nodes[1]
    keys = {caller: split.new_key(victim) for caller in callers}
    for caller, key in keys.items():
        wait_direct(split, caller, "Exists", key)
    answered = {caller: len(caller.events("answer")) for caller in callers}
    added = victim.calls("Add")

    def add_half():
        for caller, key in keys.items():
            caller.tell(*[f"Add {key}"] * half)

    add_half()
    until("an append at the leader", lambda: victim.calls("Add") > added)
    victim.kill()
    add_half()

    for caller, key in keys.items():
        caller.wait_answers(answered[caller] + 2 * half)
        assert Queue(split.seed, key).call("Length")["length"] == str(2 * half)
    for caller, key in keys.items():
        wait_direct(split, caller, "Exists", key)
        assert caller.finish() == 0
        # Only the loss of one of the user's addresses is an outage.
        assert not caller.logged(rf"{victim.address}\b")


def test_an_address_that_leads_elsewhere_gets_no_calls(split, every_client, cleanup):
    callers = start_callers(split, every_client)
    closed = cleanup.enter_context(closing(Port()))
    wrong_node = split.nodes[2]
    wrong_cluster = Node(cleanup, 3)
    wrong_cluster.found([wrong_cluster])
    wrong_cluster.wait_for_quorum()
    split.start(advertised=[closed.address, wrong_node.address, wrong_cluster.address])

    keys = [split.new_key(node) for node in split.nodes]
    for caller in callers:
        check_that_calls_stay_at_the_seed(split, caller, keys, [wrong_node, wrong_cluster])
    assert wrong_cluster.calls("Add") == 0


def check_that_calls_stay_at_the_seed(split, caller, keys, impostors):
    earlier = {node: node.calls("ListPartitions") for node in impostors}
    began = time.monotonic()

    def checks():
        return [node.calls("ListPartitions") - earlier[node] for node in impostors]

    def call_and_see_second_checks():
        for key in keys:
            assert receivers(split, caller, "Add", key) == [split.seed]
        return min(checks()) >= 2

    caller.until("a second check of each address", call_and_see_second_checks)
    assert caller.finish() == 0
    # The pauses between checks are at least 0.5 s, 1 s, 2 s and so on.
    assert max(checks()) <= 1 + math.log2(1 + 2 * (time.monotonic() - began))
