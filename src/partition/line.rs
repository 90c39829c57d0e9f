//! A waiter, the line that it stands in, and the entries that a line is given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::oneshot;

use super::queue::Submission;
use crate::api::reply::Response;
use crate::api::{EntryBatch, FetchGroupRequest, FetchGroupResponse, time};
use crate::engine::stream::GroupView;
use crate::engine::{Answer, Outcome, WriteResult, limit_or};
use crate::format::proposal::Action;
use crate::format::{Delivery, Proposal};

/// A backlog is counted up to here, which is enough to share it out.
const BACKLOG_ENTRIES: u64 = 1 << 16;

pub type Ticket = u64;
pub type SubscriberId = u64;

pub struct Waiter {
    pub fetch: FetchGroupRequest,
    /// Its limits. The fetch is put in when it is served, and `holds_elsewhere` is cleared if it is not so.
    pub delivery: Delivery,
    /// Likewise, without the delivery.
    pub proposal: Proposal,
    /// It takes all that it can, as a blocked XREADGROUP does, and not a fair share.
    pub is_greedy: bool,
    /// For a subscriber: each stream's deadline as it was last told. It is answered with no entries
    /// if one changes while it holds some.
    pub ack_deadlines_ms: Arc<BTreeMap<String, Option<u64>>>,
    /// If set, the fetch has only that subscriber's awake streams.
    pub subscriber: Option<SubscriberId>,
    pub reply: oneshot::Sender<WriteResult>,
}

impl Waiter {
    pub(super) fn has_capacity(&self, view: &GroupView) -> bool {
        view.has_capacity(&self.fetch.consumer, &self.delivery)
    }

    pub(super) fn most_entries(&self) -> u64 {
        self.delivery.total.min(limit_or(self.fetch.limit, u64::MAX))
    }

    /// Whether the stream needs nothing of this waiter, new entries apart, until it changes or
    /// `claimable_at_ms` comes.
    pub(super) fn can_leave(&self, key: &str, view: &GroupView, now_ms: u64) -> bool {
        let consumer = &self.fetch.consumer;
        let has_entries =
            view.retries() > 0 || self.claimable_at_ms(view).is_some_and(|due_ms| due_ms <= now_ms);
        // What is delivered from other streams is company for a lone entry, and would be for a suspect.
        let concerns_others = view.holds_lone_entry(consumer) || view.suspects() > 0;
        let is_unknown = self.delivery.node != 0 && !view.is_subscribed(consumer);
        let has_news = is_unknown || self.has_missed_deadline_change(key, view);
        !(concerns_others || has_news || has_entries && self.has_capacity(view))
    }

    pub(super) fn claimable_at_ms(&self, view: &GroupView) -> Option<u64> {
        view.claimable_at_ms(self.claim_idle_ms()?)
    }

    fn claim_idle_ms(&self) -> Option<u64> {
        time::duration_ms(self.fetch.claim_idle?)?.try_into().ok()
    }

    pub(super) fn has_missed_deadline_change(&self, key: &str, view: &GroupView) -> bool {
        let is_changed = self
            .ack_deadlines_ms
            .get(key)
            .is_some_and(|&told_ms| told_ms != view.ack_deadline_ms());
        is_changed && !view.holds_nothing(&self.fetch.consumer)
    }

    pub(super) fn tell_deadline(self, key: &str, view: &GroupView) {
        let ack_deadline = view.ack_deadline_ms().map(time::duration);
        let batches = vec![EntryBatch { key: key.into(), ack_deadline, ..EntryBatch::default() }];
        self.answer(batches);
    }

    /// With no delivery, and so no record. The consumer then waits again.
    pub(super) fn answer(self, batches: Vec<EntryBatch>) {
        let response =
            Response::StreamFetchGroup(FetchGroupResponse { batches, ..Default::default() });
        _ = self.reply.send(Ok(Outcome::Ready(Answer::One(response.into()))));
    }

    pub(super) fn into_submission(self, share: u64, only_new: bool) -> Submission {
        let total = self.delivery.total.min(share);
        let delivery = Delivery { fetch: Some(self.fetch), total, only_new, ..self.delivery };
        let proposal =
            Proposal { action: Some(Action::Delivery(delivery.into())), ..self.proposal };
        Submission { proposal, reply: self.reply }
    }
}

