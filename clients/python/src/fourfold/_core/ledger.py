"""What a consumer holds, whether it reads, and which call it makes next."""

import time

from fourfold import v1
from fourfold._core.commits import Commits
from fourfold._core.departure import Departure
from fourfold._core.entries import Entry, decode_entry
from fourfold._core.errors import FourfoldError
from fourfold._core.group import Group
from fourfold._core.jobs import Jobs
from fourfold._core.log import log
from fourfold._core.outcomes import Chore, Outcome, Outcomes
from fourfold._core.timetable import Timetable


class Ledger:
    """An entry is queued, then running, then committing or owed an outcome.

    The server's in-flight limits bound them all, since it counts an entry until it has the outcome.
    """

    def __init__(
        self,
        group: Group,
        consumer: str,
        *,
        concurrency: int,
        max_handling_time: float,
        temporary: bool,
    ) -> None:
        """A `temporary` consumer has a name that nobody will use again."""
        self.stopping = False
        self._group = group
        self._consumer = consumer
        self._concurrency = concurrency
        self._temporary = temporary
        self._outcomes = Outcomes(group.name, consumer)
        self.commits = Commits(group, consumer, self._outcomes)
        self.jobs = Jobs(group, self._outcomes, self.commits, max_handling_time)
        self._departure = Departure(group, consumer, self._outcomes, self.jobs)
        self._sweeps_after_handlers = False
        self._extend_every: dict[str, float] = {}
        self._extensions = Timetable()
        self._reading = True
        self._paused = False
        self._drained = False
        self._finished = False

    def receive(self, frame: v1.ReadGroupResponse) -> None:
        for batch in frame.batches:
            if batch.trimmed_through:
                log.warning(
                    "retention or a trim overtook group %r of %r: it lost entries up to %s",
                    self._group.name,
                    batch.key,
                    batch.trimmed_through,
                )
            for entry in batch.entries:
                self._accept(batch.key, entry)
            if lease := self._group.lease(batch):
                self._extend_every[batch.key] = lease / 3
                self._extensions.due_by(batch.key, time.monotonic() + lease / 3)

    def end_commit(self, entry: Entry, refusal: FourfoldError | None) -> None:
        redelivery = self.commits.end(entry, refusal)
        if redelivery and self._reading:
            self.jobs.add(redelivery)
        elif redelivery:
            self._outcomes.give_back(entry.key, entry.id)

    def can_start(self) -> bool:
        return bool(self.jobs.queued) and not self.stopping and not self._paused

    def stuck(self) -> bool:
        """Whether we still read, though overdue handlers hold every slot."""
        return self.jobs.overdue == self._concurrency and not self._paused and not self.stopping

    def pause(self) -> None:
        self._paused = True
        log.warning(
            "every handler of group %r is stuck, so %r stops reading until one returns",
            self._group.name,
            self._consumer,
        )

    def can_resume(self) -> bool:
        """A sweep that was still going on would give back the new subscription's entries."""
        return self._drained and self.jobs.overdue < self._concurrency

    def resume(self) -> None:
        self._reading = True
        self._paused = False
        self._drained = False
        log.warning("a handler of group %r returned, so reading goes on", self._group.name)

    def stop_reading(self, *, established: bool) -> None:
        """Gives back what is queued. No frame may follow before `resume`."""
        self._reading = False
        self.jobs.give_back_queued()
        if established:
            self._departure.sweep()
            # The server may deliver more before it learns that we have stopped.
            self._sweeps_after_handlers = self.jobs.are_any_active()
        else:
            self._temporary = False  # The server may never have heard of us.

    def finished(self) -> bool:
        return self._finished

    def patience(self) -> float | None:
        """Gives the seconds until a chore falls due by itself."""
        due = self._extensions.earliest()
        return None if due is None else due - time.monotonic()

    def next_chore(self) -> Chore | None:
        """One chore is out at a time, so what finishes meanwhile is the next batch."""
        if self.stopping and self._reading:
            # Until the subscription is closed, what we give back would come straight back to us.
            return self._next_extension()
        if chore := self._next_extension() or self._outcomes.next_chore():
            return chore
        if self._reading:
            return None
        if self._sweeps_after_handlers and not self.jobs.are_any_active():
            self._sweeps_after_handlers = False
            self._departure.sweep()
        if (chore := self._departure.next_chore()) or self.jobs.are_any_active():
            return chore
        self._drained = True
        if self.stopping and self._temporary:
            self._temporary = False
            self._departure.delete_consumer()
            return self._departure.next_chore()
        self._finished = self.stopping
        return None

    def _accept(self, key: str, entry: v1.Entry) -> None:
        slot = (key, entry.id)
        if slot in self.commits.in_flight and not entry.deleted:
            self.commits.in_flight[slot] = decode_entry(key, entry)
        if self.jobs.is_under_way(slot):
            return  # After a reconnect, the server resends all that we hold.
        if entry.deleted:
            self.jobs.queued.pop(slot, None)
            self._outcomes.owe(Outcome(key), entry.id)
        else:
            self.jobs.add(decode_entry(key, entry))

    def _next_extension(self) -> Chore | None:
        now = time.monotonic()
        while (key := self._extensions.take_due(now)) is not None:
            if chore := self._extend(key):
                return chore
        return None

    def _extend(self, key: str) -> Chore | None:
        queued = {job.entry.id: job for job in self.jobs.queued.values() if job.entry.key == key}
        active = [*self.jobs.running, *self.commits.in_flight]
        ids = [*queued, *(entry_id for stream, entry_id in active if stream == key)]
        if not ids:
            return None
        sent = time.monotonic()

        def on_reply(reply: v1.ExtendResponse) -> None:
            for entry_id in reply.lost_ids:
                # Another consumer has it now, unless it has come to us again since.
                if entry_id in queued and self.jobs.queued.get((key, entry_id)) is queued[entry_id]:
                    del self.jobs.queued[key, entry_id]
            every = self._extend_every[key]
            # However slow the call was, leave time for acknowledgements before the next.
            self._extensions.due_by(key, max(sent + every, time.monotonic() + every / 4))

        request = v1.ExtendRequest(
            key=key, group=self._group.name, ids=ids, consumer=self._consumer
        )
        return Chore("Extend", request, on_reply)
