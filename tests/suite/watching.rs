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
    assert!(page.contains("\nfourfold_groups 1501\n") && page.contains(group));
}

#[tokio::test]
async fn top_shows_the_largest_keys_and_each_group() {
    let server = busy_server().await.restart();
    let view = run(server.command("top").args(["--interval", "1ms"]), "").out;
    let rows: Vec<Vec<&str>> = view.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[5][..2], ["big", "string"], "{view}");
    let [key, "g", "6", "2", _, "1", "ann", "(2)"] = rows.last().unwrap()[..] else {
        panic!("{view}")
    };
    assert!(key == KEY.escape_debug().to_string() && view.contains("calls/s"));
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
