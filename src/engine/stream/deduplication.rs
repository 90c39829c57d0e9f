//! Appends that a producer may repeat.

use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use crate::api::*;
use crate::engine::check;
use crate::structures::stream::{EntryId, Moment, Receipts, Stream};

impl Deduplication {
    pub(super) fn check(&self, add: &StreamServiceAddRequest) -> Result<()> {
        check::require(!self.producer.is_empty(), "producer", "is required")?;
        check::name("producer", &self.producer)?;
        let is_one_each = self.ids.is_empty() || self.ids.len() == add.entries.len();
        check::require(is_one_each, "ids", "must be empty, or have one for each entry")?;
        check::require(!self.ids.iter().any(String::is_empty), "ids", "has an empty one")?;
        check::require(add.has_only_automatic_ids(), "producer", "needs entries with automatic IDs")
    }

    /// Whether the entry at this place in the request is a repeat.
    pub(super) fn knows(
        &self,
        stream: &Stream,
        add: &StreamServiceAddRequest,
        at: usize,
        now_ms: u64,
    ) -> bool {
        stream.receipts().find(&self.producer, self.token(add, at), now_ms).is_some()
    }

    /// Adds the entries that are not repeats, under IDs from `fresh`. Returns every entry's ID.
    pub(super) fn append(
        &self,
        stream: &mut Stream,
        add: &StreamServiceAddRequest,
        fresh: Vec<EntryId>,
        now: Moment,
    ) -> Vec<EntryId> {
        stream.receipts_mut().expire(now.ms);
        let is_limited = self.limit_ids || !now.is_current();
        let mut fresh = fresh.into_iter();
        let append = |(at, entry): (usize, &NewEntry)| {
            let token = self.token(add, at);
            if let Some(first) = stream.receipts().find(&self.producer, token, now.ms) {
                stream.receipts_mut().count_repeat();
                return first;
            }
            let id = fresh.next().expect("there is an ID for each entry");
            stream.append(id, entry.fields.as_bytes(), now);
            stream.receipts_mut().give(&self.producer, token, id, now.ms, is_limited);
            id
        };
        add.entries.iter().enumerate().map(append).collect()
    }

    fn token(&self, add: &StreamServiceAddRequest, at: usize) -> u128 {
        self.ids
            .get(at)
            .map_or_else(|| digest(&add.entries[at].fields), |id| xxh3_128(id.as_bytes()))
    }
}

/// As in Redis, the order of the fields does not count.
fn digest(fields: &Fields) -> u128 {
    let digest =
        |field: Field| xxh3_128_with_seed(field.value.as_bytes(), xxh3_64(field.name.as_bytes()));
    fields.iter().map(digest).fold(0, u128::wrapping_add)
}

impl From<&Receipts> for DeduplicationInfo {
    fn from(receipts: &Receipts) -> Self {
        let terms = receipts.terms();
        let (producers, ids) = receipts.counts();
        Self {
            time: Some(time::duration(terms.keep_ms)),
            ids: Some(terms.keep_count),
            tracked_producers: Some(producers),
            tracked_ids: Some(ids),
            added: Some(terms.given),
            duplicates: Some(terms.repeats),
        }
    }
}
