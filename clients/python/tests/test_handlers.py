"""Which handlers a consumer takes, and what becomes of one that runs for too long."""

import asyncio
import functools
import queue
import threading

import pytest
from blocking import on_the_loop
from helpers import PATIENCE, create_group, fetch_as, fill, pending, running, seconds

import fourfold
from fourfold import NewGroup, aio, v1

AT_ONCE = v1.GroupPolicy(backoff=v1.Backoff(initial=seconds(0)))


async def coroutine(entry, extra=None):
    return entry


class AsyncCallable:
    async def __call__(self, entry):
        return entry


@functools.wraps(coroutine)
def decorated(entry):
    return coroutine(entry)


@functools.wraps(coroutine)
def disguised(entry):
    return entry


ASYNC_HANDLERS = [coroutine, functools.partial(coroutine, extra=1), AsyncCallable()]


@pytest.fixture
def plain_client(server):
    with fourfold.Client(server.address) as client:
        yield client


@pytest.mark.parametrize("handler", ASYNC_HANDLERS)
def test_the_blocking_consumer_refuses_an_async_handler(plain_client, key, handler):
    with pytest.raises(TypeError, match="aio"):
        fourfold.Consumer(plain_client, key, "g", handler)


@on_the_loop
async def test_the_asyncio_consumer_takes_only_async_handlers(server, key):
    async with aio.Client(server.address) as client:
        for handler in [*ASYNC_HANDLERS, decorated]:
            aio.Consumer(client, key, "g", handler)
        for handler in [print, lambda _: None, functools.partial(print), AsyncCallable, None]:
            with pytest.raises(TypeError, match="async def"):
                aio.Consumer(client, key, "g", handler)


def test_a_coroutine_from_a_plain_handler_stops_the_consumer(plain_client, key):
    fill(plain_client, key, [0])
    with pytest.raises(TypeError, match="aio"):
        fourfold.Consumer(plain_client, key, "g", decorated, create=NewGroup()).run()
    assert [entry.deliveries for entry in fetch_as(plain_client, key, "heir", PATIENCE)] == [1]


@on_the_loop
async def test_a_result_that_cannot_be_awaited_stops_the_consumer(server, plain_client, key):
    fill(plain_client, key, [0])
    async with aio.Client(server.address) as client:
        with pytest.raises(TypeError, match="async def"):
            await aio.Consumer(client, key, "g", disguised, create=NewGroup()).run()
    assert [entry.deliveries for entry in fetch_as(plain_client, key, "heir", PATIENCE)] == [1]


@on_the_loop
async def test_an_overdue_task_is_cancelled_and_frees_its_slot(server, plain_client, key, caplog):
    events = []

    async def handle(entry):
        events.append(entry.deliveries)
        if entry.deliveries == 2:
            consumer.stop()
            return
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            events.append("cancelled")
            raise

    fill(plain_client, key, [0])
    create_group(plain_client, key, AT_ONCE)
    async with aio.Client(server.address) as client:
        consumer = aio.Consumer(client, key, "g", handle, max_handling_time=0.2)
        await consumer.run()
    assert events == [1, "cancelled", 2]
    assert pending(plain_client, key) == []
    assert "stuck" not in caplog.text


def test_a_stuck_consumer_reads_again_and_ignores_the_late_result(plain_client, key):
    started = queue.SimpleQueue()
    release = threading.Event()

    def handle(entry):
        started.put(entry.id)
        release.wait(PATIENCE)

    [first] = fill(plain_client, key, [0])
    create_group(plain_client, key, AT_ONCE)
    with running(fourfold.Consumer(plain_client, key, "g", handle, max_handling_time=0.5)):
        assert started.get(timeout=PATIENCE) == first
        assert [entry.id for entry in fetch_as(plain_client, key, "heir", PATIENCE)] == [first]
        [second] = fill(plain_client, key, [1])
        release.set()
        assert started.get(timeout=PATIENCE) == second
    [left] = pending(plain_client, key)
    assert (left.id, left.consumer) == (first, "heir")


@on_the_loop
async def test_a_task_that_ignored_its_cancellation_resumes_reading(server, plain_client, key):
    release = asyncio.Event()
    started = asyncio.Queue()

    async def handle(entry):
        started.put_nowait(entry.id)
        try:
            await release.wait()
        except asyncio.CancelledError:
            await release.wait()

    [first] = fill(plain_client, key, [0])
    create_group(plain_client, key, AT_ONCE)
    async with aio.Client(server.address) as client:
        consumer = aio.Consumer(client, key, "g", handle, max_handling_time=0.5)
        run = asyncio.create_task(consumer.run())
        assert await started.get() == first
        taken = await asyncio.to_thread(fetch_as, plain_client, key, "heir", PATIENCE)
        assert [entry.id for entry in taken] == [first]
        [second] = fill(plain_client, key, [1])
        release.set()
        assert await started.get() == second
        consumer.stop()
        await run
    [left] = pending(plain_client, key)
    assert (left.id, left.consumer) == (first, "heir")
