//! An entry is dead-lettered only for failures of its own, and waits between them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::group::*;
use crate::support::{Embedded, Frames, START_MS, until};

async fn group_of_tries(tries: u32) -> Embedded {
    group_with(json!({"ack_deadline": "10s", "max_deliveries": tries, "dead_letter_key": "dead", "backoff": no_backoff()})).await
}

async fn next_ids(frames: &mut Frames) -> Vec<Value> {
    let frame = frames.next().await;
    frame["batches"][0]["entries"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["id"].clone())
        .collect()
}

async fn failures(server: &Embedded) -> Vec<u64> {
    let pending = on_group(server, "ListPending", json!({})).await;
    let count = |entry: &Value| entry["failures"].as_str().map_or(0, |it| it.parse().unwrap());
    pending["entries"].as_array().into_iter().flatten().map(count).collect()
}

#[tokio::test]
async fn one_entry_that_crashes_its_worker_dies_alone() {
    let server = group_of_tries(5).await;
    server.append("s", 1..=100).await;
    let mut handled = BTreeSet::new();
    let mut crashes = 0;
    'process: while handled.len() < 99 {
        let mut frames = subscribe(&server, "c").await;
        while handled.len() < 99 {
            for id in next_ids(&mut frames).await {
                if id == "7-0" {
                    drop(frames);
                    server.until_subscriptions(0).await;
                    crashes += 1;
                    continue 'process;
                }
                on_group(&server, "Ack", json!({"ids": [id]})).await;
                assert!(handled.insert(id.to_string()));
            }
        }
    }
    let [(id, reason)] = &dead_letters(&server).await[..] else { panic!("not one dead letter") };
    assert!(id == "7" && reason.contains("stopped or started again"), "{reason}");
    // Two crashes make the entries suspects, and five more are its own.
    assert_eq!(crashes, 7);
}

#[tokio::test]
async fn a_crash_under_a_new_name_or_a_sweep_of_claims_finds_the_same_entry() {
    for is_claimed in [false, true] {
        let server = group_of_tries(2).await;
        server.append("s", 1..=20).await;
        fetch(&server).await;
        for process in 0..60 {
            let name = process.to_string();
            server.advance_ms(if is_claimed { 1000 } else { 10_000 });
            let given = if is_claimed {
                on_group(&server, "AutoClaim", json!({"consumer": name, "min_idle": "1s"})).await
            } else {
                let request = json!({"streams": [{"key": "s"}], "group": "g", "consumer": name});
                server.call("Stream/FetchGroup", request).await["batches"][0].clone()
            };
            for entry in
                given["entries"].as_array().into_iter().flatten().take_while(|it| it["id"] != "3-0")
            {
                on_group(&server, "Ack", json!({"ids": [entry["id"]]})).await;
            }
        }
        check_group(&server, json!({"pending": "0", "dead_letters": "1"})).await;
        assert_eq!(dead_letters(&server).await[0].0, "3");
    }
}

#[tokio::test]
async fn a_restart_of_the_server_or_a_consumer_that_resumes_costs_nothing() {
    let mut server = group_of_tries(1).await;
    server.append("s", [1]).await;
    for _ in 0..4 {
        server.advance_ms(1);
        assert_eq!(subscribe(&server, "c").await.ids(1).await, ["1-0"]);
        server = server.restart().await;
    }
    // The deadline passes while the server is down.
    server.advance_ms(10_000);
    assert_eq!(fetch(&server).await, "1#5");
    for _ in 0..4 {
        let request = json!({"keys": ["s"], "group": "g", "consumer": "c", "resumes": true});
        assert_eq!(server.subscribe("Stream/ReadGroup", request).await.ids(1).await, ["1-0"]);
    }
    assert_eq!(failures(&server).await, [0]);

    server.advance_ms(10_000);
    assert_eq!(fetch(&server).await, "");
    assert_eq!(dead_letters(&server).await, [("1".into(), "the ack_deadline passed".into())]);
}

#[tokio::test]
async fn a_worker_that_is_slow_but_steady_repeats_nothing() {
    let server = group_of_tries(1).await;
    server.append("s", 1..=100).await;
    let mut frames = subscribe(&server, "c").await;
    for id in frames.ids(100).await {
        server.advance_ms(1000);
        let entry = &on_group(&server, "ListPending", json!({"limit": 1})).await["entries"][0];
        assert_eq!([&entry["consumer"], &entry["deliveries"]], ["c", "1"], "{id}");
        on_group(&server, "Ack", json!({"ids": [id]})).await;
    }
    check_group(&server, json!({"pending": "0", "dead_letters": "0"})).await;
}

