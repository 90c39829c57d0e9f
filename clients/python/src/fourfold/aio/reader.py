"""Follows streams without a group."""

from collections.abc import Mapping
from typing import Self

from fourfold import v1
from fourfold._core.entries import Entry, Gap
from fourfold._core.position import Position
from fourfold._core.subscription import SILENCE
from fourfold.aio.client import Client
from fourfold.aio.subscription import Subscription


class Reader:
    """Yields each entry once and in order, across reconnects, and a `Gap` for any that a trim took.

    `streams` maps each key to the ID to read after: "0" for all, "$" for new entries only.
    `silence` is the seconds without a frame after which the stream counts as dead.
    """

    def __init__(
        self, client: Client, streams: Mapping[str, str], *, silence: float = SILENCE
    ) -> None:
        self._position = Position(streams)
        self._subscription: Subscription[v1.ReadResponse] = Subscription(
            client._router, "Read", self._position.request, silence
        )

    @property
    def cursors(self) -> dict[str, str]:
        """The `streams` with which a new reader goes on after the last item yielded."""
        return dict(self._position.cursors)

    def close(self) -> None:
        """Ends the iteration. Any task may call it."""
        self._subscription.close()

    async def __aenter__(self) -> Self:
        """Waits until the server has the subscription, which fixes what "$" means."""
        if not self._subscription.established:
            await self._receive()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry | Gap:
        while not self._subscription.closed:
            if self._position.items:
                return self._position.take()
            await self._receive()
        raise StopAsyncIteration

    async def _receive(self) -> None:
        if (frame := await self._subscription.next_frame()) is not None:
            self._position.receive(frame)
