"""Runs a handler on a group's entries, in tasks."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from fourfold import v1
from fourfold._core.consumer import CHORE_PAUSE, ConsumerBase
from fourfold._core.entries import Entry
from fourfold._core.errors import FourfoldError
from fourfold._core.ledger import Chore
from fourfold.aio.channel import task_is_cancelled
from fourfold.aio.client import Client
from fourfold.aio.subscription import Subscription


class Consumer(ConsumerBase[Client, Awaitable[object]]):
    """Acknowledges an entry when its handler returns, and nacks it when the handler raises."""

    def _prepare(self) -> None:
        self._stopped = asyncio.Event()
        self._chores = asyncio.Event()
        self._workers: set[asyncio.Task[None]] = set()
        self._subscription: Subscription[v1.ReadGroupResponse] = Subscription(
            self._client._endpoints, "ReadGroup", lambda: self._read, self._silence
        )

    async def run(self) -> None:
        """Consumes until `stop`, cancellation or an error that no retry mends. Then drains.

        A cancellation during the drain cancels the handlers too, and leaves their entries pending.
        """
        self._begin()
        await self._create_groups()
        reporter = self._spawn(self._do_chores)
        receiver = self._spawn(self._receive)
        try:
            await self._stopped.wait()
        finally:
            self.stop()
            self._subscription.close()
            await asyncio.gather(self._give_back_after(receiver), reporter, *self._workers)
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Makes `run` drain and return. A handler or `loop.add_signal_handler` may call it."""
        self._ledger.stopping = True
        self._stopped.set()

    async def _create_groups(self) -> None:
        for request in self._creations:
            try:
                await self._client.stream.CreateGroup(request)
            except FourfoldError as error:
                if error.reason != "BUSYGROUP":
                    raise

    def _spawn(self, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await loop()
            except Exception as error:
                self._fail(error)

        return asyncio.create_task(guarded())

    async def _give_back_after(self, receiver: asyncio.Task[None]) -> None:
        await receiver
        self._ledger.stop_reading(cleanly=self._subscription.established)
        self._chores.set()

    async def _receive(self) -> None:
        while (frame := await self._subscription.next_frame()) is not None:
            self._ledger.receive(frame)
            self._chores.set()
            arrived = sum(len(batch.entries) for batch in frame.batches)
            self._workers = {worker for worker in self._workers if not worker.done()}
            for _ in range(min(arrived, self._concurrency - len(self._workers))):
                self._workers.add(self._spawn(self._handle_entries))

    async def _handle_entries(self) -> None:
        while self._ledger.can_start():
            entry = self._ledger.start()
            self._ledger.finish(entry, await self._handle(entry))
            self._chores.set()
            await asyncio.sleep(0)  # A handler that never waits must not hold up the chores.

    async def _handle(self, entry: Entry) -> BaseException | None:
        try:
            await self._handler(entry)
        except asyncio.CancelledError as error:
            if task_is_cancelled():
                raise
            return error  # Only something that the handler awaited was cancelled.
        except Exception as error:
            return error
        return None

    async def _do_chores(self) -> None:
        while not self._ledger.drained():
            if chore := self._ledger.next_chore():
                chore.on_reply(await self._call(chore))
                continue
            self._chores.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._ledger.patience()):
                    await self._chores.wait()

    async def _call(self, chore: Chore) -> object:
        while True:
            try:
                return await getattr(self._client.stream, chore.method)(chore.request)
            except FourfoldError as error:
                if not self._persists_after(error):
                    raise
                await asyncio.sleep(CHORE_PAUSE)
