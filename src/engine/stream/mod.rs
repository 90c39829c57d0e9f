//! Stream commands.
//!
//! A command picks its entries under the lock, by ID alone. Their fields are read afterwards, by
//! whoever finishes the [`Outcome`](super::Outcome).

mod claim;
mod deduplication;
mod delivery;
mod groups;
mod ids;
mod import;
mod info;
mod outlook;
mod parcel;
mod pending;
mod read;
mod settings;
mod settle;
mod write;

pub use outlook::Outlook;
pub use read::Resolve;

use super::{Context, check};
use crate::api::{Error, Quoted, Reason, Result};
use crate::structures::stream::{Allowance, Dispatcher, Group, Stream};

fn no_group(key: &str, group: &str) -> Error {
    let (key, group) = (Quoted(key), Quoted(group));
    Reason::NoGroup.error(format!("no such key {key} or consumer group {group}"))
}

fn check_names(group: &str, consumer: &str) -> Result<()> {
    check::name("group", group)?;
    check::name("consumer", consumer)
}

impl Context<'_> {
    fn existing_stream(&self, key: &str) -> Result<&Stream> {
        self.stream(key)?.ok_or_else(|| super::keys::no_such_key(key))
    }

    fn group(&self, key: &str, name: &str) -> Result<(&Stream, &Group)> {
        let found = self.stream(key)?.and_then(|stream| Some((stream, stream.groups().get(name)?)));
        found.ok_or_else(|| no_group(key, name))
    }

    fn dispatcher(&mut self, key: &str, group: &str) -> Result<Dispatcher<'_>> {
        let now_ms = self.now_ms();
        let found = self.stream_mut(key)?.and_then(|stream| stream.dispatcher(group, now_ms));
        found.ok_or_else(|| no_group(key, group))
    }

    /// Up to `limit` entries, or with 0 any number, within what is left of the reply.
    fn allowance(&self, limit: u64) -> Allowance {
        Allowance { entries: check::limit_or(limit, u64::MAX), bytes: self.reply_bytes_left() }
    }

    /// Takes from the reply what was spent of an allowance.
    fn charge(&self, granted: Allowance, left: Allowance) {
        self.reserve((granted.bytes - left.bytes) as usize);
    }
}
