//! Rows gathered into the commands of one call.
//!
//! Rows are grouped by key, so a file in any order makes few commands. Those of one key keep their
//! order.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use prost_types::Duration;

use super::item::Item;
use crate::api::command::Request;
use crate::api::expire_request::Expiry;
use crate::api::reply::Response;
use crate::api::*;

/// With the most rows, these keep a call within the server's limit on items.
pub const ROWS_MAX: u64 = 20_000;
const COMMANDS_MAX: usize = 1024;
const BYTES_MAX: usize = 512 << 10;

#[derive(Default)]
pub struct Batch {
    keys: BTreeMap<String, Writes>,
    pub rows: u64,
    /// The members that were left out, since their time had passed.
    pub expired: u64,
    first_line: u64,
    last_line: u64,
    commands: usize,
    bytes: usize,
}

#[derive(Default)]
struct Writes {
    requests: Vec<Request>,
    elements: Vec<String>,
    /// For each ID that is to get an offset, its line and the offset that the file gives it.
    offsets: Vec<(u64, Option<u64>)>,
}

pub struct Sealed {
    pub commands: Vec<Command>,
    /// Such as "lines 2 to 5001".
    pub lines: String,
    offsets: Vec<(u64, Option<u64>)>,
}

impl Batch {
    pub fn push(&mut self, key: &str, line: u64, mut item: Item) {
        if self.rows == 0 {
            self.first_line = line;
        }
        self.last_line = line;
        self.rows += 1;
        if let Item::Member { member, expires_ms: Some(expires_ms), .. } = &mut item {
            let left_ms = *expires_ms - jiff::Timestamp::now().as_millisecond();
            if left_ms <= 0 {
                self.expired += 1;
                return;
            }
            member.ttl = Some(time::duration(left_ms));
        }
        self.bytes += item.bytes();
        let writes = match self.keys.get_mut(key) {
            Some(writes) => writes,
            None => {
                // For its elements or its expiry.
                self.commands += 1;
                self.bytes += 2 * key.len();
                self.keys.entry(key.into()).or_default()
            }
        };
        let before = writes.requests.len();
        writes.push(key, line, item);
        let added = writes.requests.len() - before;
        self.commands += added;
        self.bytes += added * key.len();
    }

    pub fn is_full(&self) -> bool {
        self.commands >= COMMANDS_MAX || self.bytes >= BYTES_MAX
    }

    pub fn seal(self, key_ttl: Option<Duration>) -> Sealed {
        let mut commands = Vec::new();
        let mut offsets = Vec::new();
        for (key, writes) in self.keys {
            commands.extend(writes.requests.into_iter().map(|it| Command { request: Some(it) }));
            offsets.extend(writes.offsets);
            if !writes.elements.is_empty() {
                let elements = writes.elements.iter().collect();
                let key = key.clone();
                commands.push(
                    HyperLogLogServiceAddRequest { key, elements, ..Default::default() }.into(),
                );
            }
            if let Some(ttl) = key_ttl {
                let expiry = Some(Expiry::Ttl(ttl));
                commands.push(ExpireRequest { key, expiry, ..Default::default() }.into());
            }
        }
        let lines = match (self.first_line, self.last_line) {
            (first, last) if first == last => format!("line {first}"),
            (first, last) => format!("lines {first} to {last}"),
        };
        Sealed { commands, lines, offsets }
    }
}

