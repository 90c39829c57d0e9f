"""Consumers of every language copy inputs to an output, while they and the leader are killed."""

import os
import random
from collections import Counter

import grpc
from waiting import until

SEED = int(os.environ.get("FOURFOLD_SEED", "1"))
LANES = 200
BATCH = 100
CONSUMER_KILLS = 6
# The leader dies with every third consumer.
LEADER_EVERY = 3


def persist(call):
    """Outlasts an election."""

    def attempt():
        try:
            return [call()]
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNKNOWN):
                raise
            return None

    return until("the cluster to answer", attempt)[0]


class Inputs:
    """Numbered from 0, and added as fast as the consumers take them."""

    def __init__(self, queue):
        self.count = 0
        self._queue = queue

    def top_up(self):
        if int(persist(self._queue.info)["lag"]) >= BATCH:
            return
        entries = [self._entry(number) for number in range(self.count, self.count + BATCH)]
        request_id = f"inputs-{self.count}"
        persist(lambda: self._queue.call("Add", entries=entries, request_id=request_id))
        self.count += BATCH

    def _entry(self, number):
        fields = {"n": number, "lane": number % LANES, "to": self._queue.output_key}
        return {"fields": [{"name": name, "text": str(value)} for name, value in fields.items()]}


def leader_of(cluster):
    def look():
        roles = {node: node.call("Cluster/GetCluster")["role"] for node in cluster}
        return [node for node, role in roles.items() if role == "NODE_ROLE_LEADER"]

    return until("a leader", look)[0]


def test_every_input_has_exactly_one_output(every_client, queue, cluster):
    print(f"FOURFOLD_SEED={SEED}")
    chance = random.Random(SEED)
    queue = queue.at(cluster[0])
    # It stops reading while this many wait in their lanes, which bounds the inputs.
    policy = {"order_by_field": "lane", "max_held_back": LANES, "backoff": {"initial": "0s"}}
    queue.create_group(ack_deadline="1s", **policy)
    inputs = Inputs(queue)

    def start(client):
        # Each language's consumers take turns, and at any time some languages differ.
        pipelining = (every_client.index(client) + len(client.drivers)) % 2 == 0
        addresses = [node.address for node in chance.sample(cluster, len(cluster))]
        return client.consume(
            transactional=True, addresses=addresses, concurrency=4, pipelining=pipelining
        )

    def wait_until_busy(worker):
        goal = len(worker.done()) + chance.randint(5, 20)

        def look():
            inputs.top_up()
            return len(worker.done()) >= goal

        worker.until("a consumer to be at work", look)

    workers = {client: start(client) for client in every_client}
    victims = chance.sample(every_client, len(every_client))
    for kill in range(CONSUMER_KILLS):
        victim = victims[kill % len(victims)]
        leader = leader_of(cluster) if kill % LEADER_EVERY == 1 else None
        wait_until_busy(workers[victim])
        workers[victim].kill()
        if leader:
            leader.kill()
            leader.start()
        workers[victim] = start(victim)

    until("every input to be settled", lambda: persist(queue.is_drained))
    outputs = [int(name) for name in persist(queue.outputs)]
    counts = Counter(outputs)
    assert {number: counts[number] for number in range(inputs.count) if counts[number] != 1} == {}
    # The sorts are stable, so they keep each lane's order.
    expected = sorted(range(inputs.count), key=lambda number: number % LANES)
    assert sorted(outputs, key=lambda number: number % LANES) == expected
    assert not any(worker.has_ended() for worker in workers.values())
    print(f"{inputs.count} inputs")
