//! Group reads, asked for by a client or made on a subscriber's behalf.

use super::pinned::PinnedEntries;
use super::read::{filled, items_of};
use super::{check_names, ids};
use crate::api::*;
use crate::engine::handler::{Handler, Outcome};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::{Context, check};
use crate::format::Delivery;
use crate::structures::stream::{Allowance, EntryId, Group};

const UNLIMITED: Allowance = Allowance { entries: u64::MAX, bytes: u64::MAX };

/// For a read of what the consumer holds, where it starts.
fn held_after(cursor: &Cursor) -> Result<Option<EntryId>> {
    match cursor.after.as_str() {
        "" | ">" => Ok(None),
        "$" | "+" => Err(Error::invalid("after", "takes \">\" or an ID in a group's read")),
        id => ids::exact("after", id).map(Some),
    }
}

/// What is left of `in_flight` after what the consumer holds.
pub(super) fn capacity(group: &Group, consumer: &str, in_flight: Allowance) -> Allowance {
    let Some(held) = group.slot_of(consumer).map(|slot| group.pending().held_by(slot)) else {
        return in_flight;
    };
    Allowance {
        entries: in_flight.entries.saturating_sub(held.count()),
        bytes: in_flight.bytes.saturating_sub(held.weight()),
    }
}

impl FetchGroupRequest {
    /// Delivers within a subscriber's limits. Their own `fetch` is not looked at.
    fn deliver(
        &self,
        context: &mut Context,
        limits: &Delivery,
    ) -> Result<Outcome<FetchGroupResponse>> {
        let mut total = limits.total;
        let in_flight = limits.in_flight();
        let claim_idle_ms = check::duration_ms("claim_idle", self.claim_idle)?;
        for cursor in &self.streams {
            let policy = context.group(&cursor.key, &self.group)?.1.policy();
            let is_ordered = policy.is_some_and(|policy| policy.order.is_some());
            check::require(
                !(self.no_ack && is_ordered),
                "no_ack",
                "cannot keep the order of order_by_field",
            )?;
        }
        let mut response = FetchGroupResponse::default();
        let mut pinned = Vec::new();
        for cursor in &self.streams {
            let held_after = held_after(cursor)?;
            let mut granted =
                context.allowance(self.limit).min(Allowance { entries: total, ..UNLIMITED });
            let mut dispatcher = context.dispatcher(&cursor.key, &self.group)?;
            let consumer = dispatcher.see(&self.consumer);
            if held_after.is_none() {
                granted = granted.min(capacity(&dispatcher.group, &self.consumer, in_flight));
            }

            let mut left = granted;
            let mut delivered = Vec::new();
            if let Some(after) = held_after {
                delivered = dispatcher.deliver_held(consumer, after, &mut left)?;
            } else {
                // Claims come first, or with no minimum they would take the others again.
                if let Some(idle_ms) = claim_idle_ms {
                    delivered = dispatcher.deliver_idle(consumer, idle_ms, &mut left)?;
                }
                if !limits.only_new {
                    delivered.append(&mut dispatcher.deliver_ready(consumer, &mut left)?);
                }
                delivered.append(&mut dispatcher.deliver_new(consumer, self.no_ack, &mut left)?);
            }
            let ack_deadline =
                dispatcher.group.policy().and_then(|it| it.ack_deadline_ms).map(time::duration);
            let after = dispatcher.group.progress().last_delivered.into();
            drop(dispatcher);

            context.charge(granted, left);
            total -= delivered.len() as u64;
            response.truncated |= context.reply_bytes_left() == 0 && left.entries > 0;
            response.cursors.push(Cursor { key: cursor.key.clone(), after });
            if held_after.is_some() || !delivered.is_empty() {
                response.batches.push(EntryBatch {
                    key: cursor.key.clone(),
                    ack_deadline,
                    ..EntryBatch::default()
                });
                pinned.push(PinnedEntries::from(delivered));
            }
        }
        Ok(PinnedEntries::defer_all(pinned, move |lists| FetchGroupResponse {
            batches: filled(response.batches, lists),
            ..response
        }))
    }
}

impl Handler for FetchGroupRequest {
    type Response = FetchGroupResponse;

    const IS_UPKEEP: bool = true;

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

    pub(super) fn in_flight(&self) -> Allowance {
        Allowance { entries: self.max_in_flight, bytes: self.max_in_flight_bytes }
    }

    fn checked_fetch(&self) -> Result<&FetchGroupRequest> {
        check::required("fetch", self.fetch.as_ref())
    }
}

impl Handler for Delivery {
    type Response = FetchGroupResponse;

    const IS_UPKEEP: bool = true;

    fn keys(&self) -> Keys<'_> {
        self.fetch.as_ref().map(Handler::keys).unwrap_or_default()
    }

    fn check(&self) -> Result<()> {
        self.checked_fetch()?.check()
    }

    fn items(&self) -> usize {
        self.fetch.as_ref().map_or(0, Handler::items)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        self.checked_fetch()?.deliver(context, self)
    }
}
