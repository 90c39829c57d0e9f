//! Short ways to work with one group, "g", of one stream, "s".

use serde_json::{Value, json};

use crate::support::{Client, Embedded, Frames};

pub async fn group_with(policy: Value) -> Embedded {
    let server = Embedded::start().await;
    let request = json!({"key": "s", "group": "g", "create_stream": true, "policy": policy});
    server.call("Stream/CreateGroup", request).await;
    server
}

/// Adds entries from ID `first` on, each with one letter as its "order".
pub async fn add_orders(server: &Client, first: usize, orders: &str) {
    let entry = |(id, order): (usize, char)| json!({"id": id.to_string(), "fields": [{"name": "order", "text": order.to_string()}]});
    let entries: Vec<Value> = (first..).zip(orders.chars()).map(entry).collect();
    server.call("Stream/Add", json!({"key": "s", "entries": entries})).await;
}

/// What one read gives, as "ms#deliveries" for each entry.
pub async fn fetch_after(server: &Client, consumer: &str, after: &str) -> String {
    let request =
        json!({"streams": [{"key": "s", "after": after}], "group": "g", "consumer": consumer});
    let reply = server.call("Stream/FetchGroup", request).await;
    let label = |it: &Value| {
        format!("{}#{}", it["id"], it["deliveries"]).replace('"', "").replace("-0", "")
    };
    let entries = reply["batches"][0]["entries"].as_array().cloned().unwrap_or_default();
    entries.iter().map(label).collect::<Vec<_>>().join(" ")
}

pub async fn fetch(server: &Client) -> String {
    fetch_after(server, "c", ">").await
}

/// Calls a method on the group.
pub async fn on_group(server: &Client, method: &str, mut request: Value) -> Value {
    request["key"] = json!("s");
    request["group"] = json!("g");
    server.call(&format!("Stream/{method}"), request).await
}

pub async fn subscribe(server: &Client, consumer: &str) -> Frames {
    server
        .subscribe("Stream/ReadGroup", json!({"keys": ["s"], "group": "g", "consumer": consumer}))
        .await
}

pub async fn check_group(server: &Client, expected: Value) {
    server.check("Stream/ListGroups", json!({"key": "s"}), json!({"groups": [expected]})).await;
}

/// A policy's `backoff` that never waits.
pub fn no_backoff() -> Value {
    json!({"initial": "0s"})
}

/// Each dead letter's first ID, without its "-0", and its reason.
pub async fn dead_letters(server: &Client) -> Vec<(String, String)> {
    let reply = server.call("Stream/Range", json!({"key": "dead"})).await;
    let describe = |letter: &Value| {
        let [.., id, _, reason] = &letter["fields"].as_array().unwrap()[..] else {
            panic!("{letter}")
        };
        (id["text"].as_str().unwrap().replace("-0", ""), reason["text"].as_str().unwrap().into())
    };
    reply["entries"].as_array().into_iter().flatten().map(describe).collect()
}
