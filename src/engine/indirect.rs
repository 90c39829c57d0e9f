//! The streams that a write reaches without naming them: those of fences and of dead letters.

use std::collections::BTreeSet;

use compact_str::CompactString;

use super::Context;
use super::handler::{Handler, Outcome, ready};
use super::key_set::{Access, Indirect, Keys};
use super::value::Value;
use crate::api::Result;
use crate::structures::stream::Group;

/// A read that finds the streams which some commands reach indirectly.
pub struct IndirectKeys(Vec<Source>);

/// A declared key that owns its text, since the read may move to another thread.
struct Source {
    key: CompactString,
    has_fences: bool,
    groups: Groups,
}

enum Groups {
    None,
    One(CompactString),
    All,
}

impl IndirectKeys {
    /// `None` if the commands reach none.
    pub fn of(keys: &Keys) -> Option<Self> {
        let sources = keys.declared().iter().filter_map(|declared| {
            let groups = match declared.indirect {
                Indirect::None | Indirect::Target => return None,
                Indirect::Fences => Groups::None,
                Indirect::DeadLetters(group) => Groups::One(group.into()),
                Indirect::All => Groups::All,
            };
            Some(Source {
                key: declared.key.into(),
                has_fences: declared.indirect.has_fences(),
                groups,
            })
        });
        Some(Self(sources.collect())).filter(|it| !it.0.is_empty())
    }
}

impl Handler for IndirectKeys {
    type Response = BTreeSet<CompactString>;

    fn keys(&self) -> Keys<'_> {
        let keys = self.0.iter().map(|source| &source.key);
        Keys::default().and("key", keys, Access::Read, Indirect::None)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let dead_letter_key = |group: &Group| group.policy()?.dead_letter_key.clone();
        let mut found = BTreeSet::new();
        for Source { key, has_fences, groups } in &self.0 {
            let Some(value) = context.value(key) else { continue };
            if *has_fences {
                found.extend(value.fence_streams().cloned());
            }
            let Value::Stream(stream) = value else { continue };
            match groups {
                Groups::None => {}
                Groups::One(name) => {
                    found.extend(stream.groups().get(name).and_then(dead_letter_key))
                }
                Groups::All => {
                    let all = stream.groups().iter_from("");
                    found.extend(all.filter_map(|(_, group)| dead_letter_key(group)));
                }
            }
        }
        ready(found)
    }
}
