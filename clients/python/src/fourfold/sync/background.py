"""The calls that a client makes for itself."""

import threading
from collections.abc import Callable
from typing import Any

import grpc

from fourfold._core.errors import closed_error, from_rpc


class BackgroundCalls:
    """Each has a daemon thread, which ends with the call."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []

    def start(self, call: Callable[[], Any], finish: Callable[[Any], None]) -> None:
        """Callers take turns."""
        thread = threading.Thread(
            target=_run, args=(call, finish), name="fourfold-routing", daemon=True
        )
        thread.start()
        self._threads = [*(it for it in self._threads if it.is_alive()), thread]

    def wait(self) -> None:
        """Their channels must have been closed."""
        for thread in self._threads:
            # A signal handler that closes the client may have interrupted a holder of its locks.
            thread.join(timeout=1)


def _run(call: Callable[[], Any], finish: Callable[[Any], None]) -> None:
    try:
        outcome = call()
    except grpc.RpcError as error:
        outcome = from_rpc(error)
    except ValueError:  # The channel was closed before the call began.
        outcome = closed_error()
    finish(outcome)
