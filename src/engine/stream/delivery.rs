//! Group reads, asked for by a client or made on a subscriber's behalf.

use std::collections::BTreeSet;

use super::effort;
use super::group_view::GroupView;
use super::pinned::PinnedEntries;
use super::read::{filled, items_of, total_allowance};
use super::{check_names, ids};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::value::PENDING_BYTES;
use crate::engine::{Context, check};
use crate::format::{Delivery, Standing};
use crate::structures::stream::Direction;
use crate::structures::stream::{Allowance, ConsumerSlot, Dispatcher, EntryId, Window};

/// For a read of what the consumer holds, where it starts.
fn held_after(cursor: &Cursor) -> Result<Option<EntryId>> {
    match cursor.after.as_str() {
        "" | ">" => Ok(None),
        "$" | "+" => Err(Error::invalid("after", "takes \">\" or an ID in a group's read")),
        id => ids::exact("after", id).map(Some),
    }
}

/// Which streams of a read may give new entries, so that a suspect has no company.
#[derive(PartialEq)]
enum Open {
    All,
    Only(usize),
    None,
}

impl FetchGroupRequest {
    fn views<'a>(&self, context: &'a Context) -> Result<Vec<GroupView<'a>>> {
        self.streams
            .iter()
            .map(|cursor| GroupView::new(context, &cursor.key, &self.group))
            .collect()
    }

    fn open_streams(&self, context: &Context, limits: &Delivery) -> Result<Open> {
        if self.streams.len() == 1 && !limits.holds_elsewhere {
            return Ok(Open::All);
        }
        let views = self.views(context)?;
        if limits.window() != Window::UNLIMITED
            && GroupView::must_run_dry(views.iter(), &self.consumer, limits.holds_elsewhere)
        {
            return Ok(Open::None);
        }
        let is_free = !limits.only_new
            && !limits.holds_elsewhere
            && views.iter().all(|view| view.holds_nothing(&self.consumer));
        let with_suspect = views.iter().position(|view| is_free && view.suspects() > 0);
        Ok(with_suspect.map_or(Open::All, Open::Only))
    }

    /// One for each stream. A missing group is left for the read itself to report.
    pub(in crate::engine) fn standings(&self, context: &Context) -> Vec<Standing> {
        let standing = |cursor: &Cursor| match GroupView::new(context, &cursor.key, &self.group) {
            Ok(view) if !view.holds_nothing(&self.consumer) => Standing::Holding,
            Ok(view) if view.suspects() > 0 => Standing::SuspectWaits,
            _ => Standing::Unspecified,
        };
        self.streams.iter().map(standing).collect()
    }

    /// Each group sees only its own entries, and would take one for alone that is not.
    pub(in crate::engine) fn note_company(
        &self,
        context: &mut Context,
        holds_elsewhere: bool,
    ) -> Result<()> {
        if self.streams.len() == 1 && !holds_elsewhere || !context.now().is_current() {
            return Ok(());
        }
        let holds = Vec::from_iter(
            self.views(context)?.iter().map(|view| view.held_by(&self.consumer) > 0),
        );
        let holding = self.streams.iter().zip(holds).filter(|&(_, holds)| holds);
        let keys = BTreeSet::from_iter(holding.map(|(cursor, _)| &cursor.key));
        for key in keys.iter().filter(|_| keys.len() > 1 || holds_elsewhere) {
            let mut dispatcher = context.dispatcher(key, &self.group)?;
            let consumer = dispatcher.see(&self.consumer);
            dispatcher.note_company_elsewhere(consumer);
        }
        Ok(())
    }

    /// Meets one stream's damage before the entries of the others are taken, only to go unsent.
    fn check_readable(&self, context: &Context) -> Result<()> {
        for cursor in self.streams.iter().skip(1) {
            let (stream, group) = context.group(&cursor.key, &self.group)?;
            let Some(next) = group.progress().last_delivered.next() else { continue };
            let (ids, mut allowance) = (next..=EntryId::MAX, context.allowance(self.limit));
            if stream.entries().survey(ids.clone(), Direction::Forward, allowance).is_none() {
                stream.entries().select(ids, Direction::Forward, &mut allowance)?;
            }
        }
        Ok(())
    }

    fn effort_within(&self, context: &Context, limits: &Delivery) -> Effort {
        let most = limits.total.min(limits.max_in_flight);
        let allowance = context.allowance(check::limit_or(self.limit, u64::MAX).min(most).max(1));
        let of_stream = |cursor: &Cursor| {
            effort::on_group(context, (&cursor.key, &self.group), |stream, group| {
                let is_new = held_after(cursor) == Ok(None);
                let has_retries = group.pending().ready() + group.pending().suspects() > 0;
                let revisits = !is_new || self.claim_idle.is_some() || has_retries;
                let old = revisits.then(|| effort::to_revisit(stream, group, u64::MAX));
                let new = is_new.then(|| effort::to_deliver_new(stream, group, allowance));
                old.into_iter().chain(new).sum()
            })
        };
        // As in `check_readable`.
        let to_check = |cursor: &Cursor| {
            effort::on_group(context, (&cursor.key, &self.group), |stream, group| {
                let ids =
                    group.progress().last_delivered.next().unwrap_or(EntryId::MAX)..=EntryId::MAX;
                let survey =
                    stream.entries().survey(ids, Direction::Forward, context.allowance(self.limit));
                Effort::long_if(survey.is_none())
            })
        };
        self.streams.iter().map(of_stream).chain(self.streams.iter().skip(1).map(to_check)).sum()
    }

    /// Delivers within a subscriber's limits. Their own `fetch` is not looked at.
    fn deliver(
        &self,
        context: &mut Context,
        limits: &Delivery,
    ) -> Result<Outcome<FetchGroupResponse>> {
        let mut total = limits.total;
        let mut asked = total_allowance(self.total_limit, self.total_bytes);
        let window = limits.window();
        let claim_idle_ms = check::duration_ms("claim_idle", self.claim_idle)?;
        for cursor in &self.streams {
            context.make_room_for_consumer(&cursor.key, &self.group, &self.consumer)?;
            let policy = context.group(&cursor.key, &self.group)?.1.policy();
            let is_ordered = policy.is_some_and(|policy| policy.order.is_some());
            check::require(
                !(self.no_ack && is_ordered),
                "no_ack",
                "cannot keep the order of order_by_field",
            )?;
        }
        self.check_readable(context)?;
        let mut response = FetchGroupResponse::default();
        let mut pinned = Vec::new();
        let open = self.open_streams(context, limits)?;
        for (at, cursor) in self.streams.iter().enumerate() {
            let held_after = held_after(cursor)?;
            let is_skipped = asked.is_spent();
            let mut granted = context
                .allowance(self.limit)
                .min(asked)
                .min(Allowance { entries: total, ..Allowance::UNLIMITED });
            let mut may_hold_back = context.slack.get().fits(PENDING_BYTES);
            let mut dispatcher = context.dispatcher(&cursor.key, &self.group)?;
            let consumer = dispatcher.see(&self.consumer);
            if held_after.is_none() {
                granted =
                    granted.min(dispatcher.group.capacity(Some(consumer), window, dispatcher.now));
                if ![Open::All, Open::Only(at)].contains(&open) {
                    granted.entries = 0;
                }
            }
            // A subscriber is sent entries whether or not it is hung, but any other read is its own doing.
            if held_after.is_some() || window == Window::UNLIMITED {
                dispatcher.note_alive(consumer);
            }

            let mut left = granted;
            let mut delivered = Vec::new();
            let mut trimmed_through = None;
            if let Some(after) = held_after {
                delivered = dispatcher.deliver_held(consumer, after, limits.resumes, &mut left)?;
            } else {
                // Claims come first, or with no minimum they would take the others again.
                if let Some(idle_ms) = claim_idle_ms {
                    delivered = dispatcher.deliver_idle(consumer, idle_ms, &mut left)?;
                }
                // A consumer that seems stuck may only be ignoring the retries, which a new entry would show.
                let is_stuck = dispatcher.group.consumer(consumer).stuck_on.is_some();
                if !limits.only_new && !is_stuck {
                    delivered.append(&mut dispatcher.deliver_ready(consumer, &mut left)?);
                }
                let mut new =
                    dispatcher.deliver_new(consumer, self.no_ack, &mut may_hold_back, &mut left)?;
                if !new.is_empty() {
                    trimmed_through = dispatcher.group.take_untold_loss();
                }
                delivered.append(&mut new);
                if !limits.only_new && is_stuck {
                    delivered.append(&mut dispatcher.deliver_ready(consumer, &mut left)?);
                }
            }
            limits.note_subscriptions(&mut dispatcher, consumer, !delivered.is_empty());
            let ack_deadline =
                dispatcher.group.policy().and_then(|it| it.ack_deadline_ms).map(time::duration);
            let after = dispatcher.group.progress().last_delivered.into();
            drop(dispatcher);

            context.charge(granted, left);
            asked.deduct(granted, left);
            context.slack.update(|slack| {
                slack.cut_to(may_hold_back.saturating_add(1).saturating_mul(PENDING_BYTES))
            });
            total -= delivered.len() as u64;
            response.truncated |= context.reply_bytes_left() == 0 && left.entries > 0;
            response.cursors.push(Cursor { key: cursor.key.clone(), after });
            // An empty batch would say that the consumer holds nothing more.
            if held_after.is_some() && !is_skipped || !delivered.is_empty() {
                response.batches.push(EntryBatch {
                    key: cursor.key.clone(),
                    ack_deadline,
                    trimmed_through: trimmed_through.map(String::from).unwrap_or_default(),
                    ..EntryBatch::default()
                });
                pinned.push(PinnedEntries::from(delivered));
            }
        }
        self.note_company(context, limits.holds_elsewhere)?;
        Ok(PinnedEntries::defer_all(pinned, move |lists| FetchGroupResponse {
            batches: filled(response.batches, lists),
            ..response
        }))
    }
}

