//! Conditions, transactions that take effect whole or not at all, and WATCH.

use fourfold::api::reply::Response;
use fourfold::api::{Reason, RevisionsRequest, SetBitRequest};
use fourfold::format::Version;
use fourfold::format::proposal::Action;
use serde_json::{Value, json};
use tonic::Code;

use crate::support::workload::{self, Workload};
use crate::support::{Bare, Client, Embedded, Resp, Standalone, copy_tree, setting, typed, until};

fn append(key: &str, text: &str) -> Value {
    json!({"stream_add": {"key": key, "entries": [{"fields": [{"name": "n", "text": text}]}]}})
}

/// The step of a pipeline, for one consumer and entry 1-0.
fn step(consumer: &str) -> Value {
    json!({
        "conditions": [{"held": {"key": "in", "group": "g", "consumer": consumer, "ids": ["1-0"]}}],
        "commands": [{"stream_ack": {"key": "in", "group": "g", "ids": ["1-0"]}}, append("out", consumer)],
    })
}

async fn deliver_one_entry(server: &Client) {
    server.append("in", [1]).await;
    server.call("Stream/CreateGroup", json!({"key": "in", "group": "g", "start": "0"})).await;
    let fetch = json!({"streams": [{"key": "in", "after": ">"}], "group": "g", "consumer": "c1"});
    server.call("Stream/FetchGroup", fetch).await;
}

async fn revision(server: &Client, key: &str) -> Value {
    server.call("Key/Revisions", json!({"keys": [key]})).await["revisions"][0].clone()
}

async fn holds(server: &Client, condition: Value) -> bool {
    let request = json!({"conditions": [condition], "commands": [append("log", "")]});
    match server.try_call("Batch/Transact", request).await {
        Ok(_) => true,
        Err(status) => {
            assert_eq!(status.code(), Code::Aborted, "{status}");
            false
        }
    }
}

/// The model runs a transaction that succeeds as a plain batch, and never starts one that fails.
#[test]
fn a_transaction_does_what_its_commands_do_or_leaves_no_trace() {
    let action = |request: Value| Action::Batch(typed("ExecuteRequest", request));
    let reads =
        || action(json!({"commands": ([workload::reads(), workload::later_reads()].concat())}));
    let doomed = json!({"key_rename": {"key": "missing", "destination": "missing too"}});
    for seed in 0..setting("TRANSACTION_SEEDS", 2) {
        let mut workload = Workload::new(seed);
        let mut engine = Bare::new(4);
        let mut model = Bare::new(1);
        let mut undone = 0;
        let mut kept = 0;
        for round in 0..900 {
            let count = [1, 1, 3, 12][workload.below(4) as usize];
            let commands = (0..count).map(|_| workload.any());
            let mut commands = Vec::from_iter(commands.filter(|it| it["key_flush"].is_null()));
            commands.extend((count > 1 && workload.below(2) == 0).then(|| doomed.clone()));
            engine.now_ms += u64::from(workload.below(40));
            model.now_ms = engine.now_ms;

            let request = typed("TransactRequest", json!({"commands": commands}));
            match engine.apply(Action::Transaction(request)) {
                Ok(results) => {
                    assert!(!results.iter().any(|it| matches!(it, Response::Error(_))));
                    assert_eq!(model.apply(action(json!({"commands": commands}))), Ok(results));
                    kept += 1;
                }
                Err(error) => {
                    let never = [json!({"exists": {"key": "missing"}})];
                    let skipped =
                        model.apply(action(json!({"conditions": never, "commands": commands})));
                    assert_eq!(skipped.unwrap_err().reason, Reason::ConditionFailed);
                    undone += usize::from(!error.message.starts_with("commands[0]"));
                }
            }
            if round % 4 == 0 {
                assert_eq!(engine.digest(), model.digest(), "seed {seed}, round {round}");
            }
            if round % 60 == 0 {
                assert!(
                    engine.apply(reads()) == model.apply(reads()),
                    "seed {seed}, round {round}"
                );
            }
        }
        assert!(undone > 150 && kept > 300, "{undone} were undone, and {kept} kept");
    }
}

