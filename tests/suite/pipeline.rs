//! Each command of a pipeline behaves as a call of its own, and many share a sync and a read barrier.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::{Value, json};

use crate::support::{Embedded, Nodes, Standalone, assert_matches, http_get};

fn set_bit(tag: u64) -> Value {
    json!({"tag": tag, "command": {"bitmap_set_bit": {"key": "k", "offset": tag, "value": true}}})
}

fn blocked(tag: u64) -> Value {
    let fetch = json!({"streams": [{"key": "s", "after": "0"}], "block": "0s"});
    json!({"tag": tag, "command": {"stream_fetch": fetch}})
}

fn metric(server: &Standalone, name: &str) -> u64 {
    let text = http_get(server.address("metrics"), "/metrics", "");
    let value = text.lines().find_map(|line| line.strip_prefix("fourfold_")?.strip_prefix(name));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).trim().parse().unwrap()
}

#[tokio::test]
async fn a_command_fails_alone_and_a_repeat_changes_nothing() {
    let server = Embedded::start().await;
    server.append("s", [1]).await;
    let mut pipeline = server.pipeline().await;
    let add = json!({"key": "t", "entries": [{"fields": [{"text": "v"}]}], "request_id": "once"});
    pipeline.send([
        json!({"tag": 1, "command": {"stream_add": add}}),
        json!({"tag": 2, "command": {"bitmap_get_bit": {"key": "s"}}}),
        json!({"tag": 3}),
        json!({"tag": 4, "command": {"stream_add": add}}),
        json!({"tag": 5, "command": {"key_flush": {}}, "timeout": "-1s"}),
        json!({"tag": 6, "command": {"key_flush": {}}, "timeout": "0s"}),
    ]);
    // Tag 7 with a field number 9, and tag 8 with a command that ends early.
    pipeline.sender.send(Bytes::from_static(b"\x0a\x04\x08\x07\x48\x01")).unwrap();
    pipeline.sender.send(Bytes::from_static(b"\x0a\x05\x08\x08\x12\x01\x80")).unwrap();
    let replies = pipeline.replies(8).await;

    assert_matches(&replies[&1], &json!({"stream_add": {"ids": ["1800000000000-0"]}}));
    assert_eq!(replies[&1], replies[&4]);
    assert_matches(&replies[&2], &json!({"error": {"code": 9, "reason": "WRONGTYPE"}}));
    assert_matches(&replies[&6], &json!({"error": {"code": 4, "reason": null}}));
    for (tag, cause) in [(3, "required"), (5, "timeout"), (7, "field number 9"), (8, "decode")] {
        assert_eq!(replies[&tag]["error"]["reason"], "INVALID_ARGUMENT");
        assert!(replies[&tag]["error"]["message"].as_str().unwrap().contains(cause), "{replies:?}");
    }
    server.check("Stream/Length", json!({"key": "t"}), json!({"length": "1"})).await;
}

#[tokio::test]
async fn blocked_commands_hold_up_no_other_and_have_their_own_deadlines() {
    let server = Embedded::start().await;
    let mut pipeline = server.pipeline().await;
    let mut impatient = blocked(1);
    impatient["timeout"] = json!("0.001s");
    pipeline.send([impatient]);
    assert_eq!(pipeline.replies(1).await[&1]["error"]["code"], 4);

    pipeline.send((0..513).map(blocked).chain((1000..4000).map(set_bit)));
    let replies = pipeline.replies(3001).await;
    assert_eq!(replies[&512]["error"]["reason"], "OVERLOADED");
    assert!(replies.range(1000..).all(|(_, reply)| reply["bitmap_set_bit"].is_object()));

    // Closing the client's side leaves them waiting.
    let crate::support::Pipeline { sender, frames } = pipeline;
    drop(sender);
    server.append("s", [1]).await;
    let (sender, _) = tokio::sync::mpsc::unbounded_channel();
    let mut pipeline = crate::support::Pipeline { sender, frames };
    let replies = pipeline.replies(512).await;
    assert!(replies.values().all(|reply| reply["stream_fetch"]["batches"].is_array()));
    assert_eq!(pipeline.frames.end().await, "");
}

#[tokio::test]
async fn a_bad_frame_or_a_shutdown_ends_the_stream_after_the_results_that_are_owed() {
    let server = Embedded::with(|it| it.largest_request_bytes = 1000).await;
    for (frame, end) in [
        (vec![0x10, 1], "InvalidArgument INVALID_ARGUMENT"),
        (vec![0x0a, 9, 1], "InvalidArgument INVALID_ARGUMENT"),
        (vec![0; 1001], "InvalidArgument TOO_LARGE"),
    ] {
        let mut pipeline = server.pipeline().await;
        pipeline.send([set_bit(1)]);
        pipeline.sender.send(frame.into()).unwrap();
        assert!(pipeline.replies(1).await[&1]["bitmap_set_bit"].is_object());
        assert_eq!(pipeline.frames.end().await, end);
    }

    let mut pipeline = server.pipeline().await;
    pipeline.send([blocked(1)]);
    server.until_subscriptions(2).await;
    let ended = async {
        assert_eq!(pipeline.replies(1).await[&1]["error"]["reason"], "SHUTTING_DOWN");
        assert_eq!(pipeline.frames.end().await, "Unavailable SHUTTING_DOWN");
    };
    tokio::join!(server.stop(), ended);
}

