//! Bad input gets its status and a message that names the field, and changes nothing.

use serde_json::{Value, json};
use tonic::Code;

use crate::support::Embedded;

fn bad_arguments() -> Vec<(&'static str, Value, &'static str)> {
    let fields = json!([{"name": "a", "text": "b"}]);
    let add = |entry: Value| json!({"key": "s", "entries": [{"fields": fields}, entry]});
    let place =
        |position: Value| json!({"key": "g", "members": [{"name": "a", "position": position}]});
    let origin = json!({"longitude": 0, "latitude": 0});
    vec![
        ("Bitmap/SetBit", json!({"key": "b", "offset": 1_u64 << 32}), "offset is 4294967296"),
        ("Bitmap/SetBits", json!({"key": "b", "offsets": [1, 1_u64 << 32]}), "offsets[1]"),
        ("Bitmap/SetBit", json!({"key": "b", "ttl": "-1s"}), "ttl must be positive"),
        ("Bitmap/Count", json!({"key": "b", "range": {"unit": 9}}), "unit is 9"),
        ("Bitmap/Combine", json!({"keys": ["b"]}), "operation is required"),
        ("Bitmap/Combine", json!({"operation": 99, "keys": ["b"]}), "operation is 99"),
        (
            "Bitmap/Combine",
            json!({"operation": "BIT_OPERATION_NOT", "keys": ["a", "b"]}),
            "keys has 2",
        ),
        (
            "Bitmap/Fields",
            json!({"key": "b", "operations": [{"bits": 64, "set": 1}]}),
            "operations[0].bits",
        ),
        ("HyperLogLog/Count", json!({}), "keys is empty"),
        (
            "Geo/Add",
            place(json!({"longitude": "NaN", "latitude": 0})),
            "members[0].position.longitude",
        ),
        ("Geo/Add", place(json!({"longitude": 0, "latitude": 86})), "members[0].position.latitude"),
        ("Geo/Add", place(json!({"longitude": 1})), "members[0].position.latitude is required"),
        ("Geo/SetScores", json!({"key": "g", "members": [{"score": "NaN"}]}), "members[0].score"),
        ("Geo/Search", json!({"key": "g", "from_position": origin, "radius": -1}), "radius"),
        ("Geo/Search", json!({"key": "g", "from_position": origin, "radius": "NaN"}), "radius"),
        (
            "Geo/Search",
            json!({"key": "g", "from_position": origin, "radius": 1, "unit": 7}),
            "unit is 7",
        ),
        ("Geo/Search", json!({"key": "g", "radius": 1}), "from_position"),
        ("Geo/List", json!({"key": "g", "page_token": "?"}), "page_token"),
        ("Stream/Add", add(json!({"id": "1-x", "fields": fields})), "entries[1].id is \"1-x\""),
        (
            "Stream/Add",
            add(json!({"id": "0-0", "fields": fields})),
            "entries[1].id must be greater",
        ),
        ("Stream/Add", add(json!({})), "entries[1].fields is empty"),
        ("Stream/Add", add(json!({"fields": [{"name": "a"}]})), "entries[1].fields[0] has neither"),
        ("Stream/Trim", json!({"key": "s", "trim": {}}), "trim.max_length or min_id is required"),
        ("Stream/Range", json!({"key": "s", "end": "(0-0"}), "end excludes"),
        ("Stream/Ack", json!({"key": "s", "ids": ["1", "\u{1b}[2J"]}), "ids[1] is \"\\u{1b}[2J\""),
        ("Stream/Read", json!({"streams": [{"key": "s", "after": ">"}]}), "streams[0].after"),
        (
            "Stream/Read",
            json!({"streams": [{"key": "s"}, {"key": "s"}]}),
            "streams has \"s\" twice",
        ),
        ("Stream/ReadGroup", json!({"group": "g"}), "keys is empty"),
        (
            "Stream/ReadGroup",
            json!({"keys": ["s"], "idle_timeout": "-1s"}),
            "idle_timeout is negative",
        ),
        ("Stream/Nack", json!({"key": "s", "ids": ["1"], "mode": 8}), "mode is 8"),
        ("Key/Expire", json!({"key": "b"}), "ttl or expire_time is required"),
        ("Key/Scan", json!({"type": 12}), "type is 12"),
        (
            "Batch/Execute",
            json!({"commands": [{"bitmap_set_bit": {"key": "b"}}, {}]}),
            "commands[1].request",
        ),
        (
            "Batch/Execute",
            json!({"commands": [{"key_flush": {"request_id": "r"}}]}),
            "commands[0].request_id",
        ),
        (
            "Batch/Execute",
            json!({"commands": [{"stream_fetch": {"streams": [{}], "block": "1s"}}]}),
            "commands[0].block",
        ),
    ]
}

