"""Stream entries as Python values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fourfold import v1

Value = str | bytes
Fields = Mapping[str, Value] | Sequence[tuple[str, Value]]


@dataclass(frozen=True, slots=True)
class Entry:
    """An entry of the stream `key`. Each value is text or bytes, as it was written."""

    key: str
    id: str
    fields: tuple[tuple[str, Value], ...]
    """In order, and names may repeat. `dict(entry.fields)` makes a mapping."""
    deliveries: int = 0
    """How many times a group has handed the entry out, this time included."""

    def __getitem__(self, name: str) -> Value:
        """Gives the first value with this name."""
        for candidate, value in self.fields:
            if candidate == name:
                return value
        raise KeyError(name)

    def __contains__(self, name: str) -> bool:
        return any(candidate == name for candidate, _ in self.fields)


@dataclass(frozen=True, slots=True)
class Gap:
    """A trim removed the entries of `key` up to `trimmed_through` before the reader got to them."""

    key: str
    trimmed_through: str


def decode_entry(key: str, entry: v1.Entry) -> Entry:
    fields = tuple(
        (field.name, field.binary if field.HasField("binary") else field.text)
        for field in entry.fields
    )
    return Entry(key, entry.id, fields, entry.deliveries)


def encode_entry(fields: Fields) -> v1.NewEntry:
    entry = v1.NewEntry()
    for name, value in fields.items() if isinstance(fields, Mapping) else fields:
        if isinstance(value, str):
            entry.fields.add(name=name, text=value)
        elif isinstance(value, bytes):
            entry.fields.add(name=name, binary=value)
        else:
            raise TypeError(f"field {name!r} must be str or bytes, not {type(value).__name__}")
    return entry
