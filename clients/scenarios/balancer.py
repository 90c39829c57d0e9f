"""A TCP proxy: one address, behind which each new connection can go somewhere else."""

import contextlib
import socket
import threading


class Balancer:
    def __init__(self, server):
        # Where new connections go. With None, they are closed at once.
        self.server = server
        self.dials = 0
        self._handover = None
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def hand_over_after(self, text, server):
        """Once a request with this text has gone by, new connections go to `server`."""
        self._handover = (text.encode(), server)

    def cut(self):
        self.server = None
        for connection in self._sockets[:]:
            _shut(connection)

    def close(self):
        self.cut()
        _shut(self._listener)
        for connection in [self._listener, *self._sockets]:
            connection.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.dials += 1
                self._connect(near, self.server)

    def _connect(self, near, server):
        if server is None:
            near.close()
            return
        host, port = server.address.split(":")
        far = socket.create_connection((host, int(port)))
        self._sockets += [near, far]
        for source, sink in [(near, far), (far, near)]:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self._handover and self._handover[0] in data:
                    self.server = self._handover[1]
                sink.sendall(data)
        _shut(sink)


def _shut(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
