//! What people type into forms.

use std::time::SystemTime;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::api::escape;
use crate::cli::times::{Position, parse_position};
use crate::structures::stream::EntryId;

/// "1000" or "1,000".
pub fn count(text: &str) -> Result<u64> {
    let is_grouped = text.split([',', '_', ' ']).skip(1).all(|group| group.len() == 3);
    let count = text.replace([',', '_', ' '], "").parse().ok().filter(|_| is_grouped);
    count.context("give a whole number")
}

/// A name as pages show it, with `\xNN` for a byte.
pub fn name(text: &str) -> String {
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|digits| hex::decode(digits).ok()) {
            Some(byte) => bytes.extend(byte.into_iter().chain(piece.bytes().skip(2))),
            None => bytes.extend("\\x".bytes().chain(piece.bytes())),
        }
    }
    escape(&bytes).into()
}

pub fn position(text: &str) -> Result<Position> {
    parse_position(text, Timestamp::now().try_into()?)
}

/// The lowest ID that the clock gives at a time or later. An ID stands for itself.
pub fn first_id(text: &str) -> Result<EntryId> {
    Ok(match position(text)? {
        Position::Start => EntryId::MIN,
        Position::End => EntryId::MAX,
        Position::After(id) => id,
        Position::Time(time) => {
            EntryId::new(time.duration_since(SystemTime::UNIX_EPOCH)?.as_millis() as u64, 0)
        }
    })
}
