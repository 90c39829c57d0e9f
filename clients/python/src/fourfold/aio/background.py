"""The calls that a client makes for itself."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc

from fourfold._core.errors import from_rpc


class BackgroundCalls:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, call: Callable[[], Any], finish: Callable[[Any], None]) -> None:
        task = asyncio.create_task(_run(call, finish))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _run(call: Callable[[], Any], finish: Callable[[Any], None]) -> None:
    try:
        outcome = await call()
    except grpc.RpcError as error:
        outcome = from_rpc(error)
    finish(outcome)
