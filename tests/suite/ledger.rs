//! The queue's promises, with producers that retry, workers that are slow or crash, and servers
//! that are restarted again and again. `LEDGER_ENTRIES` and `LEDGER_SEED` give a longer run, or another one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use crate::support::{Client, Nodes, Process, setting, soon};

const GROUPS: [&str; 2] = ["billing", "shipping"];
const ORDERS: u64 = 24;
const CONSUMERS: u64 = 3;

/// A server is restarted after about this many appends and deliveries.
const STEPS_PER_LIFE: u64 = 250;

/// So little memory brings a checkpoint after every megabyte.
const FLAGS: [&str; 2] = ["--max-memory=16MiB", "--request-window-size=64MiB"];

#[derive(Default)]
struct Fate {
    deliveries_seen: u64,
    /// The count of deliveries at the moment of the acknowledgement.
    acknowledged_at: Option<u64>,
}

struct Ledger {
    seed: u64,
    clients: watch::Receiver<BTreeMap<u64, Client>>,
    steps: watch::Sender<u64>,
    /// The name of each entry whose append was acknowledged, by ID.
    appended: RefCell<BTreeMap<String, String>>,
    /// The IDs of those that were made to fail.
    bad: RefCell<BTreeSet<String>>,
    fates: RefCell<HashMap<(&'static str, String), Fate>>,
    /// How many entries each worker has acknowledged.
    shares: RefCell<[usize; 2 * CONSUMERS as usize]>,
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

    fn new(clients: watch::Receiver<BTreeMap<u64, Client>>) -> Self {
        Self {
            seed: setting("LEDGER_SEED", 1),
            clients,
            steps: watch::Sender::new(0),
            appended: RefCell::default(),
            bad: RefCell::default(),
            fates: RefCell::default(),
            shares: RefCell::default(),
        }
    }

    /// The running server with this place, counting round.
    async fn server(&self, place: u64) -> Client {
        let mut clients = self.clients.clone();
        let clients = soon("server", clients.wait_for(|it| !it.is_empty())).await.unwrap();
        clients.values().nth(place as usize % clients.len()).unwrap().clone()
    }

    /// Every call goes to the first server that runs, and is repeated until it has a reply.
    async fn call(&self, method: &str, request: Value) -> Value {
        let reply = async {
            loop {
                if let Ok(reply) = self.server(0).await.try_call(method, request.clone()).await {
                    return reply;
                }
            }
        };
        soon(method, reply).await
    }

    /// Each entry names the one before it in its order. One in 25 is nacked whenever it is tried, and
    /// one in 150 crashes its worker.
    async fn produce(&self, order: u64, entries: u64) {
        let mut random = self.random(order);
        let mut previous = String::new();
        for step in 0..entries {
            let name = format!("{order}/{step}");
            let effect = match random.random_range(0..150) {
                0 => "crash",
                1..7 => "fail",
                _ => "",
            }
            .to_owned();
            let values = [&name, &order.to_string(), &previous, &effect, &"x".repeat(2000)];
            let fields = ["name", "order", "previous", "effect", "padding"].iter().zip(values);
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
            if !effect.is_empty() {
                self.bad.borrow_mut().insert(previous.clone());
            }
            self.steps.send_modify(|steps| *steps += 1);
        }
    }

    /// A worker that takes its entries one after another, and starts again after a crash.
    async fn consume(&self, number: u64) {
        let group = GROUPS[(number / CONSUMERS) as usize];
        let mut random = self.random(1000 + number);
        let mut name = number.to_string();
        'process: loop {
            let request =
                json!({"keys": ["orders"], "group": group, "consumer": name, "max_in_flight": 8});
            let Ok(mut frames) =
                self.server(number).await.try_subscribe("Stream/ReadGroup", request).await
            else {
                continue;
            };
            while let Ok(Some(frame)) = frames.try_next().await {
                let entries =
                    frame["batches"][0]["entries"].as_array().cloned().unwrap_or_default();
                join_all(entries.iter().map(|entry| self.note_delivery(group, entry))).await;
                let is_slow = random.random_ratio(1, 100);
                for entry in &entries {
                    if is_slow {
                        // Each takes under the deadline, and a frame of them takes over it.
                        tokio::time::sleep(Duration::from_millis(500)).await;
                    }
                    let nack = json!({"key": "orders", "group": group, "ids": [entry["id"]], "consumer": name});
                    // A healthy entry may meet with bad luck once.
                    let luck =
                        if entry["deliveries"] == "1" { random.random_range(0..200) } else { 99 };
                    match (entry["fields"][3]["text"].as_str().unwrap(), luck) {
                        ("crash", _) => {
                            if random.random_ratio(1, 5) {
                                name = random.random::<u32>().to_string();
                            }
                            continue 'process;
                        }
                        ("fail", _) | (_, 1..10) => _ = self.call("Stream/Nack", nack).await,
                        (_, 0) => {}
                        _ => {
                            self.acknowledge(group, entry).await;
                            self.shares.borrow_mut()[number as usize] += 1;
                        }
                    }
                }
            }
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
            assert_eq!(
                BTreeSet::from_iter(dead.clone()),
                *self.bad.borrow(),
                "the dead letters of {group}"
            );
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
        for shares in self.shares.take().chunks(CONSUMERS as usize) {
            let even = shares.iter().sum::<usize>() / shares.len();
            assert!(shares.iter().all(|&share| share > even / 2), "the shares are {shares:?}");
        }
    }

    /// `restart` is called again and again, until every entry has ended or it has been so often.
    async fn run(&self, restarts_max: u64, mut restart: impl AsyncFnMut(u64)) {
        for group in GROUPS {
            let policy = json!({
                "ack_deadline": "2s", "backoff": {"initial": "0.002s"}, "order_by_field": "order",
                "max_deliveries": 3, "dead_letter_key": format!("dead:{group}"), "max_held_back": 200,
            });
            self.call(
                "Stream/CreateGroup",
                json!({"key": "orders", "group": group, "create_stream": true, "policy": policy}),
            )
            .await;
        }
        let mut restarts = 0;
        let disturb = async {
            let mut steps = self.steps.subscribe();
            let mut random = self.random(999);
            while restarts < restarts_max {
                let end = *steps.borrow() + random.random_range(1..2 * STEPS_PER_LIFE);
                steps.wait_for(|&steps| steps >= end).await.unwrap();
                restart(restarts).await;
                restarts += 1;
            }
        };
        let consumers = join_all((0..2 * CONSUMERS).map(|number| self.consume(number)));
        let work = async {
            let each = setting("LEDGER_ENTRIES", 960) / ORDERS;
            join_all((0..ORDERS).map(|order| self.produce(order, each))).await;
            let mut steps = self.steps.subscribe();
            while !self.is_drained().await {
                let has_moved_on =
                    async { while !steps.has_changed().unwrap() && !self.is_drained().await {} };
                soon("progress", has_moved_on).await;
                steps.mark_unchanged();
            }
            soon("last reply", async { while !self.is_booked().await {} }).await;
            println!(
                "shares of {:?}, and {} bad entries",
                self.shares.borrow(),
                self.bad.borrow().len()
            );
            self.audit().await;
        };
        tokio::select! {
            () = work => {}
            _ = futures_util::future::join(disturb, consumers) => unreachable!("the consumers never end"),
        }
        assert!(restarts >= 5, "only {restarts} restarts");
    }
}

impl Fate {
    fn see(&mut self, entry: &Value) {
        self.deliveries_seen = self.deliveries_seen.max(count(&entry["deliveries"]));
    }
}

#[tokio::test]
async fn every_order_ends_once_and_in_turn() {
    let directory = TempDir::new().unwrap();
    let mut server = Some(Process::serve(directory.path(), &FLAGS));
    let clients =
        watch::Sender::new(BTreeMap::from([(1, server.as_ref().unwrap().client().await)]));
    let kill = async |_| {
        drop(server.take());
        let client = server.insert(Process::serve(directory.path(), &FLAGS)).client().await;
        clients.send_replace([(1, client)].into());
    };
    Ledger::new(clients.subscribe()).run(u64::MAX, kill).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rolling_restarts_kill_no_healthy_entry_and_shares_stay_fair() {
    let mut nodes = Nodes::three(&FLAGS).await;
    let ledger = Ledger::new(nodes.clients.subscribe());
    let restart = async |number: u64| {
        let id = number % 3 + 1;
        nodes.clients.send_modify(|clients| _ = clients.remove(&id));
        let process = nodes.running.remove(&id).unwrap();
        if number % 4 == 3 {
            drop(process);
        } else {
            assert!(process.terminate().await.success());
        }
        nodes.start(id).await;
        nodes.settle().await;
    };
    ledger.run(6, restart).await;
}
