"""Many tasks' calls over one stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import grpc

from fourfold import v1
from fourfold._core.connection import Connection
from fourfold._core.endpoints import Metadata
from fourfold._core.errors import FourfoldError, from_rpc
from fourfold._core.pipeline import PIPELINE_PATH, Commands, checked_timeout, deadline_error
from fourfold._core.retry import ended_error

# A proxy may hold the headers back until the first frame.
_HEADERS_WAIT = 0.25


class Pipeline:
    """It ends with its channel, if not before."""

    def __init__(self, connection: Connection, metadata: Metadata) -> None:
        self.commands = Commands()
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        start = connection.channel.stream_stream(PIPELINE_PATH)
        self._call = start(self._frames(), metadata=metadata)
        self._receiving = asyncio.create_task(self._receive())

    async def call(self, field: str, payload: bytes, timeout: float | None) -> v1.Reply:
        timeout = checked_timeout(timeout)
        answer: asyncio.Future[v1.Reply] = self._loop.create_future()
        tag = self.commands.add(field, payload, timeout, answer)
        self._changed.set()
        timer = None if timeout is None else self._loop.call_later(timeout, _expire, answer)
        try:
            return await answer
        finally:
            self.commands.withdraw(tag)
            if timer:
                timer.cancel()

    async def _frames(self) -> AsyncIterator[bytes]:
        """gRPC asks for the next frame once it has sent the last."""
        # A write that meets a refusal, as of a token, makes grpc.aio report INTERNAL in its place.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HEADERS_WAIT):
                await self._call.initial_metadata()
        while not self.commands.end:
            if self.commands.can_send():
                yield self.commands.take_frame()
            else:
                self._changed.clear()
                await self._changed.wait()

    async def _receive(self) -> None:
        error = ended_error()
        try:
            while (frame := await self._call.read()) is not grpc.aio.EOF:
                self.commands.receive(frame)
                if self.commands.can_send():
                    self._changed.set()
        except grpc.RpcError as cause:
            error = from_rpc(cause)
        except FourfoldError as cause:
            error = cause
        finally:
            self._call.cancel()
            self.commands.fail(error)
            self._changed.set()


def _expire(answer: asyncio.Future[v1.Reply]) -> None:
    if not answer.done():
        answer.set_exception(deadline_error())
