"""The entries that wait for a handler or are with one, and the limits on how long they may."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from fourfold import v1
from fourfold._core.commits import Commits
from fourfold._core.entries import Entry
from fourfold._core.errors import FatalError
from fourfold._core.group import Group
from fourfold._core.log import log
from fourfold._core.outcomes import Outcome, Outcomes, Slot, reason_for
from fourfold._core.transaction import Transaction

_LONGEST_WAIT = 2.0
_WARN_EVERY = 30.0
_GIVING_BACK = "giving back %d entries of group %r that waited %gs without starting"


@dataclass(eq=False, slots=True)
class Job:
    """One delivery. An entry can come again while a handler is overdue on an earlier one."""

    entry: Entry
    due: float
    """When it must have started, and then when it must have finished."""
    overdue: bool = False
    cancel: Callable[[], object] | None = None
    """Set where the handler can be cancelled."""
    transaction: Transaction = field(default_factory=Transaction)


class Jobs:
    """The server's in-flight limits bound the queue. Both tables are in order of `due`."""

    def __init__(
        self, group: Group, outcomes: Outcomes, commits: Commits, max_handling_time: float
    ) -> None:
        if not max_handling_time > 0:
            raise ValueError("max_handling_time must be positive")
        self.queued: OrderedDict[Slot, Job] = OrderedDict()
        self.running: OrderedDict[Slot, Job] = OrderedDict()
        self.overdue = 0
        """How many handlers ran out of time and have yet to return."""
        self._commits = commits
        self._group = group
        self._outcomes = outcomes
        self._max_handling_time = max_handling_time
        self._finished_at = -math.inf
        self._warned_at = -math.inf
        self._given_back = 0
        """How many waited too long, since the last warning or the last handler's end."""

    def is_under_way(self, slot: Slot) -> bool:
        """Says whether the entry's handler is running, or its outcome is still being reported."""
        return (
            slot in self.running
            or slot in self._commits.in_flight
            or slot in self._outcomes.settling
        )

    def are_any_active(self) -> bool:
        """Says whether any handler is within its time, or any transaction is on its way."""
        return bool(self.running or self._commits.in_flight)

    def add(self, entry: Entry) -> None:
        slot = (entry.key, entry.id)
        earlier = self.queued.get(slot)
        due = earlier.due if earlier else time.monotonic() + _LONGEST_WAIT
        self.queued[slot] = Job(entry, due)

    def start(self) -> Job:
        slot, job = self.queued.popitem(last=False)
        job.due = time.monotonic() + self._max_handling_time
        self.running[slot] = job
        return job

    def finish(self, job: Job, error: BaseException | None) -> v1.TransactRequest | None:
        """Gives the job's transaction if there is one to send. The caller must end that commit."""
        if not self._end(job):
            return None
        if error is None and not job.transaction._is_empty():
            return self._commits.begin(job.entry, job.transaction)
        outcome = Outcome(job.entry.key) if error is None else self._failure(job.entry, error)
        self._outcomes.owe(outcome, job.entry.id)
        return None

    def give_back(self, job: Job) -> None:
        """Ends a job that was started, and counts no failure against its entry."""
        if self._end(job):
            self._outcomes.give_back(job.entry.key, job.entry.id)

    def give_back_queued(self) -> None:
        for slot in self.queued:
            self._outcomes.give_back(*slot)
        self.queued.clear()

    def patience(self) -> float:
        """Gives the seconds until `expire` can have work, even for jobs that are yet to come."""
        now = time.monotonic()
        waits = [_LONGEST_WAIT, self._max_handling_time]
        waits += [_first(jobs).due - now for jobs in (self.queued, self.running) if jobs]
        return min(waits)

    def expire(self) -> None:
        now = time.monotonic()
        for job in _take_due(self.running, now):
            self._abandon(job)
        if unstarted := _take_due(self.queued, now):
            for job in unstarted:
                self._outcomes.give_back(job.entry.key, job.entry.id)
            self._given_back += len(unstarted)
            log.debug(_GIVING_BACK, len(unstarted), self._group.name, _LONGEST_WAIT)
        self._warn_if_stalled(now)

    def _end(self, job: Job) -> bool:
        """Says whether the job's result still counts."""
        self._finished_at = time.monotonic()
        self._given_back = 0
        if job.overdue:
            self.overdue -= 1
            return False
        del self.running[job.entry.key, job.entry.id]
        return True

    def _failure(self, entry: Entry, error: BaseException) -> Outcome:
        reason = reason_for(error)
        log.warning(
            "the handler failed on %s of %r in group %r: %r",
            entry.id,
            entry.key,
            self._group.name,
            reason,
            exc_info=error,
        )
        if isinstance(error, FatalError):
            return self._group.fatal_failure(entry, reason)
        return self._group.failure(entry, reason)

    def _abandon(self, job: Job) -> None:
        entry = job.entry
        job.overdue = True
        self.overdue += 1
        reason = f"the handler ran for over {self._max_handling_time:g}s"
        log.warning("%s on %s of %r in group %r", reason, entry.id, entry.key, self._group.name)
        self._outcomes.owe(self._group.failure(entry, reason), entry.id)
        if job.cancel:
            job.cancel()

    def _warn_if_stalled(self, now: float) -> None:
        """The entries may have gone back before the handlers had been still for long enough."""
        is_stalled = self._given_back and now - self._finished_at >= _LONGEST_WAIT
        if is_stalled and now - self._warned_at >= _WARN_EVERY:
            message = _GIVING_BACK + ": no handler has finished in that time"
            log.warning(message, self._given_back, self._group.name, _LONGEST_WAIT)
            self._warned_at = now
            self._given_back = 0


def _first(jobs: OrderedDict[Slot, Job]) -> Job:
    return next(iter(jobs.values()))


def _take_due(jobs: OrderedDict[Slot, Job], now: float) -> list[Job]:
    due = []
    while jobs and _first(jobs).due <= now:
        _, job = jobs.popitem(last=False)
        due.append(job)
    return due
