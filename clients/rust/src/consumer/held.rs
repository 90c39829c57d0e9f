//! The entries that a consumer holds, from their delivery until the server confirms their release.

use std::collections::{HashMap, VecDeque};

use crate::proto::Entry;

enum Stage {
    Queued {
        entry: Entry,
        arrival: u64,
    },
    Running,
    Acking,
    /// The next delivery can overtake the nack's reply, and must not be taken for a repeat.
    Nacking {
        redelivery: Option<Entry>,
    },
}

#[derive(Default)]
pub(super) struct Held {
    stages: HashMap<String, Stage>,
    /// The IDs whose stage is `Queued`, oldest first.
    queue: VecDeque<String>,
    arrivals: u64,
}

impl Held {
    /// Queues an entry, unless it is here already, as it is when the server resends after a break.
    pub fn receive(&mut self, entry: Entry) {
        self.arrivals += 1;
        let arrival = self.arrivals;
        match self.stages.get_mut(&entry.id) {
            None => {
                self.queue.push_back(entry.id.clone());
                self.stages.insert(entry.id.clone(), Stage::Queued { entry, arrival });
            }
            Some(stage @ Stage::Queued { .. }) => *stage = Stage::Queued { entry, arrival },
            Some(Stage::Nacking { redelivery }) => *redelivery = Some(entry),
            Some(Stage::Running | Stage::Acking) => {}
        }
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// How many deliveries there have been, which marks a moment for `lose`.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn start_next(&mut self) -> Option<Entry> {
        let id = self.queue.pop_front()?;
        match self.stages.insert(id, Stage::Running) {
            Some(Stage::Queued { entry, .. }) => Some(entry),
            _ => unreachable!("the queue has only queued entries"),
        }
    }

    pub fn acking(&mut self, id: String) {
        self.stages.insert(id, Stage::Acking);
    }

    pub fn nacking(&mut self, id: String) {
        self.stages.insert(id, Stage::Nacking { redelivery: None });
    }

    /// The entry's ack or nack is over.
    pub fn release(&mut self, id: &str) {
        if let Some(Stage::Nacking { redelivery: Some(entry) }) = self.stages.remove(id) {
            self.receive(entry);
        }
    }

    /// The IDs that are queued or running.
    pub fn unfinished(&self) -> Vec<String> {
        let stages = self.stages.iter();
        let unfinished =
            stages.filter(|(_, it)| matches!(it, Stage::Queued { .. } | Stage::Running));
        unfinished.map(|(id, _)| id.clone()).collect()
    }

    /// Drops queued entries that the server took away, unless they came again after `as_of`.
    pub fn lose(&mut self, ids: &[String], as_of: u64) {
        for id in ids {
            if matches!(self.stages.get(id), Some(Stage::Queued { arrival, .. }) if *arrival <= as_of)
            {
                self.stages.remove(id);
            }
        }
        self.queue.retain(|id| self.stages.contains_key(id));
    }

    /// Drops the entries that have not started, and gives their IDs.
    pub fn take_queued(&mut self) -> Vec<String> {
        self.stages.retain(|_, stage| !matches!(stage, Stage::Queued { .. }));
        self.queue.drain(..).collect()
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
        held.receive(delivery(1));
        held.receive(delivery(2));
        assert_eq!(held.start_next(), Some(delivery(2)));
        held.receive(delivery(3));
        held.acking("1-0".into());
        held.receive(delivery(4));
        held.release("1-0");
        assert_eq!(held.start_next(), None);
        assert!(held.stages.is_empty());
    }

    #[test]
    fn a_delivery_that_overtakes_the_reply_to_a_nack_is_kept() {
        let mut held = Held::default();
        held.receive(delivery(1));
        held.start_next();
        held.nacking("1-0".into());
        held.receive(delivery(2));
        assert_eq!(held.start_next(), None);
        held.release("1-0");
        assert_eq!(held.start_next(), Some(delivery(2)));
    }

    #[test]
    fn a_lost_entry_is_dropped_unless_it_came_back() {
        let mut held = Held::default();
        held.receive(delivery(1));
        let before_return = held.arrivals();
        held.receive(delivery(2));
        held.lose(&["1-0".into()], before_return);
        assert_eq!(held.queued(), 1);
        held.lose(&["1-0".into()], held.arrivals());
        assert_eq!(held.start_next(), None);
    }
}
