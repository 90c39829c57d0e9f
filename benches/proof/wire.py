"""Just enough of RESP and of gRPC to be a bad client."""

import socket
from collections.abc import Iterable, Sequence
from itertools import islice

Word = bytes | str | int | float
Command = Sequence[Word]

TIMEOUT_S = 120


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


def field(number: int, value: bytes) -> bytes:
    """A protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    header = len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big")
    return header + payload


def stalled_subscribers(port: int, key: bytes, count: int) -> socket.socket:
    """A gRPC connection with readers of a stream from its start, none of which reads."""
    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":authority": b"localhost",
        b":path": b"/fourfold.v1.StreamService/Read",
        b"content-type": b"application/grpc",
    }
    block = b"".join(bytes([0, len(k)]) + k + bytes([len(v)]) + v for k, v in headers.items())
    request = field(1, field(1, key) + field(2, b"0"))
    message = b"\0" + len(request).to_bytes(4, "big") + request
    data_frame, headers_frame, settings_frame, end_stream, end_headers = 0, 1, 4, 1, 4
    connection = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings_frame, 0, 0, b""))
    for stream in range(1, 2 * count, 2):
        connection.sendall(frame(headers_frame, end_headers, stream, block))
        connection.sendall(frame(data_frame, end_stream, stream, message))
    return connection
