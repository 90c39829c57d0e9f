"""A client for Fourfold. `fourfold.aio` is its asyncio form, and `fourfold.v1` has the messages."""

from fourfold._core.endpoints import Tls
from fourfold._core.entries import Entry, Fields, Gap
from fourfold._core.errors import FatalError, FourfoldError
from fourfold._core.keys import key_slot
from fourfold._core.policy import NewGroup
from fourfold._core.transaction import Transaction, current_transaction
from fourfold.sync.client import Client
from fourfold.sync.consumer import Consumer
from fourfold.sync.producer import Producer
from fourfold.sync.reader import Reader

__all__ = [
    "Client",
    "Consumer",
    "Entry",
    "FatalError",
    "Fields",
    "FourfoldError",
    "Gap",
    "NewGroup",
    "Producer",
    "Reader",
    "Tls",
    "Transaction",
    "current_transaction",
    "key_slot",
]
