//! What a handler returns when it cannot finish an entry.

use std::fmt::Display;

use crate::proto::NackMode;

const REASON_BYTES_MAX: usize = 1024;

/// Why a handler failed. `?` makes one from any error, and the entry is then nacked for another try.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) mode: NackMode,
    pub(super) reason: String,
}

impl Failure {
    /// The entry can never succeed, and goes to the group's dead-letter stream at once.
    pub fn fatal(reason: impl Display) -> Self {
        Self { mode: NackMode::Fatal, ..reason.into() }
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        // In the alternate form, anyhow and its like give the causes too.
        let mut reason = format!("{error:#}");
        reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
        Self { mode: NackMode::Fail, reason }
    }
}
