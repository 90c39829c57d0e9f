//! Stream commands.
//!
//! A command picks its entries under the lock, by ID alone. Their fields are read afterwards, by
//! whoever finishes the [`Outcome`](super::Outcome).

mod add;
mod claim;
mod connected;
mod dead_letters;
mod deduplication;
mod delayed;
mod delivery;
mod effort;
mod group_view;
mod groups;
mod held;
mod ids;
mod import;
pub(super) mod info;
mod letter_counts;
mod pending;
mod pinned;
mod policy;
mod read;
mod relay;
mod remove;
mod settings;
mod settle;

pub use connected::{Connected, ConsumerHash, GroupHash, consumer_hash, group_hash};
pub use dead_letters::DeadLetterKey;
pub(super) use effort::timer_effort;
pub use group_view::GroupView;
pub(super) use held::objection;
pub use letter_counts::{LetterCache, LetterCounts};
pub use read::Resolve;
pub use relay::ReadOutbox;

use compact_str::CompactString;

use super::{Context, check};
use crate::api::{Error, Quoted, Reason, Result};
use crate::structures::stream::{Allowance, Dispatcher, Group, Stream};

/// What a consumer takes besides its name.
const CONSUMER_BYTES: u64 = 256;

fn no_group(key: &str, group: &str) -> Error {
    let key = Quoted(key);
    let group = Quoted(group);
    Reason::NoGroup.error(format!("no such key {key} or consumer group {group}"))
}

fn check_names(group: &str, consumer: &str) -> Result<()> {
    check::name("group", group)?;
    check::name("consumer", consumer)
}

/// The dead-letter streams that a stream's timers may append to now.
pub(super) fn timer_keys(stream: &Stream, now_ms: u64) -> Vec<CompactString> {
    let due = dead_letters::due_groups(stream, now_ms).into_iter();
    due.filter_map(|(_, dead_letter_key)| dead_letter_key).collect()
}

/// Groups come first, so that an entry is a dead letter before retention can take it.
pub(super) fn run_timers(
    context: &mut Context,
    key: &str,
    allowance: &mut Allowance,
) -> Result<()> {
    let now = context.now();
    // Damage that stops one group leaves the others, and the delayed entries, to go on.
    let mut ran = Ok(());
    for (group, dead_letter_key) in dead_letters::due_groups(context.existing_stream(key)?, now.ms)
    {
        ran = ran.and(dead_letters::run_due(
            context,
            (key, &group),
            dead_letter_key.as_deref(),
            allowance,
        ));
    }
    context.stream_or_new(key)?.run_due(now, allowance)?;
    ran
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
        let now = self.now();
        let found = self.stream_mut(key)?.and_then(|stream| stream.dispatcher(group, now));
        found.ok_or_else(|| no_group(key, group))
    }

    /// Names are the callers' own, so past the memory limit only those that are known are served.
    fn make_room_for_consumer(&self, key: &str, group: &str, consumer: &str) -> Result<()> {
        let (_, group) = self.group(key, group)?;
        self.take_slack(|| {
            group.slot_of(consumer).map_or(CONSUMER_BYTES + consumer.len() as u64, |_| 0)
        })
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
