"""When, where and for how long a call is tried again."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import grpc
from google.protobuf.message import Message

from fourfold._core.connection import Connection
from fourfold._core.errors import FourfoldError, closed_error, is_node_failure, is_transient
from fourfold._core.randomness import randomness
from fourfold._core.router import Router

_FIRST_PAUSE = 0.025
_LONGEST_PAUSE = 1.0


class Attempts:
    """The attempts of one call. The budget limits retries, and never cuts an attempt short."""

    def __init__(self, router: Router, timeout: float | None = None) -> None:
        self._router = router
        self._endpoints = router.endpoints
        self._slot: int | None = None
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._give_up: float | None = None
        self._pause = _FIRST_PAUSE
        self._connection: Connection | None = None

    def route_by(self, request: Message) -> None:
        """Not for a stream that cannot resume, since the loss of a leader would then fail it."""
        self._slot = self._router.slot_of(request)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[Connection]:
        """Gives the connection to try, which stays open meanwhile."""
        connection = self._router.acquire(self._slot)
        self._connection = connection
        try:
            yield connection
        finally:
            self._endpoints.release(connection)

    def start_stream(self, path: str, decode: Any, payload: bytes, options: dict[str, Any]) -> Any:
        with self.attempt() as connection:
            method = connection.streaming(path, decode)
            call = method(payload, timeout=self.time_left(), **options)
            self._endpoints.keep_open(connection, call)
        return call

    def start_two_way(self, path: str, codecs: tuple[Any, Any], *args: Any, **options: Any) -> Any:
        """Gives gRPC's own call. It is never retried, since its requests cannot be read again."""
        options["metadata"] = self._endpoints.metadata(options.get("metadata"))
        with self.attempt() as connection:
            call = connection.channel.stream_stream(path, *codecs)(*args, **options)
            self._endpoints.keep_open(connection, call)
        return call

    def time_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def answered(self) -> None:
        if self._connection:
            self._endpoints.answered(self._connection)

    def blame(self, error: FourfoldError) -> None:
        if self._connection and is_node_failure(error):
            self._router.leave(self._connection, error)

    def pause_after(self, error: FourfoldError) -> float:
        """Gives the seconds to wait before the next attempt, or raises if there is to be none."""
        if self._endpoints.closed:
            raise closed_error() from None
        self.blame(error)
        if not is_transient(error):
            raise error from None
        if self._connection and self._connection.direct and is_node_failure(error):
            # This is not a retry: the user's addresses have yet to be tried.
            self._slot = None
            return 0
        if self._give_up is None:
            # Counted from here, since a blocking read may have waited for longer than the budget.
            self._give_up = time.monotonic() + self._endpoints.retry_budget
        pause = self._pause * randomness.uniform(0.5, 1)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)
        resume = time.monotonic() + pause
        if resume >= (math.inf if self._deadline is None else self._deadline):
            message = f"no time is left for another attempt after {error}"
            raise FourfoldError(grpc.StatusCode.DEADLINE_EXCEEDED, message) from error
        if resume >= self._give_up:
            raise error from None
        return pause

    def renew(self) -> None:
        """Notes that a subscription works. From then on it outlasts an outage of any length."""
        self.answered()
        self._pause = _FIRST_PAUSE
        self._give_up = math.inf


def silence_error(seconds: float) -> FourfoldError:
    return FourfoldError(grpc.StatusCode.UNAVAILABLE, f"no frame came for {seconds:g} s")


def ended_error() -> FourfoldError:
    return FourfoldError(grpc.StatusCode.UNAVAILABLE, "the stream ended unasked")
