"""Nodes, each in a memory cgroup and on a disk of its own. An ExitStack takes it all down."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from .wire import Resp

CGROUPS = Path("/sys/fs/cgroup")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def own_cgroup(stack: ExitStack) -> Path:
    """This process's memory cgroup, made ready to have children."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for _, controllers, path in lines:
        if "memory" in controllers.split(","):
            return CGROUPS / "memory" / path.lstrip("/")
    own = CGROUPS / lines[-1][2].lstrip("/")
    control = own / "cgroup.subtree_control"
    if "memory" not in control.read_text().split():
        # In version 2, a cgroup that limits its children cannot hold processes itself.
        aside = own / f"bad-day-{os.getpid()}"
        aside.mkdir()
        stack.callback(aside.rmdir)
        (aside / "cgroup.procs").write_text("0")
        stack.callback((own / "cgroup.procs").write_text, "0")
        control.write_text("+memory")
        stack.callback(control.write_text, "-memory")
    return own


def make_cgroup(stack: ExitStack, path: Path, limit: int) -> Path:
    path.mkdir()
    stack.callback(path.rmdir)
    limits = {
        "memory.limit_in_bytes": limit,
        "memory.memsw.limit_in_bytes": limit,
        "memory.max": limit,
        "memory.swap.max": 0,
    }
    for name, value in limits.items():
        if (path / name).exists():
            (path / name).write_text(str(value))
    return path


def make_disk(stack: ExitStack, path: Path, size: int) -> Path:
    """A tmpfs would count as the node's memory, and so would the image's pages if cached."""
    image = path.with_suffix(".img")
    with image.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, size)
    run("mkfs.ext4", "-q", "-m", "0", "-E", "nodiscard,lazy_itable_init=0", image)
    device = run("losetup", "--find", "--show", "--direct-io=on", image)
    stack.callback(run, "losetup", "--detach", device)
    path.mkdir()
    run("mount", device, path)
    stack.callback(run, "umount", path)
    return path


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [it.getsockname()[1] for it in sockets]


@dataclass
class Node:
    number: int
    grpc: int
    resp: int
    disk: Path
    log: Path
    process: subprocess.Popen[bytes]
    least_free_disk: int
    peak_resident: int = 0
    # Without the program's own pages, which the kernel can drop.
    peak_anonymous: int = 0

    def sample(self) -> None:
        self.least_free_disk = min(self.least_free_disk, shutil.disk_usage(self.disk).free)
        with suppress(OSError, KeyError):
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            kib = dict(re.findall(r"(\w+):\s+(\d+) kB", status))
            self.peak_resident = max(self.peak_resident, int(kib["VmHWM"]) << 10)
            self.peak_anonymous = max(self.peak_anonymous, int(kib["RssAnon"]) << 10)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), closing(Resp(self.resp)) as client:
                if not client.ask(["DEL", "ready"]):
                    return
            time.sleep(0.1)
        raise RuntimeError(f"node {self.number} did not start:\n{self.log.read_text()}")


def start_cluster(stack: ExitStack, binary: Path, home: Path, memory: int, disk: int) -> list[Node]:
    """Three nodes with no flags but their addresses."""
    parent = own_cgroup(stack)
    ports = free_ports(9)
    members = ",".join(f"{number}=127.0.0.1:{ports[number - 1]}" for number in (1, 2, 3))
    nodes = []
    for number in (1, 2, 3):
        peer, grpc, resp = ports[number - 1 :: 3]
        cgroup = make_cgroup(stack, parent / f"bad-day-{os.getpid()}-{number}", memory)
        mount = make_disk(stack, home / f"disk{number}", disk)
        enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(cgroup / "cgroup.procs")]
        flags = {
            "data-dir": mount / "data",
            "node-id": number,
            "initial-cluster": members,
            "peer-listen": f"127.0.0.1:{peer}",
            "listen": f"127.0.0.1:{grpc}",
            "resp-listen": f"127.0.0.1:{resp}",
        }
        command = [*enter, str(binary), "serve", *(f"--{k}={v}" for k, v in flags.items())]
        log = home / f"node{number}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(command, stderr=file)
        stack.callback(process.wait)
        stack.callback(process.kill)
        nodes.append(Node(number, grpc, resp, mount, log, process, least_free_disk=disk))
    for node in nodes:
        node.wait_until_ready()
    return nodes
