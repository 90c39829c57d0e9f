//! What one row asks the server to do.

use itertools::Itertools;
use prost::Message;

use crate::api::{Fence, NewEntry, NewMember};

pub enum Item {
    Bit {
        offset: u64,
        value: bool,
    },
    BitOfId {
        id_map: String,
        id: String,
        value: bool,
    },
    Element(String),
    Sketch(Vec<u8>),
    /// `offset` is the one that the file says the ID has.
    Id {
        id: String,
        offset: Option<u64>,
    },
    Member {
        member: NewMember,
        expires_ms: Option<i64>,
        score: Option<f64>,
    },
    Fence {
        fence: Fence,
        report_present: bool,
    },
    Entry(NewEntry),
}

impl Item {
    /// About what it adds to a request.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Bit { .. } => size_of::<u64>(),
            Self::BitOfId { id: text, .. } | Self::Element(text) | Self::Id { id: text, .. } => {
                text.len()
            }
            Self::Sketch(bytes) => 2 * bytes.len(),
            Self::Member { member, .. } => member.encoded_len(),
            Self::Fence { fence, .. } => fence.encoded_len(),
            Self::Entry(entry) => entry.encoded_len(),
        }
    }

    /// Its meaning as bytes, which are the same however the file was saved, and on any day. It is
    /// empty for the items that are harmless to repeat.
    pub fn content(&self) -> Vec<u8> {
        match self {
            Self::Entry(entry) => entry.encode_to_vec(),
            Self::Fence { fence, .. } => fence.encode_to_vec(),
            Self::Member { member, expires_ms, score } => {
                let mut member = member.clone();
                // A map is encoded in no fixed order.
                let attributes = std::mem::take(&mut member.attributes).into_iter().sorted();
                let rest = serde_json::json!([
                    expires_ms,
                    score.map(f64::to_bits),
                    Vec::from_iter(attributes)
                ]);
                [member.encode_to_vec(), rest.to_string().into()].concat()
            }
            _ => Vec::new(),
        }
    }
}
