//! Consumers that wait on many streams, whose every delivery names them all.

use fourfold::api::FetchGroupRequest;
use fourfold::engine::{Context, Handler, MayBlock};
use fourfold::format::{Delivery, Proposal};
use fourfold::partition::Waiter;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::holds::{Reply, Rig, has_answer};
use crate::support::typed;

fn create_groups(rig: &Rig, keys: &[String]) {
    for key in keys {
        let group = json!({"key": key, "group": "g", "create_stream": true});
        rig.write(json!({"stream_create_group": group}));
    }
}

fn wait(rig: &Rig, keys: &[String], consumer: usize, is_greedy: bool) -> Reply {
    let streams = Vec::from_iter(keys.iter().map(|key| json!({"key": key})));
    let fetch = json!({"streams": streams, "group": "g", "consumer": consumer.to_string()});
    let fetch: FetchGroupRequest = typed("FetchGroupRequest", fetch);
    let (reply, result) = oneshot::channel();
    let waiter = Waiter {
        fetch: fetch.clone(),
        delivery: Delivery::unlimited(),
        proposal: Proposal { reply_bytes: 1 << 20, ..<_>::default() },
        is_greedy,
        ack_deadlines_ms: <_>::default(),
        subscriber: None,
        reply,
    };
    let add = |context: &Context| rig.partition.add_waiter(waiter, context);
    rig.partition.engine().inspect(&fetch.keys(), MayBlock::Yes, add).unwrap().unwrap();
    result
}

fn append(key: &str) -> Value {
    json!({"stream_add": {"key": key, "entries": [{"fields": [{"name": "n", "text": "v"}]}]}})
}

/// 50 wait on 300 long names, and 50 appends come together. Returns the size of each record, and how
/// many were served.
fn append_beside_waiters(is_greedy: bool) -> (Vec<usize>, usize) {
    let rig = Rig::new();
    let keys = Vec::from_iter((0..300).map(|number| format!("{number:01000}")));
    create_groups(&rig, &keys);
    let replies = Vec::from_iter((0..50).map(|consumer| wait(&rig, &keys, consumer, is_greedy)));
    let _appends = Vec::from_iter(keys[..50].iter().map(|it| rig.submit(append(it), "").unwrap()));
    let sizes = rig.apply();
    rig.partition.finish_jobs().unwrap();
    (sizes, replies.into_iter().filter_map(|mut it| has_answer(&mut it).then_some(())).count())
}

#[test]
fn deliveries_to_many_wide_readers_are_spread_over_records() {
    let (sizes, served) = append_beside_waiters(false);
    assert!(sizes.iter().sum::<usize>() > 14 << 20, "{sizes:?}");
    assert!(sizes.iter().all(|&it| it < 5 << 20), "{sizes:?}");
    assert_eq!(served, 50);
}

#[test]
fn entries_that_one_reader_will_take_make_no_delivery_for_each_of_the_rest() {
    let (sizes, served) = append_beside_waiters(true);
    assert!(sizes.iter().sum::<usize>() < 1 << 20, "{sizes:?}");
    // One in the appends' record, and one in the review that comes before its job has run.
    assert_eq!(served, 2);
}

#[test]
fn entries_that_a_failed_delivery_left_go_to_the_next_waiter() {
    let rig = Rig::new();
    let keys = ["a", "b"].map(String::from);
    create_groups(&rig, &keys);
    let mut first = wait(&rig, &keys, 0, true);
    let mut second = wait(&rig, &keys[1..], 1, true);
    // A rename makes no delivery in its own record, so the group goes before the first's comes.
    rig.write(append("new"));
    rig.write(json!({"stream_create_group": {"key": "new", "group": "g", "start": "0"}}));
    let rename = json!({"key_rename": {"key": "new", "destination": "b"}});
    let _renamed = rig.submit(rename, "").unwrap();
    let draft = rig.partition.next_record(MayBlock::No).unwrap();
    let _destroyed = rig.submit(json!({"key_delete": {"keys": ["a"]}}), "").unwrap();
    rig.apply_draft(draft);
    rig.apply();
    assert!(first.try_recv().unwrap().is_err());
    assert!(has_answer(&mut second));
}
