//! Requests whose cost is far above their size, and that no estimate may take for short.

use fourfold::engine::{MayBlock, Unready};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::holds::{Rig, add_cars, command, has_answer, store_cars};
use crate::support::{Embedded, Resp, reason_of, typed};

#[test]
fn a_batch_is_long_if_one_command_gives_the_next_much_to_do() {
    let rig = Rig::new();
    rig.write(add_cars("cars", 0..5000));
    let rename = json!({"key_rename": {"key": "cars", "destination": "renamed"}});
    let mut batch = rig.start_batch(json!([rename, store_cars("renamed", "near")]));
    assert!(!has_answer(&mut batch));
    rig.partition.finish_jobs().unwrap();
    assert_eq!(rig.cars("near"), Ok(5000));
}

#[test]
fn a_short_search_that_meets_many_members_gives_up() {
    let rig = Rig::new();
    // Such scores are in no order of position.
    let member = |it: i32| json!({"name": it.to_string(), "score": -1 - it});
    let members = Vec::from_iter((0..20_000).map(member));
    rig.write(json!({"geo_set_scores": {"key": "odd", "members": members}}));
    rig.write(add_cars("cars", 0..20_000));
    let nearest = |key: &str, may_block| {
        let search = json!({"key": key, "from_member": "0", "limit": 1});
        let search = command(json!({"geo_search": search}));
        rig.partition.engine().read(&search, 0, 1 << 20, may_block).map(|it| it.is_ok())
    };
    assert_eq!(nearest("cars", MayBlock::No), Ok(true));
    assert_eq!(nearest("odd", MayBlock::No), Err(Unready::WouldWait));
    assert_eq!(nearest("odd", MayBlock::Yes), Ok(true));
}

#[test]
fn long_reads_beside_a_count_of_keys_run_unlocked_on_the_same_moment() {
    let rig = Rig::new();
    rig.write(add_cars("cars", 0..5000));
    let commands = json!([
        {"geo_list": {"key": "cars"}},
        {"key_count": {}},
        {"geo_count": {"key": "cars"}},
    ]);
    let batch = typed("ExecuteRequest", json!({"commands": commands}));
    let batch = fourfold::format::proposal::Action::Batch(batch);
    let read = || rig.partition.engine().read(&batch, 0, 1 << 20, MayBlock::Yes).unwrap().unwrap();
    let expected = read().finish().unwrap();
    let outcome = read();
    assert!(outcome.is_slow());
    rig.write(add_cars("cars", 5000..5001));
    rig.write(add_cars("others", 0..1));
    assert_eq!(outcome.finish().unwrap(), expected);
    let results = expected.into_many().results;
    assert_eq!(results[1], typed("Reply", json!({"key_count": {"count": 1, "expiring": 0}})));
    assert_eq!(results[2], typed("Reply", json!({"geo_count": {"count": 5000}})));
}

#[test]
fn expiries_with_very_many_events_are_spread_out_and_none_is_lost() {
    let rig = Rig::new();
    let position = json!({"longitude": 0, "latitude": 0});
    let member = |it| json!({"name": format!("{it:4000}"), "position": position, "ttl": "1s"});
    rig.write(json!({"geo_add": {"key": "cars", "members": Vec::from_iter((0..100).map(member))}}));
    let circle = json!({"center": position, "radius": 10});
    let fence = |it: u32| json!({"name": it.to_string(), "stream_key": "exits", "circle": circle});
    let fences = Vec::from_iter((0..80).map(fence));
    rig.write(json!({"geo_set_fences": {"key": "cars", "fences": fences}}));
    rig.advance_ms(1000);

    let far = json!({"name": "far", "position": {"longitude": 9, "latitude": 9}});
    let add = || {
        let mut reply = rig.start(json!({"geo_add": {"key": "cars", "members": [far]}}));
        rig.partition.finish_jobs().unwrap();
        reply.try_recv().unwrap().map(drop).map_err(|error| error.reason.name())
    };
    assert_eq!([add(), add()], [Err("OVERLOADED"), Ok(())]);
    let length = rig.read(&command(json!({"stream_length": {"key": "exits"}}))).unwrap();
    let expected: fourfold::api::Reply = typed("Reply", json!({"stream_length": {"length": 8000}}));
    assert_eq!(Some(length), expected.response);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_counts_groups_and_names_against_the_limit() {
    let server = Embedded::with(|it| it.max_memory = 3 << 20).await;
    let mut resp = Resp::connect(server.resp);
    let consumers = (0..1000).map(|it| format!("XGROUP CREATECONSUMER s g {it:01000}")).join("\n");
    resp.pipeline(&format!("XGROUP CREATE s g 0 MKSTREAM\n{consumers}"));
    let copied = server.try_call("Key/Copy", json!({"key": "s", "destination": "t"})).await;
    assert_eq!(reason_of(&copied.unwrap_err()), "OOM");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_holds_back_no_more_entries_than_there_is_memory_for() {
    let server = Embedded::with(|it| it.max_memory = 1 << 20).await;
    let entries = vec![json!({"fields": [{"name": "lane", "text": "one"}]}); 30_000];
    for _ in 0..2 {
        server.call("Stream/Add", json!({"key": "s", "entries": entries})).await;
    }
    let policy = json!({"order_by_field": "lane"});
    let group = json!({"key": "s", "group": "g", "start": "0", "policy": policy});
    server.call("Stream/CreateGroup", group).await;
    let fetch = json!({"streams": [{"key": "s"}], "group": "g", "consumer": "c", "limit": 100});
    server.check("Stream/FetchGroup", fetch, json!({"batches": [{"entries": [{}]}]})).await;
    let status: Value = server.call("Admin/Status", json!({})).await;
    let data_bytes: u64 = status["data_bytes"].as_str().unwrap().parse().unwrap();
    assert!((4 << 20..9 << 20).contains(&data_bytes), "{data_bytes}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_string_that_is_named_in_both_forms_is_read_as_its_last_write_left_it() {
    let server = Embedded::start().await;
    let mut resp = Resp::connect(server.resp);
    let commands =
        "PFADD h a\nSTRLEN h\nPFADD h b\nSTRLEN h\nSETRANGE h 0 H\nPFCOUNT h h\nDEL h\nPFCOUNT h";
    let alone = Vec::from_iter(commands.lines().map(|line| resp.ask(line)));
    assert!(alone[1] != alone[3] && alone[5] == 2);
    assert_eq!(resp.pipeline(&format!("MULTI\n{commands}\nEXEC")).pop().unwrap(), json!(alone));
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_that_a_transaction_makes_early_count_towards_its_size() {
    let server = Embedded::with(|it| it.largest_request_bytes = 1 << 20).await;
    let mut resp = Resp::connect(server.resp);
    let replies = resp.pipeline(&format!("MULTI\n{}EXEC", "COMMAND\n".repeat(100)));
    assert!(replies.last().unwrap()["error"].as_str().unwrap().starts_with("EXECABORT"));
    let refusal = resp.ask(&format!("COMMAND DOCS {}", "XGROUP ".repeat(2000)));
    assert_eq!(refusal["error"], "ERR more than 1024 commands are named");
}