#[tokio::test]
async fn a_full_output_leaves_the_input_pending() {
    let server = Embedded::start().await;
    deliver_one_entry(&server).await;
    server.append("out", [1]).await;
    let full = json!({"key": "out", "retention": {"max_length": 1, "refuse_when_full": true}});
    server.call("Stream/Configure", full).await;

    let mut request = step("c1");
    request["request_id"] = json!("r");
    let status = server.refused("Batch/Transact", request.clone(), "STREAM_FULL").await;
    assert!(status.message().starts_with("commands[1] failed: "), "{status}");
    let server = server.restart().await;
    let pending = json!({"key": "in", "group": "g"});
    server.check("Stream/PendingSummary", pending.clone(), json!({"pending": "1"})).await;

    server.call("Stream/Trim", json!({"key": "out", "trim": {"max_length": 0}})).await;
    let first = server.call("Batch/Transact", request.clone()).await;
    assert_eq!(server.call("Batch/Transact", request).await, first);
    server.check("Stream/PendingSummary", pending, json!({"pending": "0"})).await;
    server.check("Stream/Length", json!({"key": "out"}), json!({"length": "1"})).await;
}

#[tokio::test]
async fn a_transaction_is_refused_if_the_pages_that_it_must_keep_do_not_fit() {
    let server = Standalone::start(&["--max-memory", "16MiB"]);
    let client = server.client().await;
    let pages = 1900;
    let dense = fourfold::api::SetBytesRequest {
        key: "b".into(),
        data: vec![0x55; pages << 13],
        ..Default::default()
    };
    client.try_raw("Bitmap/SetBytes", prost::Message::encode_to_vec(&dense).into()).await.unwrap();
    let set = |pages: usize| {
        let offsets = Vec::from_iter((0..pages).map(|page| page << 16));
        json!({"commands": [{"bitmap_set_bits": {"key": "b", "offsets": offsets, "value": true}}]})
    };
    client.refused("Batch/Transact", set(pages), "OOM").await;
    client.call("Batch/Transact", set(10)).await;
    let one_page = json!({"bitmap_set_bits": {"key": "b", "offsets": Vec::from_iter(0..pages)}});
    client.call("Batch/Transact", json!({"commands": [one_page]})).await;
    client.call("Batch/Execute", set(pages)).await;
}

#[tokio::test]
async fn a_paused_worker_and_its_successor_make_one_output() {
    let server = Embedded::start().await;
    deliver_one_entry(&server).await;
    let claim = json!({"key": "in", "group": "g", "consumer": "c2", "ids": ["1-0"]});
    server.call("Stream/Claim", claim).await;
    let status = server.refused("Batch/Transact", step("c1"), "CONDITION_FAILED").await;
    let why = r#"consumer "c1" of group "g" does not hold entry 1-0 of key "in""#;
    assert_eq!(status.message(), format!("conditions[0] is false: {why}"));
    server.call("Batch/Transact", step("c2")).await;
    server.refused("Batch/Transact", step("c2"), "CONDITION_FAILED").await;
    let output = json!({"entries": [{"fields": [{"text": "c2"}]}]});
    server.check("Stream/Range", json!({"key": "out"}), output).await;
}

#[tokio::test]
async fn of_many_dispatchers_one_gets_the_driver() {
    let server = Embedded::start().await;
    let position = json!({"longitude": 1, "latitude": 1});
    let driver = json!({"name": "ann", "position": position, "attributes": {"status": "free"}});
    server.call("Geo/Add", json!({"key": "cars", "members": [driver]})).await;
    let dispatch = |trip: u32| {
        let busy = json!({"name": "ann", "attributes": {"status": "busy"}});
        let request = json!({
            "conditions": [{"member": {"key": "cars", "name": "ann", "attributes": {"status": "free"}}}],
            "commands": [{"geo_set_attributes": {"key": "cars", "members": [busy]}}, append("trips", &trip.to_string())],
        });
        server.try_call("Batch/Transact", request)
    };
    let results = futures_util::future::join_all((0..20).map(dispatch)).await;
    assert_eq!(results.iter().flatten().count(), 1);
    server.check("Stream/Length", json!({"key": "trips"}), json!({"length": "1"})).await;
}

