"""The errors of calls and handlers."""

from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

_BROKEN_CONNECTION = (grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL, grpc.StatusCode.CANCELLED)


class FourfoldError(Exception):
    """A failed call.

    `reason` is the server's, such as "WRONGTYPE". It is None if the failure came from the
    transport, and a write's outcome is then unknown.
    """

    def __init__(self, code: grpc.StatusCode, message: str, reason: str | None = None) -> None:
        super().__init__(code, message, reason)
        self.code = code
        self.message = message
        self.reason = reason

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        return f"{self.code.name}{reason}: {self.message}"


class FatalError(Exception):
    """Raised by a handler whose entry can never succeed, to make it a dead letter at once."""


def from_rpc(error: grpc.RpcError) -> FourfoldError:
    return FourfoldError(error.code(), error.details() or "", _reason(error.trailing_metadata()))


def closed_error() -> FourfoldError:
    return FourfoldError(grpc.StatusCode.CANCELLED, "the client is closed")


def is_node_failure(error: FourfoldError) -> bool:
    """Whether another address may do better."""
    return error.code is grpc.StatusCode.UNAVAILABLE or (
        error.reason is None and error.code in _BROKEN_CONNECTION
    )


def is_transient(error: FourfoldError) -> bool:
    return is_node_failure(error) or error.reason in ("OVERLOADED", "OUTCOME_UNKNOWN")


def _reason(trailers: Any) -> str | None:
    info = error_details_pb2.ErrorInfo()
    for name, value in trailers or ():
        if name != "grpc-status-details-bin":
            continue
        try:
            for detail in status_pb2.Status.FromString(value).details:
                if detail.Unpack(info) and info.domain == "fourfold":
                    return info.reason
        except DecodeError:
            return None  # A proxy's broken details must not hide the status itself.
    return None
