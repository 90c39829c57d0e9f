"""A streaming call that is made again whenever it breaks or falls silent."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import grpc
from google.protobuf.message import Message

from fourfold._core.endpoints import Endpoints
from fourfold._core.errors import closed_error, from_rpc
from fourfold._core.retry import Attempts, ended_error, silence_error
from fourfold.aio.channel import task_is_cancelled
from fourfold.v1.stream_pb2_grpc import StreamServiceStub

Frame = TypeVar("Frame")
_log = logging.getLogger("fourfold")


class Subscription(Generic[Frame]):
    def __init__(
        self,
        endpoints: Endpoints[grpc.aio.Channel],
        method: str,
        request: Callable[[], Message],
        silence: float,
    ) -> None:
        if not silence > 0:
            raise ValueError("silence must be positive")
        self.established = False
        self._endpoints = endpoints
        self._method = method
        self._request = request
        self._silence = silence
        self._attempts: Attempts | None = None
        self._call: Any = None
        self._closed = asyncio.Event()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    async def next_frame(self) -> Frame | None:
        """Gives None once closed. If it is cancelled, the next use reconnects."""
        attempts = self._attempts = self._attempts or Attempts(self._endpoints)
        while not self.closed:
            if self._call is None:
                stub = StreamServiceStub(self._endpoints.channels[attempts.begin()])
                start = getattr(stub, self._method)
                self._call = start(self._request(), metadata=self._endpoints.metadata())
            try:
                # It runs only while we wait, so time in the user's code does not count.
                async with asyncio.timeout(self._silence):
                    frame = await self._call.read()
            except TimeoutError:
                error = silence_error(self._silence)
            except grpc.RpcError as cause:
                error = from_rpc(cause)
            except asyncio.CancelledError:
                if task_is_cancelled():
                    self._hang_up()
                    raise
                error = closed_error()
            else:
                if isinstance(frame, Message):
                    self.established = True
                    attempts.renew()
                    return cast(Frame, frame)
                error = ended_error()
            self._hang_up()
            if not self.closed:
                pause = attempts.pause_after(error)
                _log.warning("%s will reconnect after %s", self._method, error)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._closed.wait()
        return None

    def close(self) -> None:
        self._closed.set()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._call = None
