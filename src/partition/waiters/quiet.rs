//! When a subscriber's stream goes quiet, and when it wakes.

use itertools::Itertools;

use super::state::{SERVED_AT_ONCE, State};
use crate::api::Cursor;
use crate::engine::stream::GroupView;
use crate::partition::line::{SubscriberId, Waiter};
use crate::partition::subscriber::Standing;

pub fn new_entries(key: String) -> Cursor {
    Cursor { key, after: ">".into() }
}

impl State {
    /// Leaves a stream out of the subscriber's waiter, if that can be done.
    pub fn quieten(
        &mut self,
        id: SubscriberId,
        waiter: &Waiter,
        key: &str,
        view: &GroupView,
        now_ms: u64,
    ) -> bool {
        if !waiter.can_leave(key, view, now_ms) {
            return false;
        }
        let standing = Standing {
            holds_entries: !view.holds_nothing(&waiter.fetch.consumer),
            has_capacity: waiter.has_capacity(view),
        };
        self.subscriber(id).note_quiet(key, standing);
        let lines = self.by_key.entry(key.into()).or_default();
        let line = lines.by_group.entry(waiter.fetch.group.as_str().into()).or_default();
        line.quiet.insert(id);
        line.node = waiter.delivery.node;
        line.is_shared = line.node != 0 && view.has_subscribers_beyond(line.node);
        if let Some(due_ms) = waiter.claimable_at_ms(view).filter(|&due_ms| due_ms > now_ms) {
            self.review_at(key, due_ms);
        }
        true
    }

    pub fn quiet_subscribers(&self, key: &str, group: &str) -> Vec<SubscriberId> {
        self.line(key, group).into_iter().flat_map(|line| &line.quiet).copied().collect()
    }

    /// Follows a change to a stream. A subscriber that is not waiting will look for itself.
    pub fn review_quiet(&mut self, key: &str, group: &str, view: &GroupView, now_ms: u64) {
        let quiet = self.quiet_subscribers(key, group);
        for &id in &quiet {
            let ticket = self.subscriber(id).ticket.filter(|it| !self.running_dry.contains(it));
            let mut stays_quiet = false;
            if let Some((ticket, waiter)) = ticket.and_then(|it| self.waiters.remove_entry(&it)) {
                stays_quiet = self.quieten(id, &waiter, key, view, now_ms);
                self.waiters.insert(ticket, waiter);
            }
            if !stays_quiet {
                self.wake(id, key, group);
            }
        }
        if !quiet.is_empty() {
            self.wake_for_entries(key, group, view.backlog(quiet.len() as u64));
        }
    }

    /// Wakes one subscriber at most for each entry, of those that have waited longest.
    pub fn wake_for_entries(&mut self, key: &str, group: &str, entries: u64) {
        let Some(line) = self.line(key, group).filter(|_| entries > 0) else { return };
        let able = line.quiet.iter().filter_map(|id| {
            let subscriber = &self.subscribers[id];
            Some((subscriber.ticket.filter(|_| subscriber.has_capacity_in(key))?, *id))
        });
        for (_, id) in able.k_smallest(entries.min(SERVED_AT_ONCE as u64) as usize) {
            self.wake(id, key, group);
        }
    }

    pub fn wake(&mut self, id: SubscriberId, key: &str, group: &str) {
        let subscriber = self.subscribers.get_mut(&id).expect("it has a place");
        let has_capacity = subscriber.has_capacity_in(key);
        subscriber.note_woken(key);
        let line = self.by_key.get_mut(key).and_then(|it| it.by_group.get_mut(group));
        match subscriber.ticket.zip(line) {
            None => subscriber.awake.push(key.into()),
            Some((ticket, line)) => {
                let waiter = self.waiters.get_mut(&ticket).expect("it waits");
                waiter.fetch.streams.push(new_entries(key.into()));
                if self.running_dry.contains(&ticket) {
                    line.running_dry.insert(ticket);
                } else {
                    line.join(ticket, waiter, has_capacity);
                }
            }
        }
        self.leave_line(key, group, |line| _ = line.quiet.remove(&id));
    }

    /// Every quiet stream of the first in line.
    pub fn quiet_streams_of_first(&self, key: &str, group: &str) -> Vec<Cursor> {
        let first = self.line(key, group).and_then(|line| line.ready.first());
        let id = first.and_then(|ticket| self.waiters[ticket].subscriber);
        let keys = id.into_iter().flat_map(|id| self.subscribers[&id].quiet_keys());
        keys.sorted_unstable().map(|key| new_entries(key.into())).collect()
    }
}
