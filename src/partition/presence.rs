//! The consumers that have a subscription or a blocked read open at this node.
//!
//! A call comes and goes once, so a delivery costs nothing here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::stream::{Connected, ConsumerHash, GroupHash, consumer_hash, group_hash};

/// The most in one answer, which keeps that below 1 MiB.
const CONSUMERS_MAX: usize = 100_000;

/// How many calls each consumer has open.
#[derive(Clone, Default)]
pub struct Presence(Arc<Mutex<BTreeMap<(GroupHash, ConsumerHash), u32>>>);

/// Dropping this ends one call's part in its consumer's being connected.
pub struct OpenCall {
    presence: Presence,
    groups: Vec<GroupHash>,
    consumer: ConsumerHash,
}

impl Presence {
    pub fn open<'a>(
        &self,
        keys: impl Iterator<Item = &'a str>,
        group: &str,
        consumer: &str,
    ) -> OpenCall {
        let groups = Vec::from_iter(keys.map(|key| group_hash(key, group)));
        let consumer = consumer_hash(consumer);
        let mut calls = self.0.lock();
        for &group in &groups {
            *calls.entry((group, consumer)).or_default() += 1;
        }
        OpenCall { presence: self.clone(), groups, consumer }
    }

    pub fn connected(&self, groups: &[GroupHash]) -> Connected {
        let mut connected = Connected::default();
        let mut left = CONSUMERS_MAX;
        for &group in groups {
            let calls = self.0.lock();
            let of_group = calls.range((group, 0)..=(group, ConsumerHash::MAX)).take(left);
            let consumers = Vec::from_iter(of_group.map(|(&(_, consumer), _)| consumer));
            drop(calls);
            left -= consumers.len();
            connected.add(group, consumers);
        }
        connected
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let mut calls = self.presence.0.lock();
        for &group in &self.groups {
            if let Entry::Occupied(mut count) = calls.entry((group, self.consumer)) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}
