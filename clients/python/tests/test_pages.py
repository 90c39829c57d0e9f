"""The iterators that the shared scenarios leave out."""

import pytest
from helpers import fill

from fourfold import v1

HERE = v1.Position(longitude=116.03, latitude=39.03)


def add_members(client, key, names):
    members = [v1.NewMember(name=name, position=HERE) for name in names]
    client.geo.Add(v1.GeoServiceAddRequest(key=key, members=members))


def test_a_range_in_reverse(client, key):
    ids = fill(client, key, range(7))
    request = v1.RangeRequest(key=key, start=ids[1], reverse=True, limit=2)
    assert [entry.id for entry in client.iterate(request)] == ids[:0:-1]
    assert not request.end


def test_set_bits(client, key):
    offsets = [0, 1, 9, 70, 2**31]
    client.bitmap.SetBits(v1.SetBitsRequest(key=key, offsets=offsets, value=True))
    assert list(client.iterate(v1.ListBitsRequest(key=key, limit=2))) == offsets


def test_geo_members(client, key):
    names = list("abcdefg")
    add_members(client, key, names)
    listed = client.iterate(v1.ListRequest(key=key, offset=1, limit=2))
    assert [member.name for member in listed] == names[1:]
    scanned = client.iterate(v1.GeoServiceScanRequest(key=key, limit=2))
    assert sorted(member.name for member in scanned) == names


def test_a_search_of_over_a_page(client, key):
    names = [f"{n:04}".ljust(1000, "x") for n in range(1500)]
    add_members(client, key, names)
    request = v1.SearchRequest(key=key, from_position=HERE, radius=10)
    assert client.geo.Search(request).next_page_token
    assert [match.name for match in client.iterate(request)] == names


@pytest.mark.parametrize(
    ("service", "method", "items"),
    [
        ("Stream", "ListGroups", "groups"),
        ("Stream", "ListConsumers", "consumers"),
        ("Geo", "ListFences", "fences"),
    ],
)
def test_lists_by_name(api, scripted, service, method, items):
    pages = {
        "": {items: [{"name": "a"}], "next_name": "b"},
        "b": {"next_name": "c"},
        "c": {items: [{"name": "c"}]},
    }
    reply_type = getattr(v1, f"{method}Response")
    server = scripted(service, method, lambda request, _: reply_type(**pages[request.start]))
    with api.Client(server.address) as client:
        request = getattr(v1, f"{method}Request")(key="k")
        assert [item.name for item in client.iterate(request)] == ["a", "c"]


def test_a_call_with_no_pages_is_refused(client, key):
    with pytest.raises(TypeError, match="RunsRequest"):
        client.iterate(v1.RunsRequest(key=key))
