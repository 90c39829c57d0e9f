"""What the generated stubs take for a channel.

A gRPC interceptor is tied to one channel, so it could not move a call to another address.
"""

import asyncio
from collections.abc import Callable
from typing import Any, Self

import grpc
from google.protobuf.message import Message

from fourfold._core.endpoints import Endpoints, Metadata, Options
from fourfold._core.errors import closed_error, from_rpc
from fourfold._core.requests import Encoder
from fourfold._core.retry import Attempts


def connect(
    address: str, credentials: grpc.ChannelCredentials | None, options: Options
) -> grpc.aio.Channel:
    if credentials is None:
        return grpc.aio.insecure_channel(address, options)
    return grpc.aio.secure_channel(address, credentials, options)


def task_is_cancelled() -> bool:
    """gRPC also raises CancelledError in a task that nobody cancelled, if its call was."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class RetryingChannel:
    def __init__(self, endpoints: Endpoints[grpc.aio.Channel]) -> None:
        self.endpoints = endpoints

    def unary_unary(self, path: str, response_deserializer: Any, **_: Any) -> "_Unary":
        channels = self.endpoints.channels
        methods: list[Any] = [
            channel.unary_unary(path, None, response_deserializer) for channel in channels
        ]
        return _Unary(self.endpoints, Encoder(path), methods)

    def unary_stream(self, path: str, response_deserializer: Any, **_: Any) -> "_Streaming":
        channels = self.endpoints.channels
        methods: list[Any] = [
            channel.unary_stream(path, None, response_deserializer) for channel in channels
        ]
        return _Streaming(self.endpoints, Encoder(path), methods)

    async def close(self) -> None:
        self.endpoints.closed = True
        for channel in self.endpoints.channels:
            await channel.close(None)


class _Method:
    def __init__(
        self, endpoints: Endpoints[grpc.aio.Channel], encoder: Encoder, methods: list[Any]
    ) -> None:
        self._endpoints = endpoints
        self._encoder = encoder
        self._methods = methods

    def _prepare(
        self,
        request: Message,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        **options: Any,
    ) -> tuple[Attempts, Callable[[], Any]]:
        attempts = Attempts(self._endpoints, timeout)
        payload = self._encoder.encode(request)
        options["metadata"] = self._endpoints.metadata(metadata)

        def start() -> Any:
            method = self._methods[attempts.begin()]
            return method(payload, timeout=attempts.time_left(), **options)

        return attempts, start


class _Unary(_Method):
    def __call__(self, request: Message, **options: Any) -> asyncio.Task[Any]:
        """Like gRPC's own calls, this starts at once, and can be awaited or cancelled."""
        return asyncio.create_task(self._retry(*self._prepare(request, **options)))

    async def _retry(self, attempts: Attempts, start: Callable[[], Any]) -> Any:
        while True:
            try:
                return await start()
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.pause_after(from_rpc(error)))
            except asyncio.CancelledError:
                if self._endpoints.closed and not task_is_cancelled():
                    raise closed_error() from None
                raise


class _Streaming(_Method):
    def __call__(self, request: Message, **options: Any) -> "_Frames":
        return _Frames(*self._prepare(request, **options))


class _Frames:
    """A streaming call, retried only until its first frame, since a new call would repeat that."""

    def __init__(self, attempts: Attempts, start: Callable[[], Any]) -> None:
        self._attempts = attempts
        self._start = start
        self._call = start()
        self._may_retry = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        frame = await self.read()
        if not isinstance(frame, Message):
            raise StopAsyncIteration
        return frame

    async def read(self) -> Any:
        while True:
            try:
                frame = await self._call.read()
            except grpc.RpcError as cause:
                error = from_rpc(cause)
                if not self._may_retry:
                    self._attempts.blame(error)
                    raise error from None
                await asyncio.sleep(self._attempts.pause_after(error))
                self._call = self._start()
                if not self._may_retry:
                    self._call.cancel()  # Another task cancelled during the pause.
            else:
                self._may_retry = False
                return frame

    def cancel(self) -> bool:
        self._may_retry = False
        return bool(self._call.cancel())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)
