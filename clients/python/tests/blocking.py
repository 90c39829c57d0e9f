"""Gives the asyncio client the blocking one's interface, so that each scenario tests both."""

import asyncio
import functools
import inspect
import threading
from concurrent.futures import Future

from fourfold import aio

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()
_END = object()


def on_loop(function, *args, **kwargs):
    async def call():
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return asyncio.run_coroutine_threadsafe(call(), _loop).result()


def on_the_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        on_loop(test, **fixtures)

    return run


class Blocking:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return _wrap(getattr(self.target, name))

    def __call__(self, *args, **kwargs):
        return _wrap(on_loop(self.target, *args, **kwargs))

    def __enter__(self):
        on_loop(self.target.__aenter__)
        return self

    def __exit__(self, *details):
        on_loop(self.target.__aexit__, *details)

    def __iter__(self):
        return self

    def __next__(self):
        if (item := on_loop(anext, self.target, _END)) is _END:
            raise StopIteration
        return item


def _wrap(value):
    if isinstance(value, asyncio.Future):
        return _mirror(value)
    if callable(value) or hasattr(value, "__anext__") or type(value).__name__.endswith("Stub"):
        return Blocking(value)
    return value


def _mirror(source):
    future = Future()

    def copy(_):
        if error := source.exception():
            future.set_exception(error)
        else:
            future.set_result(source.result())

    on_loop(lambda: copy(source) if source.done() else source.add_done_callback(copy))
    return future


def Client(*args, **kwargs):
    return Blocking(on_loop(aio.Client, *args, **kwargs))


def Producer(client, **kwargs):
    return Blocking(aio.Producer(client.target, **kwargs))


def Reader(client, streams, **kwargs):
    return Blocking(aio.Reader(client.target, streams, **kwargs))


def Consumer(client, keys, group, handler, **kwargs):
    async def handle(entry):
        await asyncio.to_thread(handler, entry)

    return Blocking(aio.Consumer(client.target, keys, group, handle, **kwargs))
