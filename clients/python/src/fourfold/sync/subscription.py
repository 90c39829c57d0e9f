"""A streaming call that is made again whenever it breaks or falls silent."""

import logging
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from fourfold._core.endpoints import Endpoints
from fourfold._core.errors import from_rpc
from fourfold._core.retry import Attempts, ended_error, silence_error
from fourfold.v1.stream_pb2_grpc import StreamServiceStub

Frame = TypeVar("Frame")
_log = logging.getLogger("fourfold")


class Subscription(Generic[Frame]):
    def __init__(
        self,
        endpoints: Endpoints[grpc.Channel],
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
        self._closed = threading.Event()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def next_frame(self) -> Frame | None:
        """Gives None once closed."""
        attempts = self._attempts = self._attempts or Attempts(self._endpoints)
        while not self.closed:
            if self._call is None:
                stub = StreamServiceStub(self._endpoints.channels[attempts.begin()])
                start = getattr(stub, self._method)
                self._call = start(self._request(), metadata=self._endpoints.metadata())
                continue  # A close may have missed the new call.
            # It runs only while we wait, so time in the user's code does not count.
            watchdog = threading.Timer(self._silence, self._call.cancel)
            watchdog.daemon = True
            watchdog.start()
            try:
                frame: Frame = next(self._call)
            except StopIteration:
                error = ended_error()
            except grpc.RpcError as cause:
                error = silence_error(self._silence) if self._call.cancelled() else from_rpc(cause)
            else:
                self.established = True
                attempts.renew()
                return frame
            finally:
                watchdog.cancel()
            self._call = None
            if not self.closed:
                pause = attempts.pause_after(error)
                _log.warning("%s will reconnect after %s", self._method, error)
                self._closed.wait(pause)
        self.close()
        return None

    def close(self) -> None:
        self._closed.set()
        if call := self._call:
            call.cancel()
