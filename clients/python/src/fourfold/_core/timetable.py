"""When each stream is next due, at a cost that hardly grows with the number of streams."""

import heapq
import math


class Timetable:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []
        """It also has the times that were brought forward, until they reach the top."""

    def due_by(self, key: str, due: float) -> None:
        """An earlier time stands."""
        if due < self._due.get(key, math.inf):
            self._due[key] = due
            heapq.heappush(self._heap, (due, key))

    def earliest(self) -> float | None:
        while self._heap:
            due, key = self._heap[0]
            if self._due.get(key) == due:
                return due
            heapq.heappop(self._heap)
        return None

    def take_due(self, now: float) -> str | None:
        due = self.earliest()
        if due is None or due > now:
            return None
        _, key = heapq.heappop(self._heap)
        del self._due[key]
        return key
