"""What the generated stubs take for a channel.

A gRPC interceptor is tied to one channel, so it could not move a call to another address.
"""

import asyncio
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import grpc
from google.protobuf.message import Message

from fourfold._core.commands import Kind, is_plain, kind_of
from fourfold._core.endpoints import Endpoints, Metadata, Options, Tls
from fourfold._core.errors import FourfoldError, closed_error, from_rpc
from fourfold._core.requests import Encoder
from fourfold._core.retry import Attempts
from fourfold._core.router import Router
from fourfold.aio.background import BackgroundCalls
from fourfold.aio.pipeline import Pipeline


def _connect(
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
    def __init__(
        self,
        addresses: str | Sequence[str],
        tls: Tls | None,
        token: str | None,
        local_reads: bool,
        pipelining: bool,
        direct_routing: bool,
        retry_budget: float,
        options: Options,
    ) -> None:
        self.pipelining = pipelining
        self.endpoints = Endpoints(
            _connect, self._disconnect, addresses, tls, token, local_reads, retry_budget, options
        )
        self._own_calls = BackgroundCalls()
        self.router = Router(self.endpoints, self._own_calls.start, enabled=direct_routing)
        self._closing: set[asyncio.Task[None]] = set()

    def unary_unary(self, path: str, response_deserializer: Any, **_: Any) -> "_Unary":
        return _Unary(self, path, response_deserializer)

    def unary_stream(self, path: str, response_deserializer: Any, **_: Any) -> "_Streaming":
        return _Streaming(self, path, response_deserializer)

    def stream_stream(
        self, path: str, request_serializer: Any, response_deserializer: Any, **_: Any
    ) -> Callable[..., Any]:
        codecs = (request_serializer, response_deserializer)
        return functools.partial(Attempts(self.router).start_two_way, path, codecs)

    async def close(self) -> None:
        self.endpoints.close()
        await self._own_calls.cancel()
        await asyncio.gather(*self._closing)

    def _disconnect(self, channel: grpc.aio.Channel) -> None:
        task = asyncio.create_task(channel.close(None))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


class _Method:
    def __init__(self, channel: RetryingChannel, path: str, decode: Any) -> None:
        self._endpoints = channel.endpoints
        self._router = channel.router
        self._path = path
        self._decode = decode
        self._encoder = Encoder(path)
        self._kind = kind_of(self._encoder.type, decode) if channel.pipelining else None

    def _prepare(
        self,
        request: Message,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        **options: Any,
    ) -> tuple[Attempts, bytes, dict[str, Any]]:
        options["metadata"] = self._endpoints.metadata(metadata)
        return Attempts(self._router, timeout), self._encoder.encode(request), options


class _Unary(_Method):
    def __call__(self, request: Message, **options: Any) -> asyncio.Task[Any]:
        """Like gRPC's own calls, this starts at once, and can be awaited or cancelled."""
        attempts, payload, settings = self._prepare(request, **options)
        attempts.route_by(request)
        if self._kind and is_plain(options) and self._kind.suits(request, payload):
            return asyncio.create_task(self._retry_command(attempts, self._kind, payload))
        return asyncio.create_task(self._retry(attempts, payload, settings))

    async def _retry_command(self, attempts: Attempts, kind: Kind, payload: bytes) -> Any:
        while True:
            try:
                with attempts.attempt() as connection:
                    pipeline = self._endpoints.pipeline(connection, Pipeline)
                    reply = await pipeline.call(kind.field, payload, attempts.time_left())
                response = kind.response(reply)
            except FourfoldError as error:
                await asyncio.sleep(attempts.pause_after(error))
            else:
                attempts.answered()
                return response

    async def _retry(self, attempts: Attempts, payload: bytes, options: dict[str, Any]) -> Any:
        while True:
            try:
                with attempts.attempt() as connection:
                    method = connection.unary(self._path, self._decode)
                    reply = await method(payload, timeout=attempts.time_left(), **options)
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.pause_after(from_rpc(error)))
            except asyncio.CancelledError:
                if self._endpoints.closed and not task_is_cancelled():
                    raise closed_error() from None
                raise
            else:
                attempts.answered()
                return reply


class _Streaming(_Method):
    def __call__(self, request: Message, **options: Any) -> "_Frames":
        attempts, payload, options = self._prepare(request, **options)

        def start() -> Any:
            return attempts.start_stream(self._path, self._decode, payload, options)

        return _Frames(attempts, start)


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
                self._attempts.answered()
                self._may_retry = False
                return frame

    def cancel(self) -> bool:
        self._may_retry = False
        return bool(self._call.cancel())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)