#[tokio::test]
async fn each_condition_tests_what_it_says() {
    let server = Embedded::start().await;
    server.call("Bitmap/SetBit", json!({"key": "bits", "offset": 7, "value": true})).await;
    let member = json!({"name": "a", "position": {"longitude": 1, "latitude": 1}, "attributes": {"seats": "4"}});
    server.call("Geo/Add", json!({"key": "cars", "members": [member]})).await;
    let seats = |min: u32| json!([{"attribute": "seats", "range": {"min": min}}]);
    for (condition, expected) in [
        (json!({"bit": {"key": "bits", "offset": 7, "value": true}}), true),
        (json!({"bit": {"key": "bits", "offset": 7}}), false),
        (json!({"bit": {"key": "none", "offset": 7}}), true),
        (json!({"exists": {"key": "bits"}}), true),
        (json!({"exists": {"key": "none"}}), false),
        (json!({"exists": {"key": "bits", "absent": true}}), false),
        (json!({"exists": {"key": "none", "absent": true}}), true),
        (json!({"member": {"key": "cars", "name": "a"}}), true),
        (json!({"member": {"key": "cars", "name": "b"}}), false),
        (json!({"member": {"key": "cars", "name": "a", "attributes": {"seats": "5"}}}), false),
        (json!({"member": {"key": "cars", "name": "a", "attributes": {"class": ""}}}), false),
        (json!({"member": {"key": "cars", "name": "a", "where": seats(4)}}), true),
        (json!({"member": {"key": "cars", "name": "a", "where": seats(5)}}), false),
        (json!({"held": {"key": "none", "group": "g", "consumer": "c", "ids": ["1"]}}), false),
    ] {
        assert_eq!(holds(&server, condition.clone()).await, expected, "{condition}");
    }
    for (request, reason, start) in [
        (json!({"conditions": [{}]}), "INVALID_ARGUMENT", "conditions[0].test is required"),
        (
            json!({"conditions": [{"unchanged": {}}]}),
            "INVALID_ARGUMENT",
            "conditions[0].unchanged.revision",
        ),
        (json!({"conditions": [{"held": {}}]}), "INVALID_ARGUMENT", "conditions[0].held.ids"),
        (json!({"conditions": [{"bit": {"key": "cars"}}]}), "WRONGTYPE", "conditions[0] failed"),
        (json!({"commands": [{"key_flush": {}}]}), "INVALID_ARGUMENT", "commands[0].key_flush"),
        (
            json!({"commands": [{"key_count": {}}, {"geo_count": {"key": "bits"}}]}),
            "WRONGTYPE",
            "commands[1] failed",
        ),
    ] {
        let status = server.refused("Batch/Transact", request, reason).await;
        assert!(status.message().starts_with(start), "{status}");
    }
}

#[tokio::test]
async fn a_revision_lasts_until_the_key_changes() {
    let mut server = Embedded::start().await;
    deliver_one_entry(&server).await;
    let read = revision(&server, "in").await;
    let unchanged = json!({"unchanged": {"key": "in", "revision": read}});

    // Neither a group's work, nor a transaction that failed, nor a restart is a change.
    server.call("Stream/Ack", json!({"key": "in", "group": "g", "ids": ["1-0"]})).await;
    let commands = json!([append("in", "x"), {"key_delete": {"keys": ["in"]}}, {"stream_info": {"key": "in"}}]);
    server.refused("Batch/Transact", json!({"commands": commands}), "NO_SUCH_KEY").await;
    server = server.restart().await;
    assert!(holds(&server, unchanged.clone()).await);

    let mut seen = vec![read];
    for change in [
        json!([append("in", "x")]),
        json!([{"key_expire": {"key": "in", "ttl": "60s"}}]),
        json!([{"key_rename": {"key": "in", "destination": "away"}}, {"key_rename": {"key": "away", "destination": "in"}}]),
        json!([{"key_delete": {"keys": ["in"]}}]),
        json!([append("in", "x")]),
    ] {
        let mut commands = change.clone();
        commands.as_array_mut().unwrap().push(json!({"key_revisions": {"keys": ["in"]}}));
        let reply = server.call("Batch/Execute", json!({"commands": commands})).await;
        let within = &reply["results"].as_array().unwrap().last().unwrap()["key_revisions"];
        server = server.restart().await;
        let after = revision(&server, "in").await;
        assert_eq!(within["revisions"][0], after);
        assert!(!seen.contains(&after) && !holds(&server, unchanged.clone()).await, "{change}");
        seen.push(after);
    }
}

