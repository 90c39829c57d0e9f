//! How the request window names a request, and how it tells the time.

use ring::digest::{SHA256, digest};

use super::{CheckpointRow, KeptReply};

/// Stands for a `request_id`. No caller can make two of them collide.
pub fn request_hash(request_id: &str) -> u128 {
    let hash = digest(&SHA256, request_id.as_bytes());
    u128::from_be_bytes(*hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

impl KeptReply {
    pub fn with_id(id: u128) -> Self {
        Self { id_high: (id >> 64) as u64, id_low: id as u64, ..Self::default() }
    }

    pub fn id(&self) -> u128 {
        u128::from(self.id_high) << 64 | u128::from(self.id_low)
    }
}

impl CheckpointRow {
    /// The time by which replies expire, which no rewind takes back.
    pub fn steady_ms(&self) -> u64 {
        self.time_ms.saturating_add(self.rewound_ms)
    }
}
