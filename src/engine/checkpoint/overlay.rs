//! Laying a later cut over one that could not be saved.
//!
//! A cut that does not fit on the disk may never fit by itself. Together with the deletes that came
//! after it, it does.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::cut::Cut;
use crate::engine::changes::{Changed, Changes};
use crate::structures::geo::GeoChanges;
use crate::structures::stream::{GroupChanges, StreamChanges};

impl Cut {
    /// Turns into the cut that would have been taken in place of `later`, had this one not been.
    pub fn overlay(&mut self, later: Self) {
        if later.is_flushed {
            self.is_flushed = true;
            self.changed.clear();
        }
        later.removed.iter().for_each(|id| _ = self.changed.remove(id));
        self.removed.extend(later.removed);
        self.removed.sort_unstable();
        for (id, later) in later.changed {
            match self.changed.entry(id) {
                Entry::Occupied(earlier) => overlay_object(earlier.into_mut(), later),
                Entry::Vacant(place) => _ = place.insert(later),
            }
        }
        self.requests.overlay(later.requests);
        self.rounds.overlay(later.rounds);
        self.inboxes = later.inboxes;
    }
}

fn overlay_object(object: &mut Changed, later: Changed) {
    object.key = later.key;
    object.deadline_ms = later.deadline_ms;
    object.revision = later.revision;
    match (&mut object.changes, later.changes) {
        (Changes::Bitmap { len, pages }, Changes::Bitmap { len: later_len, pages: later }) => {
            *len = later_len;
            overlay_pieces(pages, later);
        }
        (Changes::IdMap { len, chunks }, Changes::IdMap { len: later_len, chunks: later }) => {
            *len = later_len;
            overlay_pieces(chunks, later);
        }
        (Changes::Geo(set), Changes::Geo(later)) => {
            let GeoChanges { chunks, fences, stays, tombstones } = later;
            overlay_pieces(&mut set.chunks, chunks);
            set.fences.extend(fences);
            overlay_pieces(&mut set.stays, stays);
            overlay_pieces(&mut set.tombstones, tombstones);
        }
        (Changes::Stream(stream), Changes::Stream(later)) => overlay_stream(stream, *later),
        // A sketch is saved whole.
        (changes, later) => *changes = later,
    }
}

fn overlay_stream(stream: &mut StreamChanges, later: StreamChanges) {
    let StreamChanges { header, segments, groups, delayed, receipts } = later;
    stream.header = header;
    overlay_pieces(&mut stream.segments, segments);
    overlay_pieces(&mut stream.delayed, delayed);
    overlay_pieces(&mut stream.receipts, receipts);
    let mut all = BTreeMap::from_iter(stream.groups.drain(..));
    for (number, later) in groups {
        match (all.entry(number).or_default(), later) {
            (Some(earlier), Some(later)) => overlay_group(earlier, later),
            (place, later) => *place = later,
        }
    }
    stream.groups.extend(all);
}

fn overlay_group(group: &mut GroupChanges, later: GroupChanges) {
    let mut earlier = std::mem::replace(group, later);
    overlay_pieces(&mut earlier.consumers, std::mem::take(&mut group.consumers));
    overlay_pieces(&mut earlier.pending, std::mem::take(&mut group.pending));
    group.consumers = earlier.consumers;
    group.pending = earlier.pending;
}

/// For pieces that are saved whole. They stay in order of number.
fn overlay_pieces<N: Ord, P>(pieces: &mut Vec<(N, P)>, later: Vec<(N, P)>) {
    let mut all = BTreeMap::from_iter(pieces.drain(..));
    all.extend(later);
    pieces.extend(all);
}
