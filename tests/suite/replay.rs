//! Seeks, and what goes by the time of an append.

use serde_json::json;

use crate::group::*;
use crate::support::{Client, Embedded, START_MS};

/// Fetches and acknowledges until nothing comes. Gives the IDs in the order in which they came.
async fn drain(server: &Client) -> String {
    let mut seen = Vec::new();
    loop {
        let fetched = fetch(server).await;
        let ids = Vec::from_iter(
            fetched.split(' ').filter_map(|it| Some(it.split_once('#')?.0.to_owned())),
        );
        if ids.is_empty() {
            return seen.join(" ");
        }
        on_group(server, "Ack", json!({"ids": ids})).await;
        seen.extend(ids);
    }
}

/// One order of seven entries, with the fourth in play.
async fn in_the_middle() -> Embedded {
    let server = group_with(json!({"order_by_field": "order", "backoff": no_backoff()})).await;
    add_orders(&server, 1, "aaaaaaa").await;
    for id in ["1", "2", "3"] {
        fetch(&server).await;
        on_group(&server, "Ack", json!({"ids": [id]})).await;
    }
    assert_eq!(fetch(&server).await, "4#1");
    server
}

#[tokio::test]
async fn a_seek_keeps_the_order_and_skips_only_what_was_asked() {
    for (start, settle, expected) in [
        ("0", "Ack", "1 2 3 4 5 6 7"),
        ("0", "Nack", "1 2 3 4 5 6 7"),
        ("3", "Ack", "4 5 6 7"),
        ("4", "Ack", "5 6 7"),
        ("5", "Ack", "6 7"),
        ("5", "Nack", "4 6 7"),
        ("$", "Ack", ""),
    ] {
        // The replay may reach the entry in play before it is settled, or after.
        for reads_first in [true, false] {
            let server = in_the_middle().await;
            on_group(&server, "SeekGroup", json!({"start": start})).await;
            if reads_first {
                assert_eq!(fetch(&server).await, "");
            }
            let server = server.restart().await;
            on_group(&server, settle, json!({"ids": ["4"]})).await;
            assert_eq!(drain(&server).await, expected, "from {start}, after a {settle}");
        }
    }
}

#[tokio::test]
async fn a_seek_back_keeps_what_is_held_back_below_it() {
    let server = group_with(json!({"order_by_field": "order"})).await;
    add_orders(&server, 1, "aabba").await;
    assert_eq!(fetch(&server).await, "1#1 3#1");
    on_group(&server, "Ack", json!({"ids": ["3"]})).await;
    server.call("Stream/Delete", json!({"key": "s", "ids": ["5"]})).await;
    on_group(&server, "SeekGroup", json!({"start": "2"})).await;
    on_group(&server, "Ack", json!({"ids": ["1"]})).await;
    assert_eq!(drain(&server).await, "2 3 4");
}

#[tokio::test]
async fn a_seek_to_a_time_includes_that_time() {
    for id in ["1", "*"] {
        let server = group_with(json!(null)).await;
        for second in 1..=3 {
            let id = id.replace('1', &second.to_string());
            server
                .call(
                    "Stream/Add",
                    json!({"key": "s", "entries": [{"id": id, "fields": [{"text": ""}]}]}),
                )
                .await;
            server.advance_ms(1000);
        }
        for (offset_ms, lag) in
            [(-5000, "3"), (0, "3"), (1, "2"), (1000, "2"), (2000, "1"), (2001, "0"), (9000, "0")]
        {
            let time = fourfold::api::time::timestamp(START_MS.strict_add_signed(offset_ms));
            on_group(&server, "SeekGroup", json!({"start_time": time.to_string()})).await;
            check_group(&server, json!({"lag": lag})).await;
        }
    }
}

#[tokio::test]
async fn age_is_the_time_since_the_append_whatever_the_id() {
    let mut server = group_with(json!(null)).await;
    server.call("Stream/Configure", json!({"key": "s", "retention": {"max_age": "60s"}})).await;
    for id in ["1-0", "*", &(START_MS * 1000).to_string(), "*"] {
        server
            .call(
                "Stream/Add",
                json!({"key": "s", "entries": [{"id": id, "fields": [{"text": ""}]}]}),
            )
            .await;
        server.advance_ms(10_000);
    }
    assert_eq!(fetch(&server).await.split(' ').count(), 4);
    server
        .check(
            "Admin/Overview",
            json!({"groups": 1}),
            json!({"groups": [{"oldest_pending_age": "40s"}]}),
        )
        .await;
    server.advance_ms(9999);
    for length in ["4", "3", "2", "1", "0"] {
        server.advance_ms(10_000);
        server = server.restart().await;
        fetch(&server).await;
        server.check("Stream/Length", json!({"key": "s"}), json!({"length": length})).await;
    }
}

#[tokio::test]
async fn a_group_that_retention_overtakes_is_told_once_and_the_loss_is_counted() {
    let server = group_with(json!({"backoff": no_backoff()})).await;
    server.append("s", 1..=3).await;
    fetch(&server).await;
    on_group(&server, "Ack", json!({"ids": ["1", "2"]})).await;
    on_group(&server, "Nack", json!({"ids": ["3"]})).await;
    server.call("Stream/Configure", json!({"key": "s", "retention": {"max_length": 2}})).await;
    server.append("s", 4..=3000).await;
    check_group(&server, json!({"lost": "2995"})).await;

    let server = server.restart().await;
    let request = json!({"streams": [{"key": "s"}], "group": "g", "limit": 1});
    for told in [json!("2998-0"), json!(null)] {
        server
            .check(
                "Stream/FetchGroup",
                request.clone(),
                json!({"batches": [{"trimmed_through": told}]}),
            )
            .await;
    }
    // The entry that waited for another try has gone too.
    check_group(&server, json!({"lost": "2996"})).await;
}