#[tokio::test]
async fn a_hung_worker_kills_only_the_entry_that_it_hangs_on() {
    // If it hangs while it holds several, nothing shows which.
    for (held, dead) in [(1, 1), (3, 0)] {
        let server = group_of_tries(2).await;
        server.append("s", 1..=held).await;
        let mut hung = subscribe(&server, "hung").await;
        hung.entries(held).await;
        for step in 0..30 {
            server.advance_ms(10_000);
            hung.entries(1).await;
            if step == 0 {
                server.append("s", held + 1..=5).await;
            }
        }
        assert_eq!(dead_letters(&server).await.len(), dead);
        assert_eq!(failures(&server).await, vec![0; 5 - dead]);
    }
}

#[tokio::test]
async fn a_worker_that_ignores_bad_entries_still_gets_good_ones() {
    let server = group_with(json!({"ack_deadline": "10s", "backoff": no_backoff()})).await;
    server.append("s", 1..=3).await;
    let mut frames = subscribe(&server, "c").await;
    frames.entries(3).await;
    for _ in 0..6 {
        server.advance_ms(10_000);
        frames.entries(1).await;
    }
    server.append("s", [4]).await;
    server.advance_ms(10_000);
    assert_eq!(frames.ids(1).await, ["4-0"]);
}

#[tokio::test]
async fn an_extension_is_held_against_no_entry_behind_it() {
    let server = group_of_tries(1).await;
    server.append("s", 1..=5).await;
    for id in subscribe(&server, "c").await.ids(5).await {
        server.advance_ms(6000);
        on_group(&server, "Extend", json!({"ids": [id]})).await;
        server.advance_ms(1000);
        assert_eq!(on_group(&server, "Ack", json!({"ids": [id]})).await["acknowledged"], "1");
    }
    check_group(&server, json!({"pending": "0", "dead_letters": "0"})).await;
}

#[tokio::test]
async fn a_crash_kills_no_entry_of_the_workers_other_streams() {
    let server = group_of_tries(3).await;
    let policy = json!({"max_deliveries": 1, "dead_letter_key": "dead"});
    server
        .call(
            "Stream/CreateGroup",
            json!({"key": "t", "group": "g", "create_stream": true, "policy": policy}),
        )
        .await;
    server.append("s", [1]).await;
    server.append("t", 2..=4).await;
    let mut handled = BTreeSet::new();
    for _ in 0..20 {
        let request = json!({"keys": ["s", "t"], "group": "g", "consumer": "c"});
        let mut frames = server.subscribe("Stream/ReadGroup", request).await;
        while handled.len() < 3 || dead_letters(&server).await.is_empty() {
            let batches = frames.next().await["batches"].as_array().cloned().unwrap_or_default();
            if batches.iter().any(|batch| batch["key"] == "s") {
                break;
            }
            for entry in batches.iter().flat_map(|batch| batch["entries"].as_array().unwrap()) {
                server
                    .call("Stream/Ack", json!({"key": "t", "group": "g", "ids": [entry["id"]]}))
                    .await;
                handled.insert(entry["id"].to_string());
            }
        }
        drop(frames);
        server.until_subscriptions(0).await;
    }
    assert_eq!((dead_letters(&server).await.len(), handled.len()), (1, 3));
}

#[tokio::test]
async fn an_entry_that_a_live_worker_passes_over_has_failed() {
    let server = group_of_tries(1).await;
    server.append("s", [1]).await;
    fetch(&server).await;
    for id in 2..=11 {
        server.append("s", [id]).await;
        assert_eq!(fetch(&server).await, format!("{id}#1"));
        on_group(&server, "Ack", json!({"ids": [id.to_string()]})).await;
        server.advance_ms(1000);
    }
    assert_eq!(fetch(&server).await, "");
    assert_eq!(dead_letters(&server).await.len(), 1);
}

#[tokio::test]
async fn a_suspect_holds_up_a_busy_subscriber_only_for_a_while() {
    let server = group_with(json!({"max_deliveries": 5, "dead_letter_key": "dead"})).await;
    server.append("s", [1, 2]).await;
    fetch(&server).await;
    let mut busy = subscribe(&server, "busy").await;
    server.append("s", [3]).await;
    assert_eq!(busy.ids(1).await, ["3-0"]);
    assert_eq!(
        [fetch_after(&server, "c", "0").await, fetch_after(&server, "c", "0").await],
        ["1#2 2#2", ""]
    );
    server.append("s", [4]).await;
    check_group(&server, json!({"lag": "1", "nacked": "2"})).await;
    server.advance_ms(10_000);
    assert_eq!(busy.ids(3).await, ["1-0", "2-0", "4-0"]);
}

