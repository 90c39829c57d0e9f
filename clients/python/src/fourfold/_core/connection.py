"""One gRPC channel, and the calls that still need it."""

import weakref
from typing import Any


class Connection:
    def __init__(self, address: str, channel: Any, *, direct: bool = False) -> None:
        self.address = address
        self.channel = channel
        self.direct = direct
        """The address is from the cluster's map, and not from the user."""
        self.attempts = 0
        """How many callers are starting a call, or waiting for its one reply."""
        self.calls: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those that outlive their start. Weak, since gRPC cancels a call that is dropped."""
        self.pipeline: Any = None
        """The latest one. Only its callers keep the connection in use."""
        self._methods: dict[str, Any] = {}

    def unary(self, path: str, decode: Any) -> Any:
        if path not in self._methods:
            self._methods[path] = self.channel.unary_unary(path, None, decode)
        return self._methods[path]

    def streaming(self, path: str, decode: Any) -> Any:
        if path not in self._methods:
            self._methods[path] = self.channel.unary_stream(path, None, decode)
        return self._methods[path]

    def in_use(self) -> bool:
        return self.attempts > 0 or not all(call.done() for call in self.calls)
