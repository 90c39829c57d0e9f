//! The entries that a consumer holds, from their delivery until the server confirms their release.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::proto::Entry;

/// How long an entry may wait for a handler. Another consumer may be free to take it.
pub(super) const WAIT_MAX: Duration = Duration::from_secs(2);

struct Delivery {
    entry: Entry,
    arrival: u64,
}

enum Stage {
    Queued(Delivery),
    Running,
    Acking,
    /// If the entry was lost meanwhile, its next delivery can overtake the refusal.
    Committing(Option<Delivery>),
    /// The next delivery can overtake the nack's reply, and must not be taken for a repeat.
    Nacking(Option<Delivery>),
}

#[derive(Default)]
pub(super) struct Held {
    stages: HashMap<String, Stage>,
    /// The IDs whose stage is `Queued`, oldest first, each with the end of its wait.
    queue: VecDeque<(String, Instant)>,
    arrivals: u64,
}

impl Held {
    /// Queues an entry, unless it is here already, as it is when the server resends after a break.
    pub fn receive(&mut self, entry: Entry, now: Instant) {
        self.arrivals += 1;
        let delivery = Delivery { entry, arrival: self.arrivals };
        let id = &delivery.entry.id;
        match self.stages.get_mut(id) {
            None => {
                self.queue.push_back((id.clone(), now + WAIT_MAX));
                self.stages.insert(id.clone(), Stage::Queued(delivery));
            }
            Some(Stage::Queued(earlier)) => *earlier = delivery,
            Some(Stage::Committing(redelivery) | Stage::Nacking(redelivery)) => {
                *redelivery = Some(delivery);
            }
            Some(Stage::Running | Stage::Acking) => {}
        }
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// How many deliveries there have been, which marks a moment for `lose` and `confirm`.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn start_next(&mut self) -> Option<Entry> {
        let (id, _) = self.queue.pop_front()?;
        match self.stages.insert(id, Stage::Running) {
            Some(Stage::Queued(delivery)) => Some(delivery.entry),
            _ => unreachable!("the queue has only queued entries"),
        }
    }

    pub fn acking(&mut self, id: String) {
        self.stages.insert(id, Stage::Acking);
    }

    pub fn acked(&mut self, ids: &[String]) {
        for id in ids {
            self.stages.remove(id);
        }
    }

    pub fn committing(&mut self, id: String) {
        self.stages.insert(id, Stage::Committing(None));
    }

    /// Keeps a delivery that came during the entry's commit, for `nacked` to find.
    pub fn nacking(&mut self, id: String) {
        let redelivery = match self.stages.remove(&id) {
            Some(Stage::Committing(redelivery)) => redelivery,
            _ => None,
        };
        self.stages.insert(id, Stage::Nacking(redelivery));
    }

    /// Forgets the entries, and gives the IDs of those that came again, which wait for `confirm`.
    pub fn nacked(&mut self, mut ids: Vec<String>) -> Vec<String> {
        ids.retain(|id| {
            let came_again = matches!(self.stages.get(id), Some(Stage::Nacking(Some(_))));
            if !came_again {
                self.stages.remove(id);
            }
            came_again
        });
        ids
    }

    /// Queues entries that came during their nack, except those that were lost as of `as_of`.
    pub fn confirm(&mut self, ids: &[String], lost: &[String], as_of: u64) {
        let lost: HashSet<_> = lost.iter().collect();
        let now = Instant::now();
        for id in ids {
            if let Some(Stage::Nacking(Some(delivery))) = self.stages.remove(id)
                && (delivery.arrival > as_of || !lost.contains(id))
            {
                self.receive(delivery.entry, now);
            }
        }
    }

    /// The IDs that are queued, running or being committed.
    pub fn unfinished(&self) -> Vec<String> {
        let stages = self.stages.iter();
        let unfinished = stages.filter(|(_, it)| {
            matches!(it, Stage::Queued(_) | Stage::Running | Stage::Committing(_))
        });
        unfinished.map(|(id, _)| id.clone()).collect()
    }

