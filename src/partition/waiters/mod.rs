//! Consumers that wait for a delivery.
//!
//! A delivery is a write, so a consumer cannot look for itself. It leaves a waiter here, which
//! becomes a proposal once there are entries for it. Waiting itself is never logged.
//!
//! **Layout.** A waiter stands in a line for each of its streams, by ticket, so the consumer that has
//! waited longest is served first.
//!
//! **Invariants.** A waiter is served once, and then leaves all its lines. It joins them under its
//! shards' locks, and they are reviewed after every write to their stream, so no entry is missed.
//! What is decided here is only a guess: the delivery itself holds a consumer to its limits.
//!
//! **Costs.** A review takes O(log n) for each waiter that it serves, and one look at each consumer
//! that was at its limit. Waiters that only lack entries cost it nothing.

mod quiet;
mod serving;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use itertools::Itertools;
use parking_lot::Mutex;

use self::quiet::new_entries;
use self::state::State;
use super::line::{SubscriberId, Supply, Ticket, Waiter};
use super::pass::Pass;
use super::queue::{RECORD_BYTES, Submission};
use super::subscriber::Subscriber;
use crate::api::{Cursor, Result};
use crate::engine::Context;
use crate::engine::stream::GroupView;
use crate::format::proposal::Action;
use crate::structures::stream::Window;

#[derive(Default)]
pub struct Waiters(Mutex<State>);

impl Waiters {
    /// All of its streams are awake at first.
    pub fn subscribe(&self, group: &str, keys: Vec<String>) -> SubscriberId {
        let mut state = self.0.lock();
        let id = state.take_ticket();
        state.subscribers.insert(id, Subscriber::new(group, keys));
        id
    }

    pub fn unsubscribe(&self, id: SubscriberId) {
        let mut state = self.0.lock();
        state.subscribers.get(&id).and_then(|it| it.ticket).map(|ticket| state.remove(ticket));
        let Some(subscriber) = state.subscribers.remove(&id) else { return };
        for key in subscriber.quiet_keys() {
            state.leave_line(key, &subscriber.group, |line| _ = line.quiet.remove(&id));
        }
    }

    /// The streams for the subscriber's next waiter, which must be added with all of them.
    pub fn take_awake(&self, id: SubscriberId) -> Vec<Cursor> {
        let mut state = self.0.lock();
        let awake = state.subscribers.get_mut(&id).map(|it| std::mem::take(&mut it.awake));
        awake.into_iter().flatten().map(new_entries).collect()
    }

    /// Puts a waiter in line, and returns the deliveries to propose, which may include its own.
    pub fn add(
        &self,
        mut waiter: Waiter,
        context: &Context,
        now_ms: u64,
    ) -> Result<(Ticket, Vec<Submission>)> {
        let group = CompactString::from(&waiter.fetch.group);
        let look =
            |key: &String| Ok((CompactString::from(key), GroupView::new(context, key, &group)?));
        let views = waiter.fetch.streams.iter().map(|cursor| look(&cursor.key));
        let mut views: Vec<(CompactString, GroupView)> = views.collect::<Result<_>>()?;

        let mut state = self.0.lock();
        let ticket = state.take_ticket();
        let subscriber = waiter.subscriber;
        if let Some(id) = subscriber {
            views.retain(|(key, view)| {
                let has_new_entries = view.backlog(1) > 0 && waiter.has_capacity(view);
                has_new_entries || !state.quieten(id, &waiter, key, view, now_ms)
            });
            waiter.fetch.streams =
                views.iter().map(|(key, _)| new_entries(key.to_string())).collect();
            state.subscriber(id).ticket = Some(ticket);
        }
        let holds_elsewhere =
            subscriber.is_some_and(|id| state.subscriber(id).holds_quiet_entries());
        let must_run_dry = waiter.delivery.window() != Window::UNLIMITED
            && (views.len() > 1 || subscriber.is_some())
            && GroupView::must_run_dry(
                views.iter().map(|(_, view)| view),
                &waiter.fetch.consumer,
                holds_elsewhere,
            );
        state.running_dry.extend(must_run_dry.then_some(ticket));

        for (key, view) in &views {
            let lines = state.by_key.entry(key.clone()).or_default();
            let line = lines.by_group.entry(group.clone()).or_default();
            line.node = waiter.delivery.node;
            if must_run_dry {
                line.running_dry.insert(ticket);
            } else {
                line.join(ticket, &waiter, waiter.has_capacity(view));
            }
        }
        state.waiters.insert(ticket, waiter);
        let mut pass = Pass::default();
        for (key, view) in &views {
            state.update(ticket, key, view, &mut pass);
            state.serve(key, &group, view, now_ms, &mut pass);
        }
        // Streams that woke since the others were locked cannot be looked at, so it must come again.
        if subscriber.is_some_and(|id| !state.subscriber(id).awake.is_empty()) {
            state.remove(ticket).into_iter().for_each(|waiter| waiter.answer(Vec::new()));
        }
        Ok((ticket, pass.deliveries))
    }

