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


def test_the_ids_of_a_map(client, queue):
    ids = names(10, "user-")
    queue.server.call("Bitmap/AssignOffsets", key=queue.key, ids=ids)
    assert listed(client, "ids") == ids


def test_bits_by_id(client, queue):
    ids, id_map = names(20, "user-"), f"{queue.key}:users"
    queue.server.call("Bitmap/AssignOffsets", key=id_map, ids=ids)
    queue.server.call("Bitmap/SetBits", key=queue.key, id_map=id_map, ids=ids[::2], value=True)
    # No ID has these.
    queue.server.call("Bitmap/SetBits", key=queue.key, offsets=[20, 21, 22, 99], value=True)
    assert listed(client, "bit_ids", id_map=id_map) == ids[::2]


def test_cells(every_client, queue):
    """The call has no page size. So large a set is slow to make, and the languages share it."""
    server, key = queue.server, queue.key
    places = [{"longitude": x / 2, "latitude": y / 4} for x in range(110) for y in range(110)]
    members = [{"name": str(number), "position": it} for number, it in enumerate(places)]
    server.call("Geo/Add", key=key, members=members)
    first = server.call("Geo/CountCells", key=key, precision=10)
    rest = server.call("Geo/CountCells", key=key, precision=10, start=first["next_start"])
    geohashes = [cell["geohash"] for cell in first["cells"] + rest["cells"]]
    assert len(geohashes) == len(members)
    for client in every_client:
        assert listed(client, "cells") == geohashes
