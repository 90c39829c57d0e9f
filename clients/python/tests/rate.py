"""Prints the appends per second of 64 tasks. Usage: rate unary|pipelined|redis ADDRESS SECONDS"""

import asyncio
import secrets
import sys
import time
from collections.abc import Awaitable, Callable

from redis.asyncio import Redis

from fourfold import aio, v1

CALLERS = 64
KEY = f"rate-{secrets.token_hex(4)}"
VALUE = b"x" * 100


async def measure(
    append: Callable[[], Awaitable[object]], length: Callable[[], Awaitable[int]], seconds: float
) -> float:
    async def call_until(end: float) -> int:
        calls = 0
        while time.monotonic() < end:
            await append()
            calls += 1
        return calls

    # This opens the connections, of which redis-py has one for each caller.
    await asyncio.gather(*(append() for _ in range(CALLERS)))
    start = time.monotonic()
    calls = sum(await asyncio.gather(*(call_until(start + seconds) for _ in range(CALLERS))))
    rate = calls / (time.monotonic() - start)
    if (found := await length()) != CALLERS + calls:
        raise RuntimeError(f"{CALLERS + calls} appends left {found} entries")
    return rate


async def fourfold_rate(address: str, seconds: float, *, pipelining: bool) -> float:
    def append() -> Awaitable[object]:
        request = v1.StreamServiceAddRequest(key=KEY)
        request.entries.add().fields.add(name="v", binary=VALUE)
        return client.stream.Add(request)

    async def length() -> int:
        return (await client.stream.Length(v1.StreamServiceLengthRequest(key=KEY))).length

    async with aio.Client(address, pipelining=pipelining) as client:
        rate = await measure(append, length, seconds)
        await client.key.Delete(v1.KeyServiceDeleteRequest(keys=[KEY]))
    return rate


async def redis_rate(address: str, seconds: float) -> float:
    async with Redis.from_url(f"redis://{address}") as redis:
        rate = await measure(
            lambda: redis.xadd(KEY, {"v": VALUE}), lambda: redis.xlen(KEY), seconds
        )
        await redis.delete(KEY)
    return rate


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["redis", address, seconds]:
            run = redis_rate(address, float(seconds))
        case ["unary" | "pipelined" as mode, address, seconds]:
            run = fourfold_rate(address, float(seconds), pipelining=mode == "pipelined")
        case _:
            sys.exit(__doc__)
    print(round(asyncio.run(run)))
