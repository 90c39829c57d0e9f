"""A client's addresses, and its connection to one of them, and any others that it has open."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc

from fourfold._core.connection import Connection
from fourfold._core.errors import FourfoldError, closed_error
from fourfold._core.log import log

DEFAULT_ADDRESS = "127.0.0.1:50051"

Metadata = Iterable[tuple[str, str | bytes]]
Options = Sequence[tuple[str, int | str]]
Pem = bytes | str | os.PathLike[str]
Pipeline = TypeVar("Pipeline")

_OPTIONS: Options = (
    # While a call is out, a quiet node is pinged. So a frozen one is left within 5 s.
    ("grpc.keepalive_time_ms", 1_500),
    ("grpc.keepalive_timeout_ms", 2_500),
    ("grpc.http2.ping_timeout_ms", 2_500),
    ("grpc.keepalive_permit_without_calls", 0),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 4_000),
    # Otherwise a new channel shares the connection of any other in the process.
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True, repr=False)
class Tls:
    """Each field is a path, or PEM as bytes. With no `ca`, gRPC's default roots are trusted."""

    ca: Pem | None = None
    certificate: Pem | None = None
    key: Pem | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("a client certificate needs both `certificate` and `key`")

    def credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(
            _load(self.ca), _load(self.key), _load(self.certificate)
        )


def _load(pem: Pem | None) -> bytes | None:
    return pem if pem is None or isinstance(pem, bytes) else Path(pem).read_bytes()


class Endpoints:
    def __init__(
        self,
        connect: Callable[[str, grpc.ChannelCredentials | None, Options], Any],
        disconnect: Callable[[Any], object],
        addresses: str | Sequence[str],
        tls: Tls | None,
        token: str | None,
        local_reads: bool,
        retry_budget: float,
        options: Options,
    ) -> None:
        addresses = [addresses] if isinstance(addresses, str) else addresses
        if not addresses or not all(addresses):
            raise ValueError("give at least one address, and no empty one")
        if token is not None and not (token and token.isascii() and token.isprintable()):
            raise ValueError("a token must be printable ASCII, with no line break")
        if not retry_budget >= 0:
            raise ValueError("retry_budget must not be negative")
        self._connect = connect
        self._credentials = tls.credentials() if tls else None
        self._options = list(dict([*_OPTIONS, *options]).items())
        self.retry_budget = retry_budget
        self.closed = False
        self._disconnect = disconnect
        self._token = [("authorization", f"Bearer {token}")] if token else []
        self._local = [("fourfold-read", "local")] if local_reads else []
        self._lock = threading.Lock()
        self._addresses = itertools.cycle(list(addresses))
        self._current = self._dial_next()
        # Each was left, and stays open only for the calls that are still on it.
        self._retired: list[Connection] = []
        self._direct: set[Connection] = set()
        self._outage = False

    def check_open(self) -> None:
        if self.closed:
            raise closed_error()

    def acquire(self, direct: Connection | None = None) -> Connection:
        with self._lock:
            self.check_open()
            connection = direct or self._current
            connection.attempts += 1
            return connection

    def dial_direct(self, address: str) -> Connection:
        with self._lock:
            self.check_open()
            channel = self._connect(address, self._credentials, self._options)
            connection = Connection(address, channel, direct=True)
            self._direct.add(connection)
        return connection

    def retire(self, direct: Connection) -> None:
        """A later `release` closes it, once its calls have ended."""
        with self._lock:
            if not self.closed:
                self._direct.remove(direct)
                self._retired.append(direct)

    def keep_open(self, connection: Connection, call: Any) -> None:
        """Makes an acquired connection last until the call is done."""
        with self._lock:
            connection.calls.add(call)

    def pipeline(
        self, connection: Connection, start: Callable[[Connection, Metadata], Pipeline]
    ) -> Pipeline:
        """Gives an acquired connection's pipeline, which is new if the last has ended."""
        with self._lock:
            self.check_open()
            if connection.pipeline is None or connection.pipeline.commands.end:
                connection.pipeline = start(connection, self.metadata())
            pipeline: Pipeline = connection.pipeline
        return pipeline

    def release(self, connection: Connection) -> None:
        with self._lock:
            connection.attempts -= 1
        self._close_unused()

    def leave(self, connection: Connection, error: FourfoldError) -> None:
        """Moves on by one address, however many calls saw the same connection fail.

        It dials again even if that is the same address, since a balancer may be behind it.
        """
        with self._lock:
            if self.closed or connection is not self._current:
                return
            self._current = self._dial_next()
            self._retired.append(connection)
            known = self._outage
            self._outage = True
        if not known:
            log.warning(
                "lost the connection to %r, reconnecting: %r", connection.address, str(error)
            )
        self._close_unused()

    def answered(self, connection: Connection) -> None:
        if not self._outage:
            return
        with self._lock:
            if not self._outage or connection is not self._current:
                return
            self._outage = False
        log.warning("reconnected to %r", connection.address)

    def close(self) -> None:
        with self._lock:
            if self.closed:
                return
            self.closed = True
            connections = [self._current, *self._direct, *self._retired]
            self._retired.clear()
        for connection in connections:
            self._disconnect(connection.channel)

    def metadata(
        self, extra: Metadata | None = None, *, may_be_stale: bool = True
    ) -> tuple[tuple[str, str | bytes], ...]:
        local = self._local if may_be_stale else ()
        return (*self._token, *local, *(extra or ()))

    def _dial_next(self) -> Connection:
        address = next(self._addresses)
        return Connection(address, self._connect(address, self._credentials, self._options))

    def _close_unused(self) -> None:
        if not self._retired:
            return
        with self._lock:
            unused = [connection for connection in self._retired if not connection.in_use()]
            for connection in unused:
                self._retired.remove(connection)
        for connection in unused:
            self._disconnect(connection.channel)
