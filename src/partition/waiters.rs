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

use std::collections::{BTreeMap, BTreeSet};

use compact_str::CompactString;
use foldhash::HashMap;
use itertools::Itertools;
use parking_lot::Mutex;

use super::line::{Line, SubscriberId, Supply, Ticket, Waiter};
use super::queue::{RECORD_BYTES, Submission};
use super::round::Round;
use super::subscriber::Subscriber;
use crate::api::{Cursor, Result};
use crate::engine::Context;
use crate::engine::stream::GroupView;
use crate::format::proposal::Action;
use crate::structures::stream::Window;

/// How long entries are left for a consumer at another node, before it is taken to have gone.
const DEFERRAL_MS: u64 = 250;

/// The most waiters served from one line at once. Their deliveries bring on the next review.
const SERVED_AT_ONCE: usize = 256;

#[derive(Default)]
struct Lines {
    by_group: BTreeMap<CompactString, Line>,
    /// When to review them even if nothing is written.
    due_ms: Option<u64>,
}

#[derive(Default)]
pub struct Waiters(Mutex<State>);

#[derive(Default)]
struct State {
    waiters: HashMap<Ticket, Waiter>,
    /// The waiters that are `running_dry` in their lines.
    running_dry: BTreeSet<Ticket>,
    subscribers: HashMap<SubscriberId, Subscriber>,
    by_key: HashMap<CompactString, Lines>,
    due: BTreeSet<(u64, CompactString)>,
    /// Subscribers are numbered by it too.
    next_ticket: Ticket,
}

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
            views.retain(|(key, view)| !state.quieten(id, &waiter, key, view, now_ms));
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
        let mut round = Round::default();
        for (key, view) in &views {
            state.update(ticket, key, view, &mut round);
            state.serve(key, &group, view, now_ms, &mut round);
        }
        // Streams that woke since the others were locked cannot be looked at, so it must come again.
        if subscriber.is_some_and(|id| !state.subscriber(id).awake.is_empty()) {
            state.remove(ticket).into_iter().for_each(|waiter| waiter.answer(Vec::new()));
        }
        Ok((ticket, round.deliveries))
    }

    /// Returns false if it is too late, and the waiter's delivery is on its way.
    pub fn withdraw(&self, ticket: Ticket) -> bool {
        self.0.lock().remove(ticket).is_some()
    }

    pub fn keys(&self) -> Vec<CompactString> {
        self.0.lock().by_key.keys().cloned().sorted().collect()
    }

    /// Those of the changed keys that have waiters. All wake first, so that one delivery can serve them.
    pub fn awaited<'a>(&self, keys: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let mut state = self.0.lock();
        if state.by_key.is_empty() {
            return BTreeSet::new();
        }
        keys.dedup().filter(|&key| state.wake(key)).collect()
    }

    /// Looks at a stream that has changed, and adds the deliveries to propose.
    pub fn review(&self, key: &str, context: &Context, now_ms: u64, round: &mut Round) {
        let mut state = self.0.lock();
        state.wake(key);
        for group in state.groups_of(key) {
            match GroupView::new(context, key, &group) {
                Ok(view) => {
                    state.update_all(key, &group, &view, round);
                    state.recheck_full(key, &group, &view);
                    state.serve(key, &group, &view, now_ms, round);
                }
                Err(error) => {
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
        appended.retain(|key, _| state.wake(key));
        let mut round = Round::default();
        for (key, entries) in appended {
            for group in state.groups_of(key) {
                // The shares of a group with consumers at other nodes depend on what those hold.
                if state.line(key, &group).is_some_and(|line| !line.is_shared) {
                    state.share_out((key, &group), Supply::Appended(entries), &mut round);
                }
            }
        }
        let mut deliveries = round.deliveries;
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

fn new_entries(key: String) -> Cursor {
    Cursor { key, after: ">".into() }
}

/// Subscribers.
impl State {
    fn subscriber(&mut self, id: SubscriberId) -> &mut Subscriber {
        self.subscribers.get_mut(&id).expect("a subscriber outlives its waiters and its places")
    }

    /// Leaves a stream out of the subscriber's waiter, if that can be done.
    fn quieten(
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
        self.subscriber(id).note_quiet(key, !view.holds_nothing(&waiter.fetch.consumer));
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

    /// Wakes a stream for all to whom it was quiet. Returns whether it has any waiters then.
    fn wake(&mut self, key: &str) -> bool {
        let Some(lines) = self.by_key.get_mut(key) else { return false };
        let mut has_left = Vec::new();
        for (group, line) in &mut lines.by_group {
            while let Some(id) = line.quiet.pop_first() {
                let subscriber = self.subscribers.get_mut(&id).expect("it has a place");
                subscriber.note_woken(key);
                let Some(ticket) = subscriber.ticket else {
                    subscriber.awake.push(key.into());
                    continue;
                };
                let waiter = self.waiters.get_mut(&ticket).expect("it waits");
                waiter.fetch.streams.push(new_entries(key.into()));
                if self.running_dry.contains(&ticket) {
                    line.running_dry.insert(ticket);
                } else {
                    line.join(ticket, waiter, true);
                }
            }
            has_left.extend(line.is_empty().then(|| group.clone()));
        }
        has_left.iter().for_each(|group| self.leave_line(key, group, |_| {}));
        self.by_key.contains_key(key)
    }
}

/// Lines.
impl State {
    fn take_ticket(&mut self) -> Ticket {
        self.next_ticket += 1;
        self.next_ticket
    }

    fn groups_of(&self, key: &str) -> Vec<CompactString> {
        self.by_key.get(key).into_iter().flat_map(|it| it.by_group.keys()).cloned().collect()
    }

    fn line(&self, key: &str, group: &str) -> Option<&Line> {
        self.by_key.get(key)?.by_group.get(group)
    }

    fn line_mut(&mut self, key: &str, group: &str) -> Option<&mut Line> {
        self.by_key.get_mut(key)?.by_group.get_mut(group)
    }

    /// Tells a waiter of a new deadline. Tells the other nodes of one that they take to have gone.
    fn update(&mut self, ticket: Ticket, key: &str, view: &GroupView, round: &mut Round) {
        let Some(waiter) = self.waiters.get(&ticket) else { return };
        if waiter.has_missed_deadline_change(key, view) {
            self.remove(ticket).into_iter().for_each(|waiter| waiter.tell_deadline(key, view));
        } else if waiter.delivery.node != 0 && !view.is_subscribed(&waiter.fetch.consumer) {
            round
                .deliveries
                .extend(self.remove(ticket).map(|waiter| waiter.into_submission(0, true)));
        }
    }

    /// As `update`, for those of a line that can need it.
    fn update_all(&mut self, key: &str, group: &str, view: &GroupView, round: &mut Round) {
        let Some(line) = self.line_mut(key, group) else { return };
        let old_ms = std::mem::replace(&mut line.ack_deadline_ms, view.ack_deadline_ms());
        let count = match line.node {
            _ if old_ms != line.ack_deadline_ms => usize::MAX,
            0 => 0,
            // Only a consumer that has waited long is left entries, and so missed.
            _ => SERVED_AT_ONCE,
        };
        for ticket in Vec::from_iter(line.tickets().take(count)) {
            self.update(ticket, key, view, round);
        }
        while let Some(&ticket) = self.line(key, group).and_then(|line| line.running_dry.first())
            && let Some(waiter) = self.remove(ticket)
        {
            waiter.answer(Vec::new());
        }
    }

    fn recheck_full(&mut self, key: &str, group: &str, view: &GroupView) {
        let has_capacity = |ticket: &Ticket| self.waiters[ticket].has_capacity(view);
        let full = self.line(key, group).into_iter().flat_map(|line| &line.full);
        for ticket in full.copied().filter(has_capacity).collect::<Vec<_>>() {
            self.refile(key, group, ticket, true);
        }
    }

    fn refile(&mut self, key: &str, group: &str, ticket: Ticket, has_capacity: bool) {
        if let Some(line) = self.by_key.get_mut(key).and_then(|it| it.by_group.get_mut(group)) {
            line.leave(ticket, &self.waiters[&ticket]);
            line.join(ticket, &self.waiters[&ticket], has_capacity);
        }
    }

    fn serve(&mut self, key: &str, group: &str, view: &GroupView, now_ms: u64, round: &mut Round) {
        // Retries go first to consumers that have missed no deadline, since one that has may be hung.
        for spares_stuck in [true, false] {
            let served_before = round.deliveries.len();
            self.share_out((key, group), Supply::Suspects { view, spares_stuck }, round);
            self.share_out((key, group), Supply::Retries { view, spares_stuck }, round);
            if round.deliveries.len() > served_before {
                break;
            }
        }
        self.serve_backlog((key, group), view, now_ms, round);
        while let Some(&(idle_ms, ticket)) =
            self.line(key, group).and_then(|it| it.claiming.first())
            && let Some(due_ms) = view.claimable_at_ms(idle_ms)
        {
            if due_ms > now_ms {
                return self.review_at(key, due_ms);
            }
            if self.waiters[&ticket].has_capacity(view) {
                return round
                    .deliveries
                    .extend(self.remove(ticket).map(|it| it.into_submission(u64::MAX, false)));
            }
            self.refile(key, group, ticket, false);
        }
    }

    fn serve_backlog(
        &mut self,
        (key, group): (&str, &str),
        view: &GroupView,
        now_ms: u64,
        round: &mut Round,
    ) {
        let Some(line) = self.line_mut(key, group) else { return };
        line.ack_deadline_ms = view.ack_deadline_ms();
        line.is_shared = line.node != 0 && view.has_subscribers_beyond(line.node);
        let backlog = if line.is_shared && !line.ready.is_empty() {
            Supply::Backlog(view).entries()
        } else {
            0
        };
        if backlog == 0 {
            line.deferred_ms = None;
            return self.share_out((key, group), Supply::Backlog(view), round);
        }
        // The time can have been taken back since.
        let since_ms =
            *line.deferred_ms.insert(line.deferred_ms.map_or(now_ms, |ms| ms.min(now_ms)));
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            view.shares(backlog).partition(|(_, share)| share.node == line.node);
        if now_ms < since_ms + DEFERRAL_MS {
            let quota = here.iter().map(|(_, share)| share.entries).sum();
            self.share_out((key, group), Supply::Quota(view, quota), round);
            return self.review_at(key, since_ms + DEFERRAL_MS);
        }

        line.deferred_ms = None;
        let absent = elsewhere.iter().filter(|(consumer, _)| consumer.seen_ms < since_ms);
        let absent = absent.map(|(consumer, _)| consumer.name.to_string()).collect();
        let served_before = round.deliveries.len();
        self.share_out((key, group), Supply::Backlog(view), round);
        if let Some(first) = round.deliveries.get_mut(served_before)
            && let Some(Action::Delivery(delivery)) = &mut first.proposal.action
        {
            delivery.absent = absent;
        }
    }

    /// Divides entries evenly among the ready waiters.
    fn share_out(&mut self, (key, group): (&str, &str), supply: Supply, round: &mut Round) {
        if self.line(key, group).is_none_or(|line| line.ready.is_empty()) {
            return;
        }
        let promised = if supply.is_new() { round.promised(key, group) } else { 0 };
        let mut entries = supply.entries().saturating_sub(promised);
        let served_before = round.deliveries.len();
        while entries > 0
            && round.deliveries.len() - served_before < SERVED_AT_ONCE
            && let Some(Line { ready, .. }) = self.line(key, group)
            && let Some(&ticket) = ready.iter().find(|it| supply.is_for(&self.waiters[it]))
        {
            let waiter = &self.waiters[&ticket];
            if !supply.fits(waiter) {
                self.refile(key, group, ticket, false);
                continue;
            }
            let share = supply.share(entries, waiter, ready.len());
            entries = entries.saturating_sub(share.min(waiter.most_entries()));
            round.promise_other_streams(waiter, key);
            round.deliveries.extend(
                self.remove(ticket).map(|waiter| waiter.into_submission(share, supply.is_new())),
            );
        }
    }

    fn review_at(&mut self, key: &str, due_ms: u64) {
        if let Some(lines) = self.by_key.get_mut(key)
            && lines.due_ms.is_none_or(|set_ms| due_ms < set_ms)
        {
            if let Some(set_ms) = lines.due_ms.replace(due_ms) {
                self.due.remove(&(set_ms, key.into()));
            }
            self.due.insert((due_ms, key.into()));
        }
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Waiter> {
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
    fn leave_line(&mut self, key: &str, group: &str, leave: impl FnOnce(&mut Line)) {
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
