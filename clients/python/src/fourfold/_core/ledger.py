"""What a consumer holds, and which calls it owes the server."""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from fourfold import v1
from fourfold._core.entries import Entry, decode_entry
from fourfold._core.errors import FatalError
from fourfold._core.requests import new_request_id

_REASON_BYTES = 1024
_log = logging.getLogger("fourfold")

_Slot = tuple[str, str]
"""A stream's key and an entry's ID."""


@dataclass(frozen=True)
class NewGroup:
    """How to create a consumer's group, and its streams, if they are missing."""

    start: str = "0"
    """The group gets entries above this ID: "0" for all, "$" for those added from now on."""
    policy: v1.GroupPolicy | None = None


@dataclass(frozen=True)
class Chore:
    """A call of StreamService, and what to do with its reply."""

    method: str
    request: Message
    on_reply: Callable[[Any], object] = lambda _: None


@dataclass(frozen=True)
class _Outcome:
    """Entries with equal outcomes share a call. No `mode` means an acknowledgement."""

    key: str
    mode: v1.NackMode.ValueType | None = None
    reason: str = ""


class Ledger:
    """An entry is queued, then running, then owed an outcome.

    The server's in-flight limits bound all three, since it counts an entry until it has the outcome.
    """

    def __init__(self, keys: Sequence[str], group: str, consumer: str) -> None:
        self.stopping = False
        self._group = group
        self._consumer = consumer
        self._queued: OrderedDict[_Slot, Entry] = OrderedDict()
        self._running: set[_Slot] = set()
        self._settling: set[_Slot] = set()
        self._owed: dict[_Outcome, list[str]] = {}
        self._extend_every: dict[str, float] = {}
        self._extend_at: dict[str, float] = {}
        self._reading = True
        self._unswept = dict.fromkeys(keys, "")

    def receive(self, frame: v1.ReadGroupResponse) -> None:
        for batch in frame.batches:
            for entry in batch.entries:
                slot = (batch.key, entry.id)
                if slot in self._running or slot in self._settling:
                    continue  # After a reconnect, the server resends all that we hold.
                if entry.deleted:
                    self._queued.pop(slot, None)
                    self._owe(_Outcome(batch.key), entry.id)
                else:
                    self._queued[slot] = decode_entry(batch.key, entry)
            if every := batch.ack_deadline.ToNanoseconds() / 3e9:
                self._extend_every[batch.key] = every
                self._extend_by(batch.key, time.monotonic() + every)

    def can_start(self) -> bool:
        return bool(self._queued) and not self.stopping

    def start(self) -> Entry:
        slot, entry = self._queued.popitem(last=False)
        self._running.add(slot)
        return entry

    def finish(self, entry: Entry, error: BaseException | None) -> None:
        self._running.remove((entry.key, entry.id))
        if error is None:
            self._owe(_Outcome(entry.key), entry.id)
            return
        _log.warning("the handler failed on %s of %r", entry.id, entry.key, exc_info=error)
        mode = v1.NACK_MODE_FATAL if isinstance(error, FatalError) else v1.NACK_MODE_FAIL
        self._owe(_Outcome(entry.key, mode, _reason(error)), entry.id)

    def stop_reading(self, *, cleanly: bool) -> None:
        """Gives back what is queued. No frame may follow."""
        self._reading = False
        for key, entry_id in self._queued:
            self._owe(_Outcome(key, v1.NACK_MODE_SILENT), entry_id)
        self._queued.clear()
        if not cleanly:
            self._unswept.clear()

    def drained(self) -> bool:
        return not (self._reading or self._running or self._owed or self._unswept)

    def patience(self) -> float | None:
        """Gives the seconds until a chore falls due by itself."""
        return min(self._extend_at.values()) - time.monotonic() if self._extend_at else None

    def next_chore(self) -> Chore | None:
        """One chore is out at a time, so what finishes meanwhile is the next batch."""
        now = time.monotonic()
        for key in [key for key, due in self._extend_at.items() if due <= now]:
            del self._extend_at[key]
            if chore := self._extend(key):
                return chore
        if self._owed:
            outcome = next(iter(self._owed))
            return self._report(outcome, self._owed.pop(outcome))
        if self._unswept and not self._reading and not self._running:
            return self._sweep(*self._unswept.popitem())
        return None

    def _owe(self, outcome: _Outcome, entry_id: str) -> None:
        self._settling.add((outcome.key, entry_id))
        self._owed.setdefault(outcome, []).append(entry_id)

    def _report(self, outcome: _Outcome, ids: list[str]) -> Chore:
        slots = {(outcome.key, entry_id) for entry_id in ids}
        if outcome.mode is None:
            ack = v1.AckRequest(key=outcome.key, group=self._group, ids=ids)
            return Chore("Ack", ack, lambda _: self._settling.difference_update(slots))
        # The next delivery can overtake the nack's reply, and must not be taken for a resend.
        self._settling -= slots
        nack = v1.NackRequest(
            key=outcome.key,
            group=self._group,
            ids=ids,
            mode=outcome.mode,
            reason=outcome.reason,
            consumer=self._consumer,
            # Without a delay, a group that has no policy would keep them until a claim.
            delay=Duration() if outcome.mode == v1.NACK_MODE_SILENT else None,
            # A chore can outlast the retry budget, and is still one request.
            request_id=new_request_id(),
        )
        return Chore("Nack", nack)

    def _extend_by(self, key: str, due: float) -> None:
        self._extend_at[key] = min(due, self._extend_at.get(key, due))

    def _extend(self, key: str) -> Chore | None:
        queued = {entry.id: entry for entry in self._queued.values() if entry.key == key}
        ids = [*queued, *(entry_id for stream, entry_id in self._running if stream == key)]
        if not ids:
            return None
        sent = time.monotonic()

        def on_reply(reply: v1.ExtendResponse) -> None:
            for entry_id in reply.lost_ids:
                # Another consumer has it now, unless it has come to us again since.
                if entry_id in queued and self._queued.get((key, entry_id)) is queued[entry_id]:
                    del self._queued[key, entry_id]
            every = self._extend_every[key]
            # However slow the call was, leave time for acknowledgements before the next.
            self._extend_by(key, max(sent + every, time.monotonic() + every / 4))

        request = v1.ExtendRequest(key=key, group=self._group, ids=ids, consumer=self._consumer)
        return Chore("Extend", request, on_reply)

    def _sweep(self, key: str, start: str) -> Chore:
        """Finds the entries that were on their way to us when we stopped reading."""

        def on_reply(reply: v1.ListPendingResponse) -> None:
            for entry in reply.entries:
                self._owe(_Outcome(key, v1.NACK_MODE_SILENT), entry.id)
            if reply.next_id:
                self._unswept[key] = reply.next_id

        request = v1.ListPendingRequest(
            key=key, group=self._group, consumer=self._consumer, start=start
        )
        return Chore("ListPending", request, on_reply)


def _reason(error: BaseException) -> str:
    text = str(error)
    if not isinstance(error, FatalError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")
