"""Messages whose generated form is unusual: maps and recursion."""

from fourfold import v1


def test_attributes_are_maps(client, key):
    here = v1.Position(longitude=116, latitude=39)
    members = [v1.NewMember(name=name, position=here) for name in "ab"]
    client.geo.Add(v1.GeoServiceAddRequest(key=key, members=members))
    change = v1.AttributeChange(name="b", attributes={"class": "xl"})
    client.geo.SetAttributes(v1.SetAttributesRequest(key=key, members=[change]))
    search = v1.SearchRequest(
        key=key,
        bounds=v1.Bounds(west=100, east=120, north=60),
        where=[v1.AttributeFilter(attribute="class", equals="xl")],
        with_attributes=True,
    )
    found = [(match.name, dict(match.attributes)) for match in client.iterate(search)]
    assert found == [("b", {"class": "xl"})]


def test_combinations_nest(client, key):
    client.bitmap.SetBit(v1.SetBitRequest(key=key, value=True))
    inner = v1.Combination(operation=v1.BIT_OPERATION_NOT, keys=[key])
    operands = [v1.Operand(combination=inner)]
    request = v1.CombineRequest(operation=v1.BIT_OPERATION_OR, operands=operands)
    assert client.bitmap.Combine(request).count == 7
