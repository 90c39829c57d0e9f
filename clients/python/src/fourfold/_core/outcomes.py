"""The acknowledgements and nacks that a consumer owes the server."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from fourfold import v1
from fourfold._core.durations import to_duration
from fourfold._core.errors import FatalError
from fourfold._core.randomness import randomness
from fourfold._core.requests import new_request_id

_REASON_BYTES = 1024

Slot = tuple[str, str]
"""A stream's key and an entry's ID."""


@dataclass(frozen=True)
class Chore:
    """A call of StreamService, and what to do with its reply."""

    method: str
    request: Message
    on_reply: Callable[[Any], object] = lambda _: None
    optional: bool = False
    """It is tried only briefly, and a failure is only logged."""


@dataclass(frozen=True)
class Outcome:
    """Entries with equal outcomes share a call. No `mode` means an acknowledgement."""

    key: str
    mode: v1.NackMode.ValueType | None = None
    reason: str = ""
    delay: float | None = None
    jitter: float = 0.0
    """The share by which the delay varies, either way."""


class Outcomes:
    def __init__(self, group: str, consumer: str) -> None:
        self.settling: set[Slot] = set()
        self._group = group
        self._consumer = consumer
        self._owed: dict[Outcome, list[str]] = {}

    def owe(self, outcome: Outcome, entry_id: str) -> None:
        self.settling.add((outcome.key, entry_id))
        self._owed.setdefault(outcome, []).append(entry_id)

    def give_back(self, key: str, entry_id: str) -> None:
        # Without a delay of zero, a group that has no policy would keep it until a claim.
        self.owe(Outcome(key, v1.NACK_MODE_SILENT, delay=0), entry_id)

    def next_chore(self) -> Chore | None:
        if not self._owed:
            return None
        outcome = next(iter(self._owed))
        ids = self._owed.pop(outcome)
        slots = {(outcome.key, entry_id) for entry_id in ids}
        if outcome.mode is None:
            ack = v1.AckRequest(key=outcome.key, group=self._group, ids=ids)
            return Chore("Ack", ack, lambda _: self.settling.difference_update(slots))
        # The next delivery can overtake the nack's reply, and must not be taken for a resend.
        self.settling -= slots
        nack = v1.NackRequest(
            key=outcome.key,
            group=self._group,
            ids=ids,
            mode=outcome.mode,
            reason=outcome.reason,
            consumer=self._consumer,
            # A chore can outlast the retry budget, and is still one request.
            request_id=new_request_id(),
        )
        if outcome.delay is not None:
            factor = randomness.uniform(1 - outcome.jitter, 1 + outcome.jitter)
            nack.delay.CopyFrom(to_duration("delay", outcome.delay * factor))
        return Chore("Nack", nack)


def reason_for(error: BaseException) -> str:
    text = str(error)
    if not isinstance(error, FatalError):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return cut_reason(text)


def cut_reason(text: str) -> str:
    return text.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore")
