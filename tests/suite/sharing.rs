//! Work goes to whoever is free.

use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::watch;

use crate::group::*;
use crate::support::{Client, Nodes, Standalone, http_get, soon, until};

/// Acknowledges all that it is given, and counts that.
async fn work(client: Client, name: u64, counts: &watch::Sender<[usize; 3]>) {
    let mut frames = subscribe(&client, &name.to_string()).await;
    loop {
        let frame = frames.next().await;
        let Some(entries) = frame["batches"][0]["entries"].as_array() else { continue };
        on_group(
            &client,
            "Ack",
            json!({"ids": Vec::from_iter(entries.iter().map(|it| &it["id"]))}),
        )
        .await;
        counts.send_modify(|counts| counts[name as usize - 1] += entries.len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn consumers_at_three_nodes_get_even_shares_and_one_that_goes_strands_nothing() {
    let nodes = Nodes::three(&[]).await;
    let producer = nodes.at(1);
    producer
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let counts = watch::Sender::new([0; 3]);
    let handled = async |total: usize| {
        *soon("entries", counts.subscribe().wait_for(|it| it.iter().sum::<usize>() == total))
            .await
            .unwrap()
    };
    let staying = join_all([1, 2].map(|id| work(nodes.at(id), id, &counts)));
    let produce = async {
        let evenly = async {
            join_all((1..=3).map(async |id| nodes.at(id).until_subscriptions(1).await)).await;
            until("consumers", async || {
                on_group(&producer, "ListConsumers", json!({})).await["consumers"][2].is_object()
            })
            .await;
            for id in 1..=60 {
                producer.append("s", [id]).await;
                handled(id).await;
            }
            producer.append("s", 61..=150).await;
            let shares = handled(150).await;
            assert!(shares.iter().all(|share| (35..=65).contains(share)), "{shares:?}");
        };
        tokio::select! {
        () = evenly => {}
        () = work(nodes.at(3), 3, &counts) => {}
        }
        nodes.at(3).until_subscriptions(0).await;
        producer.append("s", 151..=200).await;
        handled(200).await;
    };
    tokio::select! {
        () = produce => {}
        _ = staying => {}
    }
}

#[tokio::test]
async fn a_consumer_holds_about_a_second_of_work() {
    let server = group_with(json!(null)).await;
    server.append("s", 1..=1000).await;
    let request = json!({"keys": ["s"], "group": "g", "consumer": "c", "min_in_flight": 2});
    let mut frames = server.subscribe("Stream/ReadGroup", request).await;
    // While no time passes, each acknowledgement makes room for two.
    let mut ids = Vec::new();
    for count in [2, 4, 8, 16, 32, 64, 100, 100] {
        if !ids.is_empty() {
            on_group(&server, "Ack", json!({"ids": ids})).await;
        }
        ids = frames.ids(count).await;
        check_group(&server, json!({"pending": count.to_string()})).await;
    }
    for id in ids {
        server.advance_ms(250);
        on_group(&server, "Ack", json!({"ids": [id]})).await;
    }
    let held: u64 = on_group(&server, "PendingSummary", json!({})).await["pending"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(held <= 20, "{held}");

    let request = json!({"keys": ["s"], "group": "g", "min_in_flight": 101});
    server.refused("Stream/ReadGroup", request, "INVALID_ARGUMENT").await;
}

#[tokio::test]
async fn entries_that_rest_leave_their_places_to_others() {
    let server = group_with(json!({"max_pending": 2})).await;
    server.append("s", 1..=5).await;
    let mut frames = subscribe(&server, "c").await;
    for expected in [["1-0", "2-0"], ["3-0", "4-0"]] {
        assert_eq!(frames.ids(2).await, expected);
        on_group(&server, "Nack", json!({"ids": expected, "delay": "3600s"})).await;
    }
    assert_eq!(frames.ids(1).await, ["5-0"]);
    server.advance_ms(3_600_000);
    assert_eq!(frames.ids(1).await, ["1-0"]);
    assert_eq!(fetch(&server).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_what_is_held_back_and_what_is_lost() {
    let server = Standalone::start(&["--metrics-listen=127.0.0.1:0"]);
    let client = server.client().await;
    let group = json!({"key": "s", "group": "g", "create_stream": true, "policy": {"order_by_field": "order"}});
    client.call("Stream/CreateGroup", group).await;
    add_orders(&client, 1, "ab").await;
    client.call("Stream/Trim", json!({"key": "s", "trim": {"max_length": 0}})).await;
    add_orders(&client, 3, "aaaaa").await;
    assert_eq!(fetch(&client).await, "3#1");
    let page = http_get(server.address("metrics"), "/metrics", "");
    for (name, value) in [("lag", 4), ("held_back", 4), ("lost_total", 2)] {
        assert!(
            page.contains(&format!("\nfourfold_group_{name}{{key=\"s\",group=\"g\"}} {value}\n")),
            "{page}"
        );
    }
}
