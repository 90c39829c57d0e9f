//! Group readers that wait for a delivery.
//!
//! **Layout.** An offer is a delivery that has yet to be proposed. It stands in a line for each of
//! its streams, by ticket, so the reader that has waited longest is served first.
//!
//! **Invariants.** An offer is served once, and then leaves all its lines. It joins them under its
//! shards' locks, and they are reviewed after every write to their stream, so no entry is missed.
//! What is decided here is only a guess: the delivery itself holds a consumer to its limits.
//!
//! **Costs.** A review takes O(log n) for each offer that it serves, and one look at each consumer
//! that had no room. Offers that wait for entries cost it nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::api::internal::proposal::Action;
use crate::api::internal::{Delivery, Proposal};
use crate::api::{FetchGroupRequest, Result, time};
use crate::engine::stream::Outlook;
use crate::engine::{Context, limit_or};
use crate::node::queue::{Submission, Verdict};

/// A backlog is counted up to here, which is enough to share it out.
const BACKLOG_ENTRIES: u64 = 1 << 16;

/// The most offers served from one line at once. Their deliveries bring on the next review.
const ROUND_OFFERS: usize = 256;

pub type Ticket = u64;

pub struct Offer {
    pub fetch: FetchGroupRequest,
    /// Its limits. The fetch is put in when it is served.
    pub delivery: Delivery,
    /// Likewise, without the delivery.
    pub proposal: Proposal,
    /// It takes all that it can, as a blocked XREADGROUP does, and not a fair share.
    pub is_greedy: bool,
    pub reply: oneshot::Sender<Verdict>,
}

impl Offer {
    fn has_room(&self, outlook: &Outlook) -> bool {
        outlook.has_room(&self.fetch.consumer, &self.delivery)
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
    Backlog(&'a Outlook<'a>),
    Retries {
        outlook: &'a Outlook<'a>,
        spares_lapsed: bool,
    },
}

impl Supply<'_> {
    fn entries(self) -> u64 {
        match self {
            Self::Appended(entries) => entries,
            Self::Backlog(outlook) => outlook.backlog(BACKLOG_ENTRIES),
            Self::Retries { outlook, .. } => outlook.retries(),
        }
    }

    fn is_for(self, offer: &Offer) -> bool {
        !matches!(self, Self::Retries { outlook, spares_lapsed: true } if outlook.has_lapsed(&offer.fetch.consumer))
    }

    fn fits(self, offer: &Offer) -> bool {
        match self {
            Self::Appended(_) => true,
            Self::Backlog(outlook) | Self::Retries { outlook, .. } => offer.has_room(outlook),
        }
    }
}

/// The offers for one group of one stream.
#[derive(Default)]
struct Line {
    ready: BTreeSet<Ticket>,
    /// Their consumers held all that they may, when last looked at.
    full: BTreeSet<Ticket>,
    /// Those of `ready` that also claim, by how idle an entry must be.
    claiming: BTreeSet<(u64, Ticket)>,
}

impl Line {
    fn join(&mut self, ticket: Ticket, offer: &Offer, has_room: bool) {
        if has_room {
            self.ready.insert(ticket);
            self.claiming.extend(offer.claim_idle_ms().map(|idle_ms| (idle_ms, ticket)));
        } else {
            self.full.insert(ticket);
        }
    }

