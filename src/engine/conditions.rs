//! What a batch may require of its keys before it runs.

use super::bitmap::bit_offset;
use super::effort::Effort;
use super::key_set::{Access, Indirect, Keys};
use super::{Context, check, geo, stream};
use crate::api::condition::Test;
use crate::api::*;

impl Condition {
    pub fn key(&self) -> Option<&str> {
        Some(match self.test.as_ref()? {
            Test::Held(HeldCondition { key, .. })
            | Test::Member(MemberCondition { key, .. })
            | Test::Bit(BitCondition { key, .. })
            | Test::Exists(ExistsCondition { key, .. })
            | Test::Unchanged(UnchangedCondition { key, .. }) => key,
        })
    }

    pub(super) fn keys(conditions: &[Self]) -> Keys<'_> {
        let keys = conditions.iter().filter_map(Self::key);
        Keys::default().and("conditions.key", keys, Access::Read, Indirect::None)
    }

    pub(super) fn check(&self) -> Result<()> {
        let (field, checked) = match check::required("test", self.test.as_ref())? {
            Test::Held(held) => ("held", held.check()),
            Test::Member(member) => ("member", member.check()),
            Test::Bit(bit) => ("bit", bit_offset("offset", bit.offset).map(drop)),
            Test::Exists(_) => ("exists", Ok(())),
            Test::Unchanged(it) => {
                ("unchanged", check::required("revision", it.revision).map(drop))
            }
        };
        checked.map_err(|error| error.within(field))
    }

    pub(super) fn effort(&self) -> Effort {
        Effort::of(match &self.test {
            Some(Test::Held(held)) => 1 + held.ids.len(),
            Some(Test::Member(member)) => 1 + member.attributes.len() + member.r#where.len(),
            _ => 1,
        })
    }

    /// Why the condition is false, or `None` if it is true.
    pub(super) fn objection(&self, context: &Context) -> Result<Option<String>> {
        Ok(match check::required("test", self.test.as_ref())? {
            Test::Held(held) => stream::objection(held, context)?,
            Test::Member(member) => geo::objection(member, context)?,
            Test::Bit(BitCondition { key, offset, value }) => {
                let at = bit_offset("offset", *offset)?;
                let found = context.bitmap(key)?.is_some_and(|bitmap| bitmap.get(at));
                (found != *value).then(|| format!("bit {offset} of key {} is {found}", Quoted(key)))
            }
            Test::Exists(ExistsCondition { key, absent }) => {
                let found = if *absent { "exists" } else { "does not exist" };
                (context.object(key).is_some() == *absent)
                    .then(|| format!("key {} {found}", Quoted(key)))
            }
            Test::Unchanged(UnchangedCondition { key, revision }) => {
                let is_unchanged = Some(context.revision(key)?) == *revision;
                (!is_unchanged).then(|| format!("key {} has changed", Quoted(key)))
            }
        })
    }
}
