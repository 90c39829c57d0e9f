"""What a consumer knows of its group in each stream, and what follows from that."""

import functools
from collections.abc import Sequence

from google.protobuf.duration_pb2 import Duration

from fourfold import v1
from fourfold._core.durations import to_duration, to_seconds
from fourfold._core.entries import Entry
from fourfold._core.log import log
from fourfold._core.outcomes import Chore, Outcome
from fourfold._core.policy import warn_of_differences

_CLAIM_IDLE = Duration(seconds=30)
_MOST_DOUBLINGS = 6
_FATAL_DELAY = 24 * 3600.0


class Group:
    def __init__(
        self,
        keys: Sequence[str],
        name: str,
        wanted: v1.GroupPolicy | None,
        claim_idle: float | None,
        retry_delay: float | None,
    ) -> None:
        self.keys = keys
        self.name = name
        self._claim_idle = None if claim_idle is None else to_duration("claim_idle", claim_idle)
        self._retry_delay = None if retry_delay is None else to_duration("retry_delay", retry_delay)
        self._uncompared = dict.fromkeys(keys, wanted)
        self._policies: dict[str, v1.GroupPolicy | None] = dict.fromkeys(keys)
        self._without_deadline = set(keys)

    def lookups(self) -> list[Chore]:
        """Gives the calls that read each stream's policy."""
        return [
            Chore(
                "ListGroups",
                v1.ListGroupsRequest(key=key, start=self.name),
                functools.partial(self._learn, key),
            )
            for key in self.keys
        ]

    def claim_idle(self) -> Duration | None:
        """With no deadline, only a claim recovers the entries of a consumer that crashed."""
        if self._claim_idle is not None:
            return self._claim_idle
        return _CLAIM_IDLE if self._without_deadline else None

    def lease(self, batch: v1.EntryBatch) -> float | None:
        """Gives the seconds for which the batch's entries stay ours unless they are extended."""
        limits = (batch.ack_deadline, self.claim_idle() or Duration())
        return min(filter(None, map(to_seconds, limits)), default=None)

    def failure(self, entry: Entry, reason: str) -> Outcome:
        if self._retry_delay is not None:
            return Outcome(entry.key, v1.NACK_MODE_FAIL, reason, to_seconds(self._retry_delay))
        if self._policies[entry.key]:
            return Outcome(entry.key, v1.NACK_MODE_FAIL, reason)  # The server backs off.
        doublings = min(max(entry.deliveries - 1, 0), _MOST_DOUBLINGS)
        return Outcome(entry.key, v1.NACK_MODE_FAIL, reason, 2.0**doublings, jitter=0.25)

    def fatal_failure(self, entry: Entry, reason: str) -> Outcome:
        policy = self._policies[entry.key]
        if policy and policy.dead_letter_key:
            return Outcome(entry.key, v1.NACK_MODE_FATAL, reason)
        # After a fatal nack, the next claim would bring the entry straight back.
        log.error(
            "%s of %r can never succeed, but group %r has no dead_letter_key: it waits for 24 h",
            entry.id,
            entry.key,
            self.name,
        )
        return Outcome(entry.key, v1.NACK_MODE_FAIL, reason, _FATAL_DELAY)

    def _learn(self, key: str, reply: v1.ListGroupsResponse) -> None:
        if not reply.groups or reply.groups[0].name != self.name:
            return  # ReadGroup will say that it is missing.
        found = reply.groups[0].policy
        policy = found if found.ListFields() else None
        self._policies[key] = policy
        if found.HasField("ack_deadline"):
            self._without_deadline.discard(key)
        else:
            self._without_deadline.add(key)
        if wanted := self._uncompared.pop(key, None):
            warn_of_differences(key, self.name, wanted, policy)
