//! No request, however small, takes more memory than the limit leaves.

use futures_util::future::join_all;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{Client, Embedded, Nodes, Resp, reason_of};

async fn data_bytes(client: &Client) -> u64 {
    client.call("Admin/Status", json!({})).await["data_bytes"].as_str().unwrap().parse().unwrap()
}

fn is_oom(reply: &Value) -> bool {
    reply["error"].as_str().is_some_and(|error| error.starts_with("OOM"))
}

fn add_cars(resp: &mut Resp) {
    let cars = (0..20_000).map(|car| format!("{} 0 {car}", f64::from(car) / 1e5)).join(" ");
    assert_eq!(resp.ask(&format!("GEOADD cars {cars}")), 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn stores_in_one_transaction_stop_at_the_limit_alike_on_every_node() {
    let mut nodes = Nodes::three(&["--max-memory=5MiB"]).await;
    let mut resp = Resp::connect(nodes.running[&1].address("resp"));
    add_cars(&mut resp);
    let stores =
        (0..10).map(|to| format!("GEOSEARCHSTORE {to} cars FROMLONLAT 0 0 BYRADIUS 999 km"));
    let replies = resp.pipeline(&format!("MULTI\n{}\nEXEC", { stores }.join("\n"))).pop().unwrap();
    let refused = replies.as_array().unwrap().iter().filter(|reply| is_oom(reply)).count();
    assert_eq!(refused, 7, "{replies}");

    drop(nodes.take(2));
    nodes.start(2).await;
    nodes.settle().await;
    for id in 1..=3 {
        nodes.at(id).check("Key/Count", json!({}), json!({"count": "4"})).await;
        assert!(data_bytes(&nodes.at(id)).await < 5 << 20);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stores_at_three_nodes_at_once_do_not_count_on_the_same_memory() {
    let nodes = Nodes::three(&["--max-memory=3MiB"]).await;
    add_cars(&mut Resp::connect(nodes.running[&1].address("resp")));
    let store = async |id: u64| {
        nodes.at(id).check("Geo/Count", json!({"key": "cars"}), json!({"count": "20000"})).await;
        let search = json!({"key": "cars", "from_member": "0", "radius": 1e6});
        let request = json!({"search": search, "destination": id.to_string()});
        nodes.at(id).try_call("Geo/SearchStore", request).await.map_err(|it| reason_of(&it))
    };
    let refusals = join_all([1, 2, 3].map(store)).await.into_iter().filter_map(Result::err);
    assert_eq!(Vec::from_iter(refusals), ["OOM"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn new_consumers_stop_past_the_limit_and_those_that_are_there_go_on() {
    let server = Embedded::with(|it| it.max_memory = 1 << 20).await;
    let mut resp = Resp::connect(server.resp);
    resp.pipeline("XADD s 1 f v\nXGROUP CREATE s g 0\nXGROUP CREATECONSUMER s g old");
    let mut names = (0..).map(|number| format!("{number:01000}"));
    let is_refused = (0..100).any(|_| {
        let claims = names.by_ref().take(100).map(|name| format!("XAUTOCLAIM s g {name} 0 0"));
        resp.pipeline(&{ claims }.join("\n")).iter().any(is_oom)
    });
    assert!(is_refused && data_bytes(&server).await < 6 << 20);
    for line in ["XREADGROUP GROUP g new STREAMS s >", "XCLAIM s g new 0 1"] {
        assert!(is_oom(&resp.ask(&line.replace("new", &"n".repeat(1024)))), "{line}");
    }
    assert_eq!(resp.ask("XREADGROUP GROUP g old STREAMS s >")[0][1][0][0], "1-0");
    assert_eq!(
        ["XACK s g 1", "XGROUP DESTROY s g", "SETBIT b 1 1"].map(|it| resp.ask(it)),
        [1, 1, 0]
    );
}

#[tokio::test]
async fn clearing_bits_of_pages_that_took_no_memory_is_held_to_the_limit() {
    let server = Embedded::with(|it| it.max_memory = 16 << 20).await;
    server.call("Bitmap/SetBitRange", json!({"key": "b", "end": u32::MAX, "value": true})).await;
    let clear =
        |pages: u32| json!({"key": "b", "offsets": Vec::from_iter((0..pages).map(|it| it << 16))});
    server.refused("Bitmap/SetBits", clear(20_000), "OOM").await;
    server.call("Bitmap/SetBits", clear(100)).await;
    server.check("Bitmap/Count", json!({"key": "b"}), json!({"count": "4294967196"})).await;
}
