"""What a handler attaches to its entry's acknowledgement."""

import copy
from contextvars import ContextVar

from fourfold import v1
from fourfold._core.entries import Fields, encode_entry


class Transaction:
    """Commands that take effect together with an entry's acknowledgement, and so exactly once.

    They are sent only if the handler returns in time. Each method copies its arguments, and raises
    RuntimeError once the handler has returned.
    """

    def __init__(self) -> None:
        self._conditions: list[v1.Condition] = []
        self._commands: list[v1.Command] = []
        self._closed = False

    def append(self, key: str, fields: Fields) -> None:
        """Appends an entry to the stream `key`."""
        request = v1.StreamServiceAddRequest(key=key, entries=[encode_entry(fields)])
        self.attach(v1.Command(stream_add=request))

    def attach(self, command: v1.Command) -> None:
        """Adds any command that `Transact` takes."""
        self._check(command, v1.Command)
        self._commands.append(copy.deepcopy(command))

    def require(self, condition: v1.Condition) -> None:
        """Adds a condition. If it is false, no command runs and the entry fails."""
        self._check(condition, v1.Condition)
        self._conditions.append(copy.deepcopy(condition))

    def _check(self, part: object, expected: type) -> None:
        if self._closed:
            raise RuntimeError("the transaction's handler has returned")
        if not isinstance(part, expected):
            raise TypeError(f"expected {expected.__name__}, not {type(part).__name__}")

    def _is_empty(self) -> bool:
        return not self._conditions and not self._commands


_current: ContextVar[Transaction] = ContextVar("fourfold.transaction")


def current_transaction() -> Transaction:
    """Gives the transaction of the entry whose handler is running in this thread or task."""
    transaction = _current.get(None)
    if transaction is None:
        raise RuntimeError("only a consumer's handler has a transaction")
    return transaction


class Attaching:
    """Makes a transaction the current one of a consumer's thread or task, and then closes it."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    def __enter__(self) -> None:
        _current.set(self._transaction)

    def __exit__(self, *_: object) -> None:
        self._transaction._closed = True
