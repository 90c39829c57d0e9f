//! A group's policy: deadlines, retries, dead letters, order and caps.

use serde_json::json;

use crate::group::*;
use crate::support::{assert_matches, until};

#[tokio::test]
async fn a_missed_deadline_goes_to_another_consumer_by_itself() {
    let server = group_with(json!({"ack_deadline": "30s", "backoff": no_backoff()})).await;
    let mut stalled = subscribe(&server, "stalled").await;
    server.append("s", [1]).await;
    assert_matches(&stalled.next().await["batches"], &json!([{"ack_deadline": "30s"}]));
    let mut live = subscribe(&server, "live").await;
    // The first frame comes just before the reader joins the line, and a new entry shows that it has.
    while {
        let added = server
            .call("Stream/Add", json!({"key": "s", "entries": [{"fields": [{"text": ""}]}]}))
            .await;
        let owner = &on_group(&server, "ListPending", json!({"start": added["ids"][0]})).await["entries"]
            [0]["consumer"];
        let is_live = owner == "live";
        if is_live {
            live.entries(1).await;
        }
        on_group(&server, "Ack", json!({"ids": added["ids"]})).await;
        !is_live
    } {}
    server.advance_ms(30_000);
    assert_matches(&live.entries(1).await[0], &json!({"id": "1-0", "deliveries": "2"}));
}

#[tokio::test]
async fn retries_back_off_and_end_as_a_dead_letter_across_restarts() {
    let backoff = json!({"initial": "2s", "max": "3s"});
    let policy = json!({"ack_deadline": "10s", "backoff": backoff, "max_deliveries": "3", "dead_letter_key": "dead"});
    let mut server = group_with(policy.clone()).await;
    add_orders(&server, 1, "a").await;
    assert_eq!(fetch(&server).await, "1#1");
    for (wait_ms, next) in [(2000, "1#2"), (3000, "1#3")] {
        on_group(&server, "Nack", json!({"ids": ["1"], "reason": format!("before {next}")})).await;
        server = server.restart().await;
        server.advance_ms(wait_ms - 1);
        assert_eq!(fetch(&server).await, "");
        server.advance_ms(1);
        assert_eq!(fetch(&server).await, next);
    }

    let mut letters = server.subscribe("Stream/Read", json!({"streams": [{"key": "dead"}]})).await;
    server.advance_ms(10_000);
    let fields = [
        ("order", "a"),
        ("dead_letter.key", "s"),
        ("dead_letter.group", "g"),
        ("dead_letter.id", "1-0"),
        ("dead_letter.deliveries", "3"),
        ("dead_letter.reason", "before 1#3"),
    ];
    assert_eq!(
        letters.entries(1).await[0]["fields"],
        json!(fields.map(|(name, text)| json!({"name": name, "text": text})))
    );
    check_group(&server, json!({"pending": "0", "dead_letters": "1", "policy": policy})).await;
}

#[tokio::test]
async fn a_consumer_can_extend_or_delay_only_what_it_holds() {
    let server = group_with(json!({"ack_deadline": "10s", "backoff": no_backoff()})).await;
    add_orders(&server, 1, "abc").await;
    assert_eq!(fetch(&server).await, "1#1 2#1 3#1");
    server.advance_ms(9000);
    let extended = on_group(&server, "Extend", json!({"ids": ["1", "9"], "consumer": "c"})).await;
    assert_eq!(extended, json!({"extended": "1", "lost_ids": ["9-0"]}));
    assert_eq!(
        on_group(&server, "Extend", json!({"ids": ["2"], "consumer": "x"})).await["extended"],
        "0"
    );
    assert_eq!(
        on_group(&server, "Nack", json!({"ids": ["2"], "consumer": "x"})).await["released"],
        "0"
    );
    on_group(&server, "Nack", json!({"ids": ["3"], "delay": "5s"})).await;
    for (step_ms, expected) in [(1000, "2#2"), (3999, ""), (1, "3#2"), (5000, "1#2")] {
        server.advance_ms(step_ms);
        assert_eq!(fetch(&server).await, expected);
    }
}

#[tokio::test]
async fn a_consumer_that_keeps_coming_back_for_an_entry_uses_it_up() {
    let server = group_with(
        json!({"max_deliveries": 2, "dead_letter_key": "dead", "backoff": no_backoff()}),
    )
    .await;
    add_orders(&server, 1, "a").await;
    for (after, expected) in
        [(">", "1#1"), ("0", "1#2"), ("0", ""), (">", "1#3"), ("0", ""), (">", "")]
    {
        assert_eq!(fetch_after(&server, "c", after).await, expected);
    }
    server.check("Stream/Length", json!({"key": "dead"}), json!({"length": "1"})).await;
}

