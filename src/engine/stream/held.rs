//! The condition that a consumer still holds some entries.

use super::{check_names, ids};
use crate::api::{HeldCondition, Quoted, Result};
use crate::engine::Context;

impl HeldCondition {
    pub(in crate::engine) fn check(&self) -> Result<()> {
        check_names(&self.group, &self.consumer)?;
        ids::check_list(&self.ids)
    }
}

pub(in crate::engine) fn objection(
    held: &HeldCondition,
    context: &Context,
) -> Result<Option<String>> {
    let group = context.stream(&held.key)?.and_then(|stream| stream.groups().get(&held.group));
    let consumer = group.and_then(|group| Some((group, group.slot_of(&held.consumer)?)));
    let is_held = |id| {
        consumer.is_some_and(|(group, slot)| {
            group.pending().get(id).is_some_and(|it| it.owner() == Some(slot))
        })
    };
    Ok(ids::list(&held.ids)?.into_iter().find(|&id| !is_held(id)).map(|id| {
        let [consumer, group, key] = [&held.consumer, &held.group, &held.key].map(|it| Quoted(it));
        let id = String::from(id);
        format!("consumer {consumer} of group {group} does not hold entry {id} of key {key}")
    }))
}
