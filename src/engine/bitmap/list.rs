//! Listing the set bits of a key or a combination, as offsets or as IDs.

use super::bits::{bits_of, check_range};
use super::combine::snapshots;
use super::id_maps::{ID_BYTES_MAX, ID_HEADER_BYTES, check_apart, text_of};
use super::operands::Operands;
use super::{bit_range, effort_to_skim, resolve_ordered_ends};
use crate::api::list_bits_request::Source;
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::{Context, check};
use crate::structures::bitmap::combine_offsets;

/// The most that an offset takes in a reply.
const OFFSET_BYTES: u64 = 5;

/// An offset takes several times that on its way to a reply, so no page has more, whatever its room.
const PAGE_OFFSETS_MAX: u64 = 1 << 20;

/// A page with more offsets than this is long work, as is one with more IDs.
const SHORT_PAGE_OFFSETS: u64 = 10_000;
const SHORT_PAGE_IDS: u64 = 500;

impl ListBitsRequest {
    fn operands(&self) -> Result<Operands<'_>> {
        Ok(match check::required("key or combination", self.source.as_ref())? {
            Source::Key(key) => Operands::of_key(key),
            Source::Combination(combination) => combination.into(),
        })
    }

    fn id_map(&self) -> Option<&str> {
        Some(self.id_map.as_str()).filter(|key| !key.is_empty())
    }
}

impl Handler for ListBitsRequest {
    type Response = ListBitsResponse;

    fn keys(&self) -> Keys<'_> {
        let bitmaps = match &self.source {
            Some(Source::Key(key)) => Keys::read(key),
            Some(Source::Combination(combination)) => {
                let is_flat = combination.operands.is_empty();
                let field = if is_flat { "combination.keys" } else { "combination.operands" };
                Keys::read_all(field, Operands::from(combination).keys())
            }
            None => Keys::default(),
        };
        bitmaps.and("id_map", self.id_map(), Access::Read, Indirect::None)
    }

    fn check(&self) -> Result<()> {
        let operands = self.operands()?;
        operands.check().map_err(|error| error.within("combination"))?;
        if let Some(id_map) = self.id_map() {
            operands.keys().into_iter().try_for_each(|key| check_apart(id_map, key))?;
        }
        check_range(self.range)?;
        bit_range(self.start, self.end, 0).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        self.operands().map_or(Effort::NONE, |it| effort_to_skim(context, it.keys()))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let operands = self.operands()?;
        let formula = operands.formula()?;
        let mut bits = bit_range(self.start, self.end, u64::MAX)?;
        let (sources, is_long) = snapshots(context, operands)?;
        if let Some(range) = self.range {
            let len = sources.iter().map(|it| it.len()).max().unwrap_or(0);
            let within = bits_of(range, len, resolve_ordered_ends);
            let start = bits.start.max(within.start);
            bits = start..bits.end.min(within.end).max(start);
        }
        let map = self.id_map().map(|key| context.id_map(key)).transpose()?.flatten();
        let map = map.filter(|map| !map.is_empty()).cloned();
        let (usual_bytes, most_bytes, short_page) = match &map {
            None => (OFFSET_BYTES, OFFSET_BYTES, SHORT_PAGE_OFFSETS),
            Some(map) => {
                let usual_bytes = ID_HEADER_BYTES as u64 + map.id_bytes() / map.len();
                (usual_bytes, (ID_HEADER_BYTES + ID_BYTES_MAX) as u64, SHORT_PAGE_IDS)
            }
        };

        // Room is taken now for as many as there can be, since they are found after the lock is gone.
        let ones = sources.iter().map(|it| it.count(bits.clone())).sum();
        let most = if formula.inverts() { u64::MAX } else { ones };
        let limit = check::limit_or(self.limit, u64::MAX)
            .min(most.min(PAGE_OFFSETS_MAX))
            .min(context.reply_bytes_left() / usual_bytes);
        let room = context.reply_bytes_left().min(limit.saturating_mul(most_bytes));
        context.reserve(room as usize);
        let whole_bytes = self.whole_bytes;
        Ok(Outcome::deferred(is_long || limit > short_page, move || {
            let spare = if whole_bytes { 8 } else { 1 };
            let mut offsets =
                combine_offsets(&formula, &Vec::from_iter(&sources), bits, limit as usize + spare);
            let mut len = offsets.len().min(limit as usize);
            if let Some(last) = offsets[..len].last().filter(|_| whole_bytes) {
                len = offsets.partition_point(|offset| offset / 8 <= last / 8);
            }
            let next_start = offsets.drain(len..).next();
            Ok(match map {
                None => ListBitsResponse { offsets, next_start, ids: Vec::new() },
                Some(map) => {
                    let found =
                        offsets.into_iter().map(|offset| (offset, map.id(offset).map(text_of)));
                    page_of_ids(found, next_start, &mut { room })
                }
            })
        }))
    }
}

/// Gives the offsets as IDs where they have one, until `room` is used up. The last may overflow.
pub fn page_of_ids(
    found: impl Iterator<Item = (u64, Option<String>)>,
    next_start: Option<u64>,
    room: &mut u64,
) -> ListBitsResponse {
    let mut page = ListBitsResponse { next_start, ..ListBitsResponse::default() };
    for (offset, id) in found {
        if *room == 0 {
            page.next_start = Some(offset);
            break;
        }
        let bytes = id.as_ref().map_or(OFFSET_BYTES, |id| (ID_HEADER_BYTES + id.len()) as u64);
        *room = room.saturating_sub(bytes);
        match id {
            Some(id) => page.ids.push(id),
            None => page.offsets.push(offset),
        }
    }
    page
}
