//! Taking over another consumer's entries.

use super::effort;
use super::pinned::PinnedEntries;
use super::{check_names, ids};
use crate::api::claim_request::Delivered as DeliveredAt;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::value::PENDING_BYTES;
use crate::engine::{Context, check};
use crate::structures::stream::{
    Claim, Claimed, Delivered, ENTRY_OVERHEAD, EntryId, Pinned, Recount,
};

const AUTO_CLAIM_ENTRIES: u64 = 100;

/// How many pending entries an automatic claim looks at for each that it may take.
const LOOKS_PER_ENTRY: u64 = 10;

fn recount(ids_only: bool) -> Recount {
    if ids_only { Recount::Keep } else { Recount::Add(1) }
}

fn weight(taken: &Delivered, ids_only: bool) -> u32 {
    taken.entry.as_ref().filter(|_| !ids_only).map_or(ENTRY_OVERHEAD, Pinned::weight)
}

fn respond<T: Send + 'static>(
    taken: Vec<Delivered>,
    ids_only: bool,
    response: impl FnOnce(Vec<Entry>) -> T + Send + 'static,
) -> Result<Outcome<T>> {
    let pinned = PinnedEntries::from(taken);
    Ok(if ids_only { Outcome::Ready(response(pinned.labels())) } else { pinned.defer(response) })
}

impl ClaimRequest {
    /// As in Redis, a time in the future or before 1970 counts as now.
    fn delivered_ms(&self, now_ms: u64) -> Result<u64> {
        let asked = match self.delivered {
            None => None,
            Some(DeliveredAt::Idle(idle)) => {
                now_ms.checked_sub(check::duration_ms("idle", Some(idle))?.unwrap_or(0))
            }
            Some(DeliveredAt::DeliveryTime(time)) => {
                Some(check::timestamp_ms("delivery_time", time)?)
            }
        };
        Ok(asked.map_or(now_ms, |ms| ms.min(now_ms)))
    }
}

impl Handler for ClaimRequest {
    type Response = ClaimResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check_names(&self.group, &self.consumer)?;
        check::duration_ms("min_idle", self.min_idle)?;
        check::count("deliveries", self.deliveries)?;
        self.delivered_ms(0)?;
        ids::optional("last_id", &self.last_id)?;
        ids::list(&self.ids).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort::to_find(context, &self.key, &self.ids)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let delivered_ms = self.delivered_ms(context.now_ms())?;
        let granted = context.allowance(0);
        context
            .take_slack(|| if self.force { PENDING_BYTES * self.ids.len() as u64 } else { 0 })?;
        context.make_room_for_consumer(&self.key, &self.group, &self.consumer)?;
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        let claim = Claim {
            consumer: dispatcher.see(&self.consumer),
            min_idle_ms: check::duration_ms("min_idle", self.min_idle)?.unwrap_or(0),
            delivered_ms,
            deliveries: self.deliveries.map_or(recount(self.ids_only), Recount::Set),
            force: self.force,
            isolates: false,
        };
        dispatcher.skip_to(ids::optional("last_id", &self.last_id)?.unwrap_or_default());

        let mut ids = ids::list(&self.ids)?.into_iter();
        let mut taken = Vec::new();
        let mut left = granted;
        while !left.is_spent()
            && let Some(id) = ids.next()
        {
            if let Claimed::Taken(entry) = dispatcher.claim(id, claim)? {
                left.spend(weight(&entry, self.ids_only));
                taken.push(entry);
            }
        }
        drop(dispatcher);
        context.charge(granted, left);
        let untried = ids.len() as u64;
        respond(taken, self.ids_only, move |entries| ClaimResponse { entries, untried })
    }
}

impl Handler for AutoClaimRequest {
    type Response = AutoClaimResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check_names(&self.group, &self.consumer)?;
        check::duration_ms("min_idle", self.min_idle)?;
        ids::range_start(&self.start).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        let looks = check::limit_or(self.limit, AUTO_CLAIM_ENTRIES).saturating_mul(LOOKS_PER_ENTRY);
        effort::on_group(context, (&self.key, &self.group), |stream, group| {
            effort::to_revisit(stream, group, looks)
        })
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let granted = context.allowance(check::limit_or(self.limit, AUTO_CLAIM_ENTRIES));
        let delivered_ms = context.now_ms();
        context.make_room_for_consumer(&self.key, &self.group, &self.consumer)?;
        let mut dispatcher = context.dispatcher(&self.key, &self.group)?;
        let claim = Claim {
            consumer: dispatcher.see(&self.consumer),
            min_idle_ms: check::duration_ms("min_idle", self.min_idle)?.unwrap_or(0),
            delivered_ms,
            deliveries: recount(self.ids_only),
            force: false,
            isolates: true,
        };

        let mut taken = Vec::new();
        let mut deleted_ids = Vec::new();
        let mut left = granted;
        let mut next = dispatcher.group.pending().first_from(ids::range_start(&self.start)?);
        for _ in 0..granted.entries.saturating_mul(LOOKS_PER_ENTRY) {
            let Some(id) = next.filter(|_| !left.is_spent()) else {
                break;
            };
            match dispatcher.claim(id, claim)? {
                Claimed::Taken(entry) => {
                    left.spend(weight(&entry, self.ids_only));
                    taken.push(entry);
                }
                Claimed::Dropped => {
                    left.spend(ENTRY_OVERHEAD);
                    deleted_ids.push(id.into());
                }
                Claimed::Skipped => {}
            }
            next = id.next().and_then(|from: EntryId| dispatcher.group.pending().first_from(from));
        }
        drop(dispatcher);
        context.charge(granted, left);
        let next_id = next.map(String::from).unwrap_or_default();
        respond(taken, self.ids_only, |entries| AutoClaimResponse { entries, deleted_ids, next_id })
    }
}
