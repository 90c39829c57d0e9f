//! Reading fences back. One can be larger than a reply, and then comes in pieces.

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::Keys;
use crate::engine::{Context, check};
use crate::structures::geo;

/// The largest definition that is listed whole, and the largest piece of one.
const PIECE_BYTES: usize = 1 << 20;

/// The numbers of `Fence.polygon` and `Fence.geojson`.
const LARGE_FIELDS: [u32; 2] = [3, 6];

/// A large area is stepped over, so that listing costs only what it gives.
fn listed(fence: &geo::Fence) -> Result<Fence, prost::DecodeError> {
    let mut rest = &*fence.definition;
    if rest.len() <= PIECE_BYTES {
        return Fence::decode(rest);
    }
    let mut listed = Fence { omitted_bytes: rest.len() as u64, ..Fence::default() };
    while !rest.is_empty() {
        let field = rest;
        let (number, wire) = decode_key(&mut rest)?;
        skip_field(wire, number, &mut rest, DecodeContext::default())?;
        if !LARGE_FIELDS.contains(&number) {
            listed.merge(&field[..field.len() - rest.len()])?;
        }
    }
    Ok(listed)
}

impl Handler for ListFencesRequest {
    type Response = ListFencesResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo(&self.key)?;
        let stored = set.into_iter().flat_map(|set| set.fences().iter_from(&self.start));
        let fences = stored.map(|fence| listed(fence).expect("we encoded it"));
        let (fences, next) = context.page(fences, u64::MAX, |fence| 4 + fence.encoded_len());
        ready(ListFencesResponse { fences, next_name: next.map(|fence| fence.name) })
    }
}

impl Handler for GetFenceRequest {
    type Response = GetFenceResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn check(&self) -> Result<()> {
        check::name("name", &self.name)
    }

    fn effort(&self, _: &Context) -> Effort {
        Effort::LONG
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let fence = context.geo(&self.key)?.and_then(|set| set.fences().get(&self.name));
        let definition = fence.map(|it| &it.definition).ok_or_else(|| {
            let name = Quoted(&self.name);
            let key = Quoted(&self.key);
            Reason::NoSuchFence.error(format!("fence {name} is not on key {key}"))
        })?;
        // A start past the end is no error: the checksum shows that the fence was replaced.
        let start = self.start.min(definition.len() as u64) as usize;
        let room = context.reply_bytes_left().min(PIECE_BYTES as u64) as usize;
        let end = definition.len().min(start + room);
        context.reserve(end - start);
        ready(GetFenceResponse {
            data: definition[start..end].to_vec(),
            next_start: (end < definition.len()).then_some(end as u64),
            checksum: Some(crc32fast::hash(definition)),
        })
    }
}