impl Handler for FetchGroupRequest {
    type Response = FetchGroupResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        let keys = self.streams.iter().map(|cursor| &cursor.key);
        Keys::default().and("streams.key", keys, Access::Write, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("streams", &self.streams)?;
        check_names(&self.group, &self.consumer)?;
        check::duration_ms("block", self.block)?;
        check::duration_ms("claim_idle", self.claim_idle)?;
        check::each("streams", &self.streams, held_after).map(drop)
    }

    fn items(&self) -> usize {
        items_of(&self.streams)
    }

    fn effort(&self, context: &Context) -> Effort {
        self.effort_within(context, &Delivery::unlimited())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        self.deliver(context, &Delivery::unlimited())
    }
}

impl Delivery {
    pub fn unlimited() -> Self {
        let total = u64::MAX;
        let max_in_flight = u64::MAX;
        let max_in_flight_bytes = u64::MAX;
        Self { total, max_in_flight, max_in_flight_bytes, ..Self::default() }
    }

    pub fn window(&self) -> Window {
        Window {
            entries_min: self.min_in_flight,
            entries_max: self.max_in_flight,
            bytes_max: self.max_in_flight_bytes,
        }
    }

    /// Tells the other nodes where the consumer now waits, and which of theirs seem to have gone.
    fn note_subscriptions(
        &self,
        dispatcher: &mut Dispatcher,
        consumer: ConsumerSlot,
        was_served: bool,
    ) {
        let group = &mut dispatcher.group;
        match self.window() {
            _ if self.node == 0 => {}
            // A blocked read waits until it is served, and for any one entry.
            Window::UNLIMITED if was_served => _ = group.unsubscribe(consumer),
            Window::UNLIMITED => {
                let entries_max = group.pending().held_by(consumer).count() + 1;
                group.subscribe(
                    consumer,
                    self.node,
                    Window { entries_max, ..Window::UNLIMITED },
                    false,
                );
            }
            window => group.subscribe(consumer, self.node, window, was_served),
        }
        for name in &self.absent {
            if let Some(absent) = group.slot_of(name) {
                group.unsubscribe(absent);
            }
        }
    }

    fn checked_fetch(&self) -> Result<&FetchGroupRequest> {
        check::required("fetch", self.fetch.as_ref())
    }
}

impl Handler for Delivery {
    type Response = FetchGroupResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        self.fetch.as_ref().map(Handler::keys).unwrap_or_default()
    }

    fn check(&self) -> Result<()> {
        self.checked_fetch()?.check()
    }

    fn items(&self) -> usize {
        self.fetch.as_ref().map_or(0, Handler::items)
    }

    fn effort(&self, context: &Context) -> Effort {
        self.fetch.as_ref().map_or(Effort::NONE, |fetch| fetch.effort_within(context, self))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        self.checked_fetch()?.deliver(context, self)
    }
}
