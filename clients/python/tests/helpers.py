"""Short forms of the calls that set scenarios up and check them."""

import contextlib
import queue
import threading
from concurrent.futures import Future
from datetime import timedelta

from fourfold import v1

PATIENCE = 50


class Gate:
    """A handler that reports each entry, and then waits for `release`."""

    def __init__(self):
        self.entered = queue.SimpleQueue()
        self.release = threading.Event()

    def __call__(self, entry):
        self.entered.put(entry.id)
        self.release.wait(PATIENCE)

    def next(self):
        return self.entered.get(timeout=PATIENCE)


def seconds(count):
    return timedelta(seconds=count)


def fill(client, key, numbers):
    entries = [v1.NewEntry(fields=[v1.Field(name="n", text=str(n))]) for n in numbers]
    return list(client.stream.Add(v1.StreamServiceAddRequest(key=key, entries=entries)).ids)


def stored(client, key):
    reply = client.stream.Range(v1.RangeRequest(key=key))
    assert not reply.next_id
    return list(reply.entries)


def pending(client, key):
    return list(client.stream.ListPending(v1.ListPendingRequest(key=key, group="g")).entries)


def create_group(client, key, policy=None):
    request = v1.CreateGroupRequest(
        key=key, group="g", start="0", policy=policy, create_stream=True
    )
    client.stream.CreateGroup(request)


def fetch_as(client, key, consumer, block=None):
    request = v1.FetchGroupRequest(
        streams=[v1.Cursor(key=key)], group="g", consumer=consumer, block=block and seconds(block)
    )
    return [entry for batch in client.stream.FetchGroup(request).batches for entry in batch.entries]


def until(look):
    """Looks again and again. The test's timeout ends it."""
    while not look():
        pass


def in_thread(function, *args):
    """Unlike an executor's, this thread cannot hang the run after a failure."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextlib.contextmanager
def running(consumer):
    finished = in_thread(consumer.run)
    try:
        yield finished
    finally:
        consumer.stop()
    finished.result(PATIENCE)
