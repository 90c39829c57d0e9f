import itertools
from collections.abc import Mapping

import pytest
from helpers import PATIENCE, fill, in_thread, seconds

from fourfold import Entry, FourfoldError, Gap, v1


def test_values_and_large_ids_come_back_as_written(api, client, key):
    large = 2**63 + 1
    first = v1.NewEntry(id=f"{large}-{2**53}", fields=[v1.Field(name="n", text="old")])
    client.stream.Add(v1.StreamServiceAddRequest(key=key, entries=[first]))
    fields = (("名", "订单"), ("raw", b"\x00\xff\x80"), ("名", b""), ("empty", ""))
    with api.Reader(client, {key: "$"}) as reader, api.Producer(client) as producer:
        assert producer.send(key, fields) == f"{large}-{2**53 + 1}"
        entry = next(reader)
    assert entry == Entry(key, f"{large}-{2**53 + 1}", fields)
    assert entry["名"] == "订单"


def test_an_entry_is_a_mapping_of_first_values():
    entry = Entry("k", "1-0", (("a", "1"), ("b", b"2"), ("a", "3")))
    assert isinstance(entry, Mapping)
    assert dict(entry) == {**entry} == {"a": "1", "b": b"2"}
    assert (list(entry), len(entry)) == (["a", "b"], 2)
    assert (entry.get("a"), entry.get("c", "none")) == ("1", "none")
    assert "b" in entry and "c" not in entry
    assert {entry} != {Entry("k", "2-0", entry.fields)}
    assert Entry("k", "1-0", ())


def test_a_gap_is_reported(api, client, key):
    ids = fill(client, key, range(5))
    client.stream.Trim(v1.TrimRequest(key=key, trim=v1.TrimRule(max_length=2)))
    with api.Reader(client, {key: ids[0]}) as reader:
        assert next(reader) == Gap(key, ids[2])
        assert [next(reader).id, next(reader).id] == ids[3:]


def test_cursors_resume_within_a_frame(api, client, key):
    ids = fill(client, key, range(3))
    with api.Reader(client, {key: "0"}) as reader:
        next(reader)
    with api.Reader(client, reader.cursors) as resumed:
        assert next(resumed).id == ids[1]


def test_close_ends_a_wait(api, client, key):
    with api.Reader(client, {key: "$"}) as reader:
        items = in_thread(list, reader)
        with pytest.raises(TimeoutError):
            items.result(0.1)
    assert items.result(PATIENCE) == []


def test_a_refusal_is_raised(api, client, key):
    with pytest.raises(FourfoldError, match="INVALID_ARGUMENT"):
        next(api.Reader(client, {key: "not an ID"}))


def test_a_silent_server_is_left(api, client, server, own_server, key):
    frozen = own_server()
    no_pings = [("grpc.keepalive_time_ms", 3_600_000)]
    [entry_id] = fill(client, key, [0])
    with (
        api.Client([frozen.address, server.address], options=no_pings) as both,
        api.Reader(both, {key: "0"}, silence=1) as reader,
    ):
        frozen.freeze()
        assert in_thread(next, reader).result(PATIENCE).id == entry_id


def test_neither_user_code_nor_a_blocked_fetch_is_silence(api, client, key, caplog):
    with api.Reader(client, {key: "$"}, silence=1) as reader:
        caplog.clear()
        # This is longer than it takes to leave a frozen node.
        client.stream.Fetch(v1.FetchRequest(streams=[v1.Cursor(key=key)], block=seconds(5)))
        [entry_id] = fill(client, key, [0])
        assert next(reader).id == entry_id
    assert caplog.messages == []


def test_a_wide_reader_resumes_every_stream(api, own_server):
    server = own_server()
    keys = [f"s{n}" for n in range(300)]
    with api.Client(server.address) as client:
        [old] = fill(client, "s1", [0])
        with api.Reader(client, dict.fromkeys(keys, "$")) as reader:
            for key in ("s0", "s2"):
                assert fill(client, key, [0]) == [next(reader).id]
            assert reader.cursors["s1"] == old
            server.kill()
            server.start()
            added = {(key, *fill(client, key, [1])) for key in ("s0", "s1", "s299")}
            assert {(it.key, it.id) for it in itertools.islice(reader, 3)} == added
            assert fill(client, "s2", [2]) == [next(reader).id]
