//! Producers that retry and consumers that fail, each call at any node. Consumers copy what they
//! acknowledge to an output, in a transaction.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};

use futures_util::future::join_all;
use rand::Rng;
use serde_json::{Value, json};

use super::{Stage, random};
use crate::support::{Client, reason_of, until};

const ORDERS: u64 = 3;
/// So many entries in a row share a value of the ordering field.
const RUN: u64 = 5;

#[derive(Default)]
pub struct Ledger {
    /// The name of each entry whose append was acknowledged, by ID.
    appended: RefCell<BTreeMap<String, String>>,
    /// Each ID whose acknowledgement took effect, with how many had before it.
    acknowledged: RefCell<HashMap<String, usize>>,
    /// By name: the entries for which an acknowledgement was sent, and those that were overtaken
    /// before that, which only a dead letter may be.
    handled: RefCell<HashSet<String>>,
    overtaken: RefCell<HashSet<String>>,
    producers_done: Cell<u64>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

fn predecessor(name: &str) -> Option<String> {
    let (order, step) = name.split_once('/').unwrap();
    let step: u64 = step.parse().unwrap();
    (!step.is_multiple_of(RUN)).then(|| format!("{order}/{}", step - 1))
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

async fn range(client: &Client, key: &str) -> Vec<Value> {
    let mut entries = Vec::new();
    let mut start = json!("-");
    while !start.is_null() {
        let page = client.call("Stream/Range", json!({"key": key, "start": start})).await;
        entries.extend(list(&page["entries"]));
        start = page["next_id"].clone();
    }
    entries
}

pub async fn stored(client: &Client) -> Vec<Value> {
    join_all(["orders", "orders:dead", "orders:done"].map(|key| range(client, key))).await.concat()
}

impl Ledger {
    pub async fn open(client: &Client) -> Self {
        let policy = json!({"ack_deadline": "1s", "max_deliveries": 3, "dead_letter_key": "orders:dead", "order_by_field": "order"});
        client
            .call(
                "Stream/CreateGroup",
                json!({"key": "orders", "group": "g", "create_stream": true, "policy": policy}),
            )
            .await;
        Self::default()
    }

    pub async fn work(&self, stage: &Stage) {
        let producers = join_all((0..ORDERS).map(|order| self.produce(stage, order)));
        tokio::join!(producers, join_all((0..3).map(|consumer| self.consume(stage, consumer))));
    }

    async fn produce(&self, stage: &Stage, order: u64) {
        let mut random = random(200 + order);
        for step in (0..).take_while(|_| !stage.is_over.get()) {
            let name = format!("{order}/{step}");
            let order = format!("{order}/{}", step / RUN);
            let fields = json!([{"name": "name", "text": name}, {"name": "order", "text": order}]);
            let reply = stage.call(&mut random, "Stream/Add", json!({"key": "orders", "entries": [{"fields": fields}], "request_id": format!("add {name}")})).await;
            assert!(self.appended.borrow_mut().insert(text(&reply["ids"][0]), name).is_none());
        }
        self.producers_done.set(self.producers_done.get() + 1);
    }

    async fn consume(&self, stage: &Stage, consumer: u64) {
        let mut random = random(300 + consumer);
        let consumer = consumer.to_string();
        loop {
            let acknowledged_before = self.acknowledged.borrow().len();
            let fetch = json!({"streams": [{"key": "orders"}], "group": "g", "consumer": consumer, "limit": 50, "block": "0.1s"});
            let entries = list(
                &stage.call(&mut random, "Stream/FetchGroup", fetch).await["batches"][0]["entries"],
            );
            let mut handled = Vec::new();
            for entry in &entries {
                let id = text(&entry["id"]);
                let name = text(&entry["fields"][0]["text"]);
                self.overtaken
                    .borrow_mut()
                    .extend(predecessor(&name).filter(|it| !self.handled.borrow().contains(it)));
                let when = self.acknowledged.borrow().get(&id).copied();
                assert!(
                    when.is_none_or(|it| it >= acknowledged_before),
                    "{id} came after its acknowledgement"
                );
                if random.random_ratio(9, 10) {
                    self.handled.borrow_mut().insert(name);
                    handled.push(id);
                }
            }
            if !handled.is_empty() && self.commit(stage, &mut random, &consumer, &handled).await {
                let mut acknowledged = self.acknowledged.borrow_mut();
                for id in handled {
                    let count = acknowledged.len();
                    assert!(acknowledged.insert(id, count).is_none(), "an entry ended twice");
                }
            }
            if self.producers_done.get() == ORDERS {
                let group = &stage
                    .call(&mut random, "Stream/ListGroups", json!({"key": "orders"}))
                    .await["groups"][0];
                if ["lag", "pending", "held_back"]
                    .iter()
                    .all(|it| group[it].is_null() || group[it] == "0")
                {
                    return;
                }
            }
        }
    }

    /// Returns false if the consumer had lost any of the entries.
    async fn commit(
        &self,
        stage: &Stage,
        random: &mut impl Rng,
        consumer: &str,
        ids: &[String],
    ) -> bool {
        let outputs =
            Vec::from_iter(ids.iter().map(|id| json!({"fields": [{"name": "of", "text": id}]})));
        let request = json!({
            "conditions": [{"held": {"key": "orders", "group": "g", "consumer": consumer, "ids": ids}}],
            "commands": [
                {"stream_add": {"key": "orders:done", "entries": outputs}},
                {"stream_ack": {"key": "orders", "group": "g", "ids": ids}},
            ],
            "request_id": random.random::<u64>().to_string(),
        });
        let mut is_made = false;
        until("outcome of a transaction", async || {
            let result = stage.try_call(random, "Batch/Transact", request.clone()).await;
            is_made = result.is_ok();
            result.err().is_none_or(|status| reason_of(&status) == "CONDITION_FAILED")
        })
        .await;
        is_made
    }

    pub async fn balance(&self, client: &Client) {
        let entries = range(client, "orders").await;
        let stored = BTreeMap::from_iter(
            entries.iter().map(|it| (text(&it["id"]), text(&it["fields"][0]["text"]))),
        );
        assert!(stored == *self.appended.borrow(), "what is stored is not what was acknowledged");
        let dead = range(client, "orders:dead").await;
        let name = |entry: &Value| {
            text(&list(&entry["fields"]).iter().find(|it| it["name"] == "name").unwrap()["text"])
        };
        let dead_names: HashSet<String> = dead.iter().map(name).collect();
        assert_eq!(dead_names.len(), dead.len());
        assert!(self.overtaken.borrow().is_subset(&dead_names), "an entry came before its turn");
        let outputs = range(client, "orders:done").await;
        let done =
            HashSet::<String>::from_iter(outputs.iter().map(|it| text(&it["fields"][0]["text"])));
        assert_eq!(done.len(), outputs.len(), "an entry has two outputs");
        assert!(
            self.acknowledged.borrow().keys().all(|id| done.contains(id)),
            "an output was lost"
        );
        for (id, name) in &stored {
            assert_ne!(done.contains(id), dead_names.contains(name), "{id} did not end once");
        }
        println!("{} entries, of which {} are dead letters", stored.len(), dead.len());
    }
}
