//! Whatever is accepted can be read back by a default client, and memory has a limit.

use fourfold::api::bitmap_service_client::BitmapServiceClient;
use fourfold::api::{ExportRequest, SetBytesRequest};
use rand::{RngCore, SeedableRng};
use serde_json::{Value, json};

use crate::support::Embedded;

#[tokio::test]
async fn a_hundred_million_bits_go_in_and_out() {
    let server = Embedded::start().await;
    let mut data = vec![0; 12_500_000];
    rand_chacha::ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut data);
    let set = SetBytesRequest { key: "users".into(), data: data.clone(), ..Default::default() };
    BitmapServiceClient::new(server.channel.clone()).set_bytes(set).await.unwrap();

    let server = server.restart().await;
    let mut client = BitmapServiceClient::new(server.channel.clone());
    let mut frames =
        client.export(ExportRequest { key: "users".into() }).await.unwrap().into_inner();
    server.call("Key/Delete", json!({"keys": ["users"]})).await;
    let mut exported = Vec::new();
    while let Some(mut frame) = frames.message().await.unwrap() {
        exported.append(&mut frame.data);
    }
    assert!(exported == data);
}

#[tokio::test]
async fn the_top_bit_takes_under_a_kilobyte() {
    let server = Embedded::start().await;
    server.call("Bitmap/SetBit", json!({"key": "b", "offset": u32::MAX, "value": true})).await;
    server.check("Bitmap/Length", json!({"key": "b"}), json!({"length": "536870912"})).await;
    let status = server.call("Admin/Status", json!({})).await;
    assert!(status["data_bytes"].as_str().unwrap().parse::<u64>().unwrap() < 1000, "{status}");
}

#[tokio::test]
async fn the_largest_entries_come_back_in_pages() {
    let server = Embedded::start().await;
    let entry =
        |id: u32| json!({"id": id.to_string(), "fields": [{"text": "v".repeat((1 << 20) - 100)}]});
    server
        .call("Stream/Add", json!({"key": "s", "entries": (1..=9).map(entry).collect::<Vec<_>>()}))
        .await;
    server.call("Stream/CreateGroup", json!({"key": "s", "group": "g", "start": "0"})).await;
    let count = |list: &Value| list.as_array().unwrap().len();

    let mut listed = 0;
    let mut start = json!("-");
    while !start.is_null() {
        let page = server.call("Stream/Range", json!({"key": "s", "start": start})).await;
        listed += count(&page["entries"]);
        start = page["next_id"].clone();
    }
    assert_eq!(listed, 9);
    let cut = json!({"truncated": true});
    server
        .check("Stream/Fetch", json!({"streams": [{"key": "s", "after": "0"}]}), cut.clone())
        .await;
    server.check("Stream/Info", json!({"key": "s", "full": true}), cut).await;
    let read = json!({"keys": ["s"], "group": "g"});
    assert_eq!(server.subscribe("Stream/ReadGroup", read).await.ids(9).await[8], "9-0");
    let ids: Vec<String> = (1..=9).map(|id| id.to_string()).collect();
    let claimed = server.call("Stream/Claim", json!({"key": "s", "group": "g", "ids": ids})).await;
    assert_eq!(claimed["untried"], (9 - count(&claimed["entries"])).to_string());
    let infos = vec![json!({"stream_info": {"key": "s"}}); 9];
    let results = server.call("Batch/Execute", json!({"commands": infos})).await["results"].clone();
    assert_eq!(results[8]["stream_info"]["truncated"], true);
}

#[tokio::test]
async fn at_the_memory_limit_only_growth_is_refused() {
    let server = Embedded::with(|settings| settings.max_memory = 64 << 10).await;
    server.append("s", 1..=2).await;
    server.call("Stream/CreateGroup", json!({"key": "s", "group": "g", "start": "0"})).await;
    let offsets: Vec<u32> = (0..2000).map(|it| it << 16).collect();
    server.call("Bitmap/SetBits", json!({"key": "big", "offsets": offsets, "value": true})).await;

    let grow = json!({"key": "other", "value": true});
    let status = server.refused("Bitmap/SetBit", grow.clone(), "OOM").await;
    assert_eq!(status.code(), tonic::Code::ResourceExhausted);
    server.call("Stream/FetchGroup", json!({"streams": [{"key": "s"}], "group": "g"})).await;
    server
        .check(
            "Stream/Ack",
            json!({"key": "s", "group": "g", "ids": ["1"]}),
            json!({"acknowledged": "1"}),
        )
        .await;
    server.check("Bitmap/Count", json!({"key": "big"}), json!({"count": "2000"})).await;
    server.call("Key/Delete", json!({"keys": ["big"]})).await;
    server.call("Bitmap/SetBit", grow).await;
}

#[tokio::test]
async fn headers_have_a_limit_of_16_kib() {
    let server = Embedded::start().await;
    let with_baggage = |bytes| server.with_header("baggage", &"x".repeat(bytes));
    with_baggage(15 << 10).call("Key/Count", json!({})).await;
    let status = with_baggage(16 << 10).try_call("Key/Count", json!({})).await.unwrap_err();
    assert!(status.message().contains("431"), "{status}");
    server.call("Key/Count", json!({})).await;
}
