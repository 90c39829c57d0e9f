//! Reading entries without a group.

use std::ops::RangeInclusive;

use super::effort;
use super::ids;
use super::pinned::PinnedEntries;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::engine::{Context, check};
use crate::structures::stream::{Allowance, Direction, EntryId, Selection, Stream};

impl Handler for StreamServiceLengthRequest {
    type Response = StreamServiceLengthResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let length = Some(context.stream(&self.key)?.map_or(0, |stream| stream.entries().len()));
        ready(StreamServiceLengthResponse { length })
    }
}

/// Takes up to `limit` entries, and their room in the reply.
pub(super) fn select(
    context: &Context,
    stream: &Stream,
    ids: RangeInclusive<EntryId>,
    direction: Direction,
    limit: u64,
) -> Result<Selection> {
    select_within(context, stream, ids, direction, limit, &mut total_allowance(0, 0))
}

/// What a read may take from all its streams together.
pub(super) fn total_allowance(total_limit: u64, total_bytes: u64) -> Allowance {
    let entries = check::limit_or(total_limit, u64::MAX);
    Allowance { entries, bytes: check::limit_or(total_bytes, u64::MAX) }
}

fn select_within(
    context: &Context,
    stream: &Stream,
    ids: RangeInclusive<EntryId>,
    direction: Direction,
    limit: u64,
    total: &mut Allowance,
) -> Result<Selection> {
    let granted = context.allowance(limit).min(*total);
    let mut left = granted;
    let selection = stream.entries().select(ids, direction, &mut left)?;
    context.charge(granted, left);
    total.deduct(granted, left);
    Ok(selection)
}

impl RangeRequest {
    fn direction(&self) -> Direction {
        if self.reverse { Direction::Backward } else { Direction::Forward }
    }
}

impl Handler for RangeRequest {
    type Response = RangeResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        ids::range(&self.start, &self.end).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        let Ok(ids) = ids::range(&self.start, &self.end) else { return Effort::NONE };
        let allowance = context.allowance(self.limit);
        effort::on_stream(context, &self.key, |stream| {
            effort::to_select(stream, ids, self.direction(), allowance)
        })
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let Some(stream) = context.stream(&self.key)? else {
            return ready(RangeResponse::default());
        };
        let ids = ids::range(&self.start, &self.end)?;
        let selection = select(context, stream, ids, self.direction(), self.limit)?;
        let next_id = selection.next.map(String::from).unwrap_or_default();
        Ok(PinnedEntries::from(selection.entries)
            .defer(|entries| RangeResponse { entries, next_id }))
    }
}

/// The keys of a read of several streams.
fn keys_of(streams: &[Cursor]) -> Keys<'_> {
    Keys::read_all("streams.key", streams.iter().map(|cursor| &cursor.key))
}

/// Every reply repeats each key, in a cursor and perhaps in a batch, so they count as items.
pub(super) fn items_of(streams: &[Cursor]) -> usize {
    streams.iter().map(|cursor| 4 + cursor.key.len() / 16).sum()
}

/// Fills each batch with its entries.
pub(super) fn filled(mut batches: Vec<EntryBatch>, lists: Vec<Vec<Entry>>) -> Vec<EntryBatch> {
    batches.iter_mut().zip(lists).for_each(|(batch, entries)| batch.entries = entries);
    batches
}

/// Where a reader is.
#[derive(Clone, Copy)]
enum Start {
    End,
    BeforeNewest,
    After(EntryId),
}

impl Start {
    fn of(cursor: &Cursor) -> Result<Self> {
        match cursor.after.as_str() {
            "" | "$" => Ok(Self::End),
            "+" => Ok(Self::BeforeNewest),
            ">" => Err(Error::invalid("after", "is \">\", which only a group can read from")),
            id => ids::exact("after", id).map(Self::After),
        }
    }

    fn resolve(self, stream: Option<&Stream>) -> EntryId {
        let end = stream.map_or(EntryId::MIN, |stream| stream.marks().last_id);
        match self {
            Self::After(id) => id,
            Self::End => end,
            Self::BeforeNewest => {
                stream.and_then(|stream| stream.entries().last_id()?.previous()).unwrap_or(end)
            }
        }
    }

    /// The last of the entries that a trim took from ahead of this reader, if it took any.
    fn overtaken_through(self, stream: &Stream) -> Option<EntryId> {
        let through = stream.marks().trimmed_through;
        matches!(self, Self::After(id) if id < through).then_some(through)
    }
}

/// Turns the "$" and "+" among cursors into IDs.
pub struct Resolve(pub Vec<Cursor>);

impl Handler for Resolve {
    type Response = Vec<Cursor>;

    fn keys(&self) -> Keys<'_> {
        keys_of(&self.0)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let resolve = |cursor: &Cursor| {
            let after = Start::of(cursor)?.resolve(context.stream(&cursor.key)?).into();
            Ok(Cursor { key: cursor.key.clone(), after })
        };
        ready(self.0.iter().map(resolve).collect::<Result<_>>()?)
    }
}

impl Handler for FetchRequest {
    type Response = FetchResponse;

    fn keys(&self) -> Keys<'_> {
        keys_of(&self.streams)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("streams", &self.streams)?;
        check::duration_ms("block", self.block)?;
        check::each("streams", &self.streams, Start::of).map(drop)
    }

    fn items(&self) -> usize {
        items_of(&self.streams)
    }

    fn effort(&self, context: &Context) -> Effort {
        let total = total_allowance(self.total_limit, self.total_bytes);
        let allowance = context.allowance(self.limit).min(total);
        let of_stream = |cursor: &Cursor| {
            let stream = context.stream(&cursor.key).ok()??;
            let ids = Start::of(cursor).ok()?.resolve(Some(stream)).next()?..=EntryId::MAX;
            Some(effort::to_select(stream, ids, Direction::Forward, allowance))
        };
        self.streams.iter().filter_map(of_stream).sum()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let mut response = FetchResponse::default();
        let mut pinned = Vec::new();
        let mut total = total_allowance(self.total_limit, self.total_bytes);
        for cursor in &self.streams {
            let start = Start::of(cursor)?;
            let stream = context.stream(&cursor.key)?;
            let mut after = start.resolve(stream);
            if let (Some(stream), Some(first)) = (stream, after.next()) {
                let ids = first..=EntryId::MAX;
                let Selection { entries, next } = select_within(
                    context,
                    stream,
                    ids,
                    Direction::Forward,
                    self.limit,
                    &mut total,
                )?;
                let is_full = self.limit > 0 && entries.len() as u64 == self.limit;
                response.truncated |= next.is_some() && !is_full && !total.is_spent();
                after = entries.last().map_or(after, |entry| entry.id);

                // The cursor passes the gap, so that it is told once, unless entries lie within it.
                let gap = start.overtaken_through(stream);
                if let Some(through) = gap {
                    after = after.max(
                        next.and_then(EntryId::previous).map_or(through, |it| it.min(through)),
                    );
                }
                if gap.is_some() || !entries.is_empty() {
                    let trimmed_through = gap.map(String::from).unwrap_or_default();
                    let key = cursor.key.clone();
                    response.batches.push(EntryBatch {
                        key,
                        trimmed_through,
                        ..Default::default()
                    });
                    pinned.push(PinnedEntries::from(entries));
                }
            }
            response.cursors.push(Cursor { key: cursor.key.clone(), after: after.into() });
        }
        Ok(PinnedEntries::defer_all(pinned, move |lists| FetchResponse {
            batches: filled(response.batches, lists),
            ..response
        }))
    }
}
