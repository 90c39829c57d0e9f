//! A page on disk: one tag byte, then
//!
//! - for `POSITIONS`, the set bits as increasing little-endian `u16`s;
//! - for `BYTES`, the bytes up to the last nonzero one;
//! - for `ALL_SET`, nothing.
//!
//! The shortest is used, and `BYTES` on a tie. The choice depends on the bits alone and not on the
//! page's form in memory, so equal bitmaps are stored as equal bytes.

use super::page::{FULL, Page};
use super::{PAGE_BYTES, kernels};

const POSITIONS: u8 = 1;
const BYTES: u8 = 2;
const ALL_SET: u8 = 3;

impl Page {
    pub fn encode(&self) -> Vec<u8> {
        let tag = self.tag();
        match tag {
            ALL_SET => vec![tag],
            POSITIONS => {
                let mut encoded = Vec::with_capacity(1 + 2 * self.ones());
                encoded.push(tag);
                encoded.extend(self.positions().iter().flat_map(|bit| bit.to_le_bytes()));
                encoded
            }
            _ => {
                let mut encoded = vec![0; 1 + self.used_bytes()];
                encoded[0] = tag;
                self.read_into_zeroed(0, &mut encoded[1..]);
                encoded
            }
        }
    }

    /// Accepts exactly what [`Page::encode`] can produce.
    pub fn decode(encoded: &[u8]) -> Option<Page> {
        let (&tag, body) = encoded.split_first()?;
        let page = match (tag, body) {
            (ALL_SET, []) => FULL.clone(),
            (POSITIONS, [_, ..]) => {
                let (pairs, []) = body.as_chunks() else {
                    return None;
                };
                let positions: Vec<u16> = pairs.iter().copied().map(u16::from_le_bytes).collect();
                if !positions.is_sorted_by(|a, b| a < b) {
                    return None;
                }
                Page::from_positions(positions)
            }
            (BYTES, [.., 1..=u8::MAX]) if body.len() <= PAGE_BYTES => {
                Page::from_counted_bytes(body, kernels::count_ones(body))
            }
            _ => return None,
        };
        (page.tag() == tag).then_some(page)
    }

    fn tag(&self) -> u8 {
        if self.is_full() {
            ALL_SET
        } else if 2 * self.ones() < self.used_bytes() {
            POSITIONS
        } else {
            BYTES
        }
    }
}
