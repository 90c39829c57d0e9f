//! XINFO.

use prost::Message;

use super::pending::{self, ITEM_BYTES};
use super::pinned::PinnedEntries;
use super::read::select;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::engine::{Context, check};
use crate::structures::stream::{Consumer, ConsumerSlot, Direction, EntryId, Group, Stream};

const FULL_INFO_ENTRIES: u64 = 10;
const EVERY_ID: std::ops::RangeInclusive<EntryId> = EntryId::MIN..=EntryId::MAX;

pub(in crate::engine) fn group_info(
    stream: &Stream,
    (name, group): (&str, &Group),
) -> Result<GroupInfo> {
    Ok(GroupInfo {
        name: name.into(),
        consumers: Some(group.consumer_count()),
        pending: Some(group.pending().len()),
        last_delivered_id: group.progress().last_delivered.into(),
        entries_read: group.progress().entries_read,
        lag: Some(stream.lag(group)?),
        nacked: Some(group.pending().unowned()),
        policy: group.policy().map(GroupPolicy::from),
        held_back: Some(group.pending().held_back()),
        dead_letters: Some(group.dead_letters()),
        lost: group.policy_state().lost,
        redeliveries: group.policy_state().redeliveries,
        ..GroupInfo::default()
    })
}

pub(in crate::engine) fn consumer_info(
    group: &Group,
    (slot, consumer): (ConsumerSlot, &Consumer),
    now_ms: u64,
) -> ConsumerInfo {
    let since = |ms: u64| time::duration(now_ms.saturating_sub(ms));
    ConsumerInfo {
        name: consumer.name.to_string(),
        pending: Some(group.pending().held_by(slot).count()),
        seen_time: Some(time::timestamp(consumer.seen_ms)),
        idle: Some(since(consumer.seen_ms)),
        active_time: consumer.active_ms.map(time::timestamp),
        inactive: consumer.active_ms.map(since),
        connected: None,
    }
}

/// The groups from this name on that fit in the reply, and the first that does not.
fn groups_page<'a>(
    context: &Context,
    stream: &'a Stream,
    start: &str,
) -> (Vec<(&'a str, &'a Group)>, Option<&'a str>) {
    let policy_bytes =
        |group: &Group| group.policy().map_or(0, |it| GroupPolicy::from(it).encoded_len());
    let bytes = |(name, group): &(&str, &Group)| ITEM_BYTES + name.len() + policy_bytes(group);
    let (page, next) = context.page(stream.groups().iter_from(start), u64::MAX, bytes);
    (page, next.map(|(name, _)| name))
}

/// As `groups_page`, for consumers.
fn consumers_page<'a>(
    context: &Context,
    group: &'a Group,
    start: &str,
) -> (Vec<(ConsumerSlot, &'a Consumer)>, Option<&'a str>) {
    let (page, next) =
        context.page(group.consumers_from(start), u64::MAX, |it| ITEM_BYTES + it.1.name.len());
    (page, next.map(|(_, consumer)| consumer.name.as_str()))
}

fn group_details(context: &Context, stream: &Stream, limit: u64) -> Result<Vec<GroupDetail>> {
    let detail = |(name, group): (&str, &Group)| {
        let consumer_detail = |(slot, consumer)| ConsumerDetail {
            consumer: Some(consumer_info(group, (slot, consumer), context.now_ms())),
            pending: pending::page(context, group, group.pending().range_of(slot, EVERY_ID), limit)
                .0,
        };
        Ok(GroupDetail {
            group: Some(group_info(stream, (name, group))?),
            pending: pending::page(context, group, group.pending().range(EVERY_ID), limit).0,
            consumers: consumers_page(context, group, "")
                .0
                .into_iter()
                .map(consumer_detail)
                .collect(),
        })
    };
    groups_page(context, stream, "").0.into_iter().map(detail).collect()
}

impl Handler for InfoRequest {
    type Response = InfoResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::require(self.full || self.limit.is_none(), "limit", "needs full")
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let stream = context.existing_stream(&self.key)?;
        let marks = stream.marks();
        let entries = stream.entries();
        let mut info = InfoResponse {
            length: Some(entries.len()),
            last_id: marks.last_id.into(),
            first_id: entries.first_id().unwrap_or_default().into(),
            max_deleted_id: marks.max_deleted_id.into(),
            entries_added: Some(marks.entries_added),
            groups: Some(stream.groups().count()),
            bytes: Some(entries.bytes()),
            retention: stream.retention().map(Retention::from),
            delayed: Some(stream.delayed().len()),
            next_due_time: stream.delayed().next_due_ms().map(time::timestamp),
            deduplication: Some(stream.receipts().into()),
            ..InfoResponse::default()
        };
        if self.full {
            let limit = self.limit.unwrap_or(FULL_INFO_ENTRIES);
            info.group_details = group_details(context, stream, limit)?;
            let listed = select(context, stream, EVERY_ID, Direction::Forward, limit)?.entries;
            info.truncated = context.reply_bytes_left() == 0;
            return Ok(
                PinnedEntries::from(listed).defer(move |entries| InfoResponse { entries, ..info })
            );
        }

        // Both ends are given however large they are, if the reply has any room.
        let mut ends = Vec::new();
        info.truncated = context.reply_bytes_left() == 0 && !entries.is_empty();
        if !info.truncated {
            for id in [entries.first_id(), entries.last_id()].into_iter().flatten() {
                ends.extend(
                    entries.find(id)?.inspect(|it| _ = context.reserve(it.weight() as usize)),
                );
            }
        }
        Ok(PinnedEntries::from(ends).defer(move |mut ends| InfoResponse {
            last_entry: ends.pop(),
            first_entry: ends.pop(),
            ..info
        }))
    }
}

impl Handler for ListGroupsRequest {
    type Response = ListGroupsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn effort(&self, _: &Context) -> Effort {
        // Counting a lag can read the disk.
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let stream = context.existing_stream(&self.key)?;
        let (page, next) = groups_page(context, stream, &self.start);
        let groups =
            page.into_iter().map(|group| group_info(stream, group)).collect::<Result<_>>()?;
        ready(ListGroupsResponse { groups, next_name: next.map(String::from) })
    }
}

impl Handler for ListConsumersRequest {
    type Response = ListConsumersResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::name("group", &self.group)
    }

    fn effort(&self, context: &Context) -> Effort {
        pending::effort(context, &self.key, &self.group, Group::consumer_count)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        context.existing_stream(&self.key)?;
        let (_, group) = context.group(&self.key, &self.group)?;
        let (page, next) = consumers_page(context, group, &self.start);
        let consumers =
            page.into_iter().map(|it| consumer_info(group, it, context.now_ms())).collect();
        ready(ListConsumersResponse { consumers, next_name: next.map(String::from) })
    }
}
