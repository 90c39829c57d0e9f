"""What the shared scenarios leave out: how a handler finds its transaction, and its misuse."""

import queue

import pytest
from helpers import PATIENCE, fill, running, stored

from fourfold import Client, Consumer, NewGroup, Transaction, current_transaction, v1


def test_only_a_handler_has_a_transaction():
    with pytest.raises(RuntimeError, match="handler"):
        current_transaction()


def test_a_request_is_not_a_command():
    with pytest.raises(TypeError, match="expected Command, not SetBitRequest"):
        Transaction().attach(v1.SetBitRequest())


def test_a_command_is_copied_and_none_comes_after_the_handler(server, key):
    seen = queue.SimpleQueue()
    output = f"{key}:output"

    def handle(_):
        entry = v1.NewEntry(fields=[v1.Field(name="n", text="first")])
        command = v1.Command(stream_add=v1.StreamServiceAddRequest(key=output, entries=[entry]))
        current_transaction().attach(command)
        command.stream_add.entries[0].fields[0].text = "second"
        current_transaction().attach(command)
        seen.put(current_transaction())

    with Client(server.address) as client:
        fill(client, key, [0])
        with running(Consumer(client, key, "g", handle, create=NewGroup())):
            transaction = seen.get(timeout=PATIENCE)
        assert [entry.fields[0].text for entry in stored(client, output)] == ["first", "second"]
    with pytest.raises(RuntimeError, match="has returned"):
        transaction.append(output, {"n": "late"})
