"""Appends entries in batches."""

import asyncio
from datetime import timedelta
from typing import Self

from fourfold._core.backlog import BUFFER_BYTES, PRODUCER_NAME, Backlog, Pending, add_request
from fourfold._core.entries import Fields
from fourfold.aio.client import Client


class Producer:
    """Keeps one append in flight for each key. What arrives meanwhile is the next batch.

    Tasks may share it. They wait while it holds `buffer_bytes` of unconfirmed entries.
    Producers with the same `name` share their deduplication IDs.
    """

    def __init__(
        self, client: Client, *, buffer_bytes: int = BUFFER_BYTES, name: str = PRODUCER_NAME
    ) -> None:
        self._name = name
        self._client = client
        self._backlog: Backlog[asyncio.Future[str]] = Backlog(buffer_bytes)
        self._changed = asyncio.Event()
        # The lock is fair, so entries keep their order while they wait for room.
        self._turnstile = asyncio.Lock()
        self._senders: set[asyncio.Task[None]] = set()

    async def send(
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
        future = await self.submit(key, fields, delay=delay, deduplication_id=deduplication_id)
        return await future

    async def submit(
        self,
        key: str,
        fields: Fields,
        *,
        delay: float | timedelta | None = None,
        deduplication_id: str | None = None,
    ) -> asyncio.Future[str]:
        """Queues an entry, and waits only for room in the buffer.

        The future has the result of `send`. Cancelling it does not take the entry back.
        """
        pending = Pending(key, fields, delay, deduplication_id, asyncio.Future[str]())
        async with self._turnstile:
            while self._backlog.blocks(pending):
                await self._changed.wait()
            if self._backlog.add(pending):
                sender = asyncio.create_task(self._send_batches())
                self._senders.add(sender)
                sender.add_done_callback(self._senders.discard)
        return pending.future

    async def flush(self) -> None:
        """Waits until every entry queued so far is stored or has failed."""
        for pending in self._backlog.newest():
            while not pending.settled:
                await self._changed.wait()

    async def close(self) -> None:
        """Refuses further entries, and flushes."""
        self._backlog.closed = True
        self._wake_all()
        await self.flush()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _wake_all(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _send_batches(self) -> None:
        while batch := self._backlog.take():
            try:
                reply = await self._client.stream.Add(add_request(batch, self._name))
                stored = list(zip(batch, reply.handles or reply.ids, strict=True))
            except Exception as error:
                if self._backlog.split(batch, error):
                    continue
                for pending in batch:
                    if not pending.future.done():
                        pending.future.set_exception(error)
            else:
                for pending, entry_id in stored:
                    if not pending.future.done():
                        pending.future.set_result(entry_id)
            self._backlog.settle(batch)
            self._wake_all()
