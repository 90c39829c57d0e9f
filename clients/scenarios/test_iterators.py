"""An iterator gives every item of a paged call, once."""

from queues import Queue, names


def listed(client, call, **options):
    items = client.start("list", call=call, page=3, **options).results("item")
    return [item["id"] for item in items]


def test_range(client, queue):
    ids = queue.add(*names(10))
    assert listed(client, "range") == ids


def test_pending(client, queue):
    queue.create_group()
    ids = queue.add(*names(9))
    queue.take("holder")
    assert listed(client, "pending", group=queue.group) == ids


def test_delayed(client, queue):
    entries = [{"fields": [{"name": "n", "text": name}]} for name in names(10)]
    handles = queue.call("Add", entries=entries, delay="3600s")["handles"]
    assert len(handles) == 10
    assert listed(client, "delayed") == handles


def test_keys(client, start_server):
    server = start_server()
    keys = names(10, "key-")
    for key in keys:
        Queue(server, key).add("only")
    assert sorted(listed(client, "keys", addresses=[server.address])) == keys
