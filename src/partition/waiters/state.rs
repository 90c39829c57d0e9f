//! Who waits, and in which lines.

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use foldhash::HashMap;

use crate::partition::line::{Line, SubscriberId, Ticket, Waiter};
use crate::partition::subscriber::Subscriber;

/// The most waiters served from one line at once. Their deliveries bring on the next review.
pub const SERVED_AT_ONCE: usize = 256;

#[derive(Default)]
pub struct Lines {
    pub by_group: BTreeMap<CompactString, Line>,
    /// When to review them even if nothing is written.
    pub due_ms: Option<u64>,
}

#[derive(Default)]
pub struct State {
    pub waiters: HashMap<Ticket, Waiter>,
    /// The waiters that are `running_dry` in their lines.
    pub running_dry: BTreeSet<Ticket>,
    pub subscribers: HashMap<SubscriberId, Subscriber>,
    pub by_key: HashMap<CompactString, Lines>,
    pub due: BTreeSet<(u64, CompactString)>,
    /// Subscribers are numbered by it too.
    pub next_ticket: Ticket,
}

impl State {
    pub fn take_ticket(&mut self) -> Ticket {
        self.next_ticket += 1;
        self.next_ticket
    }

    pub fn subscriber(&mut self, id: SubscriberId) -> &mut Subscriber {
        self.subscribers.get_mut(&id).expect("a subscriber outlives its waiters and its places")
    }

    pub fn groups_of(&self, key: &str) -> Vec<CompactString> {
        self.by_key.get(key).into_iter().flat_map(|it| it.by_group.keys()).cloned().collect()
    }

    pub fn line(&self, key: &str, group: &str) -> Option<&Line> {
        self.by_key.get(key)?.by_group.get(group)
    }

    pub fn line_mut(&mut self, key: &str, group: &str) -> Option<&mut Line> {
        self.by_key.get_mut(key)?.by_group.get_mut(group)
    }

    pub fn review_at(&mut self, key: &str, due_ms: u64) {
        if let Some(lines) = self.by_key.get_mut(key)
            && lines.due_ms.is_none_or(|set_ms| due_ms < set_ms)
        {
            if let Some(set_ms) = lines.due_ms.replace(due_ms) {
                self.due.remove(&(set_ms, key.into()));
            }
            self.due.insert((due_ms, key.into()));
        }
    }

    pub fn remove(&mut self, ticket: Ticket) -> Option<Waiter> {
        let mut waiter = self.waiters.remove(&ticket)?;
        self.running_dry.remove(&ticket);
        for cursor in &waiter.fetch.streams {
            self.leave_line(&cursor.key, &waiter.fetch.group, |line| line.leave(ticket, &waiter));
        }
        if let Some(id) = waiter.subscriber {
            let subscriber = self.subscriber(id);
            subscriber.ticket = None;
            // The first goes last, or a busy one would take every share.
            let keys = waiter.fetch.streams.iter().map(|cursor| cursor.key.clone());
            subscriber.awake.extend(keys.clone().skip(1).chain(keys.take(1)));
            waiter.delivery.holds_elsewhere &= subscriber.holds_quiet_entries();
        }
        Some(waiter)
    }

    /// Drops the line if that leaves it empty. A fetch may name a stream twice, so it may be gone.
    pub fn leave_line(&mut self, key: &str, group: &str, leave: impl FnOnce(&mut Line)) {
        let Some(lines) = self.by_key.get_mut(key) else { return };
        let Some(line) = lines.by_group.get_mut(group) else { return };
        leave(line);
        if line.is_empty() {
            lines.by_group.remove(group);
        }
        if lines.by_group.is_empty()
            && let Some(Lines { due_ms: Some(due_ms), .. }) = self.by_key.remove(key)
        {
            self.due.remove(&(due_ms, key.into()));
        }
    }
}
