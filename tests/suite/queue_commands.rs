//! `fourfold stream`.

use serde_json::{Value, json};

use crate::group::*;
use crate::support::{Client, Ran, Standalone, assert_matches, run};

struct Queue {
    server: Standalone,
    client: Client,
}

impl Queue {
    /// Stream "s" has so many entries, and its group "g" has read none.
    async fn start(entries: u64) -> Self {
        let server = Standalone::start(&[]);
        let client = server.client().await;
        client.append("s", 1..=entries).await;
        let queue = Self { server, client };
        assert!(
            queue.ok("create-group s g --from start").contains(&format!("with {entries} entr"))
        );
        queue
    }

    /// An underscore stands for a space within a word.
    fn run(&self, words: &str) -> Ran {
        run(self.server.command("stream").args(words.split(' ').map(|it| it.replace('_', " "))), "")
    }

    fn ok(&self, words: &str) -> String {
        let ran = self.run(words);
        assert!(ran.is_success, "{words}: {ran:?}");
        ran.out
    }

    #[track_caller]
    fn fails(&self, words: &str, cause: &str) {
        let ran = self.run(words);
        assert!(!ran.is_success && ran.err.contains(cause), "{words}: {ran:?}");
    }

    fn json(&self, words: &str) -> Value {
        let out = self.ok(&format!("{words} --json"));
        out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
    }

    #[track_caller]
    fn check(&self, words: &str, expected: Value) {
        assert_matches(&self.json(words), &expected);
    }

