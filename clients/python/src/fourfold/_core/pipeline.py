"""The commands of one `BatchService/Pipeline` stream, for the blocking and asyncio clients."""

import asyncio
import copy
import itertools
import time
from collections import OrderedDict
from concurrent.futures import Future
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError

from fourfold import v1
from fourfold._core.commands import unreadable_error
from fourfold._core.errors import FourfoldError

PIPELINE_PATH = "/fourfold.v1.BatchService/Pipeline"

# As many as the server runs at once.
_IN_FLIGHT_MAX = 1024
# A frame ends with the command that crosses this.
_FRAME_BYTES = 256 << 10
# A year is as good as no limit, and much more would overflow a timer.
_TIMEOUT_MAX = 365 * 24 * 3600.0

Answer = Future[Any] | asyncio.Future[Any]


class _Command(NamedTuple):
    field: str
    payload: bytes
    deadline: float | None
    answer: Answer


class Commands:
    """Each command gets its `Reply`, or the error that ended the stream. It is not thread-safe.

    An unsent command has a caller that waits for it. A sent one keeps its place among those in
    flight until its reply comes, even if its caller has gone.
    """

    def __init__(self) -> None:
        self.end: FourfoldError | None = None
        self._tags = itertools.count(1)
        self._unsent: OrderedDict[int, _Command] = OrderedDict()
        self._sent: dict[int, Answer] = {}

    def add(self, field: str, payload: bytes, timeout: float | None, answer: Answer) -> int:
        if self.end:
            raise copy.copy(self.end)
        tag = next(self._tags)
        deadline = None if timeout is None else time.monotonic() + timeout
        self._unsent[tag] = _Command(field, payload, deadline, answer)
        return tag

    def withdraw(self, tag: int) -> None:
        self._unsent.pop(tag, None)

    def can_send(self) -> bool:
        return bool(self._unsent) and len(self._sent) < _IN_FLIGHT_MAX

    def take_frame(self) -> bytes:
        frame = v1.PipelineRequest()
        add = frame.commands.add
        size = 0
        while size < _FRAME_BYTES and self.can_send():
            tag, (field, payload, deadline, answer) = self._unsent.popitem(last=False)
            if answer.done():
                continue  # It was cancelled or timed out, and its caller has yet to wake.
            tagged = add(tag=tag)
            getattr(tagged.command, field).MergeFromString(payload)
            if deadline is not None:
                tagged.timeout.FromNanoseconds(max(0, int((deadline - time.monotonic()) * 1e9)))
            self._sent[tag] = answer
            size += len(payload)
        return frame.SerializeToString()

    def receive(self, frame: bytes) -> None:
        # gRPC would report a frame that it cannot decode as a broken connection.
        try:
            results = v1.PipelineResponse.FromString(frame).results
        except DecodeError:
            raise unreadable_error() from None
        for result in results:
            answer = self._sent.pop(result.tag, None)
            if answer and not answer.done():
                answer.set_result(result.reply)

    def fail(self, error: FourfoldError) -> None:
        self.end = self.end or error
        for answer in [*self._sent.values(), *(it.answer for it in self._unsent.values())]:
            if not answer.done():
                # Each raise adds to an error's traceback, so callers cannot share one.
                answer.set_exception(copy.copy(self.end))
        self._sent.clear()
        self._unsent.clear()


def checked_timeout(timeout: float | None) -> float | None:
    if timeout is None or timeout > _TIMEOUT_MAX:
        return None
    if not timeout > 0:
        raise deadline_error()
    return timeout


def deadline_error() -> FourfoldError:
    return FourfoldError(grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded")
