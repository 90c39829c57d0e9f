"""Which calls can travel in a pipeline, and what their replies there mean."""

from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from fourfold import v1
from fourfold._core.errors import FourfoldError

# A larger command gains little, and would hold up the others.
_COMMAND_BYTES_MAX = 16 << 10

_FIELDS = {field.message_type: field.name for field in v1.Command.DESCRIPTOR.fields}
_CODES = {code.value[0]: code for code in grpc.StatusCode if code is not grpc.StatusCode.OK}


class Kind:
    """One member of `Command`, and the member of `Reply` that has the same name."""

    def __init__(self, request_type: Descriptor, decode: Callable[[bytes], Any]) -> None:
        self.field = _FIELDS[request_type]
        self._may_block = "block" in request_type.fields_by_name
        self._decode = decode

    def suits(self, request: Message, payload: bytes) -> bool:
        # Only a call of its own can be cancelled on the server.
        blocks = self._may_block and request.HasField("block")
        return not blocks and len(payload) <= _COMMAND_BYTES_MAX

    def response(self, reply: v1.Reply) -> Any:
        """Gives or raises what the command would have as a call of its own."""
        field = reply.WhichOneof("response")
        if field == self.field:
            # A copy, since a part of the frame would keep all of it in memory.
            return self._decode(getattr(reply, field).SerializeToString())
        if field == "error":
            code = _CODES.get(reply.error.code, grpc.StatusCode.UNKNOWN)
            raise FourfoldError(code, reply.error.message, reply.error.reason or None)
        raise unreadable_error()


def kind_of(request_type: Descriptor, decode: Callable[[bytes], Any]) -> Kind | None:
    return Kind(request_type, decode) if request_type in _FIELDS else None


def is_plain(options: dict[str, Any]) -> bool:
    """Of gRPC's settings for a call, a command can have only the timeout."""
    return not options or all(it is None or name == "timeout" for name, it in options.items())


def unreadable_error() -> FourfoldError:
    """Its code is one that is not retried, since another attempt would get the same reply."""
    return FourfoldError(grpc.StatusCode.DATA_LOSS, "the reply is not of the kind that was due")
