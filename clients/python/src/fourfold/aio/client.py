"""The asyncio client."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self, overload

from google.protobuf.message import Message

from fourfold import v1
from fourfold._core.endpoints import DEFAULT_ADDRESS, Options, Tls
from fourfold._core.pages import Pager
from fourfold.aio.channel import RetryingChannel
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
        pipelining: bool = False,
        direct_routing: bool = True,
        retry_budget: float = 60.0,
        options: Options = (),
    ) -> None:
        """Prepares a client, which connects on its first call.

        Args:
            addresses: One "host:port", or several nodes of a cluster.
            token: Sent with every call as a bearer token.
            local_reads: In a cluster, reads may then be stale but need no majority.
            pipelining: Small calls of the data services share one stream, which is far faster.
                A proxy's rules then see only that stream.
            direct_routing: In a split cluster, a call goes to the leader of its key's partition
                if that node can be reached. Otherwise every call goes to `addresses`.
            retry_budget: The seconds after its first failure for which a call is tried again.
            options: gRPC channel arguments, which override the defaults.
        """
        asyncio.get_running_loop()  # With none running, gRPC would bind to one that never will.
        self._channel = RetryingChannel(
            addresses, tls, token, local_reads, pipelining, direct_routing, retry_budget, options
        )
        self._router = self._channel.router
        super().__init__(self._channel)

    @overload
    def iterate(self, request: v1.RangeRequest) -> AsyncIterator[v1.Entry]: ...
    @overload
    def iterate(self, request: v1.ListPendingRequest) -> AsyncIterator[v1.PendingEntry]: ...
    @overload
    def iterate(self, request: v1.ListDelayedRequest) -> AsyncIterator[v1.DelayedEntry]: ...
    @overload
    def iterate(self, request: v1.ListGroupsRequest) -> AsyncIterator[v1.GroupInfo]: ...
    @overload
    def iterate(self, request: v1.ListConsumersRequest) -> AsyncIterator[v1.ConsumerInfo]: ...
    @overload
    def iterate(self, request: v1.KeyServiceScanRequest) -> AsyncIterator[str]: ...
    @overload
    def iterate(self, request: v1.SearchRequest) -> AsyncIterator[v1.Match]: ...
    @overload
    def iterate(self, request: v1.ListRequest) -> AsyncIterator[v1.Member]: ...
    @overload
    def iterate(self, request: v1.GeoServiceScanRequest) -> AsyncIterator[v1.Member]: ...
    @overload
    def iterate(self, request: v1.ListFencesRequest) -> AsyncIterator[v1.Fence]: ...
    @overload
    def iterate(self, request: v1.CountCellsRequest) -> AsyncIterator[v1.CellCount]: ...
    @overload
    def iterate(self, request: v1.ListIdsRequest) -> AsyncIterator[str]: ...
    @overload
    def iterate(self, request: v1.ListBitsRequest) -> AsyncIterator[Any]:
        """Yields offsets as `int`, or with an `id_map`, IDs as `str`."""

    def iterate(self, request: Message) -> AsyncIterator[Any]:
        """Yields the items of a paged call, and fetches each page when it is needed."""
        return _items(Pager(self, request))

    async def close(self) -> None:
        """Fails the calls that are running, so close producers and stop consumers first."""
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _items(pager: Pager) -> AsyncIterator[Any]:
    while pager.more:
        reply = await pager.call(pager.request)
        for item in pager.turn(reply):
            yield item
