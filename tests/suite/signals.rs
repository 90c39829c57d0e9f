//! What the API tells someone on call: who is connected, what waits, and how long calls take.

use std::time::Duration;

use serde_json::{Value, json};

use crate::group::*;
use crate::support::{Client, Embedded, Nodes, Standalone, fourfold, run, until};

fn fatal_policy() -> Value {
    json!({"max_deliveries": 1, "dead_letter_key": "dead"})
}

/// A group that has given up on the first so many entries of its stream.
pub async fn fail_first(server: &Client, key: &str, group: &str, count: usize) {
    let create = json!({"key": key, "group": group, "start": "0", "policy": fatal_policy()});
    server.call("Stream/CreateGroup", create).await;
    let fetch = json!({"streams": [{"key": key}], "group": group, "consumer": "c", "limit": count});
    server.call("Stream/FetchGroup", fetch).await;
    let ids = Vec::from_iter((1..=count).map(|id| id.to_string()));
    server.call("Stream/Nack", json!({"key": key, "group": group, "ids": ids})).await;
    // The letters can be moved after the reply. A read waits for that, which an overview does not.
    server.call("Stream/ListGroups", json!({"key": key})).await;
}

async fn groups_field(server: &Client, key: &str, field: &str) -> Value {
    let listed = server.call("Stream/ListGroups", json!({"key": key})).await;
    listed["groups"].as_array().unwrap().iter().map(|group| group[field].clone()).collect()
}

async fn connected(server: &Client) -> Vec<String> {
    let listed = on_group(server, "ListConsumers", json!({})).await;
    let consumers = listed["consumers"].as_array().unwrap().iter();
    let connected = consumers.filter(|it| it["connected"].as_bool().unwrap());
    connected.map(|it| it["name"].as_str().unwrap().into()).collect()
}

fn number(value: &Value) -> u64 {
    value.as_str().map_or(0, |text| text.parse().unwrap())
}

