//! The keys that a write can append to without naming them: fence and dead-letter streams.

use compact_str::CompactString;

use super::Context;
use super::handler::{Effect, Handler, Keys, Outcome, ready};
use super::value::Value;
use crate::api::command::Request;
use crate::api::{Command, Result};

/// A read that finds them. It has each key of the writes, with the groups whose dead letters count.
pub struct Reach(Vec<(CompactString, Groups)>);

enum Groups {
    None,
    One(CompactString),
    All,
}

impl Reach {
    pub fn of(commands: &[Command]) -> Self {
        let mut keys = Vec::new();
        for command in commands.iter().filter(|it| it.effect() != Effect::Read) {
            match &command.request {
                Some(Request::StreamNack(nack)) => {
                    keys.push((nack.key.as_str().into(), Groups::One(nack.group.as_str().into())))
                }
                Some(Request::KeyCopy(copy)) => keys.push((copy.key.as_str().into(), Groups::All)),
                Some(Request::KeyRename(rename)) => {
                    keys.push((rename.key.as_str().into(), Groups::All))
                }
                _ => keys.extend(command.keys().targets().map(|key| (key.into(), Groups::None))),
            }
        }
        Self(keys)
    }
}

impl Handler for Reach {
    type Response = Vec<CompactString>;

    fn keys(&self) -> Keys<'_> {
        self.0.iter().fold(Keys::default(), |keys, (key, _)| keys.and("key", key))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let mut reached = std::collections::BTreeSet::new();
        for (key, groups) in &self.0 {
            let Some(value) = context.value(key) else { continue };
            reached.extend(value.links());
            let Value::Stream(stream) = value else { continue };
            let groups: Vec<_> = match groups {
                Groups::None => continue,
                Groups::One(name) => stream.groups().get(name).into_iter().collect(),
                Groups::All => stream.groups().iter_from("").map(|(_, group)| group).collect(),
            };
            reached
                .extend(groups.into_iter().filter_map(|it| it.policy()?.dead_letter_key.as_ref()));
        }
        ready(reached.into_iter().cloned().collect())
    }
}
