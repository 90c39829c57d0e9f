//! What stream commands take. Any that may read the disk is long.

use std::ops::RangeInclusive;

use super::ids;
use crate::engine::Context;
use crate::engine::effort::Effort;
use crate::structures::stream::{
    Allowance, Direction, EntryId, Group, References, Stream, Threshold, Trim,
};

/// So many entries are picked for a reply in one step.
const PICKED_PER_STEP: u64 = 32;

/// A command on a key that is no stream only fails.
pub(super) fn on_stream(
    context: &Context,
    key: &str,
    effort: impl FnOnce(&Stream) -> Effort,
) -> Effort {
    context.stream(key).ok().flatten().map_or(Effort::NONE, effort)
}

pub(super) fn on_group(
    context: &Context,
    (key, group): (&str, &str),
    effort: impl FnOnce(&Stream, &Group) -> Effort,
) -> Effort {
    on_stream(context, key, |stream| {
        stream.groups().get(group).map_or(Effort::NONE, |it| effort(stream, it))
    })
}

pub(super) fn to_select(
    stream: &Stream,
    ids: RangeInclusive<EntryId>,
    direction: Direction,
    allowance: Allowance,
) -> Effort {
    let survey = stream.entries().survey(ids, direction, allowance);
    survey.map_or(Effort::LONG, |it| Effort(it.entries / PICKED_PER_STEP))
}

/// For lookups anywhere among these IDs, apart from their number.
fn to_look_among(stream: &Stream, ids: impl IntoIterator<Item = EntryId>) -> Effort {
    let span = ids
        .into_iter()
        .fold(EntryId::MAX..=EntryId::MIN, |span, id| id.min(*span.start())..=id.max(*span.end()));
    Effort::long_if(
        stream.entries().survey(span, Direction::Forward, Allowance::UNLIMITED).is_none(),
    )
}

/// Each entry may be looked for in every group.
pub(super) fn to_find(context: &Context, key: &str, ids: &[String]) -> Effort {
    on_stream(context, key, |stream| {
        to_look_among(stream, ids::list(ids).unwrap_or_default())
            + Effort::of(ids.len()) * (1 + stream.groups().count() / 4)
    })
}

/// For a walk over so many of a group's pending entries.
pub(super) fn to_revisit(stream: &Stream, group: &Group, most: u64) -> Effort {
    let mut pending = group.pending().range(EntryId::MIN..=EntryId::MAX).map(|item| item.id);
    to_look_among(stream, pending.next().into_iter().chain(pending.next_back()))
        + Effort(group.pending().len().min(most)) * 2
}

pub(super) fn to_deliver_new(stream: &Stream, group: &Group, allowance: Allowance) -> Effort {
    let Some(next) = group.progress().last_delivered.next() else { return Effort::NONE };
    // An ordered group reads payloads, and any number of entries may be held back.
    let is_ordered = group.policy().is_some_and(|policy| policy.order.is_some());
    let allowance = if is_ordered { Allowance::UNLIMITED } else { allowance };
    let survey = stream.entries().survey(next..=EntryId::MAX, Direction::Forward, allowance);
    survey
        .filter(|it| it.are_in_memory || !is_ordered)
        .map_or(Effort::LONG, |it| Effort(it.entries))
}

/// Once so many entries are added.
pub(super) fn to_trim(stream: &Stream, trim: Trim, added: u64) -> Effort {
    let (through, excess) = match trim.threshold {
        Threshold::MaxLength(len) => {
            (EntryId::MAX, (stream.entries().len() + added).saturating_sub(len))
        }
        Threshold::MinId(id) => (id, u64::MAX),
    };
    let is_plain = trim.references == References::Keep;
    // Entries that groups still need are passed over, and do not count.
    let entries = if is_plain || excess == 0 { excess.min(trim.limit) } else { u64::MAX };
    let allowance = Allowance { entries, ..Allowance::UNLIMITED };
    let survey = stream.entries().survey(EntryId::MIN..=through, Direction::Forward, allowance);
    match survey {
        Some(it) if !is_plain => Effort(it.entries) * (1 + stream.groups().count()),
        Some(it) if it.entries == 0 || !stream.has_many_groups_behind() => Effort(it.entries / 256),
        _ => Effort::LONG,
    }
}

pub(in crate::engine) fn timer_effort(
    stream: &Stream,
    now_ms: u64,
    allowance: Allowance,
) -> Effort {
    let due = stream.groups().due(now_ms).map(|(_, group)| group);
    let of_group = |group: &Group| {
        // A dead letter's payload is read.
        Effort::long_if(group.policy().is_some_and(|policy| policy.dead_letter_key.is_some()))
            + Effort(group.pending().len().min(allowance.entries)) * 2
            + Effort(group.consumer_count())
    };
    let delayed = stream.delayed();
    let released = Allowance { entries: delayed.len(), bytes: delayed.bytes() }.min(allowance);
    let has_old_receipts = stream.receipts().next_expiry_ms().is_some_and(|ms| ms <= now_ms);
    due.map(of_group).sum::<Effort>()
        + Effort(released.entries)
        + Effort::long_if(has_old_receipts || !stream.is_retention_at_hand(released, now_ms))
}
