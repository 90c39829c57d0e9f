//! The keys that rounds hold.
//!
//! **Layout.** A table from key to the round's token, or one token for every key.
//!
//! **Invariants.** This is replicated state. A write that meets a held key is refused, on every replica
//! alike, and its node makes it again after the release. So nothing waits within the state, and a hold
//! that lasts keeps no checkpoint or job waiting. A job has the table as it was at its step.
//!
//! **Costs.** O(1) for each key. With no hold, a look at any key is one atomic load.

use std::sync::atomic::{AtomicBool, Ordering};

use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::RwLock;

use super::key_set::Access;
use crate::format::Hold;

/// The step at which a hold was placed.
pub type Token = u64;

#[derive(Default)]
pub struct HeldKeys {
    table: RwLock<Table>,
    has_any: AtomicBool,
}

#[derive(Default)]
struct Table {
    keys: HashMap<CompactString, (Token, Access)>,
    everything: Option<Token>,
}

impl HeldKeys {
    pub fn is_empty(&self) -> bool {
        !self.has_any.load(Ordering::SeqCst)
    }

    pub fn has_everything(&self) -> bool {
        !self.is_empty() && self.table.read().everything.is_some()
    }

    /// Whether a hold stands in the way of this use of any of the keys.
    pub fn stop<'a>(&self, keys: impl IntoIterator<Item = &'a str>, access: Access) -> bool {
        !self.is_empty() && {
            let table = self.table.read();
            let stops =
                |key| table.keys.get(key).is_some_and(|it| it.1.max(access) == Access::Write);
            table.everything.is_some() || keys.into_iter().any(stops)
        }
    }

    /// The keys must be free.
    pub fn insert(&self, hold: &Hold, token: Token) {
        self.change(|table| {
            for (keys, access) in [(&hold.read, Access::Read), (&hold.written, Access::Write)] {
                table.keys.extend(keys.iter().map(|key| (key.into(), (token, access))));
            }
            table.everything = hold.everything.and(Some(token));
        });
    }

    pub fn remove(&self, hold: &Hold, token: Token) {
        self.change(|table| {
            hold.read
                .iter()
                .chain(&hold.written)
                .for_each(|key| _ = table.keys.remove(key.as_str()));
            table.everything.take_if(|it| *it == token);
        });
    }

    pub fn clear(&self) {
        self.change(|table| *table = Table::default());
    }

    /// The holds on these keys, but for those of one round.
    pub fn part<'a>(&self, keys: impl Iterator<Item = &'a str>, except: Option<Token>) -> Self {
        let part = Self::default();
        if !self.is_empty() {
            let all = self.table.read();
            let held = keys.filter_map(|key| all.keys.get_key_value(key));
            let others = held.filter(|(_, it)| Some(it.0) != except);
            part.change(|table| {
                table.keys = others.map(|(key, it)| (key.clone(), *it)).collect();
                table.everything = all.everything;
            });
        }
        part
    }

    fn change(&self, change: impl FnOnce(&mut Table)) {
        let mut table = self.table.write();
        change(&mut table);
        self.has_any.store(table.everything.is_some() || !table.keys.is_empty(), Ordering::SeqCst);
    }
}