#[tokio::test]
async fn retries_back_off_by_default_and_come_back_apart() {
    let server = group_with(json!({"max_deliveries": 3, "dead_letter_key": "dead"})).await;
    server.append("s", 1..=50).await;
    let ids = Vec::from_iter((1..=50).map(|id: u32| id.to_string()));
    let mut now_ms = START_MS;
    for usual_ms in [1000, 2000] {
        assert_eq!(fetch(&server).await.split(' ').count(), 50);
        on_group(&server, "Nack", json!({"ids": ids})).await;
        let wait_ms = |entry: &Value| {
            let due: prost_types::Timestamp = entry["due_time"].as_str().unwrap().parse().unwrap();
            due.seconds as u64 * 1000 + due.nanos as u64 / 1_000_000 - now_ms
        };
        let pending = on_group(&server, "ListPending", json!({})).await;
        let waits_ms =
            BTreeSet::from_iter(pending["entries"].as_array().unwrap().iter().map(wait_ms));
        assert!(
            waits_ms.len() > 40 && waits_ms.iter().all(|ms| ms.abs_diff(usual_ms) <= usual_ms / 4),
            "{waits_ms:?}"
        );
        assert_eq!(fetch(&server).await, "");
        server.advance_ms(2 * usual_ms as i64);
        now_ms += 2 * usual_ms;
    }
    fetch(&server).await;
    on_group(&server, "Nack", json!({"ids": ids})).await;
    assert_eq!(dead_letters(&server).await[49].1, "it was nacked, with no reason given");
}

#[tokio::test]
async fn a_new_deadline_spares_running_work_and_recovers_what_was_abandoned() {
    let server = group_with(json!({"backoff": no_backoff()})).await;
    server.append("s", [1]).await;
    fetch_after(&server, "gone", ">").await;
    let mut running = subscribe(&server, "running").await;
    server.append("s", [2]).await;
    running.entries(1).await;
    on_group(&server, "UpdateGroupPolicy", json!({"policy": {"ack_deadline": "3s"}})).await;
    // A heartbeat follows the start of the extensions.
    running.next().await;
    for _ in 0..2 {
        server.advance_ms(2000);
        let is_extended = async || {
            on_group(&server, "ListPending", json!({"start": "2"})).await["entries"][0]["idle"]
                == "0s"
        };
        until("extension", is_extended).await;
    }
    assert_eq!(running.ids(1).await, ["1-0"]);
    let entries =
        json!({"entries": [{"deliveries": "2"}, {"deliveries": "1", "consumer": "running"}]});
    server.check("Stream/ListPending", json!({"key": "s", "group": "g"}), entries).await;
}

#[tokio::test]
async fn an_update_changes_only_the_fields_that_it_names() {
    let mut policy = json!({"order_by_field": "order", "max_deliveries": "3", "dead_letter_key": "dead", "max_held_back": "9"});
    let server = group_with(policy.clone()).await;
    policy["backoff"] = json!({"initial": "2s", "max": "128s"});
    let updated =
        on_group(&server, "UpdateGroupPolicy", json!({"policy": {"backoff": {"initial": "2s"}}}))
            .await;
    assert_eq!(updated["policy"], policy);

    let update = |policy: Value, clear: &[&str]| json!({"key": "s", "group": "g", "policy": policy, "clear": Vec::from_iter(clear.iter().map(|it| format!("POLICY_FIELD_{it}")))});
    for refused in [
        update(json!({}), &["DEAD_LETTER_KEY"]),
        update(json!({"max_pending": 1}), &["MAX_PENDING"]),
        update(json!({}), &["UNSPECIFIED"]),
    ] {
        server.refused("Stream/UpdateGroupPolicy", refused, "INVALID_ARGUMENT").await;
    }
    let updated = server
        .call(
            "Stream/UpdateGroupPolicy",
            update(json!({"max_deliveries": 7}), &["ORDER_BY_FIELD", "BACKOFF"]),
        )
        .await;
    assert_eq!(updated["policy"], json!({"max_deliveries": "7", "dead_letter_key": "dead"}));
}

#[tokio::test]
async fn a_redrive_finds_its_key_and_refuses_a_wrong_one() {
    let server = group_with(json!({"dead_letter_key": "dead"})).await;
    server.append("s", [1, 2]).await;
    server.append("other", [1]).await;
    fetch(&server).await;
    on_group(&server, "Nack", json!({"ids": ["1", "2"], "mode": "NACK_MODE_FATAL"})).await;
    for wrong in ["daed", "other"] {
        let status = server
            .refused(
                "Stream/Redrive",
                json!({"key": "s", "group": "g", "dead_letter_key": wrong}),
                "INVALID_ARGUMENT",
            )
            .await;
        assert!(status.message().ends_with("the policy's is \"dead\""), "{status}");
    }
    assert_eq!(on_group(&server, "Redrive", json!({"limit": 1})).await["redriven"], "1");

    on_group(&server, "SetGroupPolicy", json!({})).await;
    server.refused("Stream/Redrive", json!({"key": "s", "group": "g"}), "INVALID_ARGUMENT").await;
    assert_eq!(
        on_group(&server, "Redrive", json!({"dead_letter_key": "dead"})).await["redriven"],
        "1"
    );
}