#[tokio::test]
async fn bad_arguments_never_reach_the_log() {
    let server = Embedded::start().await;
    for (method, request, phrase) in bad_arguments() {
        let status = server.refused(method, request, "INVALID_ARGUMENT").await;
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(
            status.message().contains(phrase),
            "{method}: {:?} lacks {phrase:?}",
            status.message()
        );
    }
    server.check("Admin/Status", json!({}), json!({"applied_index": "0"})).await;
}

#[tokio::test]
async fn oversized_parts_are_named() {
    let server = Embedded::start().await;
    let long = "n".repeat(4097);
    let member = json!({"name": long, "position": {"longitude": 0, "latitude": 0}});
    let entry = json!({"fields": [{"text": "v".repeat(1 << 20)}]});
    for (method, request, field) in [
        ("Bitmap/SetBit", json!({"key": long}), "key has 4097 bytes"),
        ("Bitmap/SetBit", json!({"request_id": long}), "request_id has"),
        ("Key/Rename", json!({"destination": long}), "destination has"),
        ("Geo/Add", json!({"members": [member]}), "members[0].name has"),
        ("Stream/CreateGroup", json!({"group": long}), "group has"),
        ("Stream/ReadGroup", json!({"keys": ["s"], "consumer": long}), "consumer has"),
        ("Stream/Add", json!({"entries": [entry]}), "entries[0].fields has"),
    ] {
        let status = server.refused(method, request, "TOO_LARGE").await;
        assert!(status.message().starts_with(field), "{status}");
    }
}

#[tokio::test]
async fn a_key_of_another_type_is_left_alone() {
    let server = Embedded::start().await;
    server.append("stream", [1]).await;
    server.call("Bitmap/SetBit", json!({"key": "bits", "value": true})).await;
    let origin = json!({"longitude": 0, "latitude": 0});
    for (method, request) in [
        ("Bitmap/SetBit", json!({"key": "stream", "ttl": "1s"})),
        (
            "Bitmap/Combine",
            json!({"operation": "BIT_OPERATION_OR", "keys": ["stream"], "destination": "bits"}),
        ),
        ("HyperLogLog/Add", json!({"key": "bits", "elements": ["a"]})),
        ("HyperLogLog/Merge", json!({"destination": "new", "keys": ["bits"]})),
        ("Geo/Add", json!({"key": "stream", "members": [{"position": origin}]})),
        ("Stream/CreateGroup", json!({"key": "bits", "create_stream": true})),
        ("Stream/Read", json!({"streams": [{"key": "bits"}]})),
    ] {
        assert_eq!(
            server.refused(method, request, "WRONGTYPE").await.code(),
            Code::FailedPrecondition
        );
    }
    server.check("Key/Count", json!({}), json!({"count": "2", "expiring": "0"})).await;
    server.check("Bitmap/GetBytes", json!({"key": "bits"}), json!({"data": "gA=="})).await;
}

#[tokio::test]
async fn one_id_that_is_too_small_adds_nothing() {
    let server = Embedded::start().await;
    let entries = ["5", "6", "6"].map(|id| json!({"id": id, "fields": [{"text": ""}]}));
    let status =
        server.refused("Stream/Add", json!({"key": "s", "entries": entries}), "ID_TOO_SMALL").await;
    assert!(status.message().starts_with("entries[2].id"), "{status}");
    server.check("Key/Exists", json!({"keys": ["s"]}), json!({"count": "0"})).await;
}

#[tokio::test]
async fn a_key_that_is_not_text_is_an_invalid_argument() {
    let server = Embedded::start().await;
    let status = server.try_raw("Bitmap/SetBit", vec![0x0a, 1, 0xff].into()).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert!(status.message().contains("SetBitRequest.key"), "{status}");
}
