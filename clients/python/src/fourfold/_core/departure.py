"""The calls with which a consumer that no longer reads leaves nothing behind."""

from collections import deque

from fourfold import v1
from fourfold._core.group import Group
from fourfold._core.jobs import Jobs
from fourfold._core.outcomes import Chore, Outcomes


class Departure:
    """Each call needs every earlier outcome reported."""

    def __init__(self, group: Group, consumer: str, outcomes: Outcomes, jobs: Jobs) -> None:
        self._group = group
        self._consumer = consumer
        self._outcomes = outcomes
        self._jobs = jobs
        self._chores: deque[Chore] = deque()

    def next_chore(self) -> Chore | None:
        return self._chores.popleft() if self._chores else None

    def sweep(self) -> None:
        """Gives back the entries that were on their way to us when we stopped reading."""
        for key in self._group.keys:
            self._sweep(key, "")

    def delete_consumer(self) -> None:
        for key in self._group.keys:
            # An entry may have come since the sweep, which a group with no policy would drop.
            request = v1.DeleteConsumerRequest(
                key=key, group=self._group.name, consumer=self._consumer, only_if_empty=True
            )
            self._chores.append(Chore("DeleteConsumer", request, optional=True))

    def _sweep(self, key: str, start: str) -> None:
        def on_reply(reply: v1.ListPendingResponse) -> None:
            for entry in reply.entries:
                if not self._jobs.is_under_way((key, entry.id)):
                    self._outcomes.give_back(key, entry.id)
            if reply.next_id:
                self._sweep(key, reply.next_id)

        request = v1.ListPendingRequest(
            key=key, group=self._group.name, consumer=self._consumer, start=start
        )
        self._chores.append(Chore("ListPending", request, on_reply))
