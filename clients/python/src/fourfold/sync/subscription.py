"""A streaming call that is made again whenever it breaks or falls silent."""

import threading
from typing import Any

import grpc

from fourfold._core.errors import FourfoldError, from_rpc
from fourfold._core.retry import ended_error, silence_error
from fourfold._core.subscription import Frame, SubscriptionBase


class Subscription(SubscriptionBase[Frame]):
    def _prepare(self) -> None:
        self._closed = threading.Event()

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    def next_frame(self) -> Frame | None:
        """Gives None once closed."""
        while not self.closed:
            try:
                if self._call is None:
                    self._look_up()
                    self._watch(self._start_stream())
                frame = self._read()
            except FourfoldError as error:
                self._call = None
                if not self.closed:
                    self._closed.wait(self._pause_after(error))
            else:
                self._frame_came()
                return frame
        return None

    def close(self) -> None:
        self._closed.set()
        if call := self._call:
            call.cancel()

    def reopen(self) -> None:
        """Undoes `close`, once `next_frame` has given None."""
        self._call = None
        self._closed.clear()

    def _watch(self, call: Any) -> None:
        self._call = call
        if self.closed:
            call.cancel()  # A close has missed the new call.

    def _look_up(self) -> None:
        for lookup in self._lookups:
            self._watch(self._start_lookup(lookup))
            try:
                lookup.on_reply(self._call.result(self._silence))
            except (grpc.FutureTimeoutError, grpc.FutureCancelledError):
                self._call.cancel()
                raise silence_error(self._silence) from None
            except grpc.RpcError as cause:
                self._lookup_failed(lookup, from_rpc(cause))

    def _read(self) -> Frame:
        # It runs only while we wait, so time in the user's code does not count.
        watchdog = threading.Timer(self._silence, self._call.cancel)
        watchdog.daemon = True
        watchdog.start()
        try:
            frame: Frame = next(self._call)
        except StopIteration:
            raise ended_error() from None
        except grpc.RpcError as cause:
            if self._call.cancelled():
                raise silence_error(self._silence) from None
            raise from_rpc(cause) from None
        finally:
            watchdog.cancel()
        return frame
