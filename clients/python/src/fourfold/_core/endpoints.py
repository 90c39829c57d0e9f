"""A channel for each address, and which of them is in use."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import grpc

from fourfold._core.errors import closed_error

DEFAULT_ADDRESS = "127.0.0.1:50051"

Channel = TypeVar("Channel")
Metadata = Iterable[tuple[str, str | bytes]]
Options = Sequence[tuple[str, int | str]]
Pem = bytes | str | os.PathLike[str]

_OPTIONS: Options = (
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    # Otherwise a new client inherits the back-off of any other in the process.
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


class Endpoints(Generic[Channel]):
    def __init__(
        self,
        connect: Callable[[str, grpc.ChannelCredentials | None, Options], Channel],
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
        credentials = tls.credentials() if tls else None
        merged = list(dict([*_OPTIONS, *options]).items())
        self.channels = [connect(address, credentials, merged) for address in addresses]
        self.retry_budget = retry_budget
        self.closed = False
        self._headers = [("authorization", f"Bearer {token}")] if token else []
        if local_reads:
            self._headers.append(("fourfold-read", "local"))
        self._current = 0

    def current(self) -> int:
        if self.closed:
            raise closed_error()
        return self._current

    def leave(self, index: int) -> None:
        """Moves on by one address, however many calls saw the same one fail."""
        if self._current == index:
            self._current = (index + 1) % len(self.channels)

    def metadata(self, extra: Metadata | None = None) -> tuple[tuple[str, str | bytes], ...]:
        return (*self._headers, *(extra or ()))
