"""The transactions that are on their way, and what becomes of an entry when one is refused."""

import logging
import math
import time

from grpc import StatusCode

from fourfold import v1
from fourfold._core.entries import Entry
from fourfold._core.errors import FourfoldError
from fourfold._core.group import Group
from fourfold._core.log import log
from fourfold._core.outcomes import Chore, Outcome, Outcomes, Slot, cut_reason
from fourfold._core.requests import new_request_id
from fourfold._core.transaction import Transaction

# The seconds that a postponed entry keeps its slot, so that a full output slows the consumer down.
POSTPONED_PAUSE = 0.25
_POSTPONED_DELAY = 1.0
_WARN_EVERY = 30.0
_OWN_FAULTS = (
    StatusCode.ABORTED,
    StatusCode.ALREADY_EXISTS,
    StatusCode.FAILED_PRECONDITION,
    StatusCode.INVALID_ARGUMENT,
    StatusCode.NOT_FOUND,
)


def postpones(refusal: FourfoldError) -> bool:
    """Says whether the entry is not at fault, as when the output is full."""
    return refusal.code not in _OWN_FAULTS or refusal.reason == "UPGRADE_PENDING"


def _is_not_held(refusal: FourfoldError) -> bool:
    return refusal.reason == "CONDITION_FAILED" and refusal.message.startswith("conditions[0]")


class Commits:
    """Each is sent from its handler's slot, so the concurrency bounds them."""

    def __init__(self, group: Group, consumer: str, outcomes: Outcomes) -> None:
        self.in_flight: dict[Slot, Entry | None] = {}
        """With the entry's next delivery, if that has come meanwhile."""
        self._group = group
        self._consumer = consumer
        self._outcomes = outcomes
        self._warned_at = -math.inf

    def begin(self, entry: Entry, transaction: Transaction) -> v1.TransactRequest:
        self.in_flight[entry.key, entry.id] = None
        key, group, ids = entry.key, self._group.name, [entry.id]
        held = v1.HeldCondition(key=key, group=group, consumer=self._consumer, ids=ids)
        ack = v1.AckRequest(key=key, group=group, ids=ids)
        return v1.TransactRequest(
            conditions=[v1.Condition(held=held), *transaction._conditions],
            commands=[*transaction._commands, v1.Command(stream_ack=ack)],
            # A commit can outlast the retry budget, and is still one request.
            request_id=new_request_id(),
        )

    def check_return(self, entry: Entry, refusal: FourfoldError | None) -> Chore | None:
        """Asks whether a lost entry that came again is ours, since it may have been lost twice."""
        slot = (entry.key, entry.id)
        redelivery = self.in_flight[slot]
        if not (redelivery and refusal and _is_not_held(refusal)):
            return None

        def on_reply(reply: v1.ExtendResponse) -> None:
            if reply.lost_ids and self.in_flight[slot] is redelivery:
                self.in_flight[slot] = None

        request = v1.ExtendRequest(
            key=entry.key, group=self._group.name, ids=[entry.id], consumer=self._consumer
        )
        return Chore("Extend", request, on_reply)

    def end(self, entry: Entry, refusal: FourfoldError | None) -> Entry | None:
        """Gives the entry's next delivery, if that overtook the refusal and is still to be run."""
        redelivery = self.in_flight.pop((entry.key, entry.id))
        if refusal is None:
            return None
        about = (entry.id, entry.key, self._group.name)
        if _is_not_held(refusal):
            message = "%s of %r in group %r is no longer held, so its transaction is dropped"
            log.warning(message, *about)
            return redelivery
        if postpones(refusal):
            message = "%s of %r in group %r is postponed, and has not failed: %r"
            log.log(self._postponed_level(), message, *about, str(refusal))
            outcome = Outcome(entry.key, v1.NACK_MODE_SILENT, delay=_POSTPONED_DELAY)
        else:
            log.warning("the transaction failed on %s of %r in group %r: %r", *about, str(refusal))
            outcome = self._group.failure(entry, cut_reason(f"the transaction failed: {refusal}"))
        self._outcomes.owe(outcome, entry.id)
        return None

    def _postponed_level(self) -> int:
        """A full output refuses every entry, again and again."""
        if time.monotonic() - self._warned_at < _WARN_EVERY:
            return logging.DEBUG
        self._warned_at = time.monotonic()
        return logging.WARNING
