//! Past a limit the refusal names it, other work goes on, and the server recovers by itself.

use fourfold::api::{Command, ExecuteRequest, SetBitsRequest, SetBytesRequest};
use fourfold::node::{Memory, Settings};
use futures_util::future::join_all;
use prost::Message;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::json;

use crate::support::{Embedded, Standalone, reason_of, until};

#[tokio::test]
async fn a_request_with_too_many_bytes_or_items_is_refused_before_it_is_decoded() {
    let server = Embedded::start().await;
    for (method, request, limit) in [
        (
            "Bitmap/SetBytes",
            SetBytesRequest { data: vec![1; 34 << 20], ..Default::default() }.encode_to_vec(),
            "33619968",
        ),
        (
            "Bitmap/SetBits",
            SetBitsRequest { offsets: vec![300; 262_145], ..Default::default() }.encode_to_vec(),
            "262144",
        ),
        (
            "Batch/Execute",
            ExecuteRequest { commands: vec![Command::default()], ..Default::default() }
                .encode_to_vec()
                .repeat(1 << 23),
            "262144",
        ),
    ] {
        let status = server.try_raw(method, request.into()).await.unwrap_err();
        assert!(reason_of(&status) == "TOO_LARGE" && status.message().contains(limit), "{status}");
    }
    let most =
        SetBitsRequest { offsets: (0..262_144).collect(), value: true, ..Default::default() };
    server.try_raw("Bitmap/SetBits", most.encode_to_vec().into()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_and_subscriptions_have_limits() {
    let server = Standalone::start(&["--max-connections", "2", "--max-subscriptions", "300"]);
    let client = server.client().await;
    let mut resp = server.resp();
    let read = json!({"streams": [{"key": "s"}]});
    // More than the streams that hyper allows a connection by default.
    let mut open = join_all((0..300).map(|_| client.subscribe("Stream/Read", read.clone()))).await;
    assert!(
        client
            .refused("Stream/Read", read.clone(), "OVERLOADED")
            .await
            .message()
            .contains("--max-subscriptions")
    );
    open.pop();
    client.until_subscriptions(299).await;
    client.subscribe("Stream/Read", read).await;

    assert_eq!(resp.ask("PING"), "PONG");
    assert!(
        server
            .client()
            .await
            .refused("Key/Count", json!({}), "OVERLOADED")
            .await
            .message()
            .contains("--max-connections")
    );
    assert!(
        format!("{:?}", server.resp().read()).starts_with("-ERR max number of clients reached")
    );
    drop(resp);
    until("slot", async || server.client().await.try_call("Key/Count", json!({})).await.is_ok())
        .await;
}

#[tokio::test]
async fn on_a_low_disk_only_growth_is_refused() {
    let mut server = Embedded::start().await;
    server.append("s", 1..=3).await;
    server.call("Stream/CreateGroup", json!({"key": "s", "group": "g", "start": "0"})).await;
    server.settings.min_free_disk = Some(u64::MAX);
    let server = server.restart().await;
    let status = server.refused("HyperLogLog/Add", json!({"key": "h"}), "DISK_FULL").await;
    assert!(
        status.code() == tonic::Code::ResourceExhausted
            && status.message().contains("--min-free-disk")
    );
    server.call("Stream/FetchGroup", json!({"streams": [{"key": "s"}], "group": "g"})).await;
    server
        .check(
            "Stream/Ack",
            json!({"key": "s", "group": "g", "ids": ["1"]}),
            json!({"acknowledged": "1"}),
        )
        .await;
    server.call("Stream/Trim", json!({"key": "s", "trim": {"max_length": 1}})).await;
    server.check("Stream/Length", json!({"key": "s"}), json!({"length": "1"})).await;
    server.check("Key/Delete", json!({"keys": ["s"]}), json!({"deleted": "1"})).await;
}

#[tokio::test]
async fn small_requests_cannot_take_memory_past_the_limit() {
    let server = Embedded::with(|settings| settings.max_memory = 32 << 20).await;
    let sparse = |pages: u64| json!({"key": "sparse", "offsets": Vec::from_iter((0..pages).map(|it| it << 16)), "value": true});
    let not = |to: u32| json!({"operation": "BIT_OPERATION_NOT", "keys": ["sparse"], "destination": to.to_string()});
    // The source does not exist yet when this is admitted.
    let batch = json!({"commands": [{"bitmap_set_bits": sparse(65_536)}, {"bitmap_combine": not(0)}, {"key_delete": {"keys": ["sparse"]}}]});
    server
        .check("Batch/Execute", batch, json!({"results": [{}, {"error": {"reason": "OOM"}}, {}]}))
        .await;

    // Each of these takes 8 MiB.
    server.call("Bitmap/SetBits", sparse(1024)).await;
    let tries = join_all((0..40).map(|to| server.try_call("Bitmap/Combine", not(to)))).await;
    assert_eq!(tries.iter().flatten().count(), 3);
    let made = tries.iter().position(Result::is_ok).unwrap().to_string();
    server.refused("Key/Copy", json!({"key": made, "destination": "copy"}), "OOM").await;
    server.call("Key/Delete", json!({"keys": [made]})).await;
    server.call("Bitmap/Combine", not(100)).await;
}

#[tokio::test]
async fn large_requests_are_shed_while_small_ones_go_on() {
    let server = Embedded::with(|settings| settings.request_bytes = 1 << 20).await;
    let set =
        |len| SetBytesRequest { data: vec![1; len], ..Default::default() }.encode_to_vec().into();
    let status = server.try_raw("Bitmap/SetBytes", set(2 << 20)).await.unwrap_err();
    assert!(
        reason_of(&status) == "OVERLOADED" && status.message().contains("requests in flight"),
        "{status}"
    );
    server.try_raw("Bitmap/SetBytes", set(500_000)).await.unwrap();
}

#[tokio::test]
async fn a_flag_that_does_not_fit_in_memory_is_lowered() {
    let server = Standalone::start(&["--max-memory", "1000TiB"]);
    let status = server.client().await.call("Admin/Status", json!({})).await;
    assert_eq!(status["max_memory_bytes"], Memory::available().data_bytes_max().to_string());
}

#[tokio::test]
async fn in_little_memory_the_limits_are_lower_with_no_flag() {
    let server = Embedded::with(|it| {
        let small = Settings::within(Memory(128 << 20), it.data_dir.clone(), None);
        *it = Settings { clock: it.clock.clone(), ..small };
    })
    .await;
    server.check("Admin/Status", json!({}), json!({"max_memory_bytes": "16777216"})).await;
    let set = SetBytesRequest { data: vec![1; 9 << 20], ..Default::default() };
    let status = server.try_raw("Bitmap/SetBytes", set.encode_to_vec().into()).await.unwrap_err();
    assert!(reason_of(&status) == "TOO_LARGE" && status.message().contains("8388608"), "{status}");

    // Subscriptions to many long names use up their own budget, and shut out no others.
    let streams = Vec::from_iter((0..100).map(|it| json!({"key": format!("{it:4000}")})));
    let _first = server.subscribe("Stream/Read", json!({"streams": streams})).await;
    server.refused("Stream/Read", json!({"streams": streams}), "OVERLOADED").await;
    server.subscribe("Stream/Read", json!({"streams": [{"key": "s"}]})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn listeners_outlast_a_moment_with_no_descriptors() {
    let server = Standalone::start(&[]);
    server.client().await.call("Admin/Checkpoint", json!({})).await;
    let pid = Pid::from_raw(server.id() as i32);
    let none = Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) };
    let usual = prlimit(pid, Resource::Nofile, none).unwrap();
    let mut resp = server.resp();
    server.logged("cannot accept", 1).await;
    prlimit(pid, Resource::Nofile, usual).unwrap();
    assert_eq!(resp.ask("SETBIT b 0 1"), 0);
}

#[tokio::test]
async fn a_request_counts_for_what_its_items_take_once_decoded() {
    let server = Embedded::start().await;
    let streams = Vec::from_iter((0..8000).map(|it| json!({"key": it.to_string()})));
    let fetch = json!({"streams": streams, "block": "0s"});
    let mut blocked = std::pin::pin!(server.try_call("Stream/Fetch", fetch));
    tokio::select! {
        ended = &mut blocked => panic!("{ended:?}"),
        () = server.until_subscriptions(1) => {
            let status = server.call("Admin/Status", json!({})).await;
            assert!(status["in_flight_bytes"].as_str().unwrap().parse::<u64>().unwrap() > 8000 * 96);
        }
    }
}
