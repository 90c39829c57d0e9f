//! Calls across partitions, at a node that has none of them.

use serde_json::{Value, json};

use super::TAGS;
use crate::support::{Client, Nodes, Resp, fourfold, http_get, quick_directory, run, until};

#[tokio::test(flavor = "multi_thread")]
async fn keys_and_replies_outlast_a_split_and_every_kind_of_call_crosses_it() {
    let mut nodes = Nodes::three_patient(&[]).await;
    let increments = TAGS.map(|key| json!({"bitmap_increment": {"key": key, "integer": 5}}));
    let once = json!({"commands": increments, "request_id": "before"});
    let first_reply = nodes.at(1).call("Batch/Transact", once.clone()).await;
    let entries =
        Vec::from_iter((0..30).map(|_| json!({"fields": [{"text": "v".repeat(100_000)}]})));
    nodes.at(1).call("Stream/Add", json!({"key": "{a}log", "entries": entries})).await;

    let plan = nodes.manage(2, "rebalance --partitions 4 --dry-run").out;
    assert!(plan.contains("split off 12288-16383") && !plan.contains("[1/"), "{plan}");
    let made = nodes.manage(2, "rebalance --partitions 4");
    assert!(made.is_success && made.out.contains(" 4096-8191 "), "{made:?}");
    assert!(nodes.manage(3, "rebalance --partitions 4").out.starts_with("There is nothing to do."));
    assert!(nodes.manage(3, "rebalance --partitions 2").err.contains("never merge"));
    super::add_forwarder(&mut nodes).await;
    let client = nodes.at(4);

    assert_eq!(client.call("Batch/Transact", once).await, first_reply);
    a_transaction_is_all_or_nothing_and_made_once(&client).await;
    fence_events_and_dead_letters_reach_other_partitions(&client).await;

    // Its three megabytes go in pieces.
    let mut resp = Resp::connect(nodes.running[&4].address("resp"));
    let before = resp.ask("XRANGE {a}log - +");
    assert_eq!(before.as_array().unwrap().len(), 30);
    assert_eq!(resp.ask("RENAME {a}log {b}log"), "OK");
    assert_eq!(resp.pipeline("XRANGE {b}log - +\nEXISTS {a}log"), [before, json!(0)]);
    assert_eq!(
        client.open("Bitmap/Export", json!({"key": "{d}"})).await.next().await["data"],
        "Ng=="
    );

    let metrics = http_get(nodes.running[&4].address("metrics"), "/metrics", "");
    assert!(
        metrics.contains("fourfold_partition_live_replicas{slots=\"0-4095\"} 3.0"),
        "{metrics}"
    );
    assert!(nodes.manage(4, "status").out.contains("12288-16383"));
}

async fn a_transaction_is_all_or_nothing_and_made_once(client: &Client) {
    let mut commands =
        Vec::from(TAGS.map(|key| json!({"bitmap_increment": {"key": key, "integer": 1}})));
    let once = json!({"commands": commands, "request_id": "after"});
    commands.push(json!({"stream_length": {"key": "{c}"}}));
    let status = client.refused("Batch/Transact", json!({"commands": commands}), "WRONGTYPE").await;
    assert!(status.message().starts_with("commands[4] failed"), "{status}");

    let reply = client.call("Batch/Transact", once.clone()).await;
    assert_eq!(client.call("Batch/Transact", once).await, reply);
    for key in TAGS {
        client.check("Bitmap/GetBytes", json!({"key": key}), json!({"data": "Ng=="})).await;
    }
}

