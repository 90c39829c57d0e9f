"""Turns a request into the bytes that every attempt sends."""

import uuid
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.message import Message

from fourfold import v1


class Encoder:
    def __init__(self, path: str) -> None:
        name = path.removeprefix("/").replace("/", ".")
        method = descriptor_pool.Default().FindMethodByName(name)
        self.type = method.input_type
        self._takes_id = "request_id" in self.type.fields_by_name and not method.server_streaming

    def encode(self, request: Message) -> bytes:
        # gRPC would send any message, and the server would read it as the one that it expects.
        if getattr(request, "DESCRIPTOR", None) is not self.type:
            raise TypeError(f"expected {self.type.name}, not {type(request).__name__}")
        payload = request.SerializeToString()
        if self._takes_id and not getattr(request, "request_id", "") and not _only_reads(request):
            # Concatenation merges messages, so the caller's is neither changed nor copied.
            message_type: Any = type(request)
            payload += message_type(request_id=new_request_id()).SerializeToString()
        return payload


def new_request_id() -> str:
    return str(uuid.uuid4())


def _only_reads(request: Message) -> bool:
    if isinstance(request, v1.CombineRequest):
        return not request.HasField("destination")
    if isinstance(request, v1.FieldsRequest):
        return not any(operation.HasField("action") for operation in request.operations)
    if isinstance(request, (v1.ExecuteRequest, v1.TransactRequest)):
        commands = (value for command in request.commands for _, value in command.ListFields())
        return all(not hasattr(each, "request_id") or _only_reads(each) for each in commands)
    return False
