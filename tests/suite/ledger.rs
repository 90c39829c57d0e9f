//! The queue's promises, with producers that retry, consumers that misbehave, and a server that is
//! killed again and again. `LEDGER_ENTRIES` and `LEDGER_SEED` give a longer run, or another one.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::support::{Client, Process, setting, soon};

const GROUPS: [&str; 2] = ["billing", "shipping"];
const ORDERS: u64 = 24;
const CONSUMERS: u64 = 3;

/// The server is killed after about this many appends and deliveries.
const STEPS_PER_LIFE: u64 = 250;

#[derive(Default)]
struct Fate {
    deliveries_seen: u64,
    /// The count of deliveries at the moment of the acknowledgement.
    acknowledged_at: Option<u64>,
}

struct Ledger {
    seed: u64,
    client: watch::Sender<Client>,
    steps: watch::Sender<u64>,
    /// The name of each entry whose append was acknowledged, by ID.
    appended: RefCell<BTreeMap<String, String>>,
    fates: RefCell<HashMap<(&'static str, String), Fate>>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

fn count(value: &Value) -> u64 {
    text(value).parse().unwrap()
}

impl Ledger {
    fn random(&self, role: u64) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(self.seed << 16 | role)
    }

    /// Tries again on each new server until there is a reply.
    async fn call(&self, method: &str, request: Value) -> Value {
        let mut clients = self.client.subscribe();
        loop {
            let client = clients.borrow_and_update().clone();
            match client.try_call(method, request.clone()).await {
                Ok(reply) => return reply,
                Err(status) => {
                    soon(&format!("restart after {status}"), clients.changed()).await.unwrap()
                }
            }
        }
    }

    /// Each entry names the one before it in its order. One in 25 can never be handled.
    async fn produce(&self, order: u64, entries: u64) {
        let mut random = self.random(order);
        let mut previous = String::new();
        for step in 0..entries {
            let name = format!("{order}/{step}");
            let is_poison = random.random_ratio(1, 25).to_string();
            let values = [&name, &order.to_string(), &previous, &is_poison, &"x".repeat(2000)];
            let fields = ["name", "order", "previous", "poison", "padding"].iter().zip(values);
            let fields: Vec<Value> =
                fields.map(|(name, text)| json!({"name": name, "text": text})).collect();
            let request =
                json!({"key": "orders", "entries": [{"fields": fields}], "request_id": name});
            let reply = self.call("Stream/Add", request.clone()).await;
            if random.random_ratio(1, 10) {
                assert_eq!(self.call("Stream/Add", request).await, reply);
            }
            previous = text(&reply["ids"][0]);
            assert!(self.appended.borrow_mut().insert(previous.clone(), name).is_none());
            self.steps.send_modify(|steps| *steps += 1);
        }
    }

    async fn consume(&self, group: &'static str, number: u64) {
        let mut random = self.random(1000 + number);
        let mut clients = self.client.subscribe();
        let mut name = number.to_string();
        'connection: loop {
            let client = clients.borrow_and_update().clone();
            let request =
                json!({"keys": ["orders"], "group": group, "consumer": name, "max_in_flight": 3});
            if let Ok(mut frames) = client.try_subscribe("Stream/ReadGroup", request).await {
                while let Ok(Some(frame)) = frames.try_next().await {
                    let entries =
                        frame["batches"][0]["entries"].as_array().cloned().unwrap_or_default();
                    join_all(entries.iter().map(|entry| self.note_delivery(group, entry))).await;
                    for entry in &entries {
                        let settle = json!({"key": "orders", "group": group, "ids": [entry["id"]], "consumer": name});
                        match random.random_range(0..100) {
                            // A crash, after which it comes back under its name or a new one.
                            0 => continue 'connection,
                            1 => {
                                name = random.random::<u32>().to_string();
                                continue 'connection;
                            }
                            2..5 => {}
                            5..15 => _ = self.call("Stream/Nack", settle).await,
                            _ if entry["fields"][3]["text"] == "true" => {
                                _ = self.call("Stream/Nack", settle).await
                            }
                            _ => self.acknowledge(group, entry).await,
                        }
                    }
                }
            }
            clients.changed().await.unwrap();
        }
    }

    fn list_one(group: &str, id: &Value) -> Value {
        json!({"key": "orders", "group": group, "start": id, "end": id})
    }

    async fn note_delivery(&self, group: &'static str, entry: &Value) {
        self.fates.borrow_mut().entry((group, text(&entry["id"]))).or_default().see(entry);
        self.steps.send_modify(|steps| *steps += 1);
        let previous = &entry["fields"][2]["text"];
        if previous != "" {
            let pending = self.call("Stream/ListPending", Self::list_one(group, previous)).await;
            assert_eq!(pending, json!({}), "{} overtook it", entry["id"]);
        }
    }

    /// A frame may still be on its way, so "after" is judged by the count at this very moment.
    async fn acknowledge(&self, group: &'static str, entry: &Value) {
        let id = &entry["id"];
        let commands = json!([
            {"stream_list_pending": Self::list_one(group, id)},
            {"stream_ack": {"key": "orders", "group": group, "ids": [id]}},
        ]);
        let request_id = format!("{group} {id} {}", entry["deliveries"]);
        let reply = self
            .call("Batch/Execute", json!({"commands": commands, "request_id": request_id}))
            .await;
        if reply["results"][1]["stream_ack"]["acknowledged"] == "1" {
            let deliveries =
                count(&reply["results"][0]["stream_list_pending"]["entries"][0]["deliveries"]);
            let mut fates = self.fates.borrow_mut();
            let earlier =
                fates.get_mut(&(group, text(id))).unwrap().acknowledged_at.replace(deliveries);
            assert_eq!(earlier, None, "{id} was acknowledged twice");
        }
    }

