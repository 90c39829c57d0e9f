//! Metrics and `fourfold top`.

use serde_json::json;

use crate::support::{Standalone, files_in, http_get, run, until};

/// A key that would break a label, or clear a terminal.
const KEY: &str = "订单\"}\n\u{1b}[2J";

async fn busy_server() -> Standalone {
    let server = Standalone::start(&["--metrics-listen", "127.0.0.1:0"]);
    let client = server.client().await;
    client.append(KEY, 1..=9).await;
    let policy = json!({"max_deliveries": 1, "dead_letter_key": "dead"});
    client
        .call(
            "Stream/CreateGroup",
            json!({"key": KEY, "group": "g", "start": "0", "policy": policy}),
        )
        .await;
    client
        .call(
            "Stream/FetchGroup",
            json!({"streams": [{"key": KEY}], "group": "g", "consumer": "ann", "limit": 3}),
        )
        .await;
    client.call("Stream/Nack", json!({"key": KEY, "group": "g", "ids": ["1"]})).await;
    client.refused("Bitmap/Count", json!({"key": KEY}), "WRONGTYPE").await;
    server.resp().ask(&format!("SET big {}", "x".repeat(50_000)));
    client.call("Admin/Checkpoint", json!({})).await;
    server
}

#[tokio::test]
async fn metrics_follow_calls_and_groups_with_a_bounded_number_of_series() {
    let server = busy_server().await;
    let scrape = || http_get(server.address("metrics"), "/metrics", "");
    let page = scrape();
    let group = "{key=\"订单\\\"}\\n\u{1b}[2J\",group=\"g\"}";
    for line in [
        "calls_total{rpc=\"BitmapService/Count\",code=\"FAILED_PRECONDITION\"} 1\n",
        "call_seconds_count{rpc=\"RESP\"} 1\n",
        "sync_seconds_count 5\n",
        "checkpoint_seconds_count 1\n",
        &format!("group_lag{group} 6\n"),
        &format!("group_pending{group} 2\n"),
        &format!("group_dead_letters_total{group} 1\n"),
        &format!("group_waiting_dead_letters{group} 1\n"),
        &format!("group_redeliveries_total{group} 0\n"),
        &format!("group_held_back{group} 0\n"),
        &format!("group_connected_consumers{group} 0\n"),
        &format!("stream_length{} 9\n", group.replace(",group=\"g\"", "")),
        &format!("stream_bytes{} 81\n", group.replace(",group=\"g\"", "")),
        "stream_length{key=\"dead\"} 1\n",
    ] {
        assert!(page.contains(&format!("\nfourfold_{line}")), "no {line} in {page}");
    }
    // Age goes by the append, and not by the IDs, which are from 1970.
    let (_, age) =
        page.split_once(&format!("\nfourfold_group_oldest_pending_seconds{group} ")).unwrap();
    assert!(age.lines().next().unwrap().parse::<u64>().unwrap() < 600);

    server.resp().pipeline(
        &(0..1500).map(|it| format!("XGROUP CREATE s{it} g 0 MKSTREAM\n")).collect::<String>(),
    );
    let page = scrape();
    assert_eq!(page.matches("\nfourfold_group_lag{").count(), 1000);
    assert_eq!(page.matches("\nfourfold_stream_length{").count(), 1000);
    assert!(page.contains("\nfourfold_groups 1501\n") && page.contains(group));
}

#[tokio::test]
async fn top_shows_the_largest_keys_and_each_group() {
    let server = busy_server().await.restart();
    let client = server.client().await;
    for name in 0..9 {
        let consumer = json!({"key": KEY, "group": "g", "consumer": format!("a{name}")});
        client.call("Stream/CreateConsumer", consumer).await;
    }
    let top = || run(server.command("top").args(["--interval", "1ms"]), "").out;
    let row = |view: &str, title: &str| {
        let line = view.lines().skip_while(|line| !line.starts_with(title)).nth(2).unwrap();
        Vec::from_iter(line.split_whitespace().map(String::from))
    };
    let view = top();
    assert_eq!(row(&view, "Largest keys")[..2], ["big", "string"], "{view}");
    assert!(view.contains("calls/s") && view.contains("p99"));
    // The age, and who counts as active, depend on the machine's pace.
    let group = row(&view, "Groups");
    assert_eq!(group[..6], ["!", &KEY.escape_debug().to_string(), "g", "6", "0", "2"], "{view}");
    assert!(group[7] == "1" && group[8].ends_with("/10") && group[9] == "ann", "{view}");
    assert_eq!(group[10].trim_matches(['(', ')', ',']), "2", "{view}");

    client.call("Stream/Redrive", json!({"key": KEY, "group": "g"})).await;
    let group = row(&top(), "Groups");
    let dead = group.iter().position(|it| it.ends_with("/10")).unwrap() - 1;
    assert_eq!(group[dead], "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_is_counted_and_logged_however_a_call_meets_it() {
    let server = Standalone::start(&["--metrics-listen", "127.0.0.1:0"]);
    let entries = vec![json!({"fields": [{"text": "v".repeat(10_000)}]}); 100];
    server.client().await.call("Stream/Add", json!({"key": "s", "entries": entries})).await;
    let server = server.restart_cleanly().await;
    let directory = server.directory.path();
    for file in files_in(directory).iter().filter(|it| it.to_str().unwrap().contains("blocks")) {
        let mut bytes = std::fs::read(directory.join(file)).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(directory.join(file), bytes).unwrap();
    }

    let client = server.client().await;
    let read = json!({"streams": [{"key": "s", "after": "0"}]});
    assert_eq!(client.subscribe("Stream/Read", read).await.end().await, "DataLoss UNREADABLE");
    server.logged("a call met damaged data", 1).await;
    client.call("Batch/Execute", json!({"commands": [{"stream_range": {"key": "s"}}]})).await;
    server.resp().ask("XRANGE s - +");
    drop(client.subscribe("Stream/Read", json!({"streams": [{"key": "other"}]})).await);

    let scrape = || http_get(server.address("metrics"), "/metrics", "");
    let count = |rpc, code| format!("fourfold_calls_total{{rpc=\"{rpc}\",code=\"{code}\"}} 1\n");
    until("count", async || scrape().contains(&count("StreamService/Read", "CANCELLED"))).await;
    let page = scrape();
    for rpc in ["StreamService/Read", "batched", "RESP"] {
        assert!(page.contains(&count(rpc, "DATA_LOSS")), "{rpc} in {page}");
    }
    assert!(!page.contains(&count("StreamService/Read", "OK")), "{page}");
}
