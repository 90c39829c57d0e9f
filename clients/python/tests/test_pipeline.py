"""What `pipelining` changes, and what it must not."""

import asyncio
import gc
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import pytest
from blocking import on_the_loop
from helpers import PATIENCE, fill, in_thread, pending, running, seconds, stored, until
from servers import ScriptedPipeline

import fourfold
from fourfold import FourfoldError, NewGroup, aio, v1

LENGTH = v1.StreamServiceLengthRequest(key="k")


@pytest.fixture
def peer():
    scripted = ScriptedPipeline()
    yield scripted
    scripted.kill()


def streams(client):
    return client.admin.Status(v1.StatusRequest()).subscriptions


def failure(call, *args, **kwargs):
    with pytest.raises(FourfoldError) as caught:
        call(*args, **kwargs)
    return caught.value.code, caught.value.reason, caught.value.message


def test_small_calls_share_one_stream_that_ends_with_the_client(api, own_server, key):
    server = own_server()
    with api.Client(server.address) as plain:
        with api.Client(server.address, pipelining=True) as client:
            fill(client, key, ["x" * 17_000])
            client.stream.Fetch(v1.FetchRequest(streams=[v1.Cursor(key=key)], block=seconds(0.01)))
            client.batch.Execute(v1.ExecuteRequest(commands=[v1.Command(stream_length=LENGTH)]))
            client.stream.Length(LENGTH, metadata=[("trace", "1")])
            assert streams(client) == 0
            assert fill(client, key, [1]) == [stored(client, key)[1].id]
            assert client.key.Count(v1.KeyServiceCountRequest()) == plain.key.Count(
                v1.KeyServiceCountRequest()
            )
            assert streams(client) == 1
        until(lambda: streams(plain) == 0)


def test_errors_are_those_of_a_call(api, client, server, key):
    fill(client, key, [0])
    with api.Client(server.address, pipelining=True) as piped:
        for request, reason in [
            (v1.SetBitRequest(key=key), "WRONGTYPE"),
            (v1.SetBitRequest(key="bits", offset=2**40), "INVALID_ARGUMENT"),
        ]:
            error = failure(piped.bitmap.SetBit, request)
            assert error == failure(client.bitmap.SetBit, request)
            assert error[1] == reason


def test_the_stream_has_the_token(api, own_server, caplog):
    secured = own_server("--tokens", Path(os.environ["FOURFOLD_FIXTURES"], "tokens"))
    with api.Client(secured.address, token="secret", pipelining=True) as client:
        assert client.stream.Length(LENGTH).length == 0
    with api.Client(secured.address, token="wrong", pipelining=True) as client:
        for _ in range(100):
            assert failure(client.stream.Length, LENGTH)[1] == "UNAUTHENTICATED"
    assert caplog.messages == []


def test_each_write_is_applied_once_through_a_kill(api, own_server, key):
    server = own_server()
    handled = queue.SimpleQueue()
    restarted = threading.Event()

    def write(name):
        ids = []
        while not restarted.is_set():
            ids += fill(client, key, [name])
        return ids + fill(client, key, [name])

    with (
        api.Client(server.address, pipelining=True) as client,
        running(api.Consumer(client, key, "g", handled.put, create=NewGroup())),
    ):
        writers = [in_thread(write, name) for name in range(16)]
        seen = {handled.get(timeout=PATIENCE).id for _ in range(50)}
        server.kill()
        server.start()
        restarted.set()
        ids = [entry_id for writer in writers for entry_id in writer.result(PATIENCE)]
        assert sorted(entry.id for entry in stored(client, key)) == sorted(ids)
        while seen != set(ids):
            seen.add(handled.get(timeout=PATIENCE).id)
        until(lambda: pending(client, key) == [])


