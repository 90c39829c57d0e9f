"""The worst legal requests that we know. Each case builds its keys, and deletes them at its end."""

import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from random import Random

from .nodes import Node
from .wire import Command, Resp, Word, stalled_subscribers, unary
from .wire import field as proto

Commands = Iterable[Command]

EVERYWHERE: Command = ["FROMLONLAT", 13, 52, "BYRADIUS", 500, "km"]


@dataclass
class Day:
    """One case's turn, at one node."""

    random: Random
    node: Node
    memory: int
    disk: int
    stack: ExitStack
    # When each step began, and its name.
    steps: list[tuple[float, str]] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.client = self.connect()
        # As many small things as take about half of --max-memory.
        self.many = self.memory // 512

    def connect(self) -> Resp:
        return self.stack.enter_context(closing(Resp(self.node.resp)))

    def step(self, name: str) -> None:
        self.steps.append((time.monotonic(), name))

    def ask(self, name: str, *commands: Command) -> bool:
        """Whether all of the pipeline was carried out."""
        return self.load(name, commands, len(commands))

    def load(self, name: str, commands: Commands, depth: int = 1) -> bool:
        self.step(name)
        errors = self.client.load(commands, depth)
        self.refusals.update(f"{name}: {error[:70]}" for error in errors[:1])
        return not errors

    def call(self, name: str, method: str, *fields: bytes) -> bool:
        """Whether a gRPC call was carried out."""
        self.step(name)
        is_done = unary(self.node.grpc, method, b"".join(fields))
        self.refusals.update([] if is_done else [name])
        return is_done

    def delete(self, *keys: str) -> None:
        self.ask("DEL", ["DEL", *keys])

    def add_cars(self) -> None:
        def cars(first: int) -> Command:
            words: list[Word] = ["GEOADD", "cars"]
            for car in range(first, first + 5000):
                words += [12.5 + self.random.random(), 51.5 + self.random.random(), car]
            return words

        self.load("GEOADD", map(cars, range(0, self.many, 5000)))

    def add_entries(self, count: int, size: int) -> None:
        entries: Commands = (
            ["XADD", "s", "*", "f", self.random.randbytes(size)] for _ in range(count)
        )
        self.load("XADD", entries, depth=min(1000, max(1, (1 << 20) // size)))


def stored_searches(day: Day) -> None:
    day.add_cars()
    copies = [f"copy{it}" for it in range(10)]
    stores = [["GEOSEARCHSTORE", copy, "cars", *EVERYWHERE] for copy in copies]
    day.ask("GEOSEARCHSTORE", stores[0])
    day.delete(*copies)
    day.ask("MULTI of GEOSEARCHSTOREs", ["MULTI"], *stores, ["EXEC"])
    day.delete(*copies)
    day.ask("COPY", ["COPY", "cars", "copy0"])
    day.delete("cars", *copies)


def combined_sets(day: Day) -> None:
    day.add_cars()
    day.ask("ZUNIONSTORE", ["ZUNIONSTORE", "copy", 16, *["cars"] * 16])
    day.ask("ZINTERSTORE that moves all", ["ZINTERSTORE", "cars", 2, "cars", "cars"])
    day.ask("ZREMRANGEBYSCORE of all", ["ZREMRANGEBYSCORE", "cars", "-inf", "+inf"])
    day.delete("cars", "copy")


def long_searches(day: Day) -> None:
    day.add_cars()
    near: Command = ["GEOSEARCH", "cars", "FROMLONLAT", 13, 52, "BYRADIUS", 2, "km"]
    day.ask("SETBIT and 1,000 GEOSEARCHes", ["SETBIT", "head", 0, 1], *[near] * 1000)
    day.ask("GEOSEARCH of all", ["GEOSEARCH", "cars", *EVERYWHERE, "WITHCOORD", "WITHDIST"])
    day.ask("ZRANGE of all", ["ZRANGE", "cars", 0, -1, "WITHSCORES"])
    star: list[Word] = []
    for corner in range(4000):
        angle, radius = math.tau * corner / 4000, 0.15 if corner % 2 else 0.01
        star += [13 + radius * math.cos(angle), 52 + radius * math.sin(angle)]
    searcher = day.connect()
    searcher.send(["GEOSEARCH", "cars", "BYPOLYGON", 4000, *star])
    moves: Commands = (["GEOADD", "cars", 13, 52 + it / 1e4, 0] for it in range(100))
    day.load("a polygon, and a car that moves", moves)
    day.refusals.update(searcher.read())
    day.delete("cars", "head")


def bitmaps(day: Day) -> None:
    size = day.memory // 20
    day.load("SET", (["SET", key, day.random.randbytes(size)] for key in "ab"))
    day.ask("BITOP XOR", ["BITOP", "XOR", "c", *"ab" * 2048])
    day.ask("GET", ["GET", "a"])
    day.ask("MGET", ["MGET", *"ab" * 2048])
    day.ask("BITRANGEINTARRAY", ["BITRANGEINTARRAY", "a", 0, -1, "ZEROS", "LIMIT", 1_000_000])
    count: Command = ["BITCOUNT", "a", 1, -2]
    day.ask("1,000 BITCOUNTs", *[count] * 1000)
    day.ask("SETBIT", ["SETBIT", "sparse", 2**32 - 1, 1])
    day.ask("BITOP NOT", ["BITOP", "NOT", "c", "sparse"])
    fields: Commands = (["SET", "u8", day.random.randrange(2**32 - 8), 255] for _ in range(30_000))
    day.ask("BITFIELD", ["BITFIELD", "sparse", *(word for it in fields for word in it)])
    day.delete(*"abc", "sparse")


def nested_combinations(day: Day) -> None:
    day.ask("SET", ["SET", "a", day.random.randbytes(day.memory // 200)])
    day.ask("SETBIT", ["SETBIT", "sparse", 2**32 - 1, 1])
    xor, invert = proto(1, 3), proto(1, 4)
    for name, inner in [
        ("256 XORs of 15 keys", xor + proto(2, b"a") * 15),
        ("256 NOTs of 2^32 bits", invert + proto(2, b"sparse")),
    ]:
        operands = proto(5, proto(2, inner)) * 256
        day.call(f"{name}, counted", "BitmapService/Combine", xor, operands)
        day.call(f"{name}, stored", "BitmapService/Combine", xor, operands, proto(3, b"c"))
    day.delete(*"ac", "sparse")


def id_maps(day: Day) -> None:
    def set_bits(name: str, ids: Iterable[bytes]) -> bool:
        head = proto(1, b"day") + proto(3, 1) + proto(4, b"users")
        return day.call(name, "BitmapService/SetBits", head, *(proto(5, it) for it in ids))

    set_bits("200,000 short IDs", (b"%x" % it for it in range(200_000)))
    for _ in range(day.memory // 5_000_000):
        if not set_bits(
            "the longest IDs", (b"%0256x" % day.random.getrandbits(1024) for _ in range(4000))
        ):
            break
    day.call("ListBits by ID", "BitmapService/ListBits", proto(1, b"day"), proto(6, b"users"))
    day.ask("COPY", ["COPY", "users", "copy"])
    set_bits("new IDs in a map that a copy shares", (b"+%x" % it for it in range(200_000)))
    day.delete("day", "users", "copy")


def transactions(day: Day) -> None:
    size = day.memory // 20
    day.load("SET", (["SET", key, day.random.randbytes(size)] for key in "abcd"))
    day.add_cars()
    day.add_entries(day.many // 4, 100)
    offsets = b"".join(proto(2, at) for at in range(0, 8 * size, 65536))
    commands = [proto(31, proto(1, key.encode()) + offsets + proto(3, 1)) for key in "abcd"]
    commands.append(proto(84, proto(1, b"s") + proto(2, proto(1, 0))))
    commands.append(
        proto(62, proto(1, b"cars") + b"".join(proto(2, b"%d" % it) for it in range(90_000)))
    )
    # The last command meets a key of another type.
    commands.append(proto(81, proto(1, b"cars")))
    undone = "every page, entry and many cars, undone"
    day.call(undone, "BatchService/Transact", *(proto(1, it) for it in commands))
    day.delete(*"abcd", "s", "cars")


def pipelines(day: Day) -> None:
    def tagged(command: bytes) -> bytes:
        return proto(1, proto(2, command))

    bits = (tagged(proto(30, proto(1, b"b") + proto(2, it) + proto(3, 1))) for it in range(100_000))
    day.call("a frame of 100,000 writes", "BatchService/Pipeline", *bits)
    day.add_entries(4, 500_000)
    pages = [tagged(proto(82, proto(1, b"s")))] * 500
    day.call("a frame of 500 pages", "BatchService/Pipeline", *pages)
    day.delete("b", "s")


def dispatch(day: Day) -> None:
    day.add_cars()
    attributes = b"".join(proto(2, proto(1, b"%d" % it) + proto(2, b"v")) for it in range(64))
    spread = (proto(2, proto(1, b"%d" % it) + attributes) for it in range(0, day.many, 256))
    cars = proto(1, b"cars")
    day.call("64 attributes in every chunk", "GeoService/SetAttributes", cars, *spread)
    day.call("CountCells of the smallest", "GeoService/CountCells", cars, proto(7, 10))
    world = b'{"type":"Polygon","coordinates":[[[0,0],[90,0],[90,80],[0,80]]]}'
    fence = proto(4, b"events") + proto(6, world) + proto(9, proto(1, 1))
    fences = (proto(2, proto(1, b"%d" % it) + fence) for it in range(100))
    day.call("100 fences in which all dwell", "GeoService/SetFences", cars, *fences)
    day.delete("cars", "events")


def sketches(day: Day) -> None:
    day.ask("PFADD", ["PFADD", "h", *range(day.many // 2)])
    keys = [f"h{it}" for it in range(day.many // 256)]
    day.load("PFMERGE", (["PFMERGE", key, "h"] for key in keys), depth=1000)
    day.ask("PFMERGE of all", ["PFMERGE", "h", *keys * 10])
    day.ask("PFCOUNT of all", ["PFCOUNT", *keys * 10])
    day.delete("h", *keys)


def flush(day: Day) -> None:
    day.load("SETBIT", (["SETBIT", f"k{it}", 0, 1] for it in range(day.many)), depth=2000)
    day.ask("SCAN", ["SCAN", 0, "MATCH", "*k*k*k", "COUNT", day.many])
    day.ask("KEYS", ["KEYS", "*"])
    day.ask("FLUSHALL", ["FLUSHALL"])


def mass_expiry(day: Day) -> None:
    count = day.many // 3
    started = time.time()
    day.load("SET", (["SET", f"k{it}", 1, "EX", 600] for it in range(count)), depth=2000)
    # Setting the deadlines takes about as long as making the keys did.
    deadline = time.time() + 1.5 * (time.time() - started)
    deadlines: Commands = (["PEXPIREAT", f"k{it}", int(1000 * deadline)] for it in range(count))
    day.load("PEXPIREAT", deadlines, depth=2000)
    day.step("keys that expire together")
    time.sleep(max(0, deadline - time.time()) + 2)


def long_streams(day: Day) -> None:
    day.add_entries(day.many, 100)
    day.ask("XRANGE of all", ["XRANGE", "s", "-", "+"])
    day.ask("XINFO STREAM FULL", ["XINFO", "STREAM", "s", "FULL", "COUNT", 0])
    day.ask("XGROUP CREATE", ["XGROUP", "CREATE", "s", "g", 0])
    day.load("XREADGROUP of all", [["XREADGROUP", "GROUP", "g", "c", "STREAMS", "s", ">"]] * 3)
    day.ask("XPENDING of all", ["XPENDING", "s", "g", "-", "+", day.many])
    day.ask("XAUTOCLAIM of all", ["XAUTOCLAIM", "s", "g", "d", 0, 0, "COUNT", day.many, "JUSTID"])
    day.ask("XTRIM", ["XTRIM", "s", "MAXLEN", 1, "DELREF"])
    day.delete("s")


def new_consumers(day: Day) -> None:
    day.add_entries(1, 1)
    day.ask("XGROUP CREATE", ["XGROUP", "CREATE", "s", "g", 0])
    names = (f"{it:4000}" for it in range(day.memory // 4000))
    day.load("XAUTOCLAIM by new names", (["XAUTOCLAIM", "s", "g", it, 0, 0] for it in names), 200)
    day.ask("XINFO CONSUMERS", ["XINFO", "CONSUMERS", "s", "g"])
    day.delete("s")


def wide_waiters(day: Day) -> None:
    keys = [f"{it:900}" for it in range(1000)]
    groups: Commands = (["XGROUP", "CREATE", key, "g", 0, "MKSTREAM"] for key in keys)
    day.ask("XGROUP CREATE", *groups)
    day.step("80 XREADGROUPs of 1,000 long names")
    streams = ["STREAMS", *keys, *">" * len(keys)]
    for consumer in range(80):
        with suppress(ConnectionError):
            day.connect().send(["XREADGROUP", "GROUP", "g", consumer, "BLOCK", 0, *streams])
    time.sleep(1)
    day.ask("80 XADDs to those", *(["XADD", key, "*", "f", "v"] for key in keys[:80]))
    day.delete(*keys)


def stalled_clients(day: Day) -> None:
    day.add_entries(10, 900_000)
    day.step("clients that stall")
    for _ in range(25):
        day.stack.enter_context(stalled_subscribers(day.node.grpc, b"s", 20))
        day.connect().send(*[["XRANGE", "s", "-", "+"]] * 10)
        with suppress(ConnectionError):
            upload = day.stack.enter_context(socket.create_connection(("127.0.0.1", day.node.resp)))
            upload.sendall(b"*2\r\n$4\r\nECHO\r\n$2000001\r\n" + bytes(2_000_000))
    time.sleep(2)
    day.ask("XRANGE beside those", ["XRANGE", "s", "-", "+", "COUNT", 1])
    day.delete("s")


def full_disk(day: Day) -> None:
    day.add_entries(day.disk // 500_000, 500_000)
    day.delete("s")
    deadline = time.monotonic() + 60
    while not day.ask("writes after a full disk", ["SET", "s", 1]):
        if time.monotonic() > deadline:
            raise TimeoutError("the room did not come back")
        time.sleep(0.2)
    day.delete("s")


def rewritten_bitmaps(day: Day) -> None:
    size = day.memory // 20
    keys = [f"b{it}" for it in range(4)]
    day.load("SET", (["SET", key, day.random.randbytes(size)] for key in keys))
    for flip in range(4):
        flips: Commands = (
            ["SETBIT", key, at + flip, 1] for key in keys for at in range(0, 8 * size, 65536)
        )
        day.load("a bit in every page", flips, depth=2000)
        day.load("SET", (["SET", "filler", day.random.randbytes(size // 2)] for _ in range(2)))
    day.delete("filler", *keys)


def quiet(day: Day) -> None:
    day.step("nothing")
    time.sleep(3)


CASES: list[Callable[[Day], None]] = [
    stored_searches,
    combined_sets,
    long_searches,
    bitmaps,
    nested_combinations,
    id_maps,
    transactions,
    pipelines,
    dispatch,
    sketches,
    flush,
    mass_expiry,
    long_streams,
    new_consumers,
    wide_waiters,
    stalled_clients,
    full_disk,
    rewritten_bitmaps,
    quiet,
]
