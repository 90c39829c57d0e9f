"""A client with small calls on keys of its own. It has a process, so the mix cannot delay it."""

import time
from contextlib import closing
from multiprocessing.connection import Connection
from threading import Event, Thread
from typing import NamedTuple

from .wire import Command, Resp

PAUSE_S = 0.005


class Call(NamedTuple):
    started: float
    seconds: float
    name: str
    error: str


def keep_calling(port: int, command: Command, stop: Event, calls: list[Call]) -> None:
    name = str(command[0])
    while not stop.is_set():
        started = time.monotonic()
        try:
            with closing(Resp(port)) as client:
                while not stop.wait(PAUSE_S):
                    started = time.monotonic()
                    error = "".join(client.ask(command))
                    calls.append(Call(started, time.monotonic() - started, name, error))
        except OSError as error:
            calls.append(Call(started, time.monotonic() - started, name, type(error).__name__))
            stop.wait(1)


def watch(ports: list[int], parent: Connection) -> None:
    """Calls every node until the parent asks for the calls."""
    stop = Event()
    calls: list[Call] = []
    threads = []
    for port in ports:
        commands: list[Command] = [
            ["SETBIT", f"bystander:written:{port}", 7, 1],
            ["GETBIT", f"bystander:read:{port}", 7],
            # A node that loses its majority even for a moment ends this with an error.
            ["XREAD", "BLOCK", 1000, "STREAMS", "bystander:quiet", "$"],
        ]
        for command in commands:
            arguments = (port, command, stop, calls)
            threads.append(Thread(target=keep_calling, args=arguments, daemon=True))
            threads[-1].start()
    parent.recv()
    stop.set()
    for thread in threads:
        thread.join()
    parent.send(calls)
