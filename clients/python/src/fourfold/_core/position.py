"""Where a reader stands, and the rest of the frame that it is in."""

from collections import deque
from collections.abc import Mapping

from fourfold import v1
from fourfold._core.entries import Entry, Gap, decode_entry


class Position:
    def __init__(self, streams: Mapping[str, str]) -> None:
        self.cursors = dict(streams)
        """Just after what the user has been given."""
        self.items: deque[Entry | Gap] = deque()
        self._after_frame = dict(streams)
        self._moved: dict[str, str] = {}
        """The part of `_after_frame` that `cursors` may lack."""

    def request(self) -> v1.ReadRequest:
        streams = [v1.Cursor(key=key, after=after) for key, after in self._after_frame.items()]
        return v1.ReadRequest(streams=streams, only_moved_cursors=True)

    def receive(self, frame: v1.ReadResponse) -> None:
        for batch in frame.batches:
            if batch.trimmed_through:
                self.items.append(Gap(batch.key, batch.trimmed_through))
            self.items.extend(decode_entry(batch.key, entry) for entry in batch.entries)
        for cursor in frame.cursors:
            self._after_frame[cursor.key] = self._moved[cursor.key] = cursor.after
        if not self.items:
            self.cursors.update(self._moved)
            self._moved.clear()

    def take(self) -> Entry | Gap:
        item = self.items.popleft()
        self.cursors[item.key] = item.id if isinstance(item, Entry) else item.trimmed_through
        return item
