"""Three nodes with a partition each, and where calls to them arrive."""

import binascii
import itertools
import os
import re
import subprocess
import urllib.request
from contextlib import closing

from servers import Port, Server
from waiting import PATIENCE, until

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Node(Server):
    """A member of a cluster, with metrics."""

    def __init__(self, cleanup, id):
        self.id = id
        self.peer_address = cleanup.enter_context(closing(Port())).address
        self._metrics = cleanup.enter_context(closing(Port())).address
        super().__init__(
            f"--node-id={id}",
            f"--peer-listen={self.peer_address}",
            f"--metrics-listen={self._metrics}",
        )
        cleanup.callback(self.close)
        cleanup.callback(lambda: self.process and self.process.report())

    def found(self, founders, *flags):
        peers = ",".join(f"{node.id}={node.peer_address}" for node in founders)
        self.start(f"--initial-cluster={peers}", *flags)

    def calls(self, method):
        """How many calls of this method, in any service, clients have made to this node."""
        with _NO_PROXY.open(f"http://{self._metrics}/metrics", timeout=PATIENCE) as page:
            text = page.read().decode()
        pattern = rf'^fourfold_call\w*_seconds_count{{rpc="[^"]*\b{method}"}} (\d+)'
        return sum(map(int, re.findall(pattern, text, re.MULTILINE)))


class SplitCluster:
    def __init__(self, cleanup):
        self.nodes = [Node(cleanup, id) for id in (1, 2, 3)]
        # The only node whose address clients are given.
        self.seed = self.nodes[0]
        self._tags = (f"{{订单{number}}}" for number in itertools.count())

    def start(self, advertised=(None, None, None)):
        for node, address in zip(self.nodes, advertised, strict=True):
            node.found(self.nodes, *([f"--advertise={address}"] if address else []))
        for node in self.nodes:
            node.wait_for_quorum()
        self._rebalance()

    def leader_of(self, key):
        """None during an election."""
        slot = binascii.crc_hqx(key.strip("{}").encode(), 0) % 16384
        partition = next(it for it in self._partitions() if it["last_slot"] >= slot)
        return next((it for it in self.nodes if str(it.id) == partition["leader_id"]), None)

    def new_key(self, leader):
        """A key that this node leads. It is all tag, so a longer one has the same slot."""

        def look():
            # A loaded machine can cause an election.
            if not any(it["leader_id"] == str(leader.id) for it in self._partitions()):
                self._rebalance()
            keys = itertools.islice(self._tags, 30)
            return next((key for key in keys if self.leader_of(key) is leader), None)

        return until(f"a key at node {leader.id}", look)

    def receivers(self, method, act):
        """The running nodes that get a call of the method while `act` runs."""
        before = {it: it.calls(method) for it in self.nodes if not it.process.has_ended()}
        act()
        return [node for node, calls in before.items() if node.calls(method) > calls]

    def _partitions(self):
        return self.seed.call("Cluster/ListPartitions")["partitions"]

    def _rebalance(self):
        command = ["cluster", "rebalance", "--partitions=3", f"--addr={self.seed.address}"]
        subprocess.run([os.environ["FOURFOLD_BIN"], *command], check=True, timeout=PATIENCE)
        until("three partitions", lambda: len(self._partitions()) == 3)
