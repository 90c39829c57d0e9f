"""What the generated stubs take for a channel.

A gRPC interceptor is tied to one channel, so it could not move a call to another address.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import grpc
from google.protobuf.message import Message

from fourfold._core.endpoints import Endpoints, Metadata, Options
from fourfold._core.errors import from_rpc
from fourfold._core.requests import Encoder
from fourfold._core.retry import Attempts

_FUTURE_THREADS = 32
_FUTURES_WAITING = 1024


def connect(
    address: str, credentials: grpc.ChannelCredentials | None, options: Options
) -> grpc.Channel:
    if credentials is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, credentials, options)


class RetryingChannel:
    def __init__(self, endpoints: Endpoints[grpc.Channel]) -> None:
        self.endpoints = endpoints
        self._pool = ThreadPoolExecutor(_FUTURE_THREADS, "fourfold-call")
        self._room = threading.Semaphore(_FUTURES_WAITING)

    def unary_unary(self, path: str, response_deserializer: Any, **_: Any) -> "_Unary":
        channels = self.endpoints.channels
        methods: list[Any] = [
            channel.unary_unary(path, None, response_deserializer) for channel in channels
        ]
        return _Unary(self, Encoder(path), methods)

    def unary_stream(self, path: str, response_deserializer: Any, **_: Any) -> "_Streaming":
        channels = self.endpoints.channels
        methods: list[Any] = [
            channel.unary_stream(path, None, response_deserializer) for channel in channels
        ]
        return _Streaming(self, Encoder(path), methods)

    def in_background(self, work: Callable[[], Any]) -> Future[Any]:
        self.endpoints.current()  # Raises our own error if the client is closed.
        self._room.acquire()
        future = self._pool.submit(work)
        future.add_done_callback(lambda _: self._room.release())
        return future

    def close(self) -> None:
        self.endpoints.closed = True
        for channel in self.endpoints.channels:
            channel.close()
        self._pool.shutdown(wait=False)


class _Method:
    def __init__(self, channel: RetryingChannel, encoder: Encoder, methods: list[Any]) -> None:
        self._channel = channel
        self._encoder = encoder
        self._methods = methods

    def _prepare(
        self,
        request: Message,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        **options: Any,
    ) -> tuple[Attempts, bytes, dict[str, Any]]:
        endpoints = self._channel.endpoints
        options["metadata"] = endpoints.metadata(metadata)
        return Attempts(endpoints, timeout), self._encoder.encode(request), options


class _Unary(_Method):
    def __call__(self, request: Message, *args: Any, **kwargs: Any) -> Any:
        return self.with_call(request, *args, **kwargs)[0]

    def with_call(self, request: Message, *args: Any, **kwargs: Any) -> Any:
        return self._retry(*self._prepare(request, *args, **kwargs))

    def future(self, request: Message, *args: Any, **kwargs: Any) -> Future[Any]:
        prepared = self._prepare(request, *args, **kwargs)
        return self._channel.in_background(lambda: self._retry(*prepared)[0])

    def _retry(self, attempts: Attempts, payload: bytes, options: dict[str, Any]) -> Any:
        while True:
            method = self._methods[attempts.begin()]
            try:
                return method.with_call(payload, timeout=attempts.time_left(), **options)
            except grpc.RpcError as error:
                time.sleep(attempts.pause_after(from_rpc(error)))


class _Streaming(_Method):
    def __call__(self, request: Message, *args: Any, **kwargs: Any) -> "_Frames":
        attempts, payload, options = self._prepare(request, *args, **kwargs)

        def start() -> Any:
            method = self._methods[attempts.begin()]
            return method(payload, timeout=attempts.time_left(), **options)

        return _Frames(attempts, start)


class _Frames:
    """A streaming call, retried only until its first frame, since a new call would repeat that."""

    def __init__(self, attempts: Attempts, start: Callable[[], Any]) -> None:
        self._attempts = attempts
        self._start = start
        self._call = start()
        self._may_retry = True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while True:
            try:
                frame = next(self._call)
            except grpc.RpcError as cause:
                error = from_rpc(cause)
                if not self._may_retry:
                    if not self._call.cancelled():
                        self._attempts.blame(error)
                    raise error from None
                time.sleep(self._attempts.pause_after(error))
                self._call = self._start()
                if not self._may_retry:
                    self._call.cancel()  # Another thread cancelled during the pause.
            else:
                self._may_retry = False
                return frame

    def cancel(self) -> bool:
        self._may_retry = False
        return bool(self._call.cancel())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)
