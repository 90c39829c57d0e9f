"""Appends entries in batches."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Self

from fourfold._core.backlog import (
    BUFFER_BYTES,
    MAX_CALLS,
    PRODUCER_NAME,
    Backlog,
    Pending,
    add_request,
)
from fourfold._core.entries import Fields
from fourfold.sync.client import Client


class Producer:
    """Keeps one append in flight for each key. What arrives meanwhile is the next batch.

    Threads may share it. They wait while it holds `buffer_bytes` of unconfirmed entries.
    Producers with the same `name` share their deduplication IDs.
    """

    def __init__(
        self, client: Client, *, buffer_bytes: int = BUFFER_BYTES, name: str = PRODUCER_NAME
    ) -> None:
        self._name = name
        self._client = client
        self._backlog: Backlog[Future[str]] = Backlog(buffer_bytes)
        self._changed = threading.Condition()
        # One sender at a time waits for room, so small entries cannot starve a large one.
        self._turnstile = threading.Lock()
        self._pool = ThreadPoolExecutor(MAX_CALLS, "fourfold-producer")

    def send(
        self,
        key: str,
        fields: Fields,
        *,
        delay: float | timedelta | None = None,
        deduplication_id: str | None = None,
    ) -> str:
        """Appends an entry, and gives its ID once it is stored.

        Args:
            delay: The seconds until the entry joins the stream. It has no ID before then, so
                the result is its handle, which CancelDelayed takes.
            deduplication_id: If this was sent lately, nothing is added, and the result is the
                first entry's ID. It cannot be combined with a delay.
        """
        future = self.submit(key, fields, delay=delay, deduplication_id=deduplication_id)
        return future.result()

    def submit(
        self,
        key: str,
        fields: Fields,
        *,
        delay: float | timedelta | None = None,
        deduplication_id: str | None = None,
    ) -> Future[str]:
        """Queues an entry, and waits only for room in the buffer.

        The future has the result of `send`. It cannot be cancelled, and its callbacks must not block.
        """
        pending = Pending(key, fields, delay, deduplication_id, Future[str]())
        pending.future.set_running_or_notify_cancel()
        with self._turnstile, self._changed:
            while self._backlog.blocks(pending):
                self._changed.wait()
            if self._backlog.add(pending):
                self._pool.submit(self._send_batches)
        return pending.future

    def flush(self) -> None:
        """Waits until every entry queued so far is stored or has failed."""
        with self._changed:
            for pending in self._backlog.newest():
                while not pending.settled:
                    self._changed.wait()

    def close(self) -> None:
        """Refuses further entries, and flushes."""
        with self._changed:
            self._backlog.closed = True
            self._changed.notify_all()
        self.flush()
        self._pool.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send_batches(self) -> None:
        while True:
            with self._changed:
                batch = self._backlog.take()
            if not batch:
                return
            try:
                reply = self._client.stream.Add(add_request(batch, self._name))
                stored = list(zip(batch, reply.handles or reply.ids, strict=True))
            except Exception as error:
                with self._changed:
                    if self._backlog.split(batch, error):
                        continue
                for pending in batch:
                    pending.future.set_exception(error)
            else:
                for pending, entry_id in stored:
                    pending.future.set_result(entry_id)
            with self._changed:
                self._backlog.settle(batch)
                self._changed.notify_all()
