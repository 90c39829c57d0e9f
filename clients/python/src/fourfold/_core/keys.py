"""The key by which a request is routed, and its slot."""

import binascii
import functools
from typing import Any

from google.protobuf.message import Message

from fourfold import v1

_SLOTS = 16_384
# These hold a request's keys, or messages that do. The first that is set counts.
_KEY_FIELDS = ("key", "destination", "keys", "streams", "commands")


def key_slot(key: str) -> int:
    """Gives the key's slot, as in Redis Cluster. Keys with the same {tag} share a partition."""
    tag, closed, _ = key.partition("{")[2].partition("}")
    return binascii.crc_hqx((tag if closed and tag else key).encode(), 0) % _SLOTS


def first_key(value: Any) -> str | None:
    """Looks into a request, or into the value of one of its key fields."""
    if isinstance(value, str):
        return value or None
    if isinstance(value, v1.Command):
        chosen = value.WhichOneof("request")
        return first_key(getattr(value, chosen)) if chosen else None
    if isinstance(value, Message):
        for name in _key_fields(value.DESCRIPTOR):
            if key := first_key(getattr(value, name)):
                return key
        return None
    return first_key(value[0]) if value else None


@functools.cache
def _key_fields(descriptor: Any) -> tuple[str, ...]:
    fields = descriptor.fields_by_name
    present = (fields[name] for name in _KEY_FIELDS if name in fields)
    return tuple(it.name for it in present if it.type in (it.TYPE_STRING, it.TYPE_MESSAGE))