    /// Returns false if it is too late, and the waiter's delivery is on its way.
    pub fn withdraw(&self, ticket: Ticket) -> bool {
        self.0.lock().remove(ticket).is_some()
    }

    pub fn keys(&self) -> Vec<CompactString> {
        self.0.lock().by_key.keys().cloned().sorted().collect()
    }

    /// Those of the keys that have waiters or subscribers.
    pub fn awaited<'a>(&self, keys: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let state = self.0.lock();
        if state.by_key.is_empty() {
            return BTreeSet::new();
        }
        keys.dedup().filter(|&key| state.by_key.contains_key(key)).collect()
    }

    /// Looks at a stream that has changed, and adds the deliveries to propose.
    pub fn review(&self, key: &str, context: &Context, now_ms: u64, pass: &mut Pass) {
        let mut state = self.0.lock();
        for group in state.groups_of(key) {
            match GroupView::new(context, key, &group) {
                Ok(view) => {
                    state.review_quiet(key, &group, &view, now_ms);
                    state.update_all(key, &group, &view, pass);
                    state.recheck_full(key, &group, &view);
                    state.serve(key, &group, &view, now_ms, pass);
                }
                Err(error) => {
                    for id in state.quiet_subscribers(key, &group) {
                        state.wake(id, key, &group);
                    }
                    while let Some(ticket) =
                        state.line(key, &group).and_then(|line| line.tickets().next())
                        && let Some(waiter) = state.remove(ticket)
                    {
                        _ = waiter.reply.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    /// Adds deliveries for a record's appends to that same record, which saves them a sync. Returns
    /// those that would make it too large.
    pub fn piggyback_deliveries(&self, record: &mut Vec<Submission>) -> Vec<Submission> {
        let mut state = self.0.lock();
        if state.waiters.is_empty() {
            return Vec::new();
        }
        let mut appended = BTreeMap::<&str, u64>::new();
        for add in record.iter().flat_map(|it| &it.proposal.action).flat_map(Action::appends) {
            let due_now = if add.due.is_none() { add.entries.len() as u64 } else { 0 };
            *appended.entry(&add.key).or_default() += due_now;
        }
        // All wake first, so that one delivery can serve a subscriber in several streams.
        for (key, &entries) in &appended {
            for group in state.groups_of(key) {
                state.wake_for_entries(key, &group, entries);
            }
        }
        let mut pass = Pass::default();
        for (key, entries) in appended {
            for group in state.groups_of(key) {
                // The shares of a group with consumers at other nodes depend on what those hold.
                if state.line(key, &group).is_some_and(|line| !line.is_shared) {
                    state.share_out((key, &group), Supply::Appended(entries), &mut pass);
                }
            }
        }
        let mut deliveries = pass.deliveries;
        let mut bytes = 0;
        let fit = deliveries
            .iter()
            .take_while(|delivery| {
                bytes += delivery.bytes();
                bytes <= RECORD_BYTES
            })
            .count();
        record.extend(deliveries.drain(..fit));
        deliveries
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        Some(self.0.lock().due.first()?.0)
    }

    /// The streams that are due for a review.
    pub fn take_due(&self, now_ms: u64) -> Vec<CompactString> {
        let mut state = self.0.lock();
        let mut keys = Vec::new();
        while state.due.first().is_some_and(|&(due_ms, _)| due_ms <= now_ms)
            && let Some((_, key)) = state.due.pop_first()
        {
            state.by_key.entry(key.clone()).and_modify(|lines| lines.due_ms = None);
            keys.push(key);
        }
        keys
    }
}
