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

use std::collections::{BTreeMap, BTreeSet, HashMap};

use compact_str::CompactString;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::queue::Submission;
use crate::api::{FetchGroupRequest, Result, time};
use crate::engine::stream::GroupView;
use crate::engine::{Context, WriteResult, limit_or};
use crate::format::proposal::Action;
use crate::format::{Delivery, Proposal};

/// A backlog is counted up to here, which is enough to share it out.
const BACKLOG_ENTRIES: u64 = 1 << 16;

/// The most waiters served from one line at once. Their deliveries bring on the next review.
const SERVED_AT_ONCE: usize = 256;

pub type Ticket = u64;

pub struct Waiter {
    pub fetch: FetchGroupRequest,
    /// Its limits. The fetch is put in when it is served.
    pub delivery: Delivery,
    /// Likewise, without the delivery.
    pub proposal: Proposal,
    /// It takes all that it can, as a blocked XREADGROUP does, and not a fair share.
    pub is_greedy: bool,
    pub reply: oneshot::Sender<WriteResult>,
}

impl Waiter {
    fn has_capacity(&self, view: &GroupView) -> bool {
        view.has_capacity(&self.fetch.consumer, &self.delivery)
    }

    fn most_entries(&self) -> u64 {
        self.delivery.total.min(limit_or(self.fetch.limit, u64::MAX))
    }

    fn claim_idle_ms(&self) -> Option<u64> {
        time::duration_ms(self.fetch.claim_idle?)?.try_into().ok()
    }

    fn into_submission(self, share: u64, only_new: bool) -> Submission {
        let total = self.delivery.total.min(share);
        let delivery = Delivery { fetch: Some(self.fetch), total, only_new, ..self.delivery };
        let proposal = Proposal { action: Some(Action::Delivery(delivery)), ..self.proposal };
        Submission { proposal, reply: self.reply }
    }
}

/// Entries to share out.
#[derive(Clone, Copy)]
enum Supply<'a> {
    /// They are in a record that has yet to be applied.
    Appended(u64),
    Backlog(&'a GroupView<'a>),
    Retries {
        view: &'a GroupView<'a>,
        spares_lapsed: bool,
    },
}

impl Supply<'_> {
    fn entries(self) -> u64 {
        match self {
            Self::Appended(entries) => entries,
            Self::Backlog(view) => view.backlog(BACKLOG_ENTRIES),
            Self::Retries { view, .. } => view.retries(),
        }
    }

    fn is_for(self, waiter: &Waiter) -> bool {
        !matches!(self, Self::Retries { view, spares_lapsed: true } if view.has_lapsed(&waiter.fetch.consumer))
    }

    fn fits(self, waiter: &Waiter) -> bool {
        match self {
            Self::Appended(_) => true,
            Self::Backlog(view) | Self::Retries { view, .. } => waiter.has_capacity(view),
        }
    }
}

/// The waiters for one group of one stream.
#[derive(Default)]
struct Line {
    ready: BTreeSet<Ticket>,
    /// Their consumers held all that they may, when last looked at.
    full: BTreeSet<Ticket>,
    /// Those of `ready` that also claim, by how idle an entry must be.
    claiming: BTreeSet<(u64, Ticket)>,
}

impl Line {
    fn join(&mut self, ticket: Ticket, waiter: &Waiter, has_capacity: bool) {
        if has_capacity {
            self.ready.insert(ticket);
            self.claiming.extend(waiter.claim_idle_ms().map(|idle_ms| (idle_ms, ticket)));
        } else {
            self.full.insert(ticket);
        }
    }

    fn leave(&mut self, ticket: Ticket, waiter: &Waiter) {
        self.ready.remove(&ticket);
        self.full.remove(&ticket);
        if let Some(idle_ms) = waiter.claim_idle_ms() {
            self.claiming.remove(&(idle_ms, ticket));
        }
    }
}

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
    by_key: HashMap<CompactString, Lines>,
    due: BTreeSet<(u64, CompactString)>,
    next_ticket: Ticket,
}

impl Waiters {
    /// Puts a waiter in line, and returns the deliveries to propose, which may include its own.
    pub fn add(
        &self,
        waiter: Waiter,
        context: &Context,
        now_ms: u64,
    ) -> Result<(Ticket, Vec<Submission>)> {
        let group = CompactString::from(&waiter.fetch.group);
        let look =
            |key: &String| Ok((CompactString::from(key), GroupView::new(context, key, &group)?));
        let views = waiter.fetch.streams.iter().map(|cursor| look(&cursor.key));
        let views: Vec<(CompactString, GroupView)> = views.collect::<Result<_>>()?;

        let mut state = self.0.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        for (key, view) in &views {
            let lines = state.by_key.entry(key.clone()).or_default();
            let line = lines.by_group.entry(group.clone()).or_default();
            line.join(ticket, &waiter, waiter.has_capacity(view));
        }
        state.waiters.insert(ticket, waiter);
        let mut served = Vec::new();
        for (key, view) in &views {
            state.serve(key, &group, view, now_ms, &mut served);
        }
        Ok((ticket, served))
    }

    /// Returns false if it is too late, and the waiter's delivery is on its way.
    pub fn withdraw(&self, ticket: Ticket) -> bool {
        self.0.lock().remove(ticket).is_some()
    }

    pub fn keys(&self) -> Vec<CompactString> {
        self.0.lock().by_key.keys().cloned().sorted().collect()
    }

