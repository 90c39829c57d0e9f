"""What only the asyncio client has: task order and cancellation."""

import asyncio

import pytest
from blocking import on_the_loop

from fourfold import FourfoldError, NewGroup, aio, v1


@on_the_loop
async def test_gathered_sends_keep_their_order_through_a_full_buffer(server, key):
    async with aio.Client(server.address) as client:
        async with aio.Producer(client, buffer_bytes=50_000) as producer:
            ids = await asyncio.gather(*(producer.send(key, {"n": "x" * n}) for n in range(200)))
        reply = await client.stream.Range(v1.RangeRequest(key=key))
    assert [entry.id for entry in reply.entries] == ids


@on_the_loop
async def test_a_cancelled_send_spares_its_batch(server, key):
    async with aio.Client(server.address) as client, aio.Producer(client) as producer:
        (await producer.submit(key, {"n": "0"})).cancel()
        last = await producer.send(key, {"n": "1"})
        reply = await client.stream.Range(v1.RangeRequest(key=key))
    assert [entry.id for entry in reply.entries][1:] == [last]


@on_the_loop
async def test_a_reader_outlives_a_cancelled_wait(server, key):
    async with (
        aio.Client(server.address) as client,
        aio.Reader(client, {key: "$"}) as reader,
        aio.Producer(client) as producer,
    ):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(reader), 0.05)
        entry_id = await producer.send(key, {"n": "0"})
        assert (await anext(reader)).id == entry_id


@on_the_loop
async def test_cancelling_a_consumer_drains_it(server, key):
    entered, release = asyncio.Event(), asyncio.Event()

    async def handle(_):
        entered.set()
        await release.wait()

    async with aio.Client(server.address) as client, aio.Producer(client) as producer:
        await producer.send(key, {"n": "0"})
        run = asyncio.create_task(aio.Consumer(client, key, "g", handle, create=NewGroup()).run())
        await entered.wait()
        run.cancel()
        done, _ = await asyncio.wait([run], timeout=0.1)
        assert not done
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await run
        summary = await client.stream.PendingSummary(v1.PendingSummaryRequest(key=key, group="g"))
        assert summary.pending == 0


@on_the_loop
async def test_closing_the_client_fails_a_waiting_reader(server, key):
    async with aio.Client(server.address) as client, aio.Reader(client, {key: "$"}) as reader:
        waiting = asyncio.ensure_future(anext(reader))
        await client.admin.Status(v1.StatusRequest())
        await client.close()
        with pytest.raises(FourfoldError, match="closed"):
            await waiting
