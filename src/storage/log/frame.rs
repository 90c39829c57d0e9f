//! One record in a segment. Integers are little-endian.
//!
//! ```text
//! index: u64 | term: u64 | synced index: u64 | payload length: u32 | payload CRC: u32
//! header CRC: u32 | payload | zeros up to a multiple of 8
//! ```
//!
//! The header has its own checksum, so a damaged length is never followed. That checksum starts
//! from the segment's random salt, so a user's payload cannot pass for a frame.

use bytes::{Buf, BufMut};

use crate::storage::files::{checksum, unseal};

pub const ALIGNMENT: usize = 8;
const HEADER_BYTES: usize = 36;

/// A record's place in the log. The first has index 1.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Position {
    pub index: u64,
    pub term: u64,
}

pub struct Header {
    pub position: Position,
    /// The last record that was durable when this one was written.
    pub synced_index: u64,
    payload_bytes: usize,
    payload_checksum: u32,
}

impl Header {
    /// The header at the start of `bytes`, if there is a sound one.
    pub fn parse(bytes: &[u8], salt: u32) -> Option<Self> {
        let mut fields = unseal(bytes.get(..HEADER_BYTES)?, salt)?;
        Some(Self {
            position: Position { index: fields.get_u64_le(), term: fields.get_u64_le() },
            synced_index: fields.get_u64_le(),
            payload_bytes: fields.get_u32_le() as usize,
            payload_checksum: fields.get_u32_le(),
        })
    }

    /// The payload of the frame at the start of `bytes`, if it is whole.
    pub fn payload<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let payload = bytes.get(HEADER_BYTES..HEADER_BYTES + self.payload_bytes)?;
        (checksum(payload, 0) == self.payload_checksum).then_some(payload)
    }

    pub fn frame_bytes(&self) -> usize {
        padded_len(HEADER_BYTES + self.payload_bytes)
    }
}

pub fn padded_len(len: usize) -> usize {
    len.next_multiple_of(ALIGNMENT)
}

/// Leaves room for a header. The payload is then appended to the buffer.
pub fn begin(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.resize(HEADER_BYTES, 0);
}

pub fn finish(buffer: &mut Vec<u8>, position: Position, synced_index: u64, salt: u32) {
    let (header, payload) = buffer.split_at_mut(HEADER_BYTES);
    let (fields, header_checksum) = header.split_at_mut(HEADER_BYTES - 4);
    let mut rest = &mut *fields;
    rest.put_u64_le(position.index);
    rest.put_u64_le(position.term);
    rest.put_u64_le(synced_index);
    rest.put_u32_le(payload.len().try_into().expect("admission bounds a record"));
    rest.put_u32_le(checksum(payload, 0));
    header_checksum.copy_from_slice(&checksum(fields, salt).to_le_bytes());
    buffer.resize(padded_len(buffer.len()), 0);
}