/// Entries to share out.
#[derive(Clone, Copy)]
pub enum Supply<'a> {
    /// They are in a record that has yet to be applied.
    Appended(u64),
    Backlog(&'a GroupView<'a>),
    /// This node's part of a backlog that other nodes share.
    Quota(&'a GroupView<'a>, u64),
    Retries {
        view: &'a GroupView<'a>,
        spares_stuck: bool,
    },
    Suspects {
        view: &'a GroupView<'a>,
        spares_stuck: bool,
    },
}

impl Supply<'_> {
    pub fn entries(self) -> u64 {
        match self {
            Self::Appended(entries) | Self::Quota(_, entries) => entries,
            Self::Backlog(view) => view.backlog(BACKLOG_ENTRIES),
            Self::Retries { view, .. } => view.retries(),
            Self::Suspects { view, .. } => view.suspects(),
        }
    }

    pub fn is_for(self, waiter: &Waiter) -> bool {
        let consumer = &waiter.fetch.consumer;
        match self {
            Self::Retries { view, spares_stuck: true }
            | Self::Suspects { view, spares_stuck: true }
                if view.is_stuck(consumer) =>
            {
                false
            }
            Self::Suspects { view, .. } => view.holds_nothing(consumer),
            _ => true,
        }
    }

    pub fn fits(self, waiter: &Waiter) -> bool {
        match self {
            Self::Appended(_) => true,
            Self::Backlog(view)
            | Self::Quota(view, _)
            | Self::Retries { view, .. }
            | Self::Suspects { view, .. } => waiter.has_capacity(view),
        }
    }

    /// How many of `entries` go to the first of so many waiters.
    pub fn share(self, entries: u64, first: &Waiter, waiters: usize) -> u64 {
        match self {
            Self::Suspects { .. } => 1,
            _ if first.is_greedy => u64::MAX,
            // With nobody behind it, a waiter takes all, and so also what arrives before its delivery.
            Self::Appended(_) | Self::Backlog(_) | Self::Retries { .. } if waiters == 1 => u64::MAX,
            _ => entries.div_ceil(waiters as u64),
        }
    }

    pub fn is_new(self) -> bool {
        !matches!(self, Self::Retries { .. } | Self::Suspects { .. })
    }
}

/// The waiters for one group of one stream.
#[derive(Default)]
pub struct Line {
    pub ready: BTreeSet<Ticket>,
    /// Their consumers held all that they may, when last looked at.
    pub full: BTreeSet<Ticket>,
    /// They wait to hold nothing in any of their streams, which one review cannot see. So any change
    /// sends them back to look.
    pub running_dry: BTreeSet<Ticket>,
    /// Those of `ready` that also claim, by how idle an entry must be.
    pub claiming: BTreeSet<(u64, Ticket)>,
    /// The subscribers for which the stream is quiet.
    pub quiet: BTreeSet<SubscriberId>,
    /// The node that they wait at. 0 on a single node.
    pub node: u64,
    /// Whether consumers wait at other nodes too, as of the last look at the group.
    pub is_shared: bool,
    /// Since when entries have been left for those.
    pub deferred_ms: Option<u64>,
    /// The group's, as of the last look at it.
    pub ack_deadline_ms: Option<u64>,
}

impl Line {
    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.ready.iter().chain(&self.full).chain(&self.running_dry).copied()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tickets().next().is_none() && self.quiet.is_empty()
    }

    pub(super) fn join(&mut self, ticket: Ticket, waiter: &Waiter, has_capacity: bool) {
        if has_capacity {
            self.ready.insert(ticket);
            self.claiming.extend(waiter.claim_idle_ms().map(|idle_ms| (idle_ms, ticket)));
        } else {
            self.full.insert(ticket);
        }
    }

    pub(super) fn leave(&mut self, ticket: Ticket, waiter: &Waiter) {
        self.ready.remove(&ticket);
        self.full.remove(&ticket);
        self.running_dry.remove(&ticket);
        if let Some(idle_ms) = waiter.claim_idle_ms() {
            self.claiming.remove(&(idle_ms, ticket));
        }
    }
}