    /// Those of the keys that have waiters.
    pub fn awaited<'a>(&self, keys: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let state = self.0.lock();
        if state.by_key.is_empty() {
            return BTreeSet::new();
        }
        keys.dedup().filter(|&key| state.by_key.contains_key(key)).collect()
    }

    /// Looks at a stream that has changed, and returns the deliveries to propose.
    pub fn review(&self, key: &str, context: &Context, now_ms: u64) -> Vec<Submission> {
        let mut state = self.0.lock();
        let mut served = Vec::new();
        for group in state.groups_of(key) {
            match GroupView::new(context, key, &group) {
                Ok(view) => {
                    state.recheck_full(key, &group, &view);
                    state.serve(key, &group, &view, now_ms, &mut served);
                }
                Err(error) => {
                    while let Some(line) = state.line(key, &group)
                        && let Some(&ticket) = line.ready.first().or(line.full.first())
                        && let Some(waiter) = state.remove(ticket)
                    {
                        _ = waiter.reply.send(Err(error.clone()));
                    }
                }
            }
        }
        served
    }

    /// Adds deliveries for a record's appends to that same record, which saves them a sync.
    pub fn piggyback_deliveries(&self, record: &mut Vec<Submission>) {
        let mut state = self.0.lock();
        if state.waiters.is_empty() {
            return;
        }
        let mut appended = BTreeMap::<&str, u64>::new();
        for add in record.iter().flat_map(|it| &it.proposal.action).flat_map(Action::appends) {
            let due_now = if add.due.is_none() { add.entries.len() as u64 } else { 0 };
            *appended.entry(&add.key).or_default() += due_now;
        }
        let mut deliveries = Vec::new();
        for (key, entries) in appended {
            for group in state.groups_of(key) {
                state.share_out((key, &group), Supply::Appended(entries), &mut deliveries);
            }
        }
        record.append(&mut deliveries);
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

impl State {
    fn groups_of(&self, key: &str) -> Vec<CompactString> {
        self.by_key.get(key).into_iter().flat_map(|it| it.by_group.keys()).cloned().collect()
    }

    fn line(&self, key: &str, group: &str) -> Option<&Line> {
        self.by_key.get(key)?.by_group.get(group)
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

    fn serve(
        &mut self,
        key: &str,
        group: &str,
        view: &GroupView,
        now_ms: u64,
        served: &mut Vec<Submission>,
    ) {
        // Retries go first to consumers that have missed no deadline. One that has stalled would
        // otherwise get its own entries back until they had no deliveries left.
        let served_before = served.len();
        self.share_out((key, group), Supply::Retries { view, spares_lapsed: true }, served);
        if served.len() == served_before {
            self.share_out((key, group), Supply::Retries { view, spares_lapsed: false }, served);
        }
        self.share_out((key, group), Supply::Backlog(view), served);
        while let Some(&(idle_ms, ticket)) =
            self.line(key, group).and_then(|it| it.claiming.first())
            && let Some(due_ms) = view.claimable_at_ms(idle_ms)
        {
            if due_ms > now_ms {
                return self.review_at(key, due_ms);
            }
            if self.waiters[&ticket].has_capacity(view) {
                return served
                    .extend(self.remove(ticket).map(|it| it.into_submission(u64::MAX, false)));
            }
            self.refile(key, group, ticket, false);
        }
    }

    /// Divides entries evenly among the ready waiters.
    fn share_out(
        &mut self,
        (key, group): (&str, &str),
        supply: Supply,
        served: &mut Vec<Submission>,
    ) {
        if self.line(key, group).is_none_or(|line| line.ready.is_empty()) {
            return;
        }
        let mut entries = supply.entries();
        let served_before = served.len();
        while entries > 0
            && served.len() - served_before < SERVED_AT_ONCE
            && let Some(Line { ready, .. }) = self.line(key, group)
            && let Some(&ticket) = ready.iter().find(|it| supply.is_for(&self.waiters[it]))
        {
            let waiter = &self.waiters[&ticket];
            if !supply.fits(waiter) {
                self.refile(key, group, ticket, false);
                continue;
            }
            // With nobody behind it, a waiter takes all, and so also what arrives before its delivery.
            let takes_all = waiter.is_greedy || ready.len() == 1;
            let share = if takes_all { u64::MAX } else { entries.div_ceil(ready.len() as u64) };
            entries = entries.saturating_sub(share.min(waiter.most_entries()));
            let only_new = !matches!(supply, Supply::Retries { .. });
            served
                .extend(self.remove(ticket).map(|waiter| waiter.into_submission(share, only_new)));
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
        let waiter = self.waiters.remove(&ticket)?;
        let group = waiter.fetch.group.as_str();
        for key in waiter.fetch.streams.iter().map(|cursor| cursor.key.as_str()) {
            // A fetch may name a stream twice.
            let Some(lines) = self.by_key.get_mut(key) else { continue };
            let Some(line) = lines.by_group.get_mut(group) else { continue };
            line.leave(ticket, &waiter);
            if line.ready.is_empty() && line.full.is_empty() {
                lines.by_group.remove(group);
            }
            if lines.by_group.is_empty()
                && let Some(Lines { due_ms: Some(due_ms), .. }) = self.by_key.remove(key)
            {
                self.due.remove(&(due_ms, key.into()));
            }
        }
        Some(waiter)
    }
}
