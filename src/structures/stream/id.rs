use std::fmt;

use compact_str::CompactString;

/// An entry's place in its stream: a time in milliseconds, and a sequence number within it.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct EntryId {
    pub ms: u64,
    pub seq: u64,
}

impl EntryId {
    /// "0-0", which no entry can have.
    pub const MIN: Self = Self::new(0, 0);
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    /// Reads "ms-seq", or a bare "ms", which takes `default_seq`.
    pub fn parse(text: &str, default_seq: u64) -> Option<Self> {
        Some(match text.bytes().position(|byte| byte == b'-') {
            Some(dash) => Self::new(text[..dash].parse().ok()?, text[dash + 1..].parse().ok()?),
            None => Self::new(text.parse().ok()?, default_seq),
        })
    }

    pub fn next(self) -> Option<Self> {
        self.as_number().checked_add(1).map(Self::from_number)
    }

    pub fn previous(self) -> Option<Self> {
        self.as_number().checked_sub(1).map(Self::from_number)
    }

    /// The same as `to_string`, without the formatter or, for usual IDs, an allocation.
    pub fn to_text(self) -> CompactString {
        let mut digits = itoa::Buffer::new();
        let mut text = CompactString::new(digits.format(self.ms));
        text.push('-');
        text.push_str(digits.format(self.seq));
        text
    }

    fn as_number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    fn from_number(number: u128) -> Self {
        Self::new((number >> 64) as u64, number as u64)
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.to_text())
    }
}

impl From<EntryId> for String {
    fn from(id: EntryId) -> Self {
        let [mut ms, mut seq] = [itoa::Buffer::new(); 2];
        [ms.format(id.ms), "-", seq.format(id.seq)].concat()
    }
}

/// How a new entry gets its ID.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum IdChoice {
    /// From the clock.
    Automatic,
    /// The next free one in this millisecond.
    InMillisecond(u64),
    Exact(EntryId),
}

impl IdChoice {
    /// The ID that this choice gives after `last`, or `None` if it would not be higher.
    pub fn after(self, last: EntryId, now_ms: u64) -> Option<EntryId> {
        let lowest = last.next()?;
        let id = match self {
            // Taking the maximum keeps IDs rising when the clock steps back.
            Self::Automatic => lowest.max(EntryId::new(now_ms, 0)),
            Self::InMillisecond(ms) if ms == lowest.ms => lowest,
            Self::InMillisecond(ms) => EntryId::new(ms, 0),
            Self::Exact(id) => id,
        };
        (id >= lowest).then_some(id)
    }
}