    fn leave(&mut self, ticket: Ticket, offer: &Offer) {
        self.ready.remove(&ticket);
        self.full.remove(&ticket);
        if let Some(idle_ms) = offer.claim_idle_ms() {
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
pub struct Offers(Mutex<State>);

#[derive(Default)]
struct State {
    offers: HashMap<Ticket, Offer>,
    by_key: HashMap<CompactString, Lines>,
    due: BTreeSet<(u64, CompactString)>,
    next_ticket: Ticket,
}

impl Offers {
    /// Puts an offer in line, and returns the deliveries to propose, which may include its own.
    pub fn place(
        &self,
        offer: Offer,
        context: &Context,
        now_ms: u64,
    ) -> Result<(Ticket, Vec<Submission>)> {
        let group = CompactString::from(&offer.fetch.group);
        let look =
            |key: &String| Ok((CompactString::from(key), Outlook::new(context, key, &group)?));
        let outlooks = offer.fetch.streams.iter().map(|cursor| look(&cursor.key));
        let outlooks: Vec<(CompactString, Outlook)> = outlooks.collect::<Result<_>>()?;

        let mut state = self.0.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        for (key, outlook) in &outlooks {
            let lines = state.by_key.entry(key.clone()).or_default();
            let line = lines.by_group.entry(group.clone()).or_default();
            line.join(ticket, &offer, offer.has_room(outlook));
        }
        state.offers.insert(ticket, offer);
        let mut served = Vec::new();
        for (key, outlook) in &outlooks {
            state.serve(key, &group, outlook, now_ms, &mut served);
        }
        Ok((ticket, served))
    }

    /// Returns false if it is too late, and the offer's delivery is on its way.
    pub fn withdraw(&self, ticket: Ticket) -> bool {
        self.0.lock().remove(ticket).is_some()
    }

    pub fn keys(&self) -> Vec<CompactString> {
        self.0.lock().by_key.keys().cloned().collect()
    }

    /// Those of the keys that have offers.
    pub fn awaited<'a>(&self, keys: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
        let state = self.0.lock();
        keys.filter(|&key| state.by_key.contains_key(key)).collect()
    }

    /// Looks at a stream that has changed, and returns the deliveries to propose.
    pub fn review(&self, key: &str, context: &Context, now_ms: u64) -> Vec<Submission> {
        let (mut state, mut served) = (self.0.lock(), Vec::new());
        for group in state.groups_of(key) {
            match Outlook::new(context, key, &group) {
                Ok(outlook) => {
                    state.recheck_full(key, &group, &outlook);
                    state.serve(key, &group, &outlook, now_ms, &mut served);
                }
                Err(error) => {
                    while let Some(line) = state.line(key, &group)
                        && let Some(&ticket) = line.ready.first().or(line.full.first())
                        && let Some(offer) = state.remove(ticket)
                    {
                        _ = offer.reply.send(Err(error.clone()));
                    }
                }
            }
        }
        served
    }

    /// Adds deliveries for a record's appends to that same record, which saves them a sync.
    pub fn add_riders(&self, record: &mut Vec<Submission>) {
        let mut state = self.0.lock();
        if state.offers.is_empty() {
            return;
        }
        let mut appended = BTreeMap::<&str, u64>::new();
        for add in record.iter().flat_map(|it| &it.proposal.action).flat_map(Action::appends) {
            let due_now = if add.due.is_none() { add.entries.len() as u64 } else { 0 };
            *appended.entry(&add.key).or_default() += due_now;
        }
        let mut riders = Vec::new();
        for (key, entries) in appended {
            for group in state.groups_of(key) {
                state.share_out((key, &group), Supply::Appended(entries), &mut riders);
            }
        }
        record.append(&mut riders);
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        Some(self.0.lock().due.first()?.0)
    }

    /// The streams that are due for a review.
    pub fn take_due(&self, now_ms: u64) -> Vec<CompactString> {
        let (mut state, mut keys) = (self.0.lock(), Vec::new());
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

    fn recheck_full(&mut self, key: &str, group: &str, outlook: &Outlook) {
        let has_room = |ticket: &Ticket| self.offers[ticket].has_room(outlook);
        let full = self.line(key, group).into_iter().flat_map(|line| &line.full);
        for ticket in full.copied().filter(has_room).collect::<Vec<_>>() {
            self.refile(key, group, ticket, true);
        }
    }

    fn refile(&mut self, key: &str, group: &str, ticket: Ticket, has_room: bool) {
        if let Some(line) = self.by_key.get_mut(key).and_then(|it| it.by_group.get_mut(group)) {
            line.leave(ticket, &self.offers[&ticket]);
            line.join(ticket, &self.offers[&ticket], has_room);
        }
    }

    fn serve(
        &mut self,
        key: &str,
        group: &str,
        outlook: &Outlook,
        now_ms: u64,
        served: &mut Vec<Submission>,
    ) {
        // A consumer that has stalled would otherwise use up the deliveries of what it lost.
        let served_before = served.len();
        self.share_out((key, group), Supply::Retries { outlook, spares_lapsed: true }, served);
        if served.len() == served_before {
            self.share_out((key, group), Supply::Retries { outlook, spares_lapsed: false }, served);
        }
        self.share_out((key, group), Supply::Backlog(outlook), served);
        while let Some(&(idle_ms, ticket)) =
            self.line(key, group).and_then(|it| it.claiming.first())
            && let Some(due_ms) = outlook.claimable_at_ms(idle_ms)
        {
            if due_ms > now_ms {
                return self.review_at(key, due_ms);
            }
            if self.offers[&ticket].has_room(outlook) {
                return served
                    .extend(self.remove(ticket).map(|it| it.into_submission(u64::MAX, false)));
            }
            self.refile(key, group, ticket, false);
        }
    }

    /// Divides entries evenly among the ready offers.
    fn share_out(
        &mut self,
        (key, group): (&str, &str),
        supply: Supply,
        served: &mut Vec<Submission>,
    ) {
        if self.line(key, group).is_none_or(|line| line.ready.is_empty()) {
            return;
        }
        let (mut entries, served_before) = (supply.entries(), served.len());
        while entries > 0
            && served.len() - served_before < ROUND_OFFERS
            && let Some(Line { ready, .. }) = self.line(key, group)
            && let Some(&ticket) = ready.iter().find(|it| supply.is_for(&self.offers[it]))
        {
            let offer = &self.offers[&ticket];
            if !supply.fits(offer) {
                self.refile(key, group, ticket, false);
                continue;
            }
            // The last in line leaves nobody short, and can take what arrives meanwhile too.
            let takes_all = offer.is_greedy || ready.len() == 1;
            let share = if takes_all { u64::MAX } else { entries.div_ceil(ready.len() as u64) };
            entries = entries.saturating_sub(share.min(offer.most_entries()));
            let only_new = !matches!(supply, Supply::Retries { .. });
            served.extend(self.remove(ticket).map(|offer| offer.into_submission(share, only_new)));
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

    fn remove(&mut self, ticket: Ticket) -> Option<Offer> {
        let offer = self.offers.remove(&ticket)?;
        let group = offer.fetch.group.as_str();
        for key in offer.fetch.streams.iter().map(|cursor| cursor.key.as_str()) {
            // A fetch may name a stream twice.
            let Some(lines) = self.by_key.get_mut(key) else { continue };
            let Some(line) = lines.by_group.get_mut(group) else { continue };
            line.leave(ticket, &offer);
            if line.ready.is_empty() && line.full.is_empty() {
                lines.by_group.remove(group);
            }
            if lines.by_group.is_empty()
                && let Some(Lines { due_ms: Some(due_ms), .. }) = self.by_key.remove(key)
            {
                self.due.remove(&(due_ms, key.into()));
            }
        }
        Some(offer)
    }
}
