"""A consumer's settings, and the requests that follow from them."""

import os
import secrets
import socket
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from fourfold import v1
from fourfold._core.entries import Entry
from fourfold._core.errors import FourfoldError, is_transient
from fourfold._core.group import Group
from fourfold._core.ledger import Ledger
from fourfold._core.log import log
from fourfold._core.outcomes import Chore
from fourfold._core.policy import NewGroup, create_request
from fourfold._core.subscription import SILENCE

# Well within the number of IDs that the server takes in one call.
_MAX_IN_FLIGHT = 10_000
# The seconds before a call that has spent its retry budget is made again.
CHORE_PAUSE = 0.5
OPTIONAL_CHORE_TIMEOUT = 5.0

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
        retry_delay: float | None = None,
        max_handling_time: float = 15 * 60,
        silence: float = SILENCE,
    ) -> None:
        """Prepares a consumer, which does nothing until it is run.

        Args:
            concurrency: How many handlers run at once.
            name: Unique by default. A consumer that returns under a name gets what it held.
            create: Creates the group if it is missing. One that exists keeps its policy.
            max_in_flight: The most entries of each stream to hold, running or not. Defaults to
                100, or twice `concurrency` if that is more. Within that, the server sends about
                a second of work.
            claim_idle: Also takes entries that were nacked, or are pending for this many seconds.
                Defaults to 30 if a group has no `ack_deadline`.
            retry_delay: The seconds before a failed entry comes again, in place of the back-off.
            max_handling_time: The seconds after which a handler's entry counts as failed.
            silence: The seconds without a frame after which the stream counts as dead.
        """
        if max_in_flight is None:
            max_in_flight = min(max(100, 2 * concurrency), _MAX_IN_FLIGHT)
        for setting, value in (("concurrency", concurrency), ("max_in_flight", max_in_flight)):
            if not 1 <= value <= _MAX_IN_FLIGHT:
                raise ValueError(f"{setting} must be from 1 to {_MAX_IN_FLIGHT}")
        keys = [keys] if isinstance(keys, str) else list(keys)
        self.name = name or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._client = client
        self._handler = handler
        self._concurrency = concurrency
        self._silence = silence
        self._group = Group(keys, group, create.policy if create else None, claim_idle, retry_delay)
        self._ledger = Ledger(
            self._group,
            self.name,
            concurrency=concurrency,
            max_handling_time=max_handling_time,
            temporary=not name,
        )
        self._jobs = self._ledger.jobs
        self._max_in_flight = max_in_flight
        self._started = False
        self._failure: BaseException | None = None
        self._creations = [create_request(key, group, create) for key in keys if create]
        self._prepare()

    def stop(self) -> None:
        raise NotImplementedError

    def _prepare(self) -> None:
        """Sets up what the subclass waits with."""
        raise NotImplementedError

    def _read_request(self, *, resumes: bool) -> v1.ReadGroupRequest:
        return v1.ReadGroupRequest(
            keys=self._group.keys,
            group=self._group.name,
            consumer=self.name,
            min_in_flight=min(self._concurrency, self._max_in_flight),
            max_in_flight=self._max_in_flight,
            claim_idle=self._group.claim_idle(),
            resumes=resumes,
            only_moved_cursors=True,
        )

    def _begin(self) -> None:
        if self._started:
            raise RuntimeError("a consumer runs only once")
        self._started = True

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self.stop()

    def _repeats_commit(self, error: FourfoldError) -> bool:
        """For a transient error, says whether to send a transaction again. A stop gives up."""
        if self._ledger.stopping:
            self._fail(error)
            return False
        return True

    def _repeats(self, chore: Chore, error: FourfoldError) -> bool:
        """Says whether to make a failed call again, or raises if the consumer cannot go on."""
        if chore.optional:
            log.warning("consumer %r could not delete itself: %r", self.name, str(error))
            return False
        # An outcome that was dropped would leave its entry pending, so only a stop gives up.
        if is_transient(error) and not self._ledger.stopping:
            return True
        raise error
