//! Keeping the map up to date.
//!
//! In a split cluster every node asks every other for its report once a second, and at once when a call
//! finds the map out of date.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{MissedTickBehavior, timeout};

use super::map::{Heard, Map};
use crate::api::RebalanceStep;
use crate::format::{ReplicaReport, ReportRequest, ReportResponse};
use crate::replication::{Peer, Replica, Replicas};

const INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two times of asking.
const PAUSE: Duration = Duration::from_millis(20);
const RATE_WINDOW: Duration = Duration::from_secs(2);

/// How long a replica that was started for a move may go without becoming a member.
const HOSTING_TIME: Duration = Duration::from_secs(60);

pub struct Directory {
    replicas: Arc<Replicas>,
    node_id: u64,
    zone: String,
    /// Set once the node listens.
    pub client_address: OnceLock<String>,
    /// What a rebalance at this node is doing.
    pub step: Mutex<Option<RebalanceStep>>,
    heard: Mutex<BTreeMap<u64, Heard>>,
    rates: Mutex<BTreeMap<u32, Rate>>,
    map: watch::Sender<Arc<Map>>,
    is_doubted: Notify,
    last_slight_doubt: Mutex<Instant>,
}

struct Rate {
    since: Instant,
    calls: u64,
    per_second: f64,
}

impl Directory {
    pub fn new(replicas: Arc<Replicas>, node_id: u64, zone: String) -> Self {
        let directory = Self {
            replicas,
            node_id,
            zone,
            client_address: OnceLock::new(),
            step: Mutex::default(),
            heard: Mutex::default(),
            rates: Mutex::default(),
            map: watch::Sender::default(),
            is_doubted: Notify::new(),
            last_slight_doubt: Mutex::new(Instant::now()),
        };
        directory.hear_self();
        directory
    }

    pub fn map(&self) -> Arc<Map> {
        self.map.borrow().clone()
    }

    /// Has the others asked again, and waits a little for news.
    pub async fn doubt(&self) {
        let mut maps = self.map.subscribe();
        self.is_doubted.notify_one();
        _ = timeout(2 * PAUSE, maps.changed()).await;
    }

    /// For a call that the map has had refused. If that was out of date, the next is not.
    pub fn doubt_slightly(&self) {
        let mut last = self.last_slight_doubt.lock();
        if last.elapsed() > INTERVAL / 8 {
            *last = Instant::now();
            self.is_doubted.notify_one();
        }
    }

    /// The map, once every node has been asked anew.
    pub async fn refresh(&self) -> Arc<Map> {
        if let Some(root) = self.replicas.root().replication.peer() {
            let answers = join_all(root.others().into_keys().map(|id| ask(root.clone(), id))).await;
            answers.into_iter().for_each(|(id, report)| self.hear(id, report));
        }
        self.hear_self();
        self.map()
    }

    pub fn report(&self) -> ReportResponse {
        ReportResponse {
            zone: self.zone.clone(),
            client_address: self.client_address.get().cloned().unwrap_or_default(),
            replicas: self.replicas.others().iter().map(|it| self.report_on(it)).collect(),
            step: *self.step.lock(),
        }
    }

    fn report_on(&self, replica: &Replica) -> ReplicaReport {
        let partition = replica.first_slot().unwrap_or_default();
        let engine = replica.partition().engine();
        ReplicaReport {
            partition,
            slots: replica.slots(),
            disk: replica.replication.peer().map_or(0, |it| it.identity().disk),
            membership: replica.partition().cluster().membership,
            term: replica.replication.view().term(),
            is_leader: replica.replication.is_leader(),
            is_serving: replica.takes_calls() && replica.replication.quorum().check().is_ok(),
            keys: engine.key_count(),
            data_bytes: engine.data_bytes(),
            disk_bytes: replica.resources.room.stored_bytes(),
            calls_per_second: self.rate(partition, replica.resources.calls.get()),
            applied_index: replica.partition().applied_index(),
            open_rounds: engine.rounds.count() as u64,
            outbox_entries: engine.outboxes().iter().map(|(_, outbox)| outbox.len).sum(),
        }
    }

    fn rate(&self, partition: u32, calls: u64) -> f64 {
        let new = |per_second| Rate { since: Instant::now(), calls, per_second };
        let mut rates = self.rates.lock();
        let rate = rates.entry(partition).or_insert_with(|| new(0.0));
        if rate.since.elapsed() >= RATE_WINDOW {
            *rate =
                new(calls.saturating_sub(rate.calls) as f64 / rate.since.elapsed().as_secs_f64());
        }
        rate.per_second
    }

    fn hear_self(&self) {
        self.hear(self.node_id, Some(self.report()));
    }

    /// `None` if the node did not answer.
    fn hear(&self, id: u64, report: Option<ReportResponse>) {
        let mut heard = self.heard.lock();
        let of_node = heard.entry(id).or_default();
        of_node.is_fresh = report.is_some();
        report.into_iter().for_each(|report| of_node.report = report);
        self.map.send_replace(Map::new(heard.clone()).into());
    }

    pub(super) async fn run(&self) -> Infallible {
        let root = self.replicas.root().replication.peer();
        let mut own_changes = self.replicas.changes();
        let mut interval = tokio::time::interval(INTERVAL);
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A node that is slow to answer holds up no other.
        let mut calls = FuturesUnordered::new();
        let mut asked = BTreeSet::new();
        let mut last_asked = tokio::time::Instant::now();
        loop {
            let doubted = async {
                tokio::time::sleep_until(last_asked + PAUSE).await;
                self.is_doubted.notified().await;
            };
            tokio::select! {
                _ = interval.tick() => self.delete_moved_replicas(),
                () = doubted => {}
                _ = own_changes.changed() => {}
                Some((id, report)) = calls.next() => {
                    asked.remove(&id);
                    self.hear(id, report);
                    continue;
                }
            }
            last_asked = tokio::time::Instant::now();
            if let Some(root) = &root {
                let others = root.others();
                self.heard.lock().retain(|id, _| others.contains_key(id));
                let unasked = others.into_keys().filter(|&id| asked.insert(id));
                calls.extend(unasked.map(|id| ask(root.clone(), id)));
            }
            self.hear_self();
        }
    }

    /// Those that a committed membership leaves out, which is no older than any that they know.
    fn delete_moved_replicas(&self) {
        let map = self.map();
        for replica in self.replicas.others() {
            let first_slot = replica.first_slot().unwrap_or_default();
            let Some((peer, place)) = replica.replication.peer().zip(map.places.get(&first_slot))
            else {
                continue;
            };
            let known_index = peer.membership().index();
            let is_out = !place.membership.has_member(self.node_id, peer.identity().disk)
                && place.membership.index() >= known_index
                && place.has_quorum()
                && (known_index > 0 || replica.started.elapsed() > HOSTING_TIME);
            if is_out {
                let replicas = self.replicas.clone();
                tokio::task::spawn_blocking(move || {
                    if let Err(error) = replicas.remove(first_slot) {
                        tracing::warn!(%error, first_slot, "cannot delete a replica");
                    }
                });
            }
        }
    }
}

async fn ask(root: Peer, id: u64) -> (u64, Option<ReportResponse>) {
    let call = root
        .call(id, false, |mut it, route| async move { it.report(ReportRequest { route }).await });
    (id, timeout(root.timing().status(), call).await.ok().and_then(Result::ok))
}
