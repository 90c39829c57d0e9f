"""The generated services, through a client, against the real server."""

import os
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
from helpers import fill

import fourfold
from fourfold import FourfoldError, Tls, v1


def test_the_package_under_test_is_the_installed_one():
    assert Path(fourfold.__file__).is_relative_to(sys.prefix)


def test_bitmaps_take_offsets_past_31_bits(client, key):
    offset = 2**31 + 5
    assert not client.bitmap.SetBit(v1.SetBitRequest(key=key, offset=offset, value=True)).previous
    assert client.bitmap.Find(v1.FindRequest(key=key, value=True)).offset == offset
    assert client.key.Delete(v1.KeyServiceDeleteRequest(keys=[key])).deleted == 1


def test_integers_past_53_bits_are_exact(client, key):
    change = v1.FieldOperation(bits=64, signed=True, increment=2**53 + 1)
    reply = client.bitmap.Fields(v1.FieldsRequest(key=key, operations=[change]))
    assert reply.results[0].value == 2**53 + 1


def test_hyperloglogs(client, key):
    add = v1.HyperLogLogServiceAddRequest(
        key=key, elements=["安", "bo"], binary_elements=["安".encode(), b"\xff"]
    )
    assert client.hyperloglog.Add(add).changed
    assert client.hyperloglog.Count(v1.HyperLogLogServiceCountRequest(keys=[key])).count == 3


def test_geo_sets(client, key):
    car = v1.NewMember(name="京A", position=v1.Position(longitude=116.03, latitude=39.03))
    client.geo.Add(v1.GeoServiceAddRequest(key=key, members=[car]))
    center = v1.Position(longitude=116.05, latitude=39.03)
    [match] = client.geo.Search(v1.SearchRequest(key=key, from_position=center, limit=1)).matches
    assert (match.name, round(match.distance)) == ("京A", 1728)


def test_batches_and_admin(client, key):
    commands = [
        v1.Command(bitmap_set_bit=v1.SetBitRequest(key=key, offset=3, value=True)),
        v1.Command(stream_length=v1.StreamServiceLengthRequest(key=key)),
    ]
    written, refused = client.batch.Execute(v1.ExecuteRequest(commands=commands)).results
    assert written.HasField("bitmap_set_bit")
    assert refused.error.reason == "WRONGTYPE"
    assert client.admin.Status(v1.StatusRequest()).shards > 0


def test_errors_have_reasons(client, key):
    fill(client, key, [0])
    with pytest.raises(FourfoldError) as unary:
        client.bitmap.GetBit(v1.GetBitRequest(key=key))
    with pytest.raises(FourfoldError) as streaming:
        next(client.bitmap.Export(v1.ExportRequest(key=key)))
    for error in (unary.value, streaming.value):
        assert (error.code, error.reason) == (grpc.StatusCode.FAILED_PRECONDITION, "WRONGTYPE")
        assert error.message and error.message in str(error)


def test_the_wrong_message_is_refused(client, key):
    with pytest.raises(TypeError, match="expected SetBitRequest"):
        client.bitmap.SetBit(v1.GetBitRequest(key=key))


def test_a_closed_client_fails_its_calls(client):
    client.close()
    with pytest.raises(FourfoldError, match="closed"):
        client.admin.Status(v1.StatusRequest())


def test_futures_and_with_call(server, key):
    with fourfold.Client(server.address) as client:
        request = v1.SetBitRequest(key=key, offset=1, value=True)
        assert not client.bitmap.SetBit.future(request).result().previous
        reply, call = client.bitmap.SetBit.with_call(request)
        assert reply.previous and call.code() is grpc.StatusCode.OK


def test_tls_with_a_token(api, own_server, key):
    fixtures = Path(os.environ["FOURFOLD_FIXTURES"])
    secured = own_server(
        *("--tls-cert", fixtures / "server.pem", "--tls-key", fixtures / "server.key"),
        *("--tokens", fixtures / "tokens"),
    )
    tls = Tls(ca=fixtures / "ca.pem")
    with api.Client(secured.address, tls=tls, token="secret") as client:
        [entry_id] = fill(client, key, [0])
        with api.Reader(client, {key: "0"}) as reader:
            assert next(reader).id == entry_id
    with api.Client(secured.address, tls=tls, token="wrong") as client:
        with pytest.raises(FourfoldError) as refusal:
            fill(client, key, [1])
        assert refusal.value.code is grpc.StatusCode.UNAUTHENTICATED
        assert refusal.value.reason == "UNAUTHENTICATED"
    with api.Client(secured.address, tls=Tls(), token="secret", retry_budget=0) as client:
        with pytest.raises(FourfoldError, match="(?i)certificate") as refusal:
            fill(client, key, [1])
        assert refusal.value.code is grpc.StatusCode.UNAVAILABLE


def test_the_example(server):
    example = Path(__file__).parent.parent / "examples/tour.py"
    output = subprocess.check_output([sys.executable, example, server.address], text=True)
    assert output.splitlines() == [
        "signed in on both days: 1",
        "visitors: 2",
        "car 33 is 1.7 km away",
        "order A created",
        "order A paid",
        "order A shipped",
    ]