def test_a_stream_that_ends_is_opened_again_for_the_same_write(api, peer):
    with api.Client(peer.address, pipelining=True, local_reads=True) as client:
        call = in_thread(client.bitmap.SetBit, v1.SetBitRequest(key="k"))
        [first] = peer.take(1)
        peer.end()
        [second] = peer.take(1)
        peer.reply(second, v1.Reply(bitmap_set_bit=v1.SetBitResponse()))
        assert call.result(PATIENCE) == v1.SetBitResponse()
    assert first.command.bitmap_set_bit.request_id
    assert first.command == second.command
    assert [headers["fourfold-read"] for headers in peer.headers] == ["local"] * 2


def test_the_end_of_an_idle_stream_is_no_outage(api, peer, caplog):
    with api.Client(peer.address, pipelining=True, retry_budget=0) as client:
        for length in (1, 2):
            call = in_thread(client.stream.Length, LENGTH)
            peer.reply(*peer.take(1), v1.Reply(stream_length={"length": length}))
            assert call.result(PATIENCE).length == length
            peer.end()
            endpoints = getattr(client, "target", client)._router.endpoints
            until(lambda endpoints=endpoints: endpoints._current.pipeline.commands.end)
    assert caplog.messages == []


@pytest.mark.parametrize("reply", [v1.Reply(), v1.Reply(key_exists={})], ids=["unknown", "other"])
def test_a_strange_reply_is_not_retried(api, peer, reply):
    with api.Client(peer.address, pipelining=True) as client:
        call = in_thread(client.stream.Length, LENGTH)
        peer.reply(*peer.take(1), reply)
        assert failure(call.result, PATIENCE)[0] is grpc.StatusCode.DATA_LOSS


def test_a_deadline_or_a_close_ends_the_wait(api, peer):
    with api.Client(peer.address, pipelining=True) as client:
        waiting = in_thread(client.stream.Length, LENGTH)
        assert not peer.take(1)[0].HasField("timeout")
        error = failure(client.stream.Length, LENGTH, timeout=0.2)
        assert error[:2] == (grpc.StatusCode.DEADLINE_EXCEEDED, None)
        assert 0 < peer.take(1)[0].timeout.ToMilliseconds() <= 200
    assert failure(waiting.result, PATIENCE)[2] == "the client is closed"


@on_the_loop
async def test_callers_past_the_limit_wait_and_can_withdraw(peer):
    async with aio.Client(peer.address, pipelining=True) as client:
        keys = [f"{n:01000}" for n in range(1027)]
        calls = [client.stream.Length(v1.StreamServiceLengthRequest(key=key)) for key in keys]
        sent = await asyncio.to_thread(peer.take, 1024)
        calls[1024].cancel()
        peer.reply(sent[0], v1.Reply(stream_length={}))
        [following] = await asyncio.to_thread(peer.take, 1)
        assert following.command.stream_length.key == keys[1025]
    await asyncio.gather(*calls, return_exceptions=True)
    assert peer.commands.empty()
    assert max(peer.frame_sizes) < 270_000


def test_a_client_that_is_not_closed_holds_nothing_up(own_server):
    server = own_server()
    fourfold.Client(server.address, pipelining=True).stream.Length(LENGTH)
    gc.collect()
    with fourfold.Client(server.address) as plain:
        until(lambda: streams(plain) == 0)
    program = f"""
import asyncio
from fourfold import Client, aio, v1
async def main():
    await aio.Client({server.address!r}, pipelining=True).key.Count(v1.KeyServiceCountRequest())
asyncio.run(main())
client = Client({server.address!r}, pipelining=True)
client.key.Count(v1.KeyServiceCountRequest())
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_the_stub_of_the_stream_makes_one_attempt(peer):
    frame = v1.PipelineRequest(commands=[v1.TaggedCommand(tag=7)])
    with fourfold.Client(peer.address) as client:
        call = client.batch.Pipeline(iter([frame]))
        assert peer.take(1)[0].tag == 7
        peer.kill()
        with pytest.raises(grpc.RpcError):
            next(call)