    /// One field of every entry, with the entry's ID.
    async fn column(&self, key: &str, field: usize) -> Vec<(String, String)> {
        let mut column = Vec::new();
        let mut start = json!("-");
        while !start.is_null() {
            let page = self.call("Stream/Range", json!({"key": key, "start": start})).await;
            let entries = page["entries"].as_array().unwrap().iter();
            column.extend(entries.map(|it| (text(&it["id"]), text(&it["fields"][field]["text"]))));
            start = page["next_id"].clone();
        }
        column
    }

    async fn is_drained(&self) -> bool {
        let reply = self.call("Stream/ListGroups", json!({"key": "orders"})).await;
        reply["groups"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["pending"] == "0" && it["lag"] == "0")
    }

    /// Whether every acknowledgement that the server made has reached the ledger.
    async fn is_booked(&self) -> bool {
        let reply = self.call("Stream/ListGroups", json!({"key": "orders"})).await;
        let dead: u64 =
            reply["groups"].as_array().unwrap().iter().map(|it| count(&it["dead_letters"])).sum();
        let acknowledged =
            self.fates.borrow().values().filter(|it| it.acknowledged_at.is_some()).count();
        dead as usize + acknowledged >= GROUPS.len() * self.appended.borrow().len()
    }

    async fn audit(&self) {
        let appended = self.appended.take();
        assert!(
            BTreeMap::from_iter(self.column("orders", 0).await) == appended,
            "an append is lost or doubled"
        );
        let fates = self.fates.take();
        for group in GROUPS {
            let dead = self.column(&format!("dead:{group}"), 7).await.into_iter().map(|it| it.1);
            let acknowledged =
                fates.iter().filter(|(of, fate)| of.0 == group && fate.acknowledged_at.is_some());
            let mut ended: Vec<String> =
                dead.chain(acknowledged.map(|(of, _)| of.1.clone())).collect();
            ended.sort();
            assert!(
                ended.iter().eq(appended.keys()),
                "an entry did not end exactly once in {group}"
            );
        }
        for (of, fate) in &fates {
            assert!(
                fate.acknowledged_at.is_none_or(|at| fate.deliveries_seen <= at),
                "{of:?} came after its ack"
            );
        }
    }
}

impl Fate {
    fn see(&mut self, entry: &Value) {
        self.deliveries_seen = self.deliveries_seen.max(count(&entry["deliveries"]));
        assert!(self.deliveries_seen <= 5);
    }
}

#[tokio::test]
async fn every_order_ends_once_and_in_turn() {
    let directory = TempDir::new().unwrap();
    // So little memory brings a checkpoint after every megabyte.
    let flags = ["--max-memory", "16MiB", "--request-window-size", "64MiB"];
    let mut server = Process::serve(directory.path(), &flags);
    let ledger = Ledger {
        seed: setting("LEDGER_SEED", 1),
        client: watch::Sender::new(server.client().await),
        steps: watch::Sender::new(0),
        appended: RefCell::default(),
        fates: RefCell::default(),
    };
    for group in GROUPS {
        let policy = json!({
            "ack_deadline": "0.15s", "backoff": {"initial": "0.002s"}, "order_by_field": "order",
            "max_deliveries": 5, "dead_letter_key": format!("dead:{group}"), "max_held_back": 200,
        });
        ledger
            .call(
                "Stream/CreateGroup",
                json!({"key": "orders", "group": group, "create_stream": true, "policy": policy}),
            )
            .await;
    }

    let mut kills = 0;
    let kill = async {
        let mut steps = ledger.steps.subscribe();
        let mut random = ledger.random(999);
        loop {
            let end = *steps.borrow() + random.random_range(1..2 * STEPS_PER_LIFE);
            steps.wait_for(|&steps| steps >= end).await.unwrap();
            drop(server);
            kills += 1;
            server = Process::serve(directory.path(), &flags);
            ledger.client.send_replace(server.client().await);
        }
    };
    let consumers =
        (0..2 * CONSUMERS).map(|number| ledger.consume(GROUPS[number as usize % 2], number));
    let work = async {
        let each = setting("LEDGER_ENTRIES", 960) / ORDERS;
        join_all((0..ORDERS).map(|order| ledger.produce(order, each))).await;
        let mut steps = ledger.steps.subscribe();
        while !ledger.is_drained().await {
            let has_moved_on =
                async { while !steps.has_changed().unwrap() && !ledger.is_drained().await {} };
            soon("progress", has_moved_on).await;
            steps.mark_unchanged();
        }
        soon("last reply", async { while !ledger.is_booked().await {} }).await;
        ledger.audit().await;
    };
    tokio::select! {
        () = work => {}
        _ = futures_util::future::join(kill, join_all(consumers)) => unreachable!("neither ends"),
    }
    assert!(kills >= 5, "only {kills} kills");
    println!("{kills} kills");
}
