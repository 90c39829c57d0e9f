"""Many threads' calls over one stream."""

import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import grpc

from fourfold import v1
from fourfold._core.connection import Connection
from fourfold._core.endpoints import Metadata
from fourfold._core.errors import FourfoldError, from_rpc
from fourfold._core.pipeline import PIPELINE_PATH, Commands, checked_timeout, deadline_error
from fourfold._core.retry import ended_error


class Pipeline:
    """It ends with its channel, if not before."""

    def __init__(self, connection: Connection, metadata: Metadata) -> None:
        self.commands = Commands()
        self._changed = threading.Condition()
        call = connection.channel.stream_stream(PIPELINE_PATH)(self._frames(), metadata=metadata)
        # Its threads would otherwise outlive a client that was dropped without being closed.
        self._hang_up = weakref.finalize(connection, call.cancel)
        threading.Thread(
            target=self._receive, args=(call,), name="fourfold-pipeline", daemon=True
        ).start()

    def call(self, field: str, payload: bytes, timeout: float | None) -> v1.Reply:
        timeout = checked_timeout(timeout)
        answer = Future[v1.Reply]()
        with self._changed:
            tag = self.commands.add(field, payload, timeout, answer)
            self._changed.notify()
        try:
            return answer.result(timeout)
        except BaseException as error:
            with self._changed:
                self.commands.withdraw(tag)
            if isinstance(error, TimeoutError):
                raise deadline_error() from None
            raise

    def _frames(self) -> Iterator[bytes]:
        """A thread of gRPC's asks for the next frame once it has sent the last."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.commands.end or self.commands.can_send())
                if self.commands.end:
                    return
                frame = self.commands.take_frame()
            yield frame

    def _receive(self, call: Any) -> None:
        error = ended_error()
        try:
            for frame in call:
                with self._changed:
                    self.commands.receive(frame)
                    if self.commands.can_send():
                        self._changed.notify()
        except grpc.RpcError as cause:
            error = from_rpc(cause)
        except FourfoldError as cause:
            error = cause
        finally:
            self._hang_up()
            with self._changed:
                self.commands.fail(error)
                self._changed.notify()
