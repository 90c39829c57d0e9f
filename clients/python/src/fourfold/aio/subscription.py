"""A streaming call that is made again whenever it breaks or falls silent."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import Any, cast

import grpc
from google.protobuf.message import Message

from fourfold._core.errors import FourfoldError, closed_error, from_rpc
from fourfold._core.retry import ended_error, silence_error
from fourfold._core.subscription import Frame, SubscriptionBase
from fourfold.aio.channel import task_is_cancelled


class Subscription(SubscriptionBase[Frame]):
    def _prepare(self) -> None:
        self._closed = asyncio.Event()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    async def next_frame(self) -> Frame | None:
        """Gives None once closed. If it is cancelled, the next use reconnects."""
        while not self.closed:
            try:
                frame = await self._read()
            except FourfoldError as error:
                self._hang_up()
                if not self.closed:
                    await self._rest(self._pause_after(error))
            else:
                self._frame_came()
                return frame
        return None

    def close(self) -> None:
        self._closed.set()
        self._hang_up()

    def reopen(self) -> None:
        """Undoes `close`, once `next_frame` has given None."""
        self._closed.clear()

    async def _read(self) -> Frame:
        if self._call is None:
            await self._look_up()
            self._call = self._start_stream()
        frame = await self._wait(self._call.read())
        if not isinstance(frame, Message):
            raise ended_error()
        return cast(Frame, frame)

    async def _look_up(self) -> None:
        for lookup in self._lookups:
            self._call = self._start_lookup(lookup)
            try:
                lookup.on_reply(await self._wait(self._call))
            except FourfoldError as error:
                self._lookup_failed(lookup, error)
            if self.closed:
                raise closed_error()  # The close came too late to cancel the call.

    async def _wait(self, answer: Awaitable[Any]) -> Any:
        try:
            # It runs only while we wait, so time in the user's code does not count.
            async with asyncio.timeout(self._silence):
                return await answer
        except TimeoutError:
            raise silence_error(self._silence) from None
        except grpc.RpcError as cause:
            raise from_rpc(cause) from None
        except asyncio.CancelledError:
            if task_is_cancelled():
                self._hang_up()
                raise
            raise closed_error() from None

    async def _rest(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closed.wait()

    def _hang_up(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._call = None
