//! What holds across the services: payloads, batches, reflection and health.

use fourfold::api::DESCRIPTORS;
use prost::Message;
use prost_reflect::DescriptorPool;
use prost_types::FileDescriptorProto;
use serde_json::json;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::{Embedded, START_MS};

#[tokio::test]
async fn fields_come_back_as_they_were_written() {
    let server = Embedded::start().await;
    let fields = json!([
        {"name": "b", "text": "文本"}, {"name": "a", "binary": "/wD+"},
        {"name": "b", "binary": "dGV4dA=="}, {"text": ""},
    ]);
    server.call("Stream/Add", json!({"key": "s", "entries": [{"fields": fields}]})).await;
    let server = server.restart().await;
    assert_eq!(
        server.call("Stream/Range", json!({"key": "s"})).await["entries"][0]["fields"],
        fields
    );
}

#[tokio::test]
async fn ids_keep_rising_when_the_clock_steps_back() {
    let mut server = Embedded::start().await;
    let add = json!({"key": "s", "entries": [{"fields": [{"name": "a", "text": "b"}]}]});
    for seq in 0..3 {
        server
            .check("Stream/Add", add.clone(), json!({"ids": [format!("{START_MS}-{seq}")]}))
            .await;
        server.advance_ms(-60_000);
        if seq == 1 {
            server = server.restart().await;
        }
    }
}

#[tokio::test]
async fn a_batch_has_a_result_for_each_command() {
    let server = Embedded::start().await;
    let commands = json!([
        {"bitmap_set_bit": {"key": "a", "offset": 1, "value": true}},
        {"stream_length": {"key": "a"}},
        {"key_rename": {"key": "a", "destination": "b"}},
        {"bitmap_count": {"key": "b"}},
    ]);
    let results = json!([
        {"bitmap_set_bit": {"previous": false}},
        {"error": {"code": 9, "reason": "WRONGTYPE"}},
        {"key_rename": {"renamed": true}},
        {"bitmap_count": {"count": "1"}},
    ]);
    server.check("Batch/Execute", json!({"commands": commands}), json!({"results": results})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_reader_sees_half_of_a_write_across_shards() {
    let server = Embedded::start().await;
    let keys: Vec<String> = (0..8).map(|it| format!("key{it}")).collect();
    let writes = async {
        for round in 0..300 {
            let set = |key| json!({"bitmap_set_bit": {"key": key, "offset": round, "value": true}});
            server
                .call(
                    "Batch/Execute",
                    json!({"commands": keys.iter().map(set).collect::<Vec<_>>()}),
                )
                .await;
        }
    };
    let reads = async {
        // An even number of equal bitmaps cancel out.
        let xor = json!({"operation": "BIT_OPERATION_XOR", "keys": keys});
        loop {
            server.check("Bitmap/Combine", xor.clone(), json!({"count": "0"})).await;
        }
    };
    tokio::select! { () = writes => {}, () = reads => {} }
    let and = json!({"operation": "BIT_OPERATION_AND", "keys": keys});
    server.check("Bitmap/Combine", and, json!({"count": "300"})).await;
}

macro_rules! reflection_test {
    ($name:ident, $version:ident) => {
        #[tokio::test]
        async fn $name() {
            use tonic_reflection::pb::$version::server_reflection_client::ServerReflectionClient;
            use tonic_reflection::pb::$version::server_reflection_request::MessageRequest;
            use tonic_reflection::pb::$version::server_reflection_response::MessageResponse;

            let server = Embedded::start().await;
            let request = tonic_reflection::pb::$version::ServerReflectionRequest {
                host: String::new(),
                message_request: Some(MessageRequest::FileContainingSymbol(
                    "fourfold.v1.GeoService".into(),
                )),
            };
            let mut client = ServerReflectionClient::new(server.channel.clone());
            let mut replies = client
                .server_reflection_info(tokio_stream::once(request))
                .await
                .unwrap()
                .into_inner();
            let reply = replies.message().await.unwrap().unwrap().message_response;
            let Some(MessageResponse::FileDescriptorResponse(files)) = reply else {
                panic!("{reply:?}")
            };
            let file = FileDescriptorProto::decode(&files.file_descriptor_proto[0][..]).unwrap();
            let places = file.source_code_info.unwrap().location;
            assert!(places.iter().any(|place| place.leading_comments().contains("GEOSEARCH")));
        }
    };
}
reflection_test!(reflection_v1_has_comments, v1);
reflection_test!(reflection_v1alpha_has_comments, v1alpha);

#[tokio::test]
async fn every_service_is_healthy() {
    let server = Embedded::start().await;
    let api = DescriptorPool::decode(DESCRIPTORS).unwrap();
    for service in api.services().map(|it| it.full_name().to_owned()).chain([String::new()]) {
        let health =
            HealthClient::new(server.channel.clone()).check(HealthCheckRequest { service }).await;
        assert_eq!(health.unwrap().get_ref().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn set_bits_are_listed_in_pages_that_a_default_client_can_take() {
    let server = Embedded::start().await;
    let start = u32::MAX - 299_999;
    let end = u32::MAX;
    server
        .check(
            "Bitmap/SetBitRange",
            json!({"key": "a", "start": start, "end": end, "value": true}),
            json!({"changed": "300000"}),
        )
        .await;
    let first = server.call("Bitmap/ListBits", json!({"key": "a"})).await;
    let second =
        server.call("Bitmap/ListBits", json!({"key": "a", "start": first["next_start"]})).await;
    let offsets =
        [&first, &second].into_iter().flat_map(|page| page["offsets"].as_array().unwrap());
    assert!(offsets.map(|it| it.as_str().unwrap().parse::<u32>().unwrap()).eq(start..=end));
    assert!(second["next_start"].is_null());
    let clear = json!({"combination": {"operation": "BIT_OPERATION_NOT", "keys": ["a"]}, "start": start - 2, "limit": 1});
    server
        .check(
            "Bitmap/ListBits",
            clear,
            json!({"offsets": [(start - 2).to_string()], "next_start": (start - 1).to_string()}),
        )
        .await;
}
