//! Which consumers have a call open. That is no part of the state, so it joins a reply afterwards.
//!
//! Names go by their hashes, which take the same room whatever their length. Nodes exchange those, so
//! the functions must not change.

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::api::GroupInfo;
use crate::format::ListConnectedResponse;
use crate::format::list_connected_response::Group;

pub type GroupHash = u64;
pub type ConsumerHash = u64;

pub fn group_hash(key: impl AsRef<[u8]>, group: impl AsRef<[u8]>) -> GroupHash {
    xxh3_64_with_seed(group.as_ref(), xxh3_64(key.as_ref()))
}

pub fn consumer_hash(name: &str) -> ConsumerHash {
    xxh3_64(name.as_bytes())
}

/// The connected consumers of some groups, at one moment.
#[derive(Debug, Default)]
pub struct Connected(HashMap<GroupHash, HashSet<ConsumerHash>>);

impl Connected {
    pub fn add(&mut self, group: GroupHash, consumers: impl IntoIterator<Item = ConsumerHash>) {
        self.0.entry(group).or_default().extend(consumers);
    }

    pub fn has(&self, group: GroupHash, consumer: &str) -> bool {
        self.0.get(&group).is_some_and(|it| it.contains(&consumer_hash(consumer)))
    }

    pub fn fill_in(&self, key: &str, group: &mut GroupInfo) {
        let count = self.0.get(&group_hash(key, &group.name)).map_or(0, |it| it.len() as u64);
        // One that was deleted while it waits is no consumer until its next delivery.
        group.connected_consumers = Some(count.min(group.consumers()));
    }

    pub fn add_all(&mut self, answer: ListConnectedResponse) {
        answer.groups.into_iter().for_each(|Group { group, consumers }| self.add(group, consumers));
    }
}

impl From<Connected> for ListConnectedResponse {
    fn from(connected: Connected) -> Self {
        let groups = connected.0.into_iter().filter(|(_, consumers)| !consumers.is_empty());
        Self {
            groups: groups
                .map(|(group, it)| Group { group, consumers: it.into_iter().collect() })
                .collect(),
        }
    }
}
