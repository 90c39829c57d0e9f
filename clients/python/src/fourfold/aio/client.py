"""The asyncio client."""

import asyncio
from collections.abc import Sequence
from typing import Self

from fourfold._core.endpoints import DEFAULT_ADDRESS, Endpoints, Options, Tls
from fourfold.aio.channel import RetryingChannel, connect
from fourfold.v1.services import AsyncServices


class Client(AsyncServices):
    """Has a stub for each service, such as `bitmap` and `stream`. It belongs to one event loop."""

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
        asyncio.get_running_loop()  # With none running, gRPC would bind to one that never will.
        self._endpoints = Endpoints(
            connect, addresses, tls, token, local_reads, retry_budget, options
        )
        self._channel = RetryingChannel(self._endpoints)
        super().__init__(self._channel)

    async def close(self) -> None:
        """Fails the calls that are running, so close producers and stop consumers first."""
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
