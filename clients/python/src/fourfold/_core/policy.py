"""The policy that a consumer's code asks for, and how the group's own differs from it."""

from collections.abc import Iterator
from dataclasses import dataclass

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from fourfold import v1
from fourfold._core.log import log

_ACK_DEADLINE_SECONDS = 30
_IDLE_CONSUMER_SECONDS = 3600


@dataclass(frozen=True)
class NewGroup:
    """How to create a consumer's group, and its streams, if they are missing."""

    start: str = "0"
    """The group gets entries above this ID: "0" for all, "$" for those added from now on."""
    policy: v1.GroupPolicy | None = None
    """If they are unset, `ack_deadline` is 30 s and `idle_consumer_timeout` is an hour."""


def create_request(key: str, group: str, new: NewGroup) -> v1.CreateGroupRequest:
    request = v1.CreateGroupRequest(
        key=key, group=group, start=new.start, policy=new.policy, create_stream=True
    )
    if not request.policy.HasField("ack_deadline"):
        request.policy.ack_deadline.seconds = _ACK_DEADLINE_SECONDS
    if not request.policy.HasField("idle_consumer_timeout"):
        request.policy.idle_consumer_timeout.seconds = _IDLE_CONSUMER_SECONDS
    return request


def warn_of_differences(
    key: str, group: str, wanted: v1.GroupPolicy, actual: v1.GroupPolicy | None
) -> None:
    in_group = dict(_fields(actual or v1.GroupPolicy()))
    differences = [
        f"{name} is {value} in the code and {in_group.get(name, 'unset')} in the group"
        for name, value in _fields(wanted)
        if in_group.get(name) != value
    ]
    if actual is None:
        differences.insert(0, "the group has no policy")
    if differences:
        log.warning(
            "group %r of %r keeps a policy that differs from the code's: %s."
            " UpdateGroupPolicy changes it",
            group,
            key,
            "; ".join(differences),
        )


def _fields(message: Message, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Gives each field that is set, with its value as the server would keep it."""
    for field, value in message.ListFields():
        name = prefix + field.name
        if isinstance(value, Duration):
            milliseconds = -(-value.ToNanoseconds() // 1_000_000)  # Rounded up.
            yield name, f"{milliseconds / 1000:.15g}s"
        elif isinstance(value, Message):
            yield from _fields(value, f"{name}.")
        else:
            yield name, repr(value)
