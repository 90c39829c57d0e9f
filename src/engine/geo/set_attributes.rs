//! Changing members' attributes with no move.

use super::attributes::{check_attributes, make_room};
use super::writes::{change_members, effort};
use crate::api::*;
use crate::engine::effort::Effort;
use crate::engine::handler::{Handler, Outcome, ready};
use crate::engine::key_set::{Indirect, Keys};
use crate::engine::{Context, check};

impl Handler for SetAttributesRequest {
    type Response = SetAttributesResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        let check_one = |member: &AttributeChange| {
            let has_work = !member.attributes.is_empty() || !member.remove.is_empty();
            check::require(has_work, "attributes or remove", "is required")?;
            check_attributes(&member.attributes)?;
            let both = member.remove.iter().find(|&name| member.attributes.contains_key(name));
            both.map_or(Ok(()), |name| {
                Err(Error::invalid("remove", format!("has {}, which is also set", Quoted(name))))
            })
        };
        check::not_empty("members", &self.members)?;
        check::each("members", &self.members, check_one).map(drop)
    }

    fn effort(&self, context: &Context) -> Effort {
        effort(context, &self.key, self.members.len())
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let set = context.geo(&self.key)?;
        let is_missing =
            |it: &&AttributeChange| set.and_then(|set| set.slot_of(&it.name)).is_none();
        if let Some(missing) = self.members.iter().find(is_missing) {
            let [name, key] = [&missing.name, &self.key].map(|it| Quoted(it));
            return Err(Reason::NoSuchMember.error(format!("member {name} is not in key {key}")));
        }
        make_room(context, &self.key, self.members.iter().map(|it| &it.attributes))?;
        let changed = change_members(context, &self.key, |set, events| {
            let mut change = |member: &AttributeChange| {
                let slot = set.slot_of(&member.name).expect("all were found");
                let removed = member.remove.iter().map(|name| (name, None));
                let given = member.attributes.iter().map(|(name, it)| (name, Some(it.as_str())));
                events.track(set, &member.name, "attributes", |set| {
                    let changes = removed.chain(given);
                    changes.filter(|&(name, value)| set.set_attribute(slot, name, value)).count()
                        > 0
                })
            };
            self.members.iter().filter(|member| change(member)).count()
        })?;
        ready(SetAttributesResponse { changed: Some(changed as u64) })
    }
}
