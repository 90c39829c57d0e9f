//! Who asks for an overview, and what the node knows that the engine does not.

use crate::engine::stream::{Connected, GroupHash, LetterCache};

pub struct Viewer<'a> {
    pub now_ms: u64,
    pub reply_bytes: u64,
    /// Whether a key may be named.
    pub shows: &'a dyn Fn(&str) -> bool,
    /// Whether the dead letters in a key may be counted.
    pub may_count: &'a dyn Fn(&str) -> bool,
    pub letter_cache: &'a LetterCache,
    /// It may block.
    pub connected: &'a dyn Fn(&[GroupHash]) -> Connected,
}
