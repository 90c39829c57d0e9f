//! Looking at a group's pending list.

use either::Either;

use super::ids;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::engine::{Context, check};
use crate::structures::stream::{EntryId, Group, Pending, Stage};

/// At least what a reply spends on a listed item besides its name.
pub(super) const ITEM_BYTES: usize = 128;

impl From<Stage> for PendingStage {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Delivered(_) => Self::Delivered,
            Stage::Nacked => Self::Nacked,
            Stage::Resting => Self::Resting,
            Stage::Ready => Self::Ready,
            Stage::HeldBack => Self::HeldBack,
            Stage::Doomed => Self::Doomed,
        }
    }
}

/// Lists up to `limit` of the items, and also returns the ID of the first one left out.
pub(super) fn page<'a>(
    context: &Context,
    group: &Group,
    items: impl Iterator<Item = &'a Pending>,
    limit: u64,
) -> (Vec<PendingEntry>, Option<EntryId>) {
    let owner = |item: &Pending| item.owner().map(|slot| group.consumer(slot).name.as_str());
    let bytes =
        |item: &&Pending| ITEM_BYTES + owner(item).map_or(0, str::len) + item.reason().len();
    let (page, next) = context.page(items, check::limit_or(limit, u64::MAX), bytes);
    let describe = |item: &Pending| PendingEntry {
        id: item.id.into(),
        consumer: owner(item).map(String::from),
        idle: item.owner().map(|_| time::duration(item.idle_ms(context.now_ms()))),
        delivery_time: item.owner().map(|_| time::timestamp(item.delivered_ms)),
        deliveries: Some(item.deliveries),
        stage: PendingStage::from(item.stage).into(),
        due_time: item.due_ms.map(time::timestamp),
        reason: item.reason().into(),
        failures: item.failures,
    };
    (page.into_iter().map(describe).collect(), next.map(|item| item.id))
}

/// For a read that may go through all of something in a group.
pub(super) fn effort(context: &Context, key: &str, group: &str, size: fn(&Group) -> u64) -> Effort {
    Effort::of(context.group(key, group).map_or(0, |(_, group)| size(group) as usize))
}

impl Handler for PendingSummaryRequest {
    type Response = PendingSummaryResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort(context, &self.key, &self.group, Group::consumer_count)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (_, group) = context.group(&self.key, &self.group)?;
        let pending = group.pending();
        let counts = group.consumers_from("").map(|(slot, it)| (it, pending.held_by(slot).count()));
        let holders = counts.filter(|&(_, count)| count > 0).map(|(consumer, count)| {
            PendingCount { consumer: consumer.name.to_string(), pending: count }
        });
        let (consumers, next) = context.page(holders, u64::MAX, |it| 16 + it.consumer.len());
        let all = || pending.range(EntryId::MIN..=EntryId::MAX).map(|item| String::from(item.id));
        ready(PendingSummaryResponse {
            pending: Some(pending.len()),
            first_id: all().next().unwrap_or_default(),
            last_id: all().next_back().unwrap_or_default(),
            consumers,
            truncated: next.is_some(),
        })
    }
}

impl Handler for ListPendingRequest {
    type Response = ListPendingResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        super::check_names(&self.group, self.consumer())?;
        check::duration_ms("min_idle", self.min_idle)?;
        ids::range(&self.start, &self.end).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort(context, &self.key, &self.group, |group| group.pending().len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let (_, group) = context.group(&self.key, &self.group)?;
        let ids = ids::range(&self.start, &self.end)?;
        let pending = group.pending();
        let items = match self.consumer.as_deref().map(|name| group.slot_of(name)) {
            None => Either::Left(pending.range(ids)),
            Some(Some(owner)) => Either::Right(pending.range_of(owner, ids)),
            Some(None) => return ready(ListPendingResponse::default()),
        };
        let min_idle_ms = check::duration_ms("min_idle", self.min_idle)?.unwrap_or(0);
        let idle = items.filter(|item| item.is_idle_for(min_idle_ms, context.now_ms()));
        let (entries, next) = page(context, group, idle, self.limit);
        ready(ListPendingResponse { entries, next_id: next.map(String::from).unwrap_or_default() })
    }
}
