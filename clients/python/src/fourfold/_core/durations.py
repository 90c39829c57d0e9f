"""Settings that are lengths of time."""

from datetime import timedelta

from google.protobuf.duration_pb2 import Duration


def to_duration(setting: str, value: float | timedelta) -> Duration:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not seconds >= 0:
        raise ValueError(f"{setting} must not be negative")
    duration = Duration()
    duration.FromTimedelta(timedelta(seconds=seconds))
    return duration


def to_seconds(duration: Duration) -> float:
    return duration.ToNanoseconds() / 1e9
