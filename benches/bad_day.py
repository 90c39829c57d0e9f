#!/usr/bin/env python3
"""Runs a seeded mix of the worst legal requests on three confined nodes, beside a bystander.

It needs root, for cgroups and loop devices. With cgroup version 2, give it a cgroup to itself:
systemd-run --scope -p Delegate=yes. It exits with 1 if a node exits or loses its majority, if a
case breaks off, or if the bystander gets an error other than a write's OOM or DISK_FULL.
"""

import argparse
import multiprocessing
import signal
import sys
import tempfile
import time
from bisect import bisect
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from threading import Event, Thread

from proof.bystander import Call, watch
from proof.mix import CASES, Day
from proof.nodes import Node, start_cluster

MIB = 1 << 20


@dataclass
class Diary:
    # When each step began, and its name.
    steps: list[tuple[float, str]] = field(default_factory=lambda: [(0.0, "start")])
    failures: list[str] = field(default_factory=list)

    def step_during(self, call: Call) -> str:
        middle = call.started + call.seconds / 2
        return self.steps[bisect(self.steps, middle, key=lambda step: step[0]) - 1][1]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=300, help="no case starts after this")
    parser.add_argument("--memory-mib", type=int, default=256, help="for each node")
    parser.add_argument("--disk-mib", type=int, default=1024, help="for each node")
    parser.add_argument("--only", nargs="+", choices=[case.__name__ for case in CASES])
    return parser.parse_args()


def run_mix(arguments: argparse.Namespace, nodes: list[Node]) -> Diary:
    """Each round has every case once, in a new order."""
    diary = Diary()
    random = Random(arguments.seed)
    cases = [it for it in CASES if not arguments.only or it.__name__ in arguments.only]
    deadline = time.monotonic() + arguments.seconds
    while True:
        for case in random.sample(cases, len(cases)):
            started = time.monotonic()
            if started > deadline or any(it.process.poll() is not None for it in nodes):
                return diary
            node = random.choice(nodes)
            with ExitStack() as stack:
                sizes = arguments.memory_mib * MIB, arguments.disk_mib * MIB
                day = Day(Random(random.random()), node, *sizes, stack)
                try:
                    case(day)
                except OSError as error:
                    diary.failures.append(
                        f"{case.__name__} broke off at {day.steps[-1][1]}: {error}"
                    )
            diary.steps += [(at, f"{case.__name__}: {step}") for at, step in day.steps]
            peak = max(it.peak_anonymous for it in nodes) // MIB
            seconds = time.monotonic() - started
            print(f"{case.__name__} at node {node.number}: {seconds:.1f} s, peak so far {peak} MiB")
            for refusal in day.refusals:
                print(f"    refused {refusal}")
            sys.stdout.flush()


def sample(nodes: list[Node], stop: Event) -> None:
    while not stop.wait(0.02):
        for node in nodes:
            node.sample()


def report_bystander(calls: list[Call], diary: Diary) -> None:
    for name in ("GETBIT", "SETBIT"):
        timed = sorted((it for it in calls if it.name == name), key=lambda it: it.seconds)
        median, p99 = (1000 * timed[int(len(timed) * it)].seconds for it in (0.5, 0.99))
        print(f"\n{len(timed)} {name}s: median {median:.1f} ms, p99 {p99:.1f} ms. Longest waits:")
        longest = {diary.step_during(call): call.seconds for call in timed}
        for step, seconds in sorted(longest.items(), key=lambda it: -it[1])[:10]:
            print(f"{1000 * seconds:8.0f} ms  {step}")
    print()
    errors = Counter(
        (it.name, it.error.split()[0], diary.step_during(it)) for it in calls if it.error
    )
    for (name, code, step), count in errors.items():
        line = f"the bystander's {name} got {code} {count} times during {step}"
        if name == "SETBIT" and code in ("OOM", "DISK_FULL"):
            print(line)
        else:
            diary.failures.append(line)


def report_nodes(nodes: list[Node], diary: Diary) -> None:
    for node in nodes:
        print(
            f"node {node.number}: peak memory {node.peak_resident // MIB} MiB resident and "
            f"{node.peak_anonymous // MIB} MiB anonymous, "
            f"least free disk {node.least_free_disk // MIB} MiB"
        )
        lines = node.log.read_text(errors="replace").splitlines()
        warnings = [it for it in lines if " WARN " in it or " ERROR " in it]
        for line in [it for it in warnings if " slow call " not in it][:10]:
            print(f"    {line}")
        if any("no contact with a majority" in it for it in lines):
            diary.failures.append(f"node {node.number} lost its majority")
        if (status := node.process.poll()) is not None:
            diary.failures.append(f"node {node.number} exited with {status}: {lines[-1]}")


def main() -> int:
    arguments = parse_arguments()
    for fatal in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(fatal, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="bad-day-", dir="/var/tmp"))
        )
        sizes = arguments.memory_mib * MIB, arguments.disk_mib * MIB
        nodes = start_cluster(stack, arguments.binary.resolve(), home, *sizes)

        pipe, far_end = multiprocessing.Pipe()
        bystander = multiprocessing.Process(target=watch, args=([it.resp for it in nodes], far_end))
        bystander.start()
        stack.callback(bystander.join)
        stack.callback(bystander.kill)
        stop = Event()
        sampler = Thread(target=sample, args=(nodes, stop))
        sampler.start()
        stack.callback(sampler.join)
        stack.callback(stop.set)

        diary = run_mix(arguments, nodes)
        pipe.send("stop")
        report_bystander(pipe.recv(), diary)
        report_nodes(nodes, diary)
    for failure in diary.failures:
        print(f"FAILED: {failure}")
    return 1 if diary.failures else 0


if __name__ == "__main__":
    sys.exit(main())
