"""A producer's unsent entries, and how they are cut into batches."""

from collections import deque
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Generic, TypeVar

import grpc

from fourfold import v1
from fourfold._core.durations import to_duration
from fourfold._core.entries import Fields, encode_entry
from fourfold._core.errors import FourfoldError

BUFFER_BYTES = 32 << 20
MAX_CALLS = 32
# The same in every process, so that deduplication holds across restarts.
PRODUCER_NAME = "default"
_BATCH_BYTES = 1 << 20
_BATCH_ENTRIES = 1000
# The objects around an entry take about this much, which the buffer must count to be a bound.
_OVERHEAD_BYTES = 2048

Future = TypeVar("Future")


class Pending(Generic[Future]):
    def __init__(
        self,
        key: str,
        fields: Fields,
        delay: float | timedelta | None,
        deduplication_id: str | None,
        future: Future,
    ) -> None:
        duration = to_duration("delay", 0 if delay is None else delay)
        self.delay = duration if duration.ToNanoseconds() else None
        if deduplication_id is not None:
            if not isinstance(deduplication_id, str):
                raise TypeError("deduplication_id must be a str")
            if not deduplication_id:
                raise ValueError("deduplication_id must not be empty")
            if self.delay:
                raise ValueError("an entry cannot have both a delay and a deduplication_id")
        self.deduplication_id = deduplication_id or ""
        self.key = key
        self.entry = encode_entry(fields)
        self.size = self.entry.ByteSize() + len(self.deduplication_id.encode())
        self.future = future
        self.settled = False

    def can_join(self, other: "Pending[Future]") -> bool:
        """An append has one delay, and deduplicates all of its entries or none."""
        alike = bool(self.deduplication_id) == bool(other.deduplication_id)
        return alike and self.delay == other.delay


@dataclass
class _Lane(Generic[Future]):
    """One key's entries. A batch stays at the front until it is settled."""

    entries: deque[Pending[Future]] = field(default_factory=deque)
    limit: int = _BATCH_ENTRIES


class Backlog(Generic[Future]):
    """Each key is either waiting its turn or has one batch out, which keeps its order."""

    def __init__(self, buffer_bytes: int) -> None:
        if buffer_bytes < 1:
            raise ValueError("buffer_bytes must be positive")
        self.closed = False
        self._capacity = buffer_bytes
        self._used = 0
        self._lanes: dict[str, _Lane[Future]] = {}
        self._turns: deque[str] = deque()
        self._senders = 0

    def blocks(self, pending: Pending[Future]) -> bool:
        """An entry larger than the whole buffer goes in once that is empty."""
        full = self._used + pending.size + _OVERHEAD_BYTES > self._capacity
        return full and self._used > 0 and not self.closed

    def add(self, pending: Pending[Future]) -> bool:
        """Says whether to start another sender, which must call `take` until it gives nothing."""
        if self.closed:
            raise RuntimeError("the producer is closed")
        if pending.key not in self._lanes:
            self._lanes[pending.key] = _Lane()
            self._turns.append(pending.key)
        self._lanes[pending.key].entries.append(pending)
        self._used += pending.size + _OVERHEAD_BYTES
        if self._senders >= min(len(self._lanes), MAX_CALLS):
            return False
        self._senders += 1
        return True

    def take(self) -> list[Pending[Future]]:
        if not self._turns:
            self._senders -= 1
            return []
        lane = self._lanes[self._turns.popleft()]
        batch: list[Pending[Future]] = []
        size = 0
        for pending in lane.entries:
            size += pending.size
            full = size > _BATCH_BYTES or len(batch) == lane.limit
            if batch and (full or not pending.can_join(batch[0])):
                break
            batch.append(pending)
        return batch

    def split(self, batch: list[Pending[Future]], error: Exception) -> bool:
        """Puts a batch back to be sent in halves, if one bad entry may be why it was refused."""
        refused = (
            isinstance(error, FourfoldError) and error.code is grpc.StatusCode.INVALID_ARGUMENT
        )
        if not refused or len(batch) == 1:
            return False
        self._lanes[batch[0].key].limit = len(batch) // 2
        self._turns.append(batch[0].key)
        return True

    def settle(self, batch: list[Pending[Future]]) -> None:
        key = batch[0].key
        lane = self._lanes[key]
        lane.limit = min(lane.limit * 2, _BATCH_ENTRIES)
        for pending in batch:
            lane.entries.popleft()
            pending.settled = True
            self._used -= pending.size + _OVERHEAD_BYTES
        if lane.entries:
            self._turns.append(key)
        else:
            del self._lanes[key]

    def newest(self) -> list[Pending[Future]]:
        """Gives each key's last entry. Once these are settled, so is all that is here now."""
        return [lane.entries[-1] for lane in self._lanes.values()]


def add_request(batch: list[Pending[Future]], producer: str) -> v1.StreamServiceAddRequest:
    first = batch[0]
    entries = [pending.entry for pending in batch]
    request = v1.StreamServiceAddRequest(key=first.key, entries=entries, delay=first.delay)
    if first.deduplication_id:
        request.deduplication.producer = producer
        request.deduplication.ids.extend(pending.deduplication_id for pending in batch)
    return request
