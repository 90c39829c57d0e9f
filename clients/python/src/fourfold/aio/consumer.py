"""Runs a handler on a group's entries, in tasks."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable

from fourfold import v1
from fourfold._core.commits import POSTPONED_PAUSE, postpones
from fourfold._core.consumer import CHORE_PAUSE, OPTIONAL_CHORE_TIMEOUT, ConsumerBase
from fourfold._core.entries import Entry
from fourfold._core.errors import FourfoldError, is_transient
from fourfold._core.handlers import may_be_async
from fourfold._core.jobs import Job
from fourfold._core.outcomes import Chore
from fourfold._core.transaction import Attaching
from fourfold.aio.channel import task_is_cancelled
from fourfold.aio.client import Client
from fourfold.aio.subscription import Subscription

_WRONG_HANDLER = (
    "fourfold.aio.Consumer needs an async handler: use `async def`, a functools.partial of one,"
    " or fourfold.Consumer"
)
# The seconds that a cancelled handler has to clean up before it counts as stuck.
_CANCEL_GRACE = 0.5


class Consumer(ConsumerBase[Client, Awaitable[object]]):
    """Acknowledges an entry when its handler returns, and nacks it when the handler raises.

    A handler can attach commands to its acknowledgement, through `fourfold.current_transaction()`.
    """

    def _prepare(self) -> None:
        if not may_be_async(self._handler):
            raise TypeError(_WRONG_HANDLER)
        self._stopped = asyncio.Event()
        self._changed = asyncio.Event()
        self._workers: set[asyncio.Task[None]] = set()
        self._subscription: Subscription[v1.ReadGroupResponse] = Subscription(
            self._client._router,
            "ReadGroup",
            lambda: self._read_request(resumes=self._subscription.established),
            self._silence,
            self._group.lookups(),
        )

    async def run(self) -> None:
        """Consumes until `stop`, cancellation or an error that no retry mends. Then drains.

        A cancellation during the drain cancels the handlers too, and leaves their entries pending.
        """
        self._begin()
        await self._create_groups()
        tasks = [self._spawn(self._do_chores), self._spawn(self._receive)]
        timekeeper = self._spawn(self._keep_time)
        try:
            await self._stopped.wait()
        finally:
            self.stop()
            try:
                await self._drain(tasks)
            finally:
                timekeeper.cancel()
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

    def _wake_all(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _drain(self, tasks: list[asyncio.Task[None]]) -> None:
        self._subscription.close()
        self._wake_all()
        try:
            await asyncio.gather(*tasks)
            # The chores end before the handlers if a call fails.
            while self._jobs.are_any_active():
                await self._changed.wait()
        except asyncio.CancelledError:
            for worker in self._workers:
                worker.cancel()
            if self._workers:
                await asyncio.wait(self._workers, timeout=_CANCEL_GRACE)
            raise

    async def _receive(self) -> None:
        while True:
            await self._receive_until_closed()
            while not (self._ledger.stopping or self._ledger.can_resume()):
                await self._changed.wait()
            if self._ledger.stopping:
                return
            self._ledger.resume()
            self._subscription.reopen()

    async def _receive_until_closed(self) -> None:
        try:
            while (frame := await self._subscription.next_frame()) is not None:
                self._ledger.receive(frame)
                self._start_workers()
                self._wake_all()
        finally:
            self._ledger.stop_reading(established=self._subscription.established)
            self._wake_all()

    async def _keep_time(self) -> None:
        """Apart from the chores, since an outage holds those up."""
        while True:
            await asyncio.sleep(self._jobs.patience())
            self._jobs.expire()
            self._wake_all()
            if self._ledger.stuck():
                await asyncio.wait(
                    self._workers, timeout=_CANCEL_GRACE, return_when=asyncio.FIRST_COMPLETED
                )
            if self._ledger.stuck():
                self._ledger.pause()
                self._subscription.close()

    def _start_workers(self) -> None:
        free = self._concurrency - len(self._workers)
        for _ in range(min(len(self._jobs.queued), free)):
            self._workers.add(self._spawn(self._handle_entries))

    async def _handle_entries(self) -> None:
        worker = asyncio.current_task()
        assert worker is not None
        try:
            while self._ledger.can_start():
                job = self._jobs.start()
                job.cancel = worker.cancel
                if request := await self._handle(job):
                    await self._commit(job.entry, request)
                self._wake_all()
                if job.overdue:
                    break  # This task was cancelled, so a new one takes its slot.
                await asyncio.sleep(0)  # A handler that never waits must not hold up the chores.
        finally:
            self._workers.discard(worker)
        if self._ledger.can_start():
            self._start_workers()

    async def _handle(self, job: Job) -> v1.TransactRequest | None:
        """Gives the handler's transaction, if there is one to send."""
        failure: BaseException | None = None
        try:
            with Attaching(job.transaction):
                result = self._handler(job.entry)
                if not inspect.isawaitable(result):
                    self._fail(TypeError(_WRONG_HANDLER))
                    self._jobs.give_back(job)
                    return None
                await result
        except asyncio.CancelledError as error:
            if task_is_cancelled() and not job.overdue:
                raise
            failure = error  # It ran out of time, or something that it awaited was cancelled.
        except Exception as error:
            failure = error
        return self._jobs.finish(job, failure)

    async def _commit(self, entry: Entry, request: v1.TransactRequest) -> None:
        refusal = None
        try:
            refusal = await self._transact(request)
            if check := self._ledger.commits.check_return(entry, refusal):
                await self._do(check)
        finally:
            self._ledger.end_commit(entry, refusal)
            self._wake_all()  # Even after an error, since a drain may be waiting.

    async def _transact(self, request: v1.TransactRequest) -> FourfoldError | None:
        """Gives the server's refusal, if any. Only a stop ends it during an outage."""
        while True:
            try:
                await self._client.batch.Transact(request)
            except FourfoldError as error:
                if not is_transient(error):
                    if postpones(error):
                        await asyncio.sleep(POSTPONED_PAUSE)
                    return error
                if not self._repeats_commit(error):
                    return None
                await asyncio.sleep(CHORE_PAUSE)
            else:
                return None

    async def _do_chores(self) -> None:
        while True:
            if chore := self._ledger.next_chore():
                await self._do(chore)
                continue
            if self._ledger.finished():
                return
            if self._ledger.can_resume():
                self._wake_all()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._ledger.patience()):
                    await self._changed.wait()

    async def _do(self, chore: Chore) -> None:
        method = getattr(self._client.stream, chore.method)
        timeout = OPTIONAL_CHORE_TIMEOUT if chore.optional else None
        while True:
            try:
                reply = await method(chore.request, timeout=timeout)
            except FourfoldError as error:
                if not self._repeats(chore, error):
                    return
                await asyncio.sleep(CHORE_PAUSE)
            else:
                chore.on_reply(reply)
                return
