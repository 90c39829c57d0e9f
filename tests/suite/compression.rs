//! Requests that are compressed, and the limits that hold for them.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use fourfold::api::batch_service_client::BatchServiceClient;
use fourfold::api::bitmap_service_client::BitmapServiceClient;
use fourfold::api::{FetchRequest, PipelineRequest, SetBytesRequest, TaggedCommand};
use futures_util::stream;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use prost::Message;
use serde_json::json;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tower::ServiceExt;

use crate::support::{Embedded, reason_of, soon, typed, until};

const SET: &str = "fourfold.v1.BitmapService/SetBytes";
const FETCH: &str = "fourfold.v1.StreamService/Fetch";
const PIPELINE: &str = "fourfold.v1.BatchService/Pipeline";
const HEALTH: &str = "grpc.health.v1.Health/Check";

fn set(key: &str, len: usize) -> SetBytesRequest {
    SetBytesRequest { key: key.into(), data: vec![1; len], ..Default::default() }
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn request(
    path: &str,
    encoding: &str,
    flag: u8,
    message: &[u8],
) -> http::Request<tonic::body::Body> {
    let framed = [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let body = tonic::body::Body::new(Full::new(Bytes::from(framed)));
    let request = http::Request::post(format!("/{path}")).header("grpc-encoding", encoding);
    request.body(body).unwrap()
}

/// Gives the status, and the response's headers.
async fn send(server: &Embedded, request: http::Request<tonic::body::Body>) -> (Status, HeaderMap) {
    let response = soon("reply", server.channel.clone().oneshot(request)).await.unwrap();
    let (head, body) = response.into_parts();
    let body = soon("end", body.collect()).await.unwrap();
    (Status::from_header_map(body.trailers().unwrap_or(&head.headers)).unwrap(), head.headers)
}

#[tokio::test]
async fn every_service_takes_gzip() {
    let server = Embedded::start().await;
    let channel = || server.channel.clone();
    let mut bitmaps = BitmapServiceClient::new(channel()).send_compressed(Gzip);
    for len in [0, 1, 5 << 20] {
        bitmaps.set_bytes(set("a", len)).await.unwrap();
        server.check("Bitmap/Count", json!({"key": "a"}), json!({"count": len.to_string()})).await;
    }

    let frame = |tag: u64| {
        let command = Some(set(&tag.to_string(), 100_000).into());
        PipelineRequest { commands: vec![TaggedCommand { tag, command, timeout: None }] }
    };
    let mut batches = BatchServiceClient::new(channel()).send_compressed(Gzip);
    let mut results =
        batches.pipeline(stream::iter((0..50).map(frame))).await.unwrap().into_inner();
    while results.message().await.unwrap().is_some() {}
    server.check("Key/Count", json!({}), json!({"count": "51"})).await;
    server.check("Bitmap/Count", json!({"key": "49"}), json!({"count": "100000"})).await;

    let mut health = HealthClient::new(channel()).send_compressed(Gzip);
    let checked = health.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(checked.get_ref().status(), ServingStatus::Serving);

    let list = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let mut reflection = ServerReflectionClient::new(channel()).send_compressed(Gzip);
    let answers = reflection.server_reflection_info(stream::iter([list.clone(), list])).await;
    let mut answers = answers.unwrap().into_inner();
    for _ in 0..2 {
        let answer = answers.message().await.unwrap();
        assert!(format!("{answer:?}").contains("fourfold.v1.GeoService"));
    }
}

#[tokio::test]
async fn another_encoding_is_refused_with_those_that_are_taken() {
    let server = Embedded::start().await;
    for path in [SET, PIPELINE, HEALTH] {
        let (status, headers) = send(&server, request(path, "zstd", 1, b"x")).await;
        assert_eq!(status.code(), Code::Unimplemented, "{path}");
        assert_eq!(headers["grpc-accept-encoding"], "gzip,identity");
        for (encoding, flag) in [("identity", 1), ("gzip", 2)] {
            let (status, _) = send(&server, request(path, encoding, flag, &gzip(b""))).await;
            assert_eq!(status.code(), Code::Internal, "{path}");
        }
        // A client may leave any message as it is.
        for encoding in ["zstd", "gzip"] {
            assert_eq!(send(&server, request(path, encoding, 0, b"")).await.0.code(), Code::Ok);
        }
        let (status, _) = send(&server, request(path, "gzip", 1, b"not compressed")).await;
        assert!(status.message().contains("gzip"), "{status}");
        assert_eq!(status.code(), Code::InvalidArgument, "{path}");
    }
}

#[tokio::test]
async fn the_limit_is_on_what_a_message_holds_whatever_it_states() {
    let largest = set("a", 1 << 20).encode_to_vec();
    let server = Embedded::with(|settings| settings.largest_request_bytes = largest.len()).await;
    assert_eq!(send(&server, request(SET, "gzip", 1, &gzip(&largest))).await.0.code(), Code::Ok);

    let mut bomb = gzip(&set("b", (1 << 20) + 1).encode_to_vec());
    let long_name = HealthCheckRequest { service: "x".repeat(16 << 10) }.encode_to_vec();
    for (path, message) in [(SET, &bomb), (PIPELINE, &bomb), (HEALTH, &gzip(&long_name))] {
        let (status, _) = send(&server, request(path, "gzip", 1, message)).await;
        assert_eq!(reason_of(&status), "TOO_LARGE", "{path}: {status}");
    }
    *bomb.last_chunk_mut().unwrap() = 100_u32.to_le_bytes();
    let (status, _) = send(&server, request(SET, "gzip", 1, &bomb)).await;
    assert!(status.message().contains("more than the 100 bytes"), "{status}");
    server.check("Key/Count", json!({}), json!({"count": "1"})).await;
}

#[tokio::test]
async fn with_no_room_for_its_contents_a_message_is_not_decompressed() {
    let server = Embedded::with(|settings| settings.request_bytes = 256 << 10).await;
    // Only decompressing it shows that it is damaged.
    let mut damaged = gzip(&set("a", 100_000).encode_to_vec());
    damaged[20] ^= 1;
    assert!(damaged.len() < 16 << 10);
    let reason = async || reason_of(&send(&server, request(SET, "gzip", 1, &damaged)).await.0);
    assert_eq!(reason().await, "INVALID_ARGUMENT");

    // This fits in the budget, and overdraws it once it is decoded.
    let streams = Vec::from_iter((0..1000).map(|n| json!({"key": format!("{n:220}")})));
    let blocked: FetchRequest = typed("FetchRequest", json!({"streams": streams, "block": "0s"}));
    let blocked = request(FETCH, "gzip", 1, &gzip(&blocked.encode_to_vec()));
    let meanwhile = async {
        server.until_subscriptions(1).await;
        reason().await
    };
    tokio::select! {
        (status, _) = send(&server, blocked) => panic!("{status}"),
        reason = meanwhile => assert_eq!(reason, "OVERLOADED"),
    }
    until("room", async || reason().await == "INVALID_ARGUMENT").await;
}
