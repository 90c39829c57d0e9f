"""Runs a client's driver. README.md gives the protocol."""

import json
import re

from processes import Process
from waiting import PATIENCE


def find_drivers(work):
    """Gives each driver's program and the options that it always takes, by name."""
    drivers = {}
    for program in sorted([*work.glob("driver"), *work.glob("*/driver")]):
        if not program.is_file():
            continue
        language = program.parent.name
        drivers[language] = (program, {})
        if _is_python(program):
            drivers["asyncio"] = (program, {"asyncio": True})
    return drivers


def _is_python(program):
    """Told by the script's first line, since a client's own directory can have any name."""
    with program.open("rb") as file:
        return re.match(rb"#!.*/python[\d.]*$", file.readline(4096)) is not None


class Driver(Process):
    def __init__(self, program, options):
        super().__init__(program, json.dumps(options))

    def events(self, kind):
        events = map(json.loads, self.output[:])
        return [event for event in events if event["event"] == kind]

    def started(self):
        return [event["n"] for event in self.events("start")]

    def done(self):
        return [event["n"] for event in self.events("done")]

    def wait_started(self, name):
        self.until(f"the start of {name}", lambda: name in self.started())

    def wait_done(self, *names, seconds=PATIENCE):
        self.until(f"the end of {names}", lambda: set(names) <= set(self.done()), seconds)

    def logged(self, pattern):
        return [line for line in self.log[:] if re.search(pattern, line, re.IGNORECASE)]

    def wait_logged(self, pattern):
        return self.until(f"{pattern!r} in the log", lambda: self.logged(pattern))[0]

    def ask_length(self, seconds=PATIENCE):
        earlier = len(self.events("answer"))
        print(file=self.child.stdin, flush=True)
        answers = self.until("an answer", lambda: self.events("answer")[earlier:], seconds)
        return answers[0]["length"]

    def tell(self, *lines):
        print(*lines, sep="\n", file=self.child.stdin, flush=True)

    def wait_answers(self, count):
        self.until(f"{count} answers", lambda: len(self.events("answer")) >= count)

    def ask(self, line):
        earlier = len(self.events("answer"))
        self.tell(line)
        self.wait_answers(earlier + 1)

    def finish(self):
        """Ends the driver's input, and gives its status."""
        self.child.stdin.close()
        return self.status()

    def results(self, kind):
        """The events of a driver that ends by itself."""
        assert self.status() == 0
        return self.events(kind)


class Client:
    """Starts drivers of one language. They use the scenario's queue, unless told otherwise."""

    def __init__(self, program, options, queue):
        self._program = program
        self._options = {"addresses": [queue.server.address], "key": queue.key, **options}
        self._group = queue.group
        self.drivers = []

    def start(self, role, **options):
        driver = Driver(self._program, {**self._options, "role": role, **options})
        self.drivers.append(driver)
        return driver

    def consume(self, **options):
        return self.start("consume", **{"group": self._group, **options})

    def close(self):
        for driver in self.drivers:
            driver.kill()
        for driver in self.drivers:
            driver.report()