#[tokio::test]
async fn a_dead_letter_waits_for_a_key_that_can_take_it() {
    let server = group_with(json!({"dead_letter_key": "dead"})).await;
    add_orders(&server, 1, "a").await;
    fetch(&server).await;
    server.call("Bitmap/SetBit", json!({"key": "dead", "value": true})).await;
    on_group(&server, "Nack", json!({"ids": ["1"], "mode": "NACK_MODE_FATAL"})).await;
    assert_eq!(
        on_group(&server, "ListPending", json!({})).await["entries"][0]["stage"],
        "PENDING_STAGE_DOOMED"
    );
    server.call("Key/Delete", json!({"keys": ["dead"]})).await;
    server.advance_ms(5000);
    until("letter", async || {
        server.call("Stream/Length", json!({"key": "dead"})).await["length"] == "1"
    })
    .await;
}

#[tokio::test]
async fn a_redrive_reaches_only_the_group_that_failed_even_after_a_trim() {
    let policy = json!({"dead_letter_key": "dead"});
    let server = group_with(policy.clone()).await;
    server
        .call("Stream/CreateGroup", json!({"key": "s", "group": "other", "policy": policy}))
        .await;
    add_orders(&server, 1, "ab").await;
    let read_other = json!({"streams": [{"key": "s"}], "group": "other"});
    server.call("Stream/FetchGroup", read_other.clone()).await;
    fetch(&server).await;
    for group in ["other", "g"] {
        server
            .call(
                "Stream/Nack",
                json!({"key": "s", "group": group, "ids": ["1", "2"], "mode": "NACK_MODE_FATAL"}),
            )
            .await;
    }
    server.call("Stream/Trim", json!({"key": "s", "trim": {"max_length": 0}})).await;

    let first = on_group(&server, "Redrive", json!({"dead_letter_key": "dead", "limit": 3})).await;
    let second =
        on_group(&server, "Redrive", json!({"dead_letter_key": "dead", "start": first["next_id"]}))
            .await;
    assert_eq!((&first["redriven"], second), (&json!("1"), json!({"redriven": "1"})));
    let server = server.restart().await;
    let entry = |order| json!({"deliveries": "1", "fields": [{"name": "order", "text": order}]});
    let expected = json!({"batches": [{"entries": [entry("a"), entry("b")]}]});
    server
        .check("Stream/FetchGroup", json!({"streams": [{"key": "s"}], "group": "g"}), expected)
        .await;
    server.check("Stream/FetchGroup", read_other, json!({"batches": null})).await;
    server.check("Stream/Length", json!({"key": "dead"}), json!({"length": "2"})).await;
}

#[tokio::test]
async fn an_order_has_one_entry_in_flight_while_others_go_on() {
    let policy =
        json!({"order_by_field": "order", "backoff": {"initial": "1s"}, "dead_letter_key": "dead"});
    let server = group_with(policy).await;
    add_orders(&server, 1, "aabab").await;
    server.append("s", [6, 7]).await;
    assert_eq!(fetch(&server).await, "1#1 3#1 6#1 7#1");
    on_group(&server, "Nack", json!({"ids": ["1"]})).await;
    on_group(&server, "Ack", json!({"ids": ["3", "6", "7"]})).await;
    let server = server.restart().await;
    assert_eq!(
        on_group(&server, "AutoClaim", json!({"consumer": "thief"})).await["entries"][0]["id"],
        "5-0"
    );
    assert_eq!(fetch(&server).await, "");
    check_group(&server, json!({"pending": "4", "held_back": "2", "nacked": "1"})).await;

    server.advance_ms(1000);
    assert_eq!(fetch(&server).await, "1#2");
    on_group(&server, "Nack", json!({"ids": ["1"], "mode": "NACK_MODE_FATAL"})).await;
    assert_eq!(fetch(&server).await, "2#1");
    on_group(&server, "Redrive", json!({"dead_letter_key": "dead"})).await;
    for (done, next) in [("9", ""), ("2", "1#1"), ("1", "4#1")] {
        on_group(&server, "Ack", json!({"ids": [done]})).await;
        assert_eq!(fetch(&server).await, next);
    }
}

#[tokio::test]
async fn what_is_held_back_and_what_is_pending_are_capped() {
    let server =
        group_with(json!({"order_by_field": "order", "max_held_back": 3, "max_pending": 2})).await;
    add_orders(&server, 1, "aaaabcd").await;
    let mut frames = subscribe(&server, "c").await;
    assert_eq!(frames.ids(1).await, ["1-0"]);
    check_group(&server, json!({"held_back": "3", "lag": "3"})).await;
    on_group(&server, "Ack", json!({"ids": ["1"]})).await;
    assert_eq!(frames.ids(2).await, ["2-0", "5-0"]);
    assert_eq!(fetch(&server).await, "");
    on_group(&server, "Ack", json!({"ids": ["5"]})).await;
    assert_eq!(frames.ids(1).await, ["6-0"]);
}

