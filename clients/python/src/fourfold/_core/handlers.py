"""Tells async handlers from plain ones before any entry is run."""

import functools
import inspect


def is_async(handler: object) -> bool:
    if isinstance(handler, functools.partial):
        return is_async(handler.func)
    return inspect.iscoroutinefunction(handler) or (
        callable(handler) and inspect.iscoroutinefunction(type(handler).__call__)
    )


def may_be_async(handler: object) -> bool:
    """A decorator's plain wrapper usually returns the coroutine of the function that it wraps."""
    if isinstance(handler, functools.partial):
        return may_be_async(handler.func)
    return is_async(handler) or (callable(handler) and is_async(inspect.unwrap(handler)))