async fn fence_events_and_dead_letters_reach_other_partitions(client: &Client) {
    let at = |longitude: f64| json!({"longitude": longitude, "latitude": 0});
    let fence = |stream: &str| json!({"key": "{b}cars", "fences": [{"name": "f", "stream_key": stream, "circle": {"center": at(0.0), "radius": 900}}]});
    client.refused("Geo/SetFences", fence("{c}"), "WRONGTYPE").await;
    client.call("Geo/SetFences", fence("{c}events")).await;
    let mut events =
        client.subscribe("Stream/Read", json!({"streams": [{"key": "{c}events"}]})).await;
    for longitude in [0.0, 1.0, 0.0] {
        client
            .call(
                "Geo/Add",
                json!({"key": "{b}cars", "members": [{"name": "m", "position": at(longitude)}]}),
            )
            .await;
    }
    let kinds =
        Vec::from_iter(events.entries(3).await.iter().map(|it| it["fields"][0]["text"].clone()));
    assert_eq!(kinds, ["enter", "exit", "enter"]);

    let group = json!({"key": "{d}jobs", "group": "g"});
    let with = |more: Value| {
        Value::from_iter(
            group.as_object().unwrap().clone().into_iter().chain(more.as_object().unwrap().clone()),
        )
    };
    let policy = json!({"max_deliveries": 1, "dead_letter_key": "{a}dead"});
    client.call("Stream/CreateGroup", with(json!({"create_stream": true, "policy": policy}))).await;
    client.append("{d}jobs", 1..=2).await;
    let fetch = json!({"streams": [{"key": "{d}jobs"}], "group": "g", "consumer": "c"});
    client.call("Stream/FetchGroup", fetch.clone()).await;
    client.call("Stream/Nack", with(json!({"ids": ["1-0", "2-0"]}))).await;
    let listed = json!({"groups": [{"pending": "0", "waiting_dead_letters": "2"}]});
    until("the letters", async || {
        crate::support::matches(
            &client.call("Stream/ListGroups", json!({"key": "{d}jobs"})).await,
            &listed,
        )
    })
    .await;
    client
        .check(
            "Admin/Overview",
            json!({"groups": 9}),
            json!({"groups": [{"needs_attention": true}]}),
        )
        .await;
    client.check("Stream/Redrive", group.clone(), json!({"redriven": "2"})).await;
    client.check("Stream/Length", json!({"key": "{a}dead"}), json!({"length": "0"})).await;
    client
        .check(
            "Stream/FetchGroup",
            fetch,
            json!({"batches": [{"entries": [{"id": "1-0"}, {"id": "2-0"}]}]}),
        )
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rights_hold_for_the_keys_of_other_partitions_and_the_streams_that_those_reach() {
    let directory = quick_directory();
    let file = directory.path().join("tokens");
    let add = |line: &str| {
        run(fourfold().args(["token", "--tokens"]).arg(&file).args(line.split(' ')), "").out
    };
    let [root, team] = ["root admin=*", "team write=mine*"].map(|line| add(line).trim().to_owned());
    let mut nodes = Nodes::new(&[1, 2, 3], &["--tokens", file.to_str().unwrap()]);
    nodes.token = root;
    nodes.start_founders().await;
    nodes.at(1).rebalance(4).await;
    super::add_forwarder(&mut nodes).await;
    let root = nodes.at(4);
    let team = root.with_token(&team);

    let center = json!({"longitude": 0, "latitude": 0});
    let fence =
        json!({"name": "f", "stream_key": "theirs{c}", "circle": {"center": center, "radius": 9}});
    root.call("Geo/SetFences", json!({"key": "mine{b}", "fences": [fence]})).await;
    let add = json!({"key": "mine{b}", "members": [{"name": "m", "position": center}]});
    let set = |key: &str| json!({"bitmap_set_bit": {"key": key, "value": true}});
    team.refused("Geo/Add", add.clone(), "PERMISSION_DENIED").await;
    for second in [json!({"geo_add": add}), set("theirs{d}")] {
        team.refused(
            "Batch/Execute",
            json!({"commands": [set("mine{a}"), second]}),
            "PERMISSION_DENIED",
        )
        .await;
    }
    root.call("Batch/Execute", json!({"commands": [set("theirs{d}")]})).await;
    team.call("Batch/Execute", json!({"commands": [set("mine{c}"), set("mine{d}")]})).await;
    let mut keys = team.call("Key/Scan", json!({})).await["keys"].as_array().unwrap().clone();
    keys.sort_by_key(Value::to_string);
    assert_eq!(keys, ["mine{b}", "mine{c}", "mine{d}"]);
    for (client, sees_keys) in [(&root, true), (&team, false)] {
        let list = client.call("Cluster/ListPartitions", json!({})).await;
        assert_eq!(list["partitions"][0].get("keys").is_some(), sees_keys);
    }
    assert_eq!(
        crate::support::reason_of(&team.try_rebalance(8).await.unwrap_err()),
        "PERMISSION_DENIED"
    );
}
