"""What the blocking and asyncio subscriptions share."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from fourfold import v1
from fourfold._core.errors import FourfoldError, is_node_failure, is_transient
from fourfold._core.log import log
from fourfold._core.outcomes import Chore
from fourfold._core.retry import Attempts
from fourfold._core.router import Router

SILENCE = 25.0

Frame = TypeVar("Frame")


class SubscriptionBase(Generic[Frame]):
    def __init__(
        self,
        router: Router,
        method: str,
        request: Callable[[], Message],
        silence: float,
        lookups: Sequence[Chore] = (),
    ) -> None:
        """The `lookups` are made before each call, for `request` to draw on."""
        if not silence > 0:
            raise ValueError("silence must be positive")
        self.established = False
        self._endpoints = router.endpoints
        self._method = method
        self._request = request
        self._silence = silence
        self._lookups = lookups
        self._attempts = Attempts(router)
        self._call: Any = None
        self._refused = False
        self._prepare()

    def _prepare(self) -> None:
        """Sets up what the subclass waits with."""
        raise NotImplementedError

    def _start_lookup(self, lookup: Chore) -> Any:
        payload = lookup.request.SerializeToString()
        # A local read could miss a group that was created a moment ago.
        metadata = self._endpoints.metadata(may_be_stale=False)
        with self._attempts.attempt() as connection:
            method = connection.unary(*_route(lookup.method))
            # A blocking channel's plain call could not be cancelled.
            start = getattr(method, "future", method)
            call = start(payload, metadata=metadata)
            self._endpoints.keep_open(connection, call)
        return call

    def _start_stream(self) -> Any:
        request = self._request()
        self._attempts.route_by(request)
        payload = request.SerializeToString()
        path, decode = _route(self._method)
        options = {"metadata": self._endpoints.metadata()}
        return self._attempts.start_stream(path, decode, payload, options)

    def _lookup_failed(self, lookup: Chore, error: FourfoldError) -> None:
        """Raises unless the stream can start all the same, and give its own verdict."""
        if is_transient(error):
            raise error
        if error.reason != "NO_SUCH_KEY":
            log.warning("%s failed before %s: %r", lookup.method, self._method, str(error))

    def _frame_came(self) -> None:
        self.established = True
        self._refused = False
        self._attempts.renew()

    def _pause_after(self, error: FourfoldError) -> float:
        pause = self._attempts.pause_after(error)
        # The client logs the failure of a node, once for all of its calls.
        if not is_node_failure(error) and not self._refused:
            self._refused = True
            log.warning("%s will reconnect after %r", self._method, str(error))
        return pause


def _route(method: str) -> tuple[str, Any]:
    reply = getattr(v1, f"{method}Response")
    return f"/fourfold.v1.StreamService/{method}", reply.FromString
