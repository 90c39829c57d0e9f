//! A set in pieces, for a checkpoint and back.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::index::ScoreIndex;
use super::{AttributeChunk, Attributes, Fences, GeoSet, Member};
use super::{Stay, Stays, TimesChunk, Timetable, Tombstone, Tombstones};
use crate::structures::slab::{Chunk, Indexed, Slab};

/// What changed in a set since the last checkpoint. `None` is a part that is gone.
#[derive(Debug)]
pub struct GeoChanges {
    pub chunks: Vec<(u32, Option<MemberChunk>)>,
    pub fences: BTreeMap<u64, Option<Bytes>>,
    pub stays: Vec<(u32, Option<Chunk<Stay>>)>,
    pub tombstones: Vec<(u32, Option<Chunk<Tombstone>>)>,
}

#[derive(Debug)]
pub struct MemberChunk {
    pub members: Chunk<Member>,
    pub times: Option<TimesChunk>,
    pub attributes: Option<AttributeChunk>,
}

/// A set that is being loaded. Its members' names must be unique.
#[derive(Default)]
pub struct GeoParts {
    pub members: Slab<Member>,
    pub times: Option<Box<Timetable>>,
    pub attributes: Option<Box<Attributes>>,
    pub fences: Option<Box<Fences>>,
    pub stays: Slab<Stay>,
    pub tombstones: Slab<Tombstone>,
}

impl GeoParts {
    /// Builds the indexes, and marks nothing as changed. `None` if the parts do not fit together.
    pub fn finish(self) -> Option<GeoSet> {
        let Self { members, times, attributes, fences, stays, tombstones } = self;
        let mut set = GeoSet::default();
        set.by_score = ScoreIndex::build(&members);
        set.members = members;
        set.index_names();
        set.times = times;
        set.attributes = attributes;
        set.fences = fences;
        set.stays = (!stays.is_empty()).then(|| Box::new(Stays::from_slab(stays)));
        set.tombstones = (!tombstones.is_empty()).then(|| Tombstones::from_slab(tombstones).into());
        let is_sound = |(_, stay): (u32, &Stay)| {
            set.members.get(stay.member).is_some() && set.fences().get(&stay.fence).is_some()
        };
        let are_sound = set.stays().iter_from(0).all(is_sound);
        are_sound.then_some(set)
    }
}

impl GeoSet {
    pub fn take_dirty(&mut self) -> GeoChanges {
        let attributes = self.attributes.as_deref_mut().map(Attributes::chunks);
        let chunk = |number, members| MemberChunk {
            members,
            times: self.times.as_ref().and_then(|it| it.chunk(number)),
            attributes: attributes.as_ref().map(|chunk| chunk(number)),
        };
        let chunks = self.members.take_dirty().into_iter();
        GeoChanges {
            chunks: chunks.map(|(number, it)| (number, it.map(|it| chunk(number, it)))).collect(),
            fences: self.fences.as_deref_mut().map(Fences::take_dirty).unwrap_or_default(),
            stays: self.stays.as_mut().map(|it| it.slab().take_dirty()).unwrap_or_default(),
            tombstones: self
                .tombstones
                .as_mut()
                .map(|it| it.slab().take_dirty())
                .unwrap_or_default(),
        }
    }

    pub fn mark_all_dirty(&mut self) {
        self.members.mark_all_dirty();
        self.fences.iter_mut().for_each(|fences| fences.mark_all_dirty());
        self.stays.iter_mut().for_each(|stays| stays.slab().mark_all_dirty());
        self.tombstones.iter_mut().for_each(|it| it.slab().mark_all_dirty());
    }
}