    /// Drops queued entries that the server took away, unless they came again after `as_of`.
    pub fn lose(&mut self, ids: &[String], as_of: u64) {
        for id in ids {
            if matches!(self.stages.get(id), Some(Stage::Queued(it)) if it.arrival <= as_of) {
                self.stages.remove(id);
            }
        }
        self.queue.retain(|(id, _)| self.stages.contains_key(id));
    }

    /// When the oldest queued entry will have waited too long.
    pub fn stale_at(&self) -> Option<Instant> {
        self.queue.front().map(|(_, end)| *end)
    }

    /// The IDs of the entries that have waited too long, which are now to be nacked.
    pub fn take_stale(&mut self, now: Instant) -> Vec<String> {
        self.take_oldest(self.queue.partition_point(|(_, end)| *end <= now))
    }

    /// The IDs of all the entries that have not started, which are now to be nacked.
    pub fn take_queued(&mut self) -> Vec<String> {
        self.take_oldest(self.queue.len())
    }

    fn take_oldest(&mut self, count: usize) -> Vec<String> {
        let ids: Vec<String> = self.queue.drain(..count).map(|(id, _)| id).collect();
        ids.iter().for_each(|id| self.nacking(id.clone()));
        ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivery(deliveries: u64) -> Entry {
        Entry { id: "1-0".into(), deliveries, ..Default::default() }
    }

    #[test]
    fn a_resent_entry_starts_once() {
        let mut held = Held::default();
        held.receive(delivery(1), Instant::now());
        held.receive(delivery(2), Instant::now());
        assert_eq!(held.start_next(), Some(delivery(2)));
        held.receive(delivery(3), Instant::now());
        held.acking("1-0".into());
        held.receive(delivery(4), Instant::now());
        held.acked(&["1-0".into()]);
        assert_eq!(held.start_next(), None);
        assert!(held.stages.is_empty());
    }

    #[test]
    fn a_delivery_that_overtakes_the_reply_to_a_nack_is_kept() {
        let mut held = Held::default();
        held.receive(delivery(1), Instant::now());
        held.start_next();
        held.nacking("1-0".into());
        held.receive(delivery(2), Instant::now());
        assert_eq!(held.start_next(), None);
        let ids = held.nacked(vec!["1-0".into()]);
        held.confirm(&ids, &[], held.arrivals());
        assert_eq!(held.start_next(), Some(delivery(2)));
    }

    #[test]
    fn an_entry_is_extended_during_its_commit_and_kept_if_it_comes_again() {
        let mut held = Held::default();
        held.receive(delivery(1), Instant::now());
        held.start_next();
        held.committing("1-0".into());
        assert_eq!(held.unfinished(), ["1-0"]);
        held.receive(delivery(2), Instant::now());
        assert_eq!(held.start_next(), None);
        held.nacking("1-0".into());
        let ids = held.nacked(vec!["1-0".into()]);
        held.confirm(&ids, &[], held.arrivals());
        assert_eq!(held.start_next(), Some(delivery(2)));
    }

    #[test]
    fn a_resend_that_a_nack_then_took_away_is_dropped_unless_it_came_back() {
        for came_back in [false, true] {
            let mut held = Held::default();
            held.receive(delivery(1), Instant::now());
            let ids = held.take_queued();
            held.receive(delivery(2), Instant::now());
            let ids = held.nacked(ids);
            let as_of = held.arrivals();
            if came_back {
                held.receive(delivery(3), Instant::now());
            }
            held.confirm(&ids, &ids, as_of);
            assert_eq!(held.start_next(), came_back.then(|| delivery(3)));
        }
    }

    #[test]
    fn a_lost_entry_is_dropped_unless_it_came_back() {
        let mut held = Held::default();
        held.receive(delivery(1), Instant::now());
        let before_return = held.arrivals();
        held.receive(delivery(2), Instant::now());
        held.lose(&["1-0".into()], before_return);
        assert_eq!(held.queued(), 1);
        held.lose(&["1-0".into()], held.arrivals());
        assert_eq!(held.start_next(), None);
    }
}
