"""Runs a handler on a group's entries, in threads."""

import inspect
import queue
import threading
import time
from collections.abc import Callable

from fourfold import v1
from fourfold._core.commits import POSTPONED_PAUSE, postpones
from fourfold._core.consumer import CHORE_PAUSE, OPTIONAL_CHORE_TIMEOUT, ConsumerBase
from fourfold._core.entries import Entry
from fourfold._core.errors import FourfoldError, is_transient
from fourfold._core.handlers import is_async
from fourfold._core.jobs import Job
from fourfold._core.outcomes import Chore
from fourfold._core.transaction import Attaching
from fourfold.sync.client import Client
from fourfold.sync.subscription import Subscription

_WRONG_HANDLER = "an async handler needs fourfold.aio.Consumer"


class Consumer(ConsumerBase[Client, object]):
    """Acknowledges an entry when its handler returns, and nacks it when the handler raises.

    A handler can attach commands to its acknowledgement, through `fourfold.current_transaction()`.
    """

    def _prepare(self) -> None:
        if not callable(self._handler):
            raise TypeError("the handler must be callable")
        if is_async(self._handler):
            raise TypeError(_WRONG_HANDLER)
        lock = threading.RLock()
        self._work = threading.Condition(lock)
        self._changed = threading.Condition(lock)
        self._over = threading.Event()
        # Unlike an Event, this is safe to use from a signal handler.
        self._stops: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._subscription: Subscription[v1.ReadGroupResponse] = Subscription(
            self._client._router,
            "ReadGroup",
            lambda: self._read_request(resumes=self._subscription.established),
            self._silence,
            self._group.lookups(),
        )

    def run(self) -> None:
        """Consumes until `stop`, KeyboardInterrupt or an error that no retry mends. Then drains."""
        self._begin()
        self._create_groups()
        for _ in range(self._concurrency):
            self._spawn(self._handle_entries)
        threads = [self._spawn(self._do_chores), self._spawn(self._receive)]
        self._spawn(self._keep_time)
        try:
            self._stops.get()
        finally:
            self.stop()
            self._drain(threads)
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        """Makes `run` drain and return. Any thread, handler or signal handler may call it."""
        if not self._ledger.stopping:
            self._ledger.stopping = True
            self._stops.put(None)

    def _create_groups(self) -> None:
        for request in self._creations:
            try:
                self._client.stream.CreateGroup(request)
            except FourfoldError as error:
                if error.reason != "BUSYGROUP":
                    raise

    def _spawn(self, loop: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                loop()
            except BaseException as error:
                self._fail(error)

        # A daemon, so that neither a hung handler nor an interrupted drain holds up the exit.
        thread = threading.Thread(target=guarded, name="fourfold-consumer", daemon=True)
        thread.start()
        return thread

    def _drain(self, threads: list[threading.Thread]) -> None:
        try:
            with self._changed:
                self._subscription.close()
                self._work.notify_all()
                self._changed.notify_all()
            for thread in threads:
                thread.join()
            with self._changed:
                # The chores end before the handlers if a call fails.
                self._changed.wait_for(lambda: not self._jobs.are_any_active())
        finally:
            self._over.set()

    def _receive(self) -> None:
        while True:
            self._receive_until_closed()
            with self._changed:
                self._changed.wait_for(lambda: self._ledger.stopping or self._ledger.can_resume())
                if self._ledger.stopping:
                    return
                self._ledger.resume()
                self._subscription.reopen()

    def _receive_until_closed(self) -> None:
        try:
            while (frame := self._subscription.next_frame()) is not None:
                with self._changed:
                    self._ledger.receive(frame)
                    self._work.notify(len(self._jobs.queued))
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._ledger.stop_reading(established=self._subscription.established)
                self._changed.notify_all()

    def _keep_time(self) -> None:
        """Apart from the chores, since an outage holds those up."""
        patience = 0.0
        while not self._over.wait(patience):
            with self._changed:
                self._jobs.expire()
                if self._ledger.stuck():
                    self._ledger.pause()
                    self._subscription.close()
                patience = self._jobs.patience()
                self._changed.notify_all()

    def _handle_entries(self) -> None:
        while True:
            with self._work:
                while not self._ledger.can_start():
                    if self._ledger.stopping:
                        return
                    self._work.wait()
                job = self._jobs.start()
            if request := self._handle(job):
                self._commit(job.entry, request)

    def _handle(self, job: Job) -> v1.TransactRequest | None:
        """Gives the handler's transaction, if there is one to send."""
        result = None
        failure = None
        try:
            with Attaching(job.transaction):
                result = self._handler(job.entry)
        except BaseException as error:
            failure = error
            if not isinstance(error, Exception):
                self._fail(error)  # Such as SystemExit, which `run` raises once it has drained.
        with self._changed:
            self._changed.notify_all()
            if inspect.iscoroutine(result):
                result.close()
                self._fail(TypeError(_WRONG_HANDLER))
                self._jobs.give_back(job)
                return None
            return self._jobs.finish(job, failure)

    def _commit(self, entry: Entry, request: v1.TransactRequest) -> None:
        refusal = None
        try:
            refusal = self._transact(request)
            with self._changed:
                check = self._ledger.commits.check_return(entry, refusal)
            if check:
                self._do(check)
        finally:
            with self._changed:
                self._ledger.end_commit(entry, refusal)
                self._changed.notify_all()

    def _transact(self, request: v1.TransactRequest) -> FourfoldError | None:
        """Gives the server's refusal, if any. Only a stop ends it during an outage."""
        while True:
            try:
                self._client.batch.Transact(request)
            except FourfoldError as error:
                if not is_transient(error):
                    if postpones(error):
                        time.sleep(POSTPONED_PAUSE)
                    return error
                if not self._repeats_commit(error):
                    return None
                time.sleep(CHORE_PAUSE)
            else:
                return None

    def _do_chores(self) -> None:
        while True:
            with self._changed:
                while not (chore := self._ledger.next_chore()):
                    if self._ledger.finished():
                        return
                    if self._ledger.can_resume():
                        self._changed.notify_all()
                    self._changed.wait(self._ledger.patience())
            self._do(chore)

    def _do(self, chore: Chore) -> None:
        method = getattr(self._client.stream, chore.method)
        timeout = OPTIONAL_CHORE_TIMEOUT if chore.optional else None
        while True:
            try:
                reply = method(chore.request, timeout=timeout)
            except FourfoldError as error:
                if not self._repeats(chore, error):
                    return
                time.sleep(CHORE_PAUSE)
            else:
                with self._changed:
                    chore.on_reply(reply)
                return