#[tokio::test]
async fn a_cancelled_pipeline_gives_back_its_slot_and_those_of_its_commands() {
    let server = Embedded::with(|it| it.max_subscriptions = 2).await;
    let pipeline = server.pipeline().await;
    pipeline.send([blocked(1)]);
    server.until_subscriptions(2).await;
    server.refused("Batch/Pipeline", json!({}), "OVERLOADED").await;
    drop(pipeline);
    server.until_subscriptions(0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_comes_together_shares_a_sync_and_each_command_is_counted() {
    let server = Standalone::start(&["--metrics-listen", "127.0.0.1:0"]);
    let mut pipeline = server.client().await.pipeline().await;
    let mut syncs = metric(&server, "sync_seconds_count");
    let mut more_syncs = || {
        let before = std::mem::replace(&mut syncs, metric(&server, "sync_seconds_count"));
        syncs - before
    };
    pipeline.send((0..500).map(set_bit));
    pipeline.replies(500).await;
    assert!(more_syncs() < 250);
    assert_eq!(metric(&server, r#"calls_total{rpc="BitmapService/SetBit",code="OK"}"#), 500);

    let script = String::from_iter((0..3000).map(|it| format!("SETBIT day {it} 1\n")));
    assert_eq!(server.cli_json(script), vec![json!(0); 3000]);
    assert!(more_syncs() < 100);
}

#[test]
fn a_script_gives_what_its_commands_would_one_by_one() {
    let server = Standalone::start(&[]);
    let value = "v".repeat(600_000);
    let set_up = format!("SET a {value}\nSET b {value}\nXADD s 1 f v");
    assert_eq!(server.cli_json(set_up).len(), 3);
    // Together, these replies would be over a page, and these items over the limit of a request.
    let script = format!(
        "SET a 1 GET\nSET b 2 GET\n{}",
        format!("BITFIELD c{}\n", " SET u1 0 1".repeat(5000)).repeat(8)
    );
    let replies = server.cli_json(script + "SETBIT s 1 1\nSETBIT d 1 1\nGET b");
    assert_eq!(replies[..2], [json!(value), json!(value)]);
    assert!(replies[2..10].iter().all(|it| it.as_array().is_some_and(|it| it.len() == 5000)));
    assert!(replies[10].to_string().contains("WRONGTYPE"), "{}", replies[10]);
    assert_eq!(replies[11..], [json!(0), json!("2")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_of_reads_at_a_follower_shares_a_barrier_and_sees_every_write() {
    let mut nodes = Nodes::three(&[]).await;
    let (leader, followers) = nodes.settle().await;
    let follower = nodes.take(followers[0]);
    let mut resp = crate::support::Resp::connect(follower.address("resp"));
    nodes.set_round_trip(Duration::from_millis(50));
    for offset in 0..3 {
        let bit = json!({"key": "k", "offset": offset, "value": true});
        nodes.at(leader).call("Bitmap/SetBit", bit).await;
        let started = Instant::now();
        let reads = format!("GETBIT k {offset}\n").repeat(1000);
        let replies = tokio::task::block_in_place(|| resp.pipeline(reads.trim()));
        assert_eq!(replies, vec![json!(1); 1000]);
        // With a barrier for each, the round trips alone would take 100 s.
        assert!(started.elapsed() < crate::support::PATIENCE);
    }
}

#[test]
fn like_resp_commands_that_run_as_one_get_the_replies_that_they_would_alone() {
    let server = Standalone::start(&[]);
    let mut resp = server.resp();
    // These make a sketch dense on the way, and many change nothing.
    let adds = |key: &str| {
        Vec::from_iter((0..3000).map(|it| format!("PFADD {key} {} {}", it % 2500, it / 2)))
    };
    let one_by_one = resp.pipeline(&adds("apart").join("\nEXISTS none\n"));
    let together = resp.pipeline(&adds("run").join("\n"));
    assert!(together.iter().eq(one_by_one.iter().step_by(2)));
    assert!(together.contains(&json!(0)) && together.contains(&json!(1)));
    assert_eq!(resp.ask("GET run"), resp.ask("GET apart"));

    let ids = resp.pipeline(&String::from_iter((0..100).map(|it| format!("XADD s * n {it}\n"))));
    let stored = Vec::from_iter((0..).zip(&ids).map(|(n, id)| json!([id, ["n", format!("{n}")]])));
    assert_eq!(resp.ask("XRANGE s - +"), json!(stored));

    // Only the first two fit, so the run as a whole is refused.
    resp.ask("XADD full 18446744073709551615-18446744073709551613 n 0");
    let replies = resp.pipeline(&"XADD full * n 1\n".repeat(100));
    assert_eq!(replies.iter().filter(|it| it.to_string().contains("exhausted")).count(), 98);
    assert_eq!(resp.ask("XLEN full"), 3);
    let replies = resp.pipeline(&format!("MULTI\n{}", "XADD queued * n 1\n".repeat(100)));
    assert_eq!(resp.pipeline(&"XADD queued * n 1\n".repeat(100))[0], replies[1]);
    assert_eq!(resp.pipeline("DISCARD\nEXISTS queued")[1], 0);
}