impl Writes {
    /// Adds the item to the last request if it fits there.
    fn push(&mut self, key: &str, line: u64, item: Item) {
        if let Item::Id { offset, .. } = item {
            self.offsets.push((line, offset));
        }
        match (item, self.requests.last_mut()) {
            (Item::Bit { offset, value }, Some(Request::BitmapSetBits(last)))
                if last.value == value =>
            {
                last.offsets.push(offset);
            }
            (Item::BitOfId { id, value, .. }, Some(Request::BitmapSetBits(last)))
                if last.value == value =>
            {
                last.ids.push(&id);
            }
            (Item::Id { id, .. }, Some(Request::BitmapAssignOffsets(last))) => last.ids.push(id),
            (Item::Member { member, score: None, .. }, Some(Request::GeoAdd(last))) => {
                last.members.push(member);
            }
            (
                Item::Member { member, score: Some(score), .. },
                Some(Request::GeoSetScores(last)),
            ) if member.attributes.is_empty() => {
                last.members.push(ScoredName { name: member.name, score });
            }
            (Item::Fence { fence, .. }, Some(Request::GeoSetFences(last))) => {
                last.fences.push(fence)
            }
            (Item::Entry(entry), Some(Request::StreamAdd(last))) => last.entries.push(entry),
            (item, _) => self.start(key.into(), item),
        }
    }

    fn start(&mut self, key: String, item: Item) {
        match item {
            Item::Bit { offset, value } => {
                self.add(SetBitsRequest {
                    key,
                    offsets: vec![offset],
                    value,
                    ..Default::default()
                });
            }
            Item::BitOfId { id_map, id, value } => {
                self.add(SetBitsRequest {
                    key,
                    id_map,
                    ids: [id].into_iter().collect(),
                    value,
                    ..Default::default()
                });
            }
            Item::Element(element) => self.elements.push(element),
            Item::Sketch(data) => self.merge_sketch(key, data),
            Item::Id { id, .. } => {
                self.add(AssignOffsetsRequest { key, ids: vec![id], ..Default::default() });
            }
            Item::Member { member, score, .. } => {
                let scored = score.map(|score| ScoredName { name: member.name.clone(), score });
                if scored.is_none() || !member.attributes.is_empty() {
                    let key = key.clone();
                    self.add(GeoServiceAddRequest {
                        key,
                        members: vec![member],
                        ..Default::default()
                    });
                }
                if let Some(scored) = scored {
                    self.add(SetScoresRequest { key, members: vec![scored], ..Default::default() });
                }
            }
            Item::Fence { fence, report_present } => {
                let fences = vec![fence];
                self.add(SetFencesRequest { key, fences, report_present, ..Default::default() });
            }
            Item::Entry(entry) => {
                self.add(StreamServiceAddRequest {
                    key,
                    entries: vec![entry],
                    ..Default::default()
                });
            }
        }
    }

    /// A merge takes keys, so the sketch has one for the length of the batch. It is named after the
    /// destination, which a token's rights are likely to cover.
    fn merge_sketch(&mut self, key: String, data: Vec<u8>) {
        let prefix = &key[..key.floor_char_boundary(crate::engine::NAME_BYTES_MAX - 64)];
        let keys =
            vec![format!("{prefix}:fourfold-load:{:016x}", xxhash_rust::xxh3::xxh3_64(&data))];
        self.add(SetBytesRequest {
            key: keys[0].clone(),
            data: data.clone(),
            ..Default::default()
        });
        // So that a new key has the very same bytes.
        let only_if = Presence::Absent.into();
        self.add(SetBytesRequest { key: key.clone(), data, only_if, ..Default::default() });
        self.add(MergeRequest { destination: key, keys: keys.clone(), ..Default::default() });
        self.add(KeyServiceDeleteRequest { keys, ..Default::default() });
    }

    fn add(&mut self, request: impl Into<Command>) {
        self.requests.extend(request.into().request);
    }
}

impl Sealed {
    /// Checks that IDs got the offsets that the file gives them, on which its bitmaps depend.
    pub fn check(&self, responses: Vec<Response>) -> Result<()> {
        let assigned = responses.into_iter().filter_map(AssignOffsetsRequest::response);
        for (&(line, expected), found) in
            self.offsets.iter().zip(assigned.flat_map(|it| it.offsets))
        {
            let expected = expected.unwrap_or(found);
            ensure!(
                expected == found,
                "line {line}: the ID has offset {found} in the map, and {expected} in the file. To \
                 keep the offsets, load the whole file in order into a new key"
            );
        }
        Ok(())
    }
}