#[tokio::test]
async fn a_new_policy_covers_what_is_pending_and_none_strands_anything() {
    let server = group_with(json!(null)).await;
    add_orders(&server, 1, "aab").await;
    fetch(&server).await;
    on_group(&server, "Nack", json!({"ids": ["2"]})).await;
    server.advance_ms(3_600_000);
    assert_eq!(fetch(&server).await, "");

    on_group(
        &server,
        "SetGroupPolicy",
        json!({"policy": {"ack_deadline": "1s", "order_by_field": "order", "backoff": no_backoff()}}),
    )
    .await;
    server.advance_ms(1000);
    assert_eq!(fetch(&server).await, "1#2 3#2");
    on_group(&server, "DeleteConsumer", json!({"consumer": "c"})).await;
    on_group(&server, "SetGroupPolicy", json!({})).await;
    assert_eq!(fetch(&server).await, "1#3 2#2 3#3");
    check_group(&server, json!({"policy": null})).await;
}

#[tokio::test]
async fn a_consumer_can_be_deleted_only_if_it_holds_nothing() {
    let server = group_with(json!(null)).await;
    server.append("s", [1]).await;
    fetch(&server).await;
    for (held, left) in [("1", "1"), ("0", "0")] {
        let deleted =
            on_group(&server, "DeleteConsumer", json!({"consumer": "c", "only_if_empty": true}))
                .await;
        assert_eq!(deleted["pending"], held);
        check_group(&server, json!({"consumers": left, "pending": left})).await;
        on_group(&server, "Ack", json!({"ids": ["1"]})).await;
    }
}

#[tokio::test]
async fn idle_consumers_go_unless_they_hold_something_or_wait() {
    let server = group_with(json!({"idle_consumer_timeout": "60s"})).await;
    add_orders(&server, 1, "a").await;
    fetch_after(&server, "holding", ">").await;
    fetch_after(&server, "idle", ">").await;
    let _waiting = subscribe(&server, "waiting").await;
    let consumers =
        async || on_group(&server, "ListConsumers", json!({})).await["consumers"].clone();
    server.advance_ms(40_000);
    until("keepalive", async || consumers().await[2]["idle"] == "0s").await;
    server.advance_ms(20_000);
    until("removal", async || consumers().await[1]["name"] != "idle").await;
    assert_matches(&consumers().await, &json!([{"name": "holding"}, {"name": "waiting"}]));
}

#[tokio::test]
async fn nothing_is_logged_while_nothing_is_due() {
    let server =
        group_with(json!({"ack_deadline": "10s", "order_by_field": "order", "max_held_back": 1}))
            .await;
    add_orders(&server, 1, "aaa").await;
    let mut frames = subscribe(&server, "c").await;
    frames.entries(1).await;
    let index = async || server.call("Admin/Status", json!({})).await["applied_index"].clone();
    let before = index().await;
    for _ in 0..200 {
        server.advance_ms(10);
        assert_eq!(index().await, before);
    }
}

#[tokio::test]
async fn a_policy_that_cannot_work_is_refused() {
    let server = group_with(json!({"order_by_field": "order"})).await;
    for (policy, named) in [
        (json!({"max_deliveries": 3}), "policy.max_deliveries needs a dead_letter_key"),
        (json!({"dead_letter_key": "s"}), "policy.dead_letter_key"),
        (json!({"ack_deadline": "0s"}), "policy.ack_deadline"),
        (json!({"backoff": {}}), "policy.backoff.initial"),
        (json!({"backoff": {"initial": "2s", "max": "1s"}}), "policy.backoff.max"),
        (json!({"max_held_back": 1}), "policy.max_held_back"),
        (json!({"idle_consumer_timeout": "0.5s"}), "policy.idle_consumer_timeout"),
    ] {
        let request = json!({"key": "s", "group": "g", "policy": policy});
        let status = server.refused("Stream/SetGroupPolicy", request, "INVALID_ARGUMENT").await;
        assert!(status.message().starts_with(named), "{status}");
    }
    server.call("Bitmap/SetBit", json!({"key": "bits"})).await;
    let request = json!({"key": "s", "group": "h", "policy": {"dead_letter_key": "bits"}});
    server.refused("Stream/CreateGroup", request, "WRONGTYPE").await;
    let request = json!({"streams": [{"key": "s"}], "group": "g", "no_ack": true});
    server.refused("Stream/FetchGroup", request, "INVALID_ARGUMENT").await;
}
