//! ID maps: assigning offsets, and looking them up both ways.

use prost_types::Duration;

use super::{bit_offset, bit_offsets};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::id_map::{IDS_MAX, IdMap};

/// Enough for any email address.
pub(super) const ID_BYTES_MAX: usize = 256;
/// The most that an ID takes in a list besides its own bytes.
pub(super) const ID_HEADER_BYTES: usize = 3;

/// The replies to these many take about 1 MiB at most, so they need no pages.
const GET_OFFSETS_MAX: usize = 1 << 17;
const GET_IDS_MAX: usize = 1 << 12;

pub(super) fn bytes_of(ids: &[String]) -> impl Iterator<Item = &[u8]> + Clone {
    ids.iter().map(String::as_bytes)
}

/// Nothing is lost, since an ID was UTF-8 when it was assigned.
pub(super) fn text_of(id: &[u8]) -> String {
    String::from_utf8_lossy(id).into()
}

pub(super) fn check_ids<'a>(ids: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    let mut ids = ids.enumerate();
    let Some((index, id)) = ids.find(|(_, id)| !(1..=ID_BYTES_MAX).contains(&id.len())) else {
        return Ok(());
    };
    let field = format!("ids[{index}]");
    check::require(!id.is_empty(), &field, "is empty")?;
    Err(Error::too_large(field, format!("{} bytes", id.len()), ID_BYTES_MAX))
}

/// The bitmap and its map are different types, so one key cannot be both.
pub(super) fn check_apart(id_map: &str, bitmap: &str) -> Result<()> {
    check::require(id_map != bitmap, "id_map", "is the key of a bitmap in the same request")
}

fn check_count(field: &str, count: usize, most: usize) -> Result<()> {
    if count > most { Err(Error::too_large(field, format!("{count} items"), most)) } else { Ok(()) }
}

/// The offset of each ID that has one.
pub(super) fn look_up<'a>(
    context: &Context,
    key: &str,
    ids: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<Option<u32>>> {
    Ok(match context.id_map(key)? {
        Some(map) => map.offsets(ids),
        None => ids.map(|_| None).collect(),
    })
}

/// The offset of each ID. The map is written to only if one is new, and not at all on an error.
pub(super) fn assign<'a>(
    context: &mut Context,
    key: &str,
    ids: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<Vec<u32>> {
    let known = look_up(context, key, ids.clone())?;
    let new = known.iter().filter(|offset| offset.is_none()).count() as u64;
    if new == 0 {
        return Ok(known.into_iter().flatten().collect());
    }
    if context.id_map(key)?.map_or(0, IdMap::len) + new > IDS_MAX {
        let message = format!("ids would take key {} over the limit of {IDS_MAX} IDs", Quoted(key));
        return Err(Reason::TooLarge.error(message));
    }
    let map = context.id_map_or_new(key)?;
    Ok(ids.zip(known).map(|(id, offset)| offset.unwrap_or_else(|| map.assign(id))).collect())
}

impl Handler for AssignOffsetsRequest {
    type Response = AssignOffsetsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("ids", &self.ids)?;
        check_ids(bytes_of(&self.ids))
    }

    fn items(&self) -> usize {
        // Each is answered with about four bytes.
        self.ids.len() / 8
    }

    fn ttl(&self) -> Option<(&str, Duration)> {
        Some((&self.key, self.ttl?))
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(self.ids.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let offsets = assign(context, &self.key, bytes_of(&self.ids))?;
        ready(AssignOffsetsResponse { offsets: offsets.into_iter().map(u64::from).collect() })
    }
}

impl Handler for GetOffsetsRequest {
    type Response = GetOffsetsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check_count("ids", self.ids.len(), GET_OFFSETS_MAX)?;
        check_ids(bytes_of(&self.ids))
    }

    fn items(&self) -> usize {
        // Each is answered with up to eight bytes.
        self.ids.len() / 4
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(self.ids.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let offsets = look_up(context, &self.key, bytes_of(&self.ids))?;
        let result = |offset: Option<u32>| OffsetResult { offset: offset.map(u64::from) };
        ready(GetOffsetsResponse { results: offsets.into_iter().map(result).collect() })
    }
}

impl Handler for GetIdsRequest {
    type Response = GetIdsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check_count("offsets", self.offsets.len(), GET_IDS_MAX)?;
        bit_offsets(&self.offsets).try_for_each(|offset| offset.map(drop))
    }

    fn items(&self) -> usize {
        self.offsets.len() * (ID_BYTES_MAX / 32)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::of(self.offsets.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let map = context.id_map(&self.key)?;
        let result = |&offset: &u64| IdResult { id: map.and_then(|it| it.id(offset)).map(text_of) };
        ready(GetIdsResponse { results: self.offsets.iter().map(result).collect() })
    }
}

impl Handler for ListIdsRequest {
    type Response = ListIdsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        bit_offset("start", self.start).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        let len = context.id_map(&self.key).ok().flatten().map_or(0, IdMap::len);
        // IDs lie side by side, so several take one step.
        Effort(len.saturating_sub(self.start).min(check::limit_or(self.limit, u64::MAX)) / 4)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let map = context.id_map(&self.key)?;
        let ids = map.into_iter().flat_map(|map| map.iter_from(self.start));
        let limit = check::limit_or(self.limit, u64::MAX);
        let (page, next) = context.page(ids, limit, |(_, id)| ID_HEADER_BYTES + id.len());
        ready(ListIdsResponse {
            ids: page.into_iter().map(|(_, id)| text_of(id)).collect(),
            next_start: next.map(|(offset, _)| offset),
            count: Some(map.map_or(0, IdMap::len)),
        })
    }
}
