"""Runs a handler on a group's entries, in threads."""

import inspect
import queue
import threading
import time
from collections.abc import Callable

from fourfold import v1
from fourfold._core.consumer import CHORE_PAUSE, ConsumerBase
from fourfold._core.entries import Entry
from fourfold._core.errors import FourfoldError
from fourfold._core.ledger import Chore
from fourfold.sync.client import Client
from fourfold.sync.subscription import Subscription


class Consumer(ConsumerBase[Client, object]):
    """Acknowledges an entry when its handler returns, and nacks it when the handler raises."""

    def _prepare(self) -> None:
        if inspect.iscoroutinefunction(self._handler):
            raise TypeError("an async handler needs fourfold.aio.Consumer")
        lock = threading.RLock()
        self._work = threading.Condition(lock)
        self._chores = threading.Condition(lock)
        # Unlike an Event, this is safe to use from a signal handler.
        self._stops: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._subscription: Subscription[v1.ReadGroupResponse] = Subscription(
            self._client._endpoints, "ReadGroup", lambda: self._read, self._silence
        )

    def run(self) -> None:
        """Consumes until `stop`, KeyboardInterrupt or an error that no retry mends. Then drains."""
        self._begin()
        self._create_groups()
        workers = [self._spawn(self._handle_entries) for _ in range(self._concurrency)]
        reporter = self._spawn(self._do_chores)
        receiver = self._spawn(self._receive)
        try:
            self._stops.get()
        finally:
            self.stop()
            self._subscription.close()
            receiver.join()
            with self._work:
                self._ledger.stop_reading(cleanly=self._subscription.established)
                self._work.notify_all()
                self._chores.notify()
            for thread in (*workers, reporter):
                thread.join()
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

        # A daemon, so that a second KeyboardInterrupt ends a drain that is stuck.
        thread = threading.Thread(target=guarded, name="fourfold-consumer", daemon=True)
        thread.start()
        return thread

    def _receive(self) -> None:
        while (frame := self._subscription.next_frame()) is not None:
            with self._work:
                self._ledger.receive(frame)
                self._work.notify(sum(len(batch.entries) for batch in frame.batches))
                self._chores.notify()

    def _handle_entries(self) -> None:
        while True:
            with self._work:
                while not self._ledger.can_start():
                    if self._ledger.stopping:
                        return
                    self._work.wait()
                entry = self._ledger.start()
            error = self._handle(entry)
            with self._chores:
                self._ledger.finish(entry, error)
                self._chores.notify()

    def _handle(self, entry: Entry) -> BaseException | None:
        try:
            if inspect.iscoroutine(result := self._handler(entry)):
                result.close()
                raise TypeError("an async handler needs fourfold.aio.Consumer")
        except BaseException as error:
            if not isinstance(error, Exception):
                self._fail(error)  # Such as SystemExit, which `run` raises once it has drained.
            return error
        return None

    def _do_chores(self) -> None:
        while True:
            with self._chores:
                while not (chore := self._ledger.next_chore()):
                    if self._ledger.drained():
                        return
                    self._chores.wait(self._ledger.patience())
            reply = self._call(chore)
            with self._chores:
                chore.on_reply(reply)

    def _call(self, chore: Chore) -> object:
        while True:
            try:
                return getattr(self._client.stream, chore.method)(chore.request)
            except FourfoldError as error:
                if not self._persists_after(error):
                    raise
                time.sleep(CHORE_PAUSE)