#[tokio::test]
async fn waiting_dead_letters_follow_every_change_to_a_shared_stream() {
    let mut server = Embedded::start().await;
    server.append("s", 1..=9).await;
    server.append("t", 1..=9).await;
    fail_first(&server, "s", "a", 5).await;
    fail_first(&server, "s", "b", 3).await;
    fail_first(&server, "t", "a", 2).await;
    server.call("Stream/CreateGroup", json!({"key": "s", "group": "plain"})).await;
    server
        .call(
            "Stream/Add",
            json!({"key": "dead", "entries": [{"fields": [{"text": "no letter"}]}]}),
        )
        .await;
    let waiting = async |server: &Client| groups_field(server, "s", "waiting_dead_letters").await;
    assert_eq!(waiting(&server).await, json!(["5", "3", null]));

    server.call("Stream/Trim", json!({"key": "dead", "trim": {"max_length": 10}})).await;
    assert_eq!(waiting(&server).await, json!(["4", "3", null]));
    server = server.restart().await;
    let letters = server.call("Stream/Range", json!({"key": "dead"})).await;
    server
        .call("Stream/Delete", json!({"key": "dead", "ids": [letters["entries"][5]["id"]]}))
        .await;
    assert_eq!(waiting(&server).await, json!(["4", "2", null]));
    server.call("Stream/Redrive", json!({"key": "s", "group": "a"})).await;
    assert_eq!(waiting(&server).await, json!(["0", "2", null]));
    assert_eq!(groups_field(&server, "s", "dead_letters").await, json!(["5", "3", "0"]));
    assert_eq!(groups_field(&server, "t", "waiting_dead_letters").await, json!(["2"]));

    // A logged reply must be the same on every replica.
    let list = json!({"stream_list_groups": {"key": "t"}});
    for (request_id, expected) in [("", json!("2")), ("r", Value::Null)] {
        let groups =
            json!({"stream_list_groups": {"groups": [{"waiting_dead_letters": expected}]}});
        let batch = json!({"commands": [{"key_count": {}}, list], "request_id": request_id});
        server.check("Batch/Execute", batch, json!({"results": [{}, groups]})).await;
    }
    server.call("Key/Delete", json!({"keys": ["dead"]})).await;
    assert_eq!(waiting(&server).await, json!(["0", "0", null]));
    server.call("Bitmap/SetBit", json!({"key": "dead", "offset": 1, "value": true})).await;
    assert_eq!(waiting(&server).await, json!(["0", "0", null]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_dead_letter_stream_gives_a_lower_bound_and_then_the_count() {
    let server = group_with(fatal_policy()).await;
    let labels = [("key", "s"), ("group", "g"), ("id", "1-0"), ("deliveries", "1"), ("reason", "")];
    let mut fields = vec![json!({"text": "x".repeat(1_000_000)})];
    fields.extend(
        labels.map(|(name, text)| json!({"name": format!("dead_letter.{name}"), "text": text})),
    );
    for _ in 0..4 {
        server
            .call(
                "Stream/Add",
                json!({"key": "dead", "entries": vec![json!({"fields": fields}); 10]}),
            )
            .await;
    }
    check_group(
        &server,
        json!({"waiting_dead_letters": "34", "waiting_dead_letters_is_lower_bound": true}),
    )
    .await;
    check_group(
        &server,
        json!({"waiting_dead_letters": "40", "waiting_dead_letters_is_lower_bound": null}),
    )
    .await;
}

#[tokio::test]
async fn dead_letters_are_counted_only_for_those_who_may_see_their_stream() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("tokens");
    let add = |line: &str| {
        run(fourfold().args(["token", "--tokens"]).arg(&file).args(line.split(' ')), "").out
    };
    let tokens = ["root admin=*", "both read=s monitor=s read=dead", "source admin=s"].map(add);
    let server = Standalone::start(&["--tokens", file.to_str().unwrap()]);
    let stranger = server.client().await;
    let [root, both, source] = tokens.map(|token| stranger.with_token(token.trim()));
    root.append("s", 1..=2).await;
    fail_first(&root, "s", "g", 2).await;
    for (client, waiting, attention) in
        [(both, json!("2"), json!(true)), (source, Value::Null, Value::Null)]
    {
        let group = json!({"waiting_dead_letters": waiting});
        check_group(&client, group.clone()).await;
        let expected = json!({"groups": [{"group": group, "needs_attention": attention}], "streams": [{"key": "s"}]});
        client.check("Admin/Overview", json!({"groups": 9, "streams": 9}), expected).await;
    }
}

#[tokio::test]
async fn redeliveries_count_each_way_that_an_entry_goes_out_again() {
    let server = group_with(
        json!({"ack_deadline": "10s", "backoff": no_backoff(), "order_by_field": "order"}),
    )
    .await;
    add_orders(&server, 1, "aa").await;
    assert_eq!(fetch(&server).await, "1#1");
    on_group(&server, "Ack", json!({"ids": ["1"]})).await;
    // One that was held back goes out for the first time.
    assert_eq!(fetch(&server).await, "2#1");
    check_group(&server, json!({"redeliveries": null})).await;

    on_group(&server, "Nack", json!({"ids": ["2"]})).await;
    assert_eq!(fetch(&server).await, "2#2");
    server.advance_ms(10_001);
    assert_eq!(fetch_after(&server, "d", ">").await, "2#3");
    on_group(&server, "Claim", json!({"consumer": "e", "ids": ["2"], "ids_only": true})).await;
    check_group(&server, json!({"redeliveries": "2"})).await;
    on_group(&server, "Claim", json!({"consumer": "f", "ids": ["2"]})).await;
    check_group(&*server.restart().await, json!({"redeliveries": "3"})).await;
}

#[tokio::test]
async fn a_consumer_is_connected_while_it_has_a_call_open() {
    let server = group_with(Value::Null).await;
    fetch_after(&server, "polls", ">").await;
    let first = subscribe(&server, "twice").await;
    let second = subscribe(&server, "twice").await;
    let client = server.clone();
    let blocked = tokio::spawn(async move {
        let fetch =
            json!({"streams": [{"key": "s"}], "group": "g", "consumer": "blocks", "block": "0s"});
        client.call("Stream/FetchGroup", fetch).await
    });
    until("wait", async || connected(&server).await == ["blocks", "twice"]).await;
    check_group(&server, json!({"consumers": "3", "connected_consumers": "2"})).await;

    drop(first);
    blocked.abort();
    server.until_subscriptions(1).await;
    until("end", async || connected(&server).await == ["twice"]).await;
    drop(second);
    until("end", async || connected(&server).await.is_empty()).await;
    check_group(&server, json!({"connected_consumers": "0"})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_knows_who_is_connected_at_the_others() {
    let mut nodes = Nodes::three(&[]).await;
    let create = json!({"key": "s", "group": "g", "create_stream": true});
    nodes.at(1).call("Stream/CreateGroup", create).await;
    let leaves = subscribe(&nodes.at(2), "leaves").await;
    let _loses_its_node = subscribe(&nodes.at(3), "orphan").await;
    for id in 1..=3 {
        until("both", async || connected(&nodes.at(id)).await == ["leaves", "orphan"]).await;
    }
    drop(leaves);
    until("one", async || connected(&nodes.at(1)).await == ["orphan"]).await;
    let one = json!({"groups": [{"group": {"connected_consumers": "1"}, "consumers": [{"name": "orphan", "connected": true}, {}]}]});
    nodes.at(1).check("Admin/Overview", json!({"groups": 1}), one).await;
    drop(nodes.take(3));
    nodes.settle().await;
    assert!(connected(&nodes.at(1)).await.is_empty());
}

#[tokio::test]
async fn the_overview_puts_first_what_needs_attention() {
    let server = group_with(Value::Null).await;
    server.append("s", 1..=3).await;
    fetch_after(&server, "z holds", ">").await;
    let _idle = subscribe(&server, "y waits").await;
    server.advance_ms(60_000);
    for name in 0..9 {
        fetch_after(&server, &format!("gone {name}"), ">").await;
    }
    server.append("busy", 1..=500).await;
    server.call("Stream/CreateGroup", json!({"key": "busy", "group": "g", "start": "0"})).await;
    server.append("failed", [1]).await;
    fail_first(&server, "failed", "g", 1).await;

    let overview = server.call("Admin/Overview", json!({"groups": 2})).await;
    let [stuck, failed] = &overview["groups"].as_array().unwrap()[..] else { panic!("{overview}") };
    assert_eq!([&stuck["key"], &failed["key"]], ["s", "failed"]);
    assert_eq!([0, 1].map(|at| &stuck["consumers"][at]["name"]), ["z holds", "y waits"]);
    // All but the holder, which has not read for a minute.
    assert_eq!(stuck["active_consumers"], "10");

    server.call("Stream/Redrive", json!({"key": "failed", "group": "g"})).await;
    let busy = json!({"key": "busy", "lag_age": "0s", "needs_attention": null});
    let expected = json!({"groups": [{"key": "s", "needs_attention": true}, busy]});
    server.check("Admin/Overview", json!({"groups": 2}), expected).await;
    server.advance_ms(60_000);
    let expected = json!({"groups": [{"key": "busy", "lag_age": "60s", "needs_attention": true}]});
    server.check("Admin/Overview", json!({"groups": 1}), expected).await;
}

/// The wait is far longer than the work of a call on a busy machine.
#[tokio::test(flavor = "multi_thread")]
async fn a_wait_for_entries_is_neither_latency_nor_a_slow_call() {
    let server = Standalone::start(&["--slow-call", "1s", "--fsync", "1h"]);
    let client = server.client().await;
    client
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let fetch = json!({"streams": [{"key": "s"}], "block": "1.2s"});
    let endless = json!({"streams": [{"key": "s"}], "group": "g", "consumer": "c", "block": "0s"});
    let mut resp = server.resp();
    let over_resp = tokio::task::spawn_blocking(move || resp.ask("XREAD BLOCK 1200 STREAMS s $"));
    let mut pipeline = client.pipeline().await;
    pipeline.send([
        json!({"tag": 1, "command": {"stream_fetch": fetch}}),
        json!({"tag": 2, "command": {"stream_fetch_group": endless}, "timeout": "1.2s"}),
    ]);
    client.call("Stream/Fetch", fetch).await;
    pipeline.replies(2).await;
    over_resp.await.unwrap();

    let status = client.call("Admin/Status", json!({})).await;
    let buckets = status["call_latency"].as_array().unwrap();
    let (last, bounded) = buckets.split_last().unwrap();
    assert_eq!(*last, json!({}));
    let bound =
        |it: &Value| humantime::parse_duration(it["upper_bound"].as_str().unwrap()).unwrap();
    let quick = bounded.iter().filter(|it| bound(it) <= Duration::from_secs(1));
    assert_eq!(quick.map(|it| number(&it["calls"])).sum::<u64>(), 6);
    assert_eq!([&status["calls"], &status["failed_calls"]].map(number), [6, 1]);
    assert!(number(&status["resident_bytes"]) > 1 << 20);
    drop(pipeline);
    assert!(!server.stop().await.contains("slow call"));
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_calls_are_logged_in_every_protocol_up_to_a_limit() {
    let server = Standalone::start(&["--slow-call", "0s"]);
    let client = server.client().await;
    client.refused("Stream/Info", json!({"key": "a\n\u{1b}[2J"}), "NO_SUCH_KEY").await;
    let mut pipeline = client.pipeline().await;
    pipeline.send([json!({"tag": 1, "command": {"bitmap_count": {"key": "k".repeat(99)}}})]);
    pipeline.replies(1).await;
    server.resp().pipeline("MULTI\nSETBIT b 1 1\nGETBIT c 1\nEXEC\n");
    for _ in 0..30 {
        client.call("Key/Count", json!({})).await;
    }
    drop(pipeline);
    let log = server.stop().await;
    for line in [
        r#"rpc="StreamService/Info" key="a\n\u{1b}[2J" code="NOT_FOUND" ms="#,
        &format!(r#"rpc="BitmapService/Count" key="{}"... code="OK""#, "k".repeat(64)),
        r#"rpc="RESP" command="BitmapService/SetBit" commands=2 key="b" code="OK""#,
    ] {
        assert!(log.contains(&format!("slow call {line}")), "no {line} in {log}");
    }
    assert_eq!(log.matches("slow call").count(), 10);
}
