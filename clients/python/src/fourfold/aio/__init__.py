"""The asyncio client. Entries, errors and settings are those of `fourfold`."""

from fourfold.aio.client import Client
from fourfold.aio.consumer import Consumer
from fourfold.aio.producer import Producer
from fourfold.aio.reader import Reader

__all__ = ["Client", "Consumer", "Producer", "Reader"]
