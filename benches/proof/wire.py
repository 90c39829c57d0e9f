"""Just enough of RESP and of gRPC to be a bad client."""

import socket
from collections.abc import Iterable, Sequence
from itertools import islice

Word = bytes | str | int | float
Command = Sequence[Word]

TIMEOUT_S = 120

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_BYTES = 16384
# HTTP/2's kinds of frame, and their flags.
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4


def encode(command: Command) -> bytes:
    words = [it if isinstance(it, bytes) else str(it).encode() for it in command]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(it), it) for it in words)


class Resp:
    """Of a reply, it keeps only the errors."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb", 1 << 16)

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def send(self, *commands: Command) -> None:
        self.socket.sendall(b"".join(map(encode, commands)))

    def read(self, count: int = 1) -> list[str]:
        errors = []
        while count:
            line = self.replies.readline()
            count -= 1
            if not line:
                raise ConnectionError("the server closed the connection")
            if line.startswith(b"-"):
                errors.append(line[1:].decode(errors="replace").strip())
            elif line.startswith(b"*"):
                count += max(int(line[1:]), 0)
            elif line.startswith(b"$") and int(line[1:]) >= 0:
                self.replies.read(int(line[1:]) + 2)
        return errors

    def ask(self, *commands: Command) -> list[str]:
        self.send(*commands)
        return self.read(len(commands))

    def load(self, commands: Iterable[Command], depth: int) -> list[str]:
        """Sends `depth` commands at a time, until one is refused."""
        rest = iter(commands)
        while pipeline := list(islice(rest, depth)):
            if errors := self.ask(*pipeline):
                return errors
        return []


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: bytes | int) -> bytes:
    """A protobuf field."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    header = len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
    return header + payload


def call_frames(stream: int, method: str, request: bytes) -> bytes:
    """All that a client sends of one gRPC call."""
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":authority": b"localhost",
        b":path": f"/fourfold.v1.{method}".encode(),
        b"content-type": b"application/grpc",
    }
    block = b"".join(bytes([0, len(k)]) + k + bytes([len(v)]) + v for k, v in headers.items())
    message = b"\0" + len(request).to_bytes(4, "big") + request
    frames = [frame(HEADERS, END_HEADERS, stream, block)]
    for start in range(0, len(message), FRAME_BYTES):
        flags = END_STREAM if start + FRAME_BYTES >= len(message) else 0
        frames.append(frame(DATA, flags, stream, message[start : start + FRAME_BYTES]))
    return b"".join(frames)


def unary(port: int, method: str, request: bytes) -> bool:
    """Whether a gRPC call got a reply. The request must fit the server's window of 2 MiB."""
    window = (1 << 30).to_bytes(4, "big")
    with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as connection:
        replies = connection.makefile("rb")
        connection.sendall(
            PREFACE + frame(SETTINGS, 0, 0, b"\0\4" + window) + frame(WINDOW_UPDATE, 0, 0, window)
        )
        unsent = call_frames(1, method, request)
        has_reply = False
        while header := replies.read(9):
            kind, flags = header[3:5]
            replies.read(int.from_bytes(header[:3], "big"))
            if kind == SETTINGS and not flags & ACK:
                connection.sendall(frame(SETTINGS, ACK, 0, b""))
            # The server's first update widens the connection's window from 64 KiB.
            if kind == WINDOW_UPDATE and unsent:
                connection.sendall(unsent)
                unsent = b""
            has_reply |= kind == DATA
            if kind == HEADERS and flags & END_STREAM:
                return has_reply
    raise ConnectionError("the server closed the connection")


def stalled_subscribers(port: int, key: bytes, count: int) -> socket.socket:
    """A gRPC connection with readers of a stream from its start, none of which reads."""
    request = field(1, field(1, key) + field(2, b"0"))
    connection = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
    connection.sendall(PREFACE + frame(SETTINGS, 0, 0, b""))
    for stream in range(1, 2 * count, 2):
        connection.sendall(call_frames(stream, "StreamService/Read", request))
    return connection
