//! A key with its value, and its place in a shard's indexes.

use compact_str::CompactString;
use xxhash_rust::xxh3::xxh3_64;

use super::changes::{Changed, Changes, Epoch};
use super::value::Value;

const OBJECT_BYTES: usize = size_of::<Object>() + 56;

/// The key's hash, and the object's ID to tell colliding keys apart.
pub type Handle = (u64, u64);

/// Has 48 bits, so that a cursor survives clients that keep numbers as doubles.
pub fn key_hash(key: &str) -> u64 {
    xxh3_64(key.as_bytes()) >> 16
}

#[derive(Debug)]
pub struct Object {
    pub value: Value,
    pub key: CompactString,
    pub deadline_ms: Option<u64>,
    pub revision: Revision,
    /// To users the key is missing. The value is a geo set that has only tombstones.
    pub is_hidden: bool,
    /// Names the object's rows. It differs between replays, and so reaches no result.
    pub id: u64,
    /// The rest is the shard's own. This is where the object stands among its timers.
    pub timer_ms: Option<u64>,
    /// What the object last added to the memory estimate.
    pub counted_bytes: usize,
    /// The epoch of the changes that are still in the value.
    pub dirty_in: Option<Epoch>,
    pub is_touched: bool,
    pub is_saved: bool,
    pub has_had_groups: bool,
    /// A job has the real object, and this one's value is empty.
    pub is_stand_in: bool,
}

/// Stands for one state of a key, so that a caller can ask whether it has changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Revision {
    /// A hash of the steps that changed the key, and so the same on every replica.
    pub number: u64,
    /// The value's edition, when `number` was last brought up to date.
    edition: u64,
}

/// The step of a record that makes a change. The time tells apart the steps that have one number, after
/// a restore or a lost tail of the log.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// 0 in the first version, whose rows have no revisions.
    pub step: u64,
    pub time_ms: u64,
    /// Tells apart the changes within the step.
    pub part: u64,
}

impl Revision {
    fn next(self, Stamp { step, time_ms, part }: Stamp) -> u64 {
        let bytes = [self.number, step, time_ms, part].map(u64::to_le_bytes);
        if step == 0 { 0 } else { xxh3_64(bytes.as_flattened()) }
    }
}

/// What a command can change of an object, besides its value.
pub struct Heading {
    key: CompactString,
    deadline_ms: Option<u64>,
    revision: Revision,
    is_hidden: bool,
}

impl Object {
    pub fn new(id: u64, key: &str, value: Value) -> Box<Self> {
        Box::new(Self {
            revision: Revision { number: 0, edition: value.edition() },
            value,
            key: key.into(),
            deadline_ms: None,
            is_hidden: false,
            id,
            timer_ms: None,
            counted_bytes: 0,
            dirty_in: None,
            is_touched: false,
            is_saved: false,
            has_had_groups: false,
            is_stand_in: false,
        })
    }

    pub fn is_alive_at(&self, time_ms: u64) -> bool {
        !self.is_hidden && self.deadline_ms.is_none_or(|deadline| deadline > time_ms)
    }

    /// The revision, with any change that this step has made to the value.
    pub fn revision_at(&self, stamp: Stamp) -> Revision {
        let edition = self.value.edition();
        match edition.wrapping_sub(self.revision.edition) {
            0 => self.revision,
            part => Revision { number: self.revision.next(Stamp { part, ..stamp }), edition },
        }
    }

    /// Follows a change that the value does not show.
    pub fn revise(&mut self, stamp: Stamp) {
        self.revision.number = self.revision.next(stamp);
    }

    pub fn heading(&self) -> Heading {
        let Self { ref key, deadline_ms, revision, is_hidden, .. } = *self;
        Heading { key: key.clone(), deadline_ms, revision, is_hidden }
    }

    /// The object must be in no shard.
    pub fn set_heading(&mut self, heading: Heading) {
        Heading {
            key: self.key,
            deadline_ms: self.deadline_ms,
            revision: self.revision,
            is_hidden: self.is_hidden,
        } = heading;
    }

    pub fn has_late_members(&self, time_ms: u64) -> bool {
        self.value.member_expiry_ms().is_some_and(|ms| ms <= time_ms) && self.is_alive_at(time_ms)
    }

    pub fn handle(&self) -> Handle {
        (key_hash(&self.key), self.id)
    }

    pub fn bytes(&self) -> usize {
        OBJECT_BYTES + self.key.len() + self.value.heap_bytes()
    }

    /// A copy to read from, in O(1). It shares the value, which a write then copies.
    pub fn pin(&self) -> Box<Self> {
        self.with_value(self.value.clone())
    }

    /// A copy with an empty value of the same type.
    pub fn heading_only(&self) -> Box<Self> {
        self.with_value(self.value.empty_like())
    }

    /// What a scan or a count of keys finds while a job has this object.
    pub fn stand_in(&self) -> Box<Self> {
        let mut stand_in = self.heading_only();
        stand_in.is_stand_in = true;
        stand_in
    }

    pub fn take_changes(&mut self) -> Changed {
        self.dirty_in = None;
        self.is_saved = true;
        let changes = Changes::take_from(&mut self.value);
        Changed {
            id: self.id,
            key: self.key.clone(),
            deadline_ms: self.deadline_ms,
            revision: self.revision.number,
            changes,
        }
    }

    fn with_value(&self, value: Value) -> Box<Self> {
        Box::new(Self { value, key: self.key.clone(), dirty_in: None, ..*self })
    }
}