    /// Has a group read all that it can, and give up on these entries.
    async fn fail(&self, group: &str, ids: impl IntoIterator<Item = u64>, reason: &str) {
        self.ok(&format!("policy s {group} --dead-letter-key dead"));
        let fetch = json!({"streams": [{"key": "s"}], "group": group, "consumer": "c"});
        self.client.call("Stream/FetchGroup", fetch).await;
        let ids = Vec::from_iter(ids.into_iter().map(|id| id.to_string()));
        let nack = json!({"key": "s", "group": group, "ids": ids, "reason": reason, "mode": "NACK_MODE_FATAL"});
        self.client.call("Stream/Nack", nack).await;
        let is_moved = async || {
            let pending =
                json!({"key": "s", "group": group, "start": ids.last(), "end": ids.last()});
            self.client.call("Stream/ListPending", pending).await["entries"].is_null()
        };
        crate::support::until("dead letters", is_moved).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_is_shown_and_changed_field_by_field() {
    let queue = Queue::start(1).await;
    assert_eq!(queue.ok("policy s g"), "no policy\n");
    queue.fails("policy s h", "has no group \"h\"");
    queue.fails("policy s g --max-deliveries 1", "needs a dead_letter_key");
    queue.fails("policy s g --ack-deadline 30", "a number and a unit");
    queue.ok("policy s g --max-deliveries 1 --dead-letter-key dead --ack-deadline 1m");
    queue.check(
        "policy s g",
        json!([{"ack_deadline_ms": 60_000, "max_deliveries": 1, "backoff_ms": null}]),
    );
    queue.ok("policy s g --backoff 1s");
    queue.check("policy s g --backoff 2s", json!([{"backoff_max_ms": 128_000}]));
    queue.ok("policy s g --backoff 1s --backoff-max 5s");
    queue.check("policy s g --backoff 2s", json!([{"backoff_ms": 2000, "backoff_max_ms": 5000}]));
    assert_eq!(
        queue.ok("policy s g --backoff 0s --clear ack-deadline"),
        "max-deliveries 1\ndead-letter-key dead\nbackoff 0s\nbackoff-max 0s\n"
    );
    let each = "ack-deadline,max-deliveries,dead-letter-key,order-by-field,backoff,max-pending,max-held-back";
    assert_eq!(
        queue.ok(&format!("policy s g --clear {each} --idle-consumer-timeout 1h")),
        "idle-consumer-timeout 1h\n"
    );
    assert_eq!(queue.ok("policy s g --clear all --max-pending 5"), "max-pending 5\n");
    assert_eq!(queue.ok("policy s g --clear idle-consumer-timeout,max-pending"), "no policy\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_keeps_the_limits_that_are_not_given_and_asks_before_it_removes() {
    let queue = Queue::start(9).await;
    assert_eq!(queue.ok("retention s"), "no retention\n");
    queue.ok("retention s --max-length 9");
    assert_eq!(queue.ok("retention s --max-bytes 1GiB"), "max-length 9\nmax-bytes 1.0 GiB\n");
    queue.fails(
        "retention s --max-length 4",
        "removes the oldest 5 entries now, read or not. Add --yes",
    );
    queue.fails("retention s --max-bytes 9", "Add --yes");
    queue.fails("retention s --max-length 8 --max-age 1h", "1 entry and any entries older than 1h");
    queue.fails("retention s --max-age 1h", "Add --yes");
    queue.ok("retention s --max-length 4 --refuse-when-full");
    queue.ok("retention s --max-length 9 --clear refuse-when-full");
    queue.fails("retention s --max-length 9 --clear max-length", "also given");
    queue.check("info s", json!([{"length": 9, "max_length": 9, "first_entry": "1-0"}]));
    assert_eq!(queue.ok("retention s --max-length 4 --clear max-bytes --yes"), "max-length 4\n");
    queue.check("list", json!([{"key": "s", "length": 4}]));
    queue.check("groups s", json!([{"lag": 4, "lost": 5}]));
    assert_eq!(queue.ok("retention s --clear all"), "no retention\n");
    queue.client.append("own IDs", [1_u64 << 60]).await;
    queue.fails("retention own_IDs --max-age 1h", "Add --yes");
    queue.fails("retention none", "no such key");
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_are_created_moved_and_deleted() {
    let queue = Queue::start(9).await;
    queue.check("seek s g 4-0", json!([{"lag": 5, "previous_lag": 9, "previous_id": "0-0"}]));
    assert_eq!(
        queue.ok("seek s g end"),
        "the group has 0 entries to read, and had 5. It stood at 4-0\n"
    );
    queue.check("seek s g 1h_ago", json!([{"lag": 9}]));
    queue.check("seek s g -1h", json!([{"lag": 9, "previous_lag": 9}]));
    queue.check("seek s g 2999-01-01", json!([{"lag": 0}]));
    queue.fails("seek s g 1700000000", "an ID in full");
    queue.fails("seek s none start", "consumer group \"none\"");

    queue.fails("create-group s g --from 1h", "already");
    queue.check("create-group s h --from 1h --ack-deadline 5s", json!([{"lag": 9}]));
    queue.check("groups", json!([{"key": "s", "group": "h", "lag": 9}, {"group": "g", "lag": 0}]));
    queue.fails("delete-group s h", "0 entries pending and 9 to read. Add --yes");
    queue.ok("delete-group s h --yes");
    queue.check("groups s", json!([{"group": "g", "dead_letters": null}]));
}

#[tokio::test(flavor = "multi_thread")]
async fn departed_consumers_are_deleted_and_their_entries_are_not_lost_unasked() {
    let queue = Queue::start(3).await;
    for consumer in ["z holds", "a left"] {
        fetch_after(&queue.client, consumer, ">").await;
    }
    let mut worker = subscribe(&queue.client, "works").await;
    let holder = json!({"consumer": "z holds", "pending": 3, "connected": false});
    queue.check("consumers s g", json!([holder, {"consumer": "works", "connected": true}, {}]));
    let first = json!({"id": "1-0", "stage": "delivered", "consumer": "z holds", "deliveries": 1});
    queue.check("pending s g --limit 1", json!([first]));
    assert_eq!(queue.ok("pending s g --consumer works"), "no pending entries\n");

    queue.fails("delete-consumers s g --idle 0s", "the 3 entries that they hold would never be");
    queue.fails("delete-consumers s g a_left nobody", "no consumer \"nobody\"");
    assert_eq!(queue.ok("delete-consumers s g --idle 1h"), "0 consumers deleted\n");
    queue.ok("policy s g --ack-deadline 1h");
    queue.check("delete-consumers s g --idle 0s", json!([{"deleted": 2, "pending": 3}]));
    assert_eq!(worker.ids(3).await, ["1-0", "2-0", "3-0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_letters_are_listed_and_redriven_by_reason_and_by_id() {
    let queue = Queue::start(9).await;
    queue.fails("redrive s g", "has no dead_letter_key in its policy");
    queue.ok("create-group s other --from start");
    for id in 1..=8 {
        queue.fail("g", [id], if id % 4 == 0 { "timeout" } else { "card declined" }).await;
        queue.fail("other", [id], "timeout").await;
    }
    let by_reason =
        json!([{"letters": 6, "reason": "card declined"}, {"letters": 2, "reason": "timeout"}]);
    queue.check("dead-letters s g --by-reason", by_reason);
    let fourth = json!({"original_id": "4-0", "deliveries": 1, "reason": "timeout", "fields": [["id", "4"]]});
    queue.check("dead-letters s g --reason timeout", json!([fourth, {"original_id": "8-0"}]));
    let first = queue.run("dead-letters s g --limit 1");
    assert!(first.out.lines().count() == 2 && first.err.contains("the first 1"), "{first:?}");

    queue.fails("redrive s g --from daed", "the policy's is \"dead\"");
    queue.fails("redrive s g --from s", "no dead letter matches");
    queue.fails("redrive s g --reason card", "no dead letter matches");
    assert_eq!(queue.ok("redrive s g --reason-contains card --limit 4"), "4 redriven\n");
    assert_eq!(fetch(&queue.client).await, "1#1 2#1 3#1 5#1");
    let id = queue.json("dead-letters s g")[1]["id"].as_str().unwrap().to_owned();
    queue.ok(&format!("redrive s g --id {id}"));
    queue.fails("redrive s g --original-id 8-0,1-0", "1 of the IDs matched no dead letter");
    assert_eq!(fetch(&queue.client).await, "6#1 8#1");

    queue.ok("seek s g 5-0");
    queue.fails("redrive s g", "1 was left");
    queue.check("dead-letters s g", json!([{"original_id": "7-0"}]));
    queue.check("groups s", json!([{"dead_letters": 1}, {"dead_letters": 8}]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redrive_of_many_pages_ends_although_its_entries_fail_again() {
    let queue = Queue::start(2500).await;
    queue.fail("g", 1..=2500, "").await;
    assert_eq!(queue.json("dead-letters s g --limit 0").as_array().unwrap().len(), 2500);
    let client = queue.client.clone();
    let worker = tokio::spawn(async move {
        loop {
            let fetch =
                json!({"streams": [{"key": "s"}], "group": "g", "consumer": "c", "block": "0s"});
            let fetched = client.call("Stream/FetchGroup", fetch).await;
            let entries = fetched["batches"][0]["entries"].as_array().unwrap();
            let ids = Vec::from_iter(entries.iter().map(|entry| &entry["id"]));
            on_group(&client, "Nack", json!({"ids": ids, "mode": "NACK_MODE_FATAL"})).await;
        }
    });
    assert_eq!(queue.ok("redrive s g"), "2500 redriven\n");
    worker.abort();
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_text_cannot_act_on_a_terminal() {
    const TEXT: &str = "\"é\"\u{1b}[2J\u{9b}2J\n";
    let queue = Queue::start(1).await;
    let fields = json!([{"name": TEXT, "text": TEXT}, {"name": "raw", "binary": "/wA="}]);
    queue
        .client
        .call("Stream/Add", json!({"key": "s", "entries": [{"id": "2", "fields": fields}]}))
        .await;
    queue
        .client
        .call("Stream/CreateGroup", json!({"key": TEXT, "group": TEXT, "create_stream": true}))
        .await;
    fetch_after(&queue.client, TEXT, ">").await;
    queue.fail("g", [2], TEXT).await;
    for words in [
        "list",
        "groups",
        "consumers s g",
        "pending s g",
        "dead-letters s g",
        "dead-letters s g --by-reason",
    ] {
        let table = queue.ok(words);
        assert!(table.contains(r"\u{1b}[2J\u{9b}2J\n"), "{words}: {table}");
        let both = table + &queue.ok(&format!("{words} --json"));
        assert!(!both.replace('\n', "").contains(char::is_control), "{words}: {both}");
    }
    assert!(
        queue.ok("dead-letters s g --wide").ends_with("=\"é\"\\u{1b}[2J\\u{9b}2J\\n raw=0xff00\n")
    );
    let fields = json!([[TEXT, TEXT], ["raw", {"base64": "/wA="}]]);
    queue.check("dead-letters s g", json!([{"reason": TEXT, "fields": fields}]));
}

#[tokio::test(flavor = "multi_thread")]
async fn delayed_entries_are_listed_and_cancelled() {
    let queue = Queue::start(1).await;
    let entry = json!({"fields": [{"name": "a", "text": "b\n"}]});
    let later = json!({"key": "s", "due_time": "2999-01-01T00:00:00Z", "entries": [entry]});
    let added = queue.client.call("Stream/Add", later).await;
    let handle = added["handles"][0].as_str().unwrap();
    let listed = queue.ok("delayed s");
    let words = Vec::from_iter(listed.split_whitespace());
    assert_eq!(words, ["HANDLE", "DUE", "FIELDS", handle, "2999-01-01T00:00:00Z", "a=b\\n"]);
    queue.fails(&format!("cancel s {handle}"), "drops 1 delayed entry. Add --yes");
    assert_eq!(queue.ok(&format!("cancel s {handle} --yes")), "1 cancelled\n");
    queue.fails(&format!("cancel s {handle} --yes"), "were cancelled before");
}

#[test]
fn held_back_entries_count_as_lag_and_a_seek_says_that_it_passed_them() {
    let server = Standalone::start(&[]);
    let stream = |words: &str| run(server.command("stream").args(words.split(' ')), "").out;
    stream("create-group s g --order-by-field k");
    server
        .resp()
        .pipeline("XADD s 1 k a\nXADD s 2 k a\nXADD s 3 k a\nXREADGROUP GROUP g c STREAMS s >");
    let group: Value = serde_json::from_str(&stream("groups s --json")).unwrap();
    assert_eq!([&group["lag"], &group["pending"], &group["held_back"]], [2, 1, 2]);
    assert_eq!(
        stream("seek s g end"),
        "the group has 0 entries to read, and had 2. It stood at 3-0, with 2 before that held back\n"
    );
}
