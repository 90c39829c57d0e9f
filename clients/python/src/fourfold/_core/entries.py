"""Stream entries as Python values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fourfold import v1

Value = str | bytes
Fields = Mapping[str, Value] | Sequence[tuple[str, Value]]


@dataclass(frozen=True, slots=True)
class Entry(Mapping[str, Value]):
    """An entry of the stream `key`, and a read-only mapping from each name to its first value.

    Each value is text or bytes, as it was written.
    """

    key: str
    id: str
    fields: tuple[tuple[str, Value], ...]
    """In order, and names may repeat."""
    deliveries: int = 0
    """How many times a group has handed the entry out, this time included."""

    def __getitem__(self, name: str) -> Value:
        for candidate, value in self.fields:
            if candidate == name:
                return value
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.fields))

    def __len__(self) -> int:
        return len(dict(self.fields))

    def __bool__(self) -> bool:
        """Even an entry with no fields is an entry."""
        return True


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
    if isinstance(fields, Entry):
        fields = fields.fields  # As a mapping, it would lose the names that repeat.
    entry = v1.NewEntry()
    for name, value in fields.items() if isinstance(fields, Mapping) else fields:
        if isinstance(value, str):
            entry.fields.add(name=name, text=value)
        elif isinstance(value, bytes):
            entry.fields.add(name=name, binary=value)
        else:
            raise TypeError(f"field {name!r} must be str or bytes, not {type(value).__name__}")
    return entry
