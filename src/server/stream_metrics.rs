//! The series for each group and each stream of an overview.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::api::{GroupInfo, GroupOverview, StreamOverview};

type Labels = Vec<(&'static str, String)>;

/// The series of some things, each with its labels.
struct Series<'a, T> {
    registry: &'a mut Registry,
    things: Vec<(Labels, T)>,
}

impl<T: Copy> Series<'_, T> {
    /// A thing with no value has no series.
    fn gauge(&mut self, name: &str, help: &str, value: fn(T) -> Option<u64>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, thing) in &self.things {
            if let Some(value) = value(*thing) {
                family.get_or_create(labels).set(value.try_into().unwrap_or(i64::MAX));
            }
        }
        self.registry.register(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, value: fn(T) -> u64) {
        let family = Family::<Labels, Counter>::default();
        for (labels, thing) in &self.things {
            family.get_or_create(labels).inc_by(value(*thing));
        }
        self.registry.register(name, help, family);
    }
}

fn seconds(age: Option<prost_types::Duration>) -> Option<u64> {
    Some(age.map_or(0, |age| age.seconds as u64))
}

pub fn register_groups(registry: &mut Registry, groups: &[GroupOverview]) {
    let labelled = groups.iter().filter_map(|overview| {
        let group = overview.group.as_ref()?;
        let labels = vec![("key", overview.key.clone()), ("group", group.name.clone())];
        Some((labels, (overview, group)))
    });
    let mut series =
        Series::<(&GroupOverview, &GroupInfo)> { registry, things: labelled.collect() };
    series.gauge("group_lag", "Entries not yet delivered, with those held back", |(_, group)| {
        Some(group.undelivered())
    });
    series.gauge(
        "group_lag_seconds",
        "Time since the next entry to deliver was added",
        |(it, _)| seconds(it.lag_age),
    );
    series.gauge(
        "group_held_back",
        "Entries that wait for an earlier one of their order",
        |(_, group)| group.held_back,
    );
    series.gauge("group_pending", "Entries not yet acknowledged", |(_, group)| group.pending);
    series.gauge(
        "group_oldest_pending_seconds",
        "Time since the lowest pending entry was added",
        |(it, _)| seconds(it.oldest_pending_age),
    );
    series.gauge("group_consumers", "Consumers", |(_, group)| group.consumers);
    series.gauge(
        "group_connected_consumers",
        "Consumers with a subscription or a blocked read open, at any node",
        |(_, group)| group.connected_consumers,
    );
    series.gauge(
        "group_active_consumers",
        "Consumers that are connected, or have read in the last 30 s",
        |(it, _)| it.active_consumers,
    );
    series.gauge(
        "group_waiting_dead_letters",
        "The group's entries that are in its dead-letter stream now",
        |(_, group)| group.waiting_dead_letters,
    );
    series.counter("group_redeliveries", "Deliveries after an entry's first", |(_, group)| {
        group.redeliveries
    });
    series.counter("group_dead_letters", "Entries given up on", |(_, group)| group.dead_letters());
    series.counter("group_lost", "Entries trimmed while the group needed them", |(_, group)| {
        group.lost
    });
}

pub fn register_streams(registry: &mut Registry, streams: &[StreamOverview]) {
    let labelled = streams.iter().map(|stream| (vec![("key", stream.key.clone())], stream));
    let mut series = Series { registry, things: labelled.collect() };
    series.gauge("stream_length", "Entries", |stream| stream.length);
    series.gauge("stream_bytes", "The entries' size, before compression", |stream| stream.bytes);
    series.gauge("stream_delayed", "Entries that are not yet due", |stream| stream.delayed);
}
