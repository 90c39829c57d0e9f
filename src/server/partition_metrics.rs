//! The series of a split cluster's partitions. Every node reports all of them, as far as it knows.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::api::{ListPartitionsResponse, NodeRole, Partition};

type Figure = fn(&Partition) -> Option<f64>;

const FIGURES: [(&str, &str, Figure); 8] = [
    ("has_quorum", "0 while its keys are out of service", |it| it.has_quorum.map(f64::from)),
    ("live_replicas", "Its voters that answer", |it| Some(it.live_voters() as f64)),
    ("keys", "Its keys", |it| it.keys.map(|it| it as f64)),
    ("data_bytes", "Memory that one replica holds", |it| it.data_bytes.map(|it| it as f64)),
    ("disk_bytes", "The size of one replica's checkpoint", |it| it.disk_bytes.map(|it| it as f64)),
    ("calls_per_second", "Calls at all its replicas", |it| it.calls_per_second),
    ("open_rounds", "Calls across partitions that hold some of its keys", |it| {
        it.open_rounds.map(|it| it as f64)
    }),
    ("outbox_entries", "Entries on their way to other partitions", |it| {
        it.outbox_entries.map(|it| it as f64)
    }),
];

pub fn register_partitions(registry: &mut Registry, list: &ListPartitionsResponse) {
    if list.partitions.is_empty() {
        return;
    }
    for (name, help, figure) in FIGURES {
        let family = Family::<[(&'static str, String); 1], Gauge<f64, AtomicU64>>::default();
        for (partition, value) in list.partitions.iter().filter_map(|it| Some((it, figure(it)?))) {
            family.get_or_create(&[("slots", partition.slots())]).set(value);
        }
        registry.register(format!("partition_{name}"), help, family);
    }
    let replicas = Family::<[(&'static str, String); 2], Gauge>::default();
    for partition in &list.partitions {
        let here = partition.replicas.iter().find(|it| it.node_id == list.node_id);
        if let Some(role) = here.map(|it| NodeRole::word(it.role())) {
            replicas.get_or_create(&[("slots", partition.slots()), ("role", role)]).set(1);
        }
    }
    registry.register("partition_replica", "The replicas on this node", replicas);
    registry.register(
        "rebalancing",
        "1 while a rebalance is under way",
        ConstGauge::new(list.steps.len() as i64),
    );
}
