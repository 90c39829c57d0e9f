"""A consumer's settings, and the requests that follow from them."""

import os
import socket
import uuid
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Generic, TypeVar

from fourfold import v1
from fourfold._core.entries import Entry
from fourfold._core.errors import FourfoldError, is_transient
from fourfold._core.ledger import Ledger, NewGroup
from fourfold._core.position import SILENCE

# Well within the number of IDs that the server takes in one call.
_MAX_IN_FLIGHT = 10_000
# The seconds before a call that has spent its retry budget is made again.
CHORE_PAUSE = 0.5

Client = TypeVar("Client")
Result = TypeVar("Result")


class ConsumerBase(Generic[Client, Result]):
    def __init__(
        self,
        client: Client,
        keys: str | Sequence[str],
        group: str,
        handler: Callable[[Entry], Result],
        *,
        concurrency: int = 1,
        name: str | None = None,
        create: NewGroup | None = None,
        max_in_flight: int | None = None,
        claim_idle: float | None = None,
        silence: float = SILENCE,
    ) -> None:
        """Prepares a consumer, which does nothing until it is run.

        Args:
            concurrency: How many handlers run at once.
            name: Unique by default. A consumer that returns under a name gets what it held.
            create: Creates the group if it is missing. One that exists keeps its policy.
            max_in_flight: The most entries of each stream to hold, running or not. Defaults to
                100, or twice `concurrency` if that is more.
            claim_idle: Also takes entries that were nacked, or are pending for this many seconds.
            silence: The seconds without a frame after which the stream counts as dead.
        """
        if max_in_flight is None:
            max_in_flight = min(max(100, 2 * concurrency), _MAX_IN_FLIGHT)
        for setting, value in (("concurrency", concurrency), ("max_in_flight", max_in_flight)):
            if not 1 <= value <= _MAX_IN_FLIGHT:
                raise ValueError(f"{setting} must be from 1 to {_MAX_IN_FLIGHT}")
        keys = [keys] if isinstance(keys, str) else keys
        self.name = name or f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._client = client
        self._handler = handler
        self._concurrency = concurrency
        self._silence = silence
        self._ledger = Ledger(keys, group, self.name)
        self._started = False
        self._failure: BaseException | None = None
        self._read = v1.ReadGroupRequest(
            keys=keys, group=group, consumer=self.name, max_in_flight=max_in_flight
        )
        if claim_idle is not None:
            self._read.claim_idle.FromTimedelta(timedelta(seconds=claim_idle))
        self._creations = [
            v1.CreateGroupRequest(
                key=key, group=group, start=create.start, policy=create.policy, create_stream=True
            )
            for key in keys
            if create
        ]
        self._prepare()

    def stop(self) -> None:
        raise NotImplementedError

    def _prepare(self) -> None:
        """Sets up what the subclass waits with."""
        raise NotImplementedError

    def _begin(self) -> None:
        if self._started:
            raise RuntimeError("a consumer runs only once")
        self._started = True

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()

    def _persists_after(self, error: FourfoldError) -> bool:
        """An outcome that was dropped would leave its entry pending, so only a stop gives up."""
        return is_transient(error) and not self._ledger.stopping