#[test]
fn a_revision_from_the_middle_of_a_batch_is_not_that_of_its_end() {
    let engine = Bare::new(1);
    let revision = json!({"key_revisions": {"keys": ["k"]}});
    let member = |x: u32| json!({"name": "a", "position": {"longitude": x, "latitude": 0}});
    let writes: [&dyn Fn(u32) -> Value; 5] = [
        &|n| json!({"bitmap_set_bit": {"key": "k", "offset": n, "value": true}}),
        &|n| json!({"bitmap_set_bytes": {"key": "k", "data": format!("AAA{n}")}}),
        &|n| json!({"hyperloglog_add": {"key": "k", "elements": [n.to_string()]}}),
        &|n| json!({"geo_add": {"key": "k", "members": [member(n)]}}),
        &|n| append("k", &n.to_string()),
    ];
    for write in writes {
        let commands =
            json!([{"key_delete": {"keys": ["k"]}}, write(1), revision, write(2), revision]);
        let batch = Action::Batch(typed("ExecuteRequest", json!({"commands": commands})));
        let results = engine.apply(batch).unwrap();
        assert_ne!(results[2], results[4], "{commands}");
        let after = engine.call::<RevisionsRequest>(json!({"keys": ["k"]})).unwrap();
        assert_eq!(results[4], Response::KeyRevisions(after));
    }
}

#[tokio::test]
async fn revisions_are_refused_at_the_first_version_and_come_with_no_write_after_it() {
    let engine = Bare { version: Version::FIRST, ..Bare::new(1) };
    engine.call::<SetBitRequest>(json!({"key": "k", "value": true})).unwrap();
    let refused = engine.call::<RevisionsRequest>(json!({"keys": ["k"]})).unwrap_err();
    assert_eq!(refused.reason, Reason::UpgradePending);

    let server = Embedded::on(copy_tree("tests/formats/1/clean".as_ref()), 0, |_| {}).await;
    let read = json!({"keys": ["kept:bits"]});
    until("revision", async || server.try_call("Key/Revisions", read.clone()).await.is_ok()).await;
}

#[tokio::test]
async fn a_subscriber_sees_nothing_of_a_transaction_that_failed() {
    let server = Embedded::start().await;
    server
        .call("Stream/CreateGroup", json!({"key": "s", "group": "g", "create_stream": true}))
        .await;
    let subscribe = json!({"keys": ["s"], "group": "g", "consumer": "c"});
    let mut frames = server.subscribe("Stream/ReadGroup", subscribe).await;
    let commands = json!([append("s", "undone"), {"key_delete": {"keys": ["s"]}}, {"stream_info": {"key": "s"}}]);
    server.refused("Batch/Transact", json!({"commands": commands}), "NO_SUCH_KEY").await;
    server.call("Batch/Transact", json!({"commands": [append("s", "kept")]})).await;
    assert_eq!(frames.entries(1).await[0]["fields"][0]["text"], "kept");
}

#[tokio::test(flavor = "multi_thread")]
async fn watch_guards_only_the_next_exec() {
    let server = Embedded::start().await;
    let mut resp = Resp::connect(server.resp);
    let mut other = Resp::connect(server.resp);
    let mut exec_after = |before: &str, change: &str| {
        resp.pipeline(before);
        other.pipeline(change);
        // The writes around it are pipelined with it, and must run whatever it does.
        let replies = resp.pipeline("APPEND around a\nMULTI\nPING\nEXEC\nAPPEND around b");
        assert_eq!(replies[4], replies[0].as_i64().unwrap() + 1);
        !replies[3].is_null()
    };
    assert!(exec_after("WATCH k", "SETBIT j 1 1"));
    assert!(!exec_after("WATCH j k", "SETBIT k 1 1"));
    assert!(exec_after("", "SETBIT k 2 1"));
    assert!(exec_after("WATCH k", "SETBIT k 2 1"));
    assert!(!exec_after("WATCH k\nSETBIT k 3 1\nWATCH k", ""));
    assert!(exec_after("WATCH k\nUNWATCH", "SETBIT k 4 1"));
    assert!(exec_after("WATCH k\nMULTI\nDISCARD", "SETBIT k 5 1"));
    assert!(exec_after("WATCH k\nMULTI\nNONSENSE\nEXEC", "SETBIT k 6 1"));
    assert!(!exec_after("WATCH k", "FLUSHALL"));
    assert!(!exec_after(&format!("WATCH {}", "k".repeat(5000)), ""), "that WATCH failed");

    resp.pipeline("SET k v PX 1000\nWATCH k");
    server.advance_ms(1000);
    assert_eq!(resp.pipeline("MULTI\nSET k w\nEXEC\nEXISTS k")[2..], [Value::Null, json!(0)]);
}
