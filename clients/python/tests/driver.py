"""Plays a role in the scenarios that all clients share. Usage: driver JSON"""

import asyncio
import json
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from typing import Any

from fourfold import (
    Client,
    Consumer,
    Entry,
    FatalError,
    NewGroup,
    Producer,
    Reader,
    aio,
    current_transaction,
    v1,
)

Task = dict[str, Any]
_output = threading.Lock()


def emit(event: str, **details: object) -> None:
    with _output:
        print(json.dumps({"event": event, **details}), flush=True)


def in_seconds(task: Task, **names: str) -> dict[str, float]:
    """Renames the lengths of time that are present."""
    return {name: task[given] / 1000 for name, given in names.items() if given in task}


def pick(task: Task, *names: str) -> dict[str, Any]:
    return {name: task[name] for name in names if name in task}


def policy(given: Task) -> v1.GroupPolicy:
    result = v1.GroupPolicy(**pick(given, "max_deliveries", "dead_letter_key", "order_by_field"))
    if "ack_deadline_ms" in given:
        result.ack_deadline.FromTimedelta(timedelta(milliseconds=given["ack_deadline_ms"]))
    if "backoff_ms" in given:
        result.backoff.initial.FromTimedelta(timedelta(milliseconds=given["backoff_ms"]))
    return result


def client_options(task: Task) -> dict[str, Any]:
    options = pick(task, "pipelining")
    if task.get("no_direct_routing"):
        options["direct_routing"] = False
    return options


def consumer_options(task: Task) -> dict[str, Any]:
    options = pick(task, "name", "concurrency")
    options |= in_seconds(task, claim_idle="claim_idle_ms", max_handling_time="max_handling_ms")
    if "policy" in task:
        options["create"] = NewGroup(policy=policy(task["policy"]))
    elif task.get("create"):
        options["create"] = NewGroup()
    return options


def send_options(entry: Task) -> dict[str, Any]:
    return pick(entry, "deduplication_id") | in_seconds(entry, delay="delay_ms")


def list_request(task: Task) -> Any:
    key, page = task["key"], task["page"]
    match task["call"]:
        case "range":
            return v1.RangeRequest(key=key, limit=page)
        case "pending":
            return v1.ListPendingRequest(key=key, group=task["group"], limit=page)
        case "delayed":
            return v1.ListDelayedRequest(key=key, limit=page)
        case "keys":
            return v1.KeyServiceScanRequest(limit=page)
        case "ids":
            return v1.ListIdsRequest(key=key, limit=page)
        case "bit_ids":
            return v1.ListBitsRequest(key=key, id_map=task["id_map"], limit=page)
        case "cells":
            return v1.CountCellsRequest(key=key, precision=10)
    raise ValueError(f"unknown call {task['call']!r}")


def emit_item(item: Any) -> None:
    if isinstance(item, v1.DelayedEntry):
        emit("item", id=item.handle)
    elif isinstance(item, v1.CellCount):
        emit("item", id=item.geohash)
    else:
        emit("item", id=item if isinstance(item, str) else item.id)


def attach(entry: Entry) -> None:
    transaction = current_transaction()
    if "mark" in entry:
        request = v1.SetBitRequest(key=str(entry["mark"]), value=True)
        transaction.attach(v1.Command(bitmap_set_bit=request))
    if "to" in entry:
        transaction.append(str(entry["to"]), {"n": entry["n"]})
    if "unless" in entry:
        absent = v1.ExistsCondition(key=str(entry["unless"]), absent=True)
        transaction.require(v1.Condition(exists=absent))


def conclude(entry: Entry) -> None:
    action = entry.get("do")
    if action == "fail" or (action == "fail-once" and entry.deliveries == 1):
        raise RuntimeError("made to fail")
    if action == "fatal":
        raise FatalError("made to fail")
    if action == "crash":
        os._exit(9)
    emit("done", id=entry.id, n=entry.get("n"))


def handle(entry: Entry) -> None:
    attach(entry)
    emit("start", id=entry.id, n=entry.get("n"))
    if "ms" in entry:
        time.sleep(int(entry["ms"]) / 1000)
    if entry.get("do") == "hang":
        threading.Event().wait()
    conclude(entry)


