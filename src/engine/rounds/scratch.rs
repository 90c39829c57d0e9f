//! Running a command whose keys are in several partitions, on copies of them.

use std::num::NonZeroUsize;

use foldhash::HashMap;
use itertools::Itertools;

use crate::api::reply::Response;
use crate::api::{Command, Result};
use crate::engine::copied::Copied;
use crate::engine::growth::MemoryLeft;
use crate::engine::handler::Handler;
use crate::engine::key_set::Access;
use crate::engine::keyspace::Keyspace;
use crate::engine::object::Object;
use crate::format::{KeyCopy, Version};

#[derive(Clone, Copy)]
pub struct Limits {
    pub time_ms: u64,
    pub reply_bytes: u64,
    pub growth_bytes: u64,
}

pub struct Evaluated {
    pub response: Response,
    /// What became of each key that the command changed.
    pub changes: Vec<KeyCopy>,
}

/// Tells one state of an object from another, within one keyspace.
fn identity(object: &Object) -> (u64, u64, Option<u64>) {
    (object.id, object.value.edition(), object.deadline_ms)
}

/// It may block.
pub fn evaluate(command: &Command, copies: Vec<Copied>, limits: Limits) -> Result<Evaluated> {
    let mut keyspace = Keyspace {
        time_ms: limits.time_ms.into(),
        version: Version::CURRENT.number().into(),
        ..Keyspace::new(NonZeroUsize::MIN)
    };
    let mut before = HashMap::default();
    for (id, Copied(copy)) in (1..).zip(copies) {
        let mut object = Object::new(id, &copy.key, copy.value);
        object.deadline_ms = copy.deadline_ms;
        before.insert(copy.key, identity(&object));
        keyspace.own_shard().link(object);
        keyspace.common.last_object.store(id, std::sync::atomic::Ordering::Relaxed);
    }
    let keys = command.keys();
    let outcome = keyspace.write(&keys, limits.reply_bytes, &mut <_>::default(), |context| {
        context.growth.set(MemoryLeft(Some(limits.growth_bytes)));
        command.run(context)
    });
    let response = outcome?.finish()?;

    let written = keys.declared().iter().filter(|it| it.access == Access::Write);
    let mut changes = Vec::new();
    for key in written.map(|it| it.key).unique() {
        match keyspace.own_shard().unlink_key(key) {
            after if after.as_deref().map(identity) == before.get(key).copied() => {}
            Some(object) => changes.push(Copied(object).to_logged()?),
            None => changes.push(KeyCopy { key: key.into(), ..KeyCopy::default() }),
        }
    }
    Ok(Evaluated { response, changes })
}
