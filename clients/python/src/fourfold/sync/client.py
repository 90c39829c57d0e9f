"""The blocking client."""

from collections.abc import Sequence
from typing import Self

from fourfold._core.endpoints import DEFAULT_ADDRESS, Endpoints, Options, Tls
from fourfold.sync.channel import RetryingChannel, connect
from fourfold.v1.services import Services


class Client(Services):
    """Has a stub for each service, such as `bitmap` and `stream`. Threads may share it."""

    def __init__(
        self,
        addresses: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        tls: Tls | None = None,
        token: str | None = None,
        local_reads: bool = False,
        retry_budget: float = 60.0,
        options: Options = (),
    ) -> None:
        """Prepares a client, which connects on its first call.

        Args:
            addresses: One "host:port", or several nodes of a cluster.
            token: Sent with every call as a bearer token.
            local_reads: In a cluster, reads may then be stale but need no majority.
            retry_budget: The seconds after its first failure for which a call is tried again.
            options: gRPC channel arguments, which override the defaults.
        """
        self._endpoints = Endpoints(
            connect, addresses, tls, token, local_reads, retry_budget, options
        )
        self._channel = RetryingChannel(self._endpoints)
        super().__init__(self._channel)

    def close(self) -> None:
        """Fails the calls that are running, so close producers and stop consumers first."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