async def handle_async(entry: Entry) -> None:
    attach(entry)
    emit("start", id=entry.id, n=entry.get("n"))
    if "ms" in entry:
        await asyncio.sleep(int(entry["ms"]) / 1000)
    while entry.get("do") == "hang":
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            continue
    conclude(entry)


def keyed_call(client: Client | aio.Client, method: str, key: str) -> Any:
    match method:
        case "Add":
            entry = v1.NewEntry(fields=[v1.Field(name="n", text="0")])
            return client.stream.Add(v1.StreamServiceAddRequest(key=key, entries=[entry]))
        case "Exists":
            return client.key.Exists(v1.ExistsRequest(keys=[key]))
        case "Merge":
            return client.hyperloglog.Merge(v1.MergeRequest(destination=f"{key}:sum"))
        case "Fetch":
            return client.stream.Fetch(v1.FetchRequest(streams=[v1.Cursor(key=key, after="0")]))
        case "Execute":
            command = v1.Command(key_exists=v1.ExistsRequest(keys=[key]))
            return client.batch.Execute(v1.ExecuteRequest(commands=[command]))
    raise ValueError(f"unknown method {method!r}")


def route(client: Client) -> None:
    while line := sys.stdin.readline():
        method, key = line.split()
        if method == "Read":
            with Reader(client, {key: "0"}) as reader:
                next(reader)
        else:
            keyed_call(client, method, key)
        emit("answer")


async def route_async(client: aio.Client) -> None:
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, key = line.split()
        if method == "Read":
            async with aio.Reader(client, {key: "0"}) as reader:
                await anext(reader)
        else:
            await keyed_call(client, method, key)
        emit("answer")


def play(task: Task, client: Client) -> None:
    key = task.get("key", "")
    match task["role"]:
        case "consume":
            consumer = Consumer(client, key, task["group"], handle, **consumer_options(task))
            signal.signal(signal.SIGTERM, lambda *_: consumer.stop())
            consumer.run()
        case "produce":
            with Producer(client) as producer:
                sent = [
                    (entry["n"], producer.submit(key, {"n": entry["n"]}, **send_options(entry)))
                    for entry in task["entries"]
                ]
                for n, future in sent:
                    emit("sent", n=n, id=future.result())
        case "list":
            for item in client.iterate(list_request(task)):
                emit_item(item)
        case "route":
            route(client)
        case "call":
            while sys.stdin.readline():
                reply = client.stream.Length(v1.StreamServiceLengthRequest(key=key))
                emit("answer", length=reply.length)
        case role:
            raise ValueError(f"unknown role {role!r}")


async def play_async(task: Task, client: aio.Client) -> None:
    key = task.get("key", "")
    match task["role"]:
        case "consume":
            options = consumer_options(task)
            consumer = aio.Consumer(client, key, task["group"], handle_async, **options)
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer.stop)
            await consumer.run()
        case "produce":
            async with aio.Producer(client) as producer:
                sent = []
                for entry in task["entries"]:
                    future = await producer.submit(key, {"n": entry["n"]}, **send_options(entry))
                    sent.append((entry["n"], future))
                for n, future in sent:
                    emit("sent", n=n, id=await future)
        case "list":
            async for item in client.iterate(list_request(task)):
                emit_item(item)
        case "route":
            await route_async(client)
        case "call":
            while await asyncio.to_thread(sys.stdin.readline):
                reply = await client.stream.Length(v1.StreamServiceLengthRequest(key=key))
                emit("answer", length=reply.length)
        case role:
            raise ValueError(f"unknown role {role!r}")


async def connect_and_play(task: Task) -> None:
    async with aio.Client(task["addresses"], **client_options(task)) as client:
        await play_async(task, client)


def main(task: Task) -> None:
    if task.get("asyncio"):
        # `asyncio.run` would wait for a handler that ignores its cancellation.
        asyncio.new_event_loop().run_until_complete(connect_and_play(task))
    else:
        with Client(task["addresses"], **client_options(task)) as client:
            play(task, client)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except Exception as error:
        emit("error", reason=getattr(error, "reason", None) or "", message=str(error))
        sys.exit(1)
