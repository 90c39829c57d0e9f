"""Which connection a call takes: one to the leader of its key's partition, or else the usual one.

There are no timers. A call starts, in the background, whatever is due.
"""

import bisect
import functools
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message

from fourfold import v1
from fourfold._core.connection import Connection
from fourfold._core.endpoints import Endpoints
from fourfold._core.errors import FourfoldError, is_node_failure
from fourfold._core.keys import first_key, key_slot
from fourfold._core.log import log
from fourfold._core.randomness import randomness

# How often the map is fetched and a node is checked, while calls need them.
_REFRESH_INTERVAL = 10.0
_REFRESH_AFTER_FAILURE = 1.0
# gRPC redials by itself, so after a long rest an address may lead to another server.
_CHECK_LIFETIME = 30.0
_LIST_TIMEOUT = 4.0
_LIST_PATH = "/fourfold.v1.ClusterService/ListPartitions"
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 30.0

Listing = v1.ListPartitionsResponse | FourfoldError
Background = Callable[[Callable[[], Any], Callable[[Listing], None]], None]
"""Makes a unary call without waiting for it, and later passes on its reply or its error."""


class _Place(NamedTuple):
    cluster_id: int
    node_id: int
    address: str


@dataclass
class _Node:
    place: _Place
    connection: Connection | None = None
    """None until a call wants the node. It takes calls only before `trusted_until`."""
    trusted_until: float = -math.inf
    check_at: float = -math.inf
    """Never, while a check is under way."""
    pause: float = _FIRST_PAUSE


class Router:
    def __init__(self, endpoints: Endpoints, background: Background, *, enabled: bool) -> None:
        self.endpoints = endpoints
        self._background = background
        # It is taken before that of the endpoints.
        self._lock = threading.Lock()
        self._last_slots: list[int] = []
        self._leader_ids: list[int] = []
        self._nodes: dict[int, _Node] = {}
        # Never, while a refresh is under way.
        self._refresh_at = -math.inf if enabled else math.inf

    def slot_of(self, request: Message) -> int | None:
        """None if the request has no key, or the cluster is not known to be split."""
        key = first_key(request) if self._last_slots else None
        return None if key is None else key_slot(key)

    def acquire(self, slot: int | None) -> Connection:
        """The connection must be given back to the endpoints."""
        now = time.monotonic()
        with self._lock:
            if now >= self._refresh_at:
                self._refresh_at = math.inf
                self._list(self.endpoints.acquire(), self._refreshed)
            leader = None if slot is None else self._leader_of(slot)
            if leader and now >= leader.check_at:
                self._check(leader)
            is_trusted = leader and now < leader.trusted_until
            return self.endpoints.acquire(leader.connection if leader and is_trusted else None)

    def leave(self, connection: Connection, error: FourfoldError) -> None:
        if not connection.direct:
            self.endpoints.leave(connection, error)
            return
        with self._lock:
            for node in self._nodes.values():
                if node.connection is connection:
                    self._back_off(node, str(error))

    def _leader_of(self, slot: int) -> _Node | None:
        index = bisect.bisect_left(self._last_slots, slot)
        return self._nodes.get(self._leader_ids[index]) if index < len(self._leader_ids) else None

    def _list(self, connection: Connection, then: Callable[[Listing], None]) -> None:
        """Takes over an acquired connection."""
        method = connection.unary(_LIST_PATH, v1.ListPartitionsResponse.FromString)
        metadata = self.endpoints.metadata()

        def finish(listing: Listing) -> None:
            with self._lock:
                then(listing)
            self.endpoints.release(connection)

        try:
            self._background(lambda: method(b"", timeout=_LIST_TIMEOUT, metadata=metadata), finish)
        except RuntimeError as error:  # No thread can start, as while the interpreter exits.
            then(FourfoldError(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error)))
            self.endpoints.release(connection)

    def _refreshed(self, listing: Listing) -> None:
        """It is left to the user's calls to find that an address has failed."""
        wait = _REFRESH_INTERVAL
        if isinstance(listing, FourfoldError):
            if is_node_failure(listing):
                wait = _REFRESH_AFTER_FAILURE
            listing = v1.ListPartitionsResponse()
        self._refresh_at = time.monotonic() + wait
        self._last_slots = [partition.last_slot for partition in listing.partitions]
        self._leader_ids = [partition.leader_id for partition in listing.partitions]

        known = {node.place: node for node in self._nodes.values()}
        places = (_Place(listing.cluster_id, it.node_id, it.client_address) for it in listing.nodes)
        self._nodes = {it.node_id: known.pop(it, _Node(it)) for it in places if it.address}
        for node in known.values():
            self._disconnect(node)

    def _check(self, node: _Node) -> None:
        """Asks whether the node's address leads to that node."""
        connection = node.connection or self.endpoints.dial_direct(node.place.address)
        node.connection = connection
        node.check_at = math.inf
        checked = functools.partial(self._checked, node, connection)
        self._list(self.endpoints.acquire(connection), checked)

    def _checked(self, node: _Node, connection: Connection, listing: Listing) -> None:
        if node.connection is not connection:
            return
        if isinstance(listing, FourfoldError):
            self._back_off(node, str(listing))
        elif _Place(listing.cluster_id, listing.node_id, connection.address) != node.place:
            self._back_off(node, "another server answers there")
        else:
            # Not at the first check, which a node that refuses every call passes too.
            if node.trusted_until > -math.inf:
                node.pause = _FIRST_PAUSE
            node.check_at = time.monotonic() + _REFRESH_INTERVAL
            node.trusted_until = time.monotonic() + _CHECK_LIFETIME

    def _back_off(self, node: _Node, cause: str) -> None:
        log.debug("no direct calls to %r for now: %r", node.place.address, cause)
        self._disconnect(node)
        node.check_at = time.monotonic() + node.pause * randomness.uniform(0.5, 1)
        node.pause = min(node.pause * 2, _LONGEST_PAUSE)
        # Its partitions may be about to get other leaders.
        if self._refresh_at < math.inf:
            self._refresh_at = min(self._refresh_at, time.monotonic() + _REFRESH_AFTER_FAILURE)

    def _disconnect(self, node: _Node) -> None:
        if node.connection:
            self.endpoints.retire(node.connection)
        node.connection = None
        node.trusted_until = -math.inf
