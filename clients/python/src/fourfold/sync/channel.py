"""What the generated stubs take for a channel.

A gRPC interceptor is tied to one channel, so it could not move a call to another address.
"""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import grpc
from google.protobuf.message import Message

from fourfold._core.commands import Kind, is_plain, kind_of
from fourfold._core.endpoints import Endpoints, Metadata, Options, Tls
from fourfold._core.errors import FourfoldError, from_rpc
from fourfold._core.requests import Encoder
from fourfold._core.retry import Attempts
from fourfold._core.router import Router
from fourfold.sync.background import BackgroundCalls
from fourfold.sync.pipeline import Pipeline

_FUTURE_THREADS = 32
_FUTURES_WAITING = 1024


def _connect(
    address: str, credentials: grpc.ChannelCredentials | None, options: Options
) -> grpc.Channel:
    if credentials is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, credentials, options)


def _disconnect(channel: grpc.Channel) -> None:
    channel.close()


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
            _connect, _disconnect, addresses, tls, token, local_reads, retry_budget, options
        )
        self._own_calls = BackgroundCalls()
        self.router = Router(self.endpoints, self._own_calls.start, enabled=direct_routing)
        self._pool = ThreadPoolExecutor(_FUTURE_THREADS, "fourfold-call")
        self._room = threading.Semaphore(_FUTURES_WAITING)

    def unary_unary(self, path: str, response_deserializer: Any, **_: Any) -> "_Unary":
        return _Unary(self, path, response_deserializer)

    def unary_stream(self, path: str, response_deserializer: Any, **_: Any) -> "_Streaming":
        return _Streaming(self, path, response_deserializer)

    def stream_stream(
        self, path: str, request_serializer: Any, response_deserializer: Any, **_: Any
    ) -> Callable[..., Any]:
        codecs = (request_serializer, response_deserializer)
        return functools.partial(Attempts(self.router).start_two_way, path, codecs)

    def in_background(self, work: Callable[[], Any]) -> Future[Any]:
        self.endpoints.check_open()
        self._room.acquire()
        future = self._pool.submit(work)
        future.add_done_callback(lambda _: self._room.release())
        return future

    def close(self) -> None:
        self.endpoints.close()
        self._own_calls.wait()
        self._pool.shutdown(wait=False)


class _Method:
    def __init__(self, channel: RetryingChannel, path: str, decode: Any) -> None:
        self._channel = channel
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
        options["metadata"] = self._channel.endpoints.metadata(metadata)
        return Attempts(self._channel.router, timeout), self._encoder.encode(request), options


class _Unary(_Method):
    def __call__(self, request: Message, *args: Any, **kwargs: Any) -> Any:
        return self._plan(request, *args, **kwargs)()

    def with_call(self, request: Message, *args: Any, **kwargs: Any) -> Any:
        """Always a call of its own, since a command has none to give."""
        attempts, payload, settings = self._prepare(request, *args, **kwargs)
        attempts.route_by(request)
        return self._retry(attempts, payload, settings)

    def future(self, request: Message, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._channel.in_background(self._plan(request, *args, **kwargs))

    def _plan(
        self,
        request: Message,
        timeout: float | None = None,
        metadata: Metadata | None = None,
        **options: Any,
    ) -> Callable[[], Any]:
        attempts, payload, settings = self._prepare(request, timeout, metadata, **options)
        attempts.route_by(request)
        if self._kind and not metadata and is_plain(options) and self._kind.suits(request, payload):
            return functools.partial(self._retry_command, attempts, self._kind, payload)
        return lambda: self._retry(attempts, payload, settings)[0]

    def _retry_command(self, attempts: Attempts, kind: Kind, payload: bytes) -> Any:
        while True:
            try:
                with attempts.attempt() as connection:
                    pipeline = self._channel.endpoints.pipeline(connection, Pipeline)
                    reply = pipeline.call(kind.field, payload, attempts.time_left())
                response = kind.response(reply)
            except FourfoldError as error:
                time.sleep(attempts.pause_after(error))
            else:
                attempts.answered()
                return response

    def _retry(self, attempts: Attempts, payload: bytes, options: dict[str, Any]) -> Any:
        while True:
            try:
                with attempts.attempt() as connection:
                    method = connection.unary(self._path, self._decode)
                    result = method.with_call(payload, timeout=attempts.time_left(), **options)
            except grpc.RpcError as error:
                time.sleep(attempts.pause_after(from_rpc(error)))
            else:
                attempts.answered()
                return result


class _Streaming(_Method):
    def __call__(self, request: Message, *args: Any, **kwargs: Any) -> "_Frames":
        attempts, payload, options = self._prepare(request, *args, **kwargs)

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
                self._attempts.answered()
                self._may_retry = False
                return frame

    def cancel(self) -> bool:
        self._may_retry = False
        return bool(self._call.cancel())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)
