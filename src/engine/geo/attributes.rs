//! Members' attributes: their limits, their form in replies, and tests of them.

use std::collections::BTreeMap;
use std::ops::Bound;

use itertools::Itertools;

use crate::api::attribute_filter::Test;
use crate::api::*;
use crate::engine::{Context, check};
use crate::structures::geo::{self, Filter, GeoSet};

/// Over all members of a key, since each name is a column.
const NAMES_MAX: usize = 64;
const NAME_BYTES_MAX: usize = 128;
const VALUE_BYTES_MAX: usize = 1024;
const FILTERS_MAX: usize = 64;
const ONE_OF_MAX: usize = 1024;

/// At least what a reply spends on an attribute besides its text.
const ATTRIBUTE_BYTES: usize = 8;

pub(super) type TextMap = BTreeMap<String, String>;

fn check_len(field: &str, len: usize, unit: &str, limit: usize) -> Result<()> {
    if len > limit { Err(Error::too_large(field, format!("{len} {unit}"), limit)) } else { Ok(()) }
}

pub(super) fn check_attributes(attributes: &TextMap) -> Result<()> {
    check_len("attributes", attributes.len(), "items", NAMES_MAX)?;
    attributes.iter().try_for_each(|(name, value)| {
        check::require(!name.is_empty(), "attributes", "has an empty name")?;
        check_len("attributes", name.len(), "bytes in a name", NAME_BYTES_MAX)?;
        check_len("attributes", value.len(), "bytes in a value", VALUE_BYTES_MAX)
    })
}

/// Fails unless the key has room for the columns that these members' attributes need.
pub(super) fn make_room<'a>(
    context: &Context,
    key: &str,
    members: impl Iterator<Item = &'a TextMap>,
) -> Result<()> {
    let uses = members.flat_map(TextMap::keys).counts();
    if uses.is_empty() {
        return Ok(());
    }
    let empty = GeoSet::default();
    let set = context.geo(key)?.unwrap_or(&empty);
    let new_names = uses.keys().filter(|name| !set.attributes().has(name)).count();
    let names = set.attributes().names() + new_names;
    check_len("the key", names, "attribute names with these", NAMES_MAX)?;
    context.take_slack(|| uses.iter().map(|(name, &it)| set.column_growth(name, it) as u64).sum())
}

/// Empty unless they are wanted.
pub(super) fn describe(set: &GeoSet, slot: u32, are_wanted: bool) -> TextMap {
    let attributes = are_wanted.then(|| set.attributes().of(slot));
    attributes.into_iter().flatten().map(|(name, value)| (name.into(), value.into())).collect()
}

/// What `describe` adds to a reply.
pub(super) fn reply_bytes(set: &GeoSet, slot: u32) -> usize {
    set.attributes().of(slot).map(|(name, value)| ATTRIBUTE_BYTES + name.len() + value.len()).sum()
}

/// What `describe` takes for each member.
pub(super) fn effort_to_describe(context: &Context, key: &str) -> u64 {
    context.geo(key).ok().flatten().map_or(0, |set| set.attributes().names() as u64)
}

pub(super) fn check_filters(filters: &[AttributeFilter]) -> Result<()> {
    let check_one = |filter: &AttributeFilter| {
        check::require(!filter.attribute.is_empty(), "attribute", "is required")?;
        match check::required("equals, one_of or range", filter.test.as_ref())? {
            Test::Equals(_) => Ok(()),
            Test::OneOf(AttributeValues { values }) => {
                check::not_empty("one_of.values", values)?;
                check_len("one_of.values", values.len(), "items", ONE_OF_MAX)
            }
            &Test::Range(NumberRange { min, max, .. }) => {
                check::required("range.min or max", min.or(max))?;
                check::require(!min.is_some_and(f64::is_nan), "range.min", "is NaN")?;
                check::require(!max.is_some_and(f64::is_nan), "range.max", "is NaN")
            }
        }
    };
    check_len("where", filters.len(), "items", FILTERS_MAX)?;
    check::each("where", filters, check_one).map(drop)
}

/// For filters that were checked when they were admitted.
pub(super) fn filter(filters: &[AttributeFilter]) -> Filter {
    let bound = |end: Option<f64>, is_excluded| {
        end.map_or(Bound::Unbounded, if is_excluded { Bound::Excluded } else { Bound::Included })
    };
    let test = |filter: &AttributeFilter| {
        let test = match filter.test.as_ref()? {
            Test::Equals(value) => geo::Test::OneOf(vec![value.into()]),
            Test::OneOf(it) => geo::Test::OneOf(it.values.iter().sorted().map_into().collect()),
            Test::Range(it) => {
                geo::Test::Between(bound(it.min, it.exclude_min), bound(it.max, it.exclude_max))
            }
        };
        Some((filter.attribute.as_str().into(), test))
    };
    Filter(filters.iter().filter_map(test).collect())
}

impl MemberCondition {
    pub(in crate::engine) fn check(&self) -> Result<()> {
        check_attributes(&self.attributes)?;
        check_filters(&self.r#where)
    }
}

pub(in crate::engine) fn objection(
    condition: &MemberCondition,
    context: &Context,
) -> Result<Option<String>> {
    let member =
        format_args!("member {} of key {}", Quoted(&condition.name), Quoted(&condition.key));
    let set = context.geo(&condition.key)?;
    let Some((set, slot)) = set.and_then(|set| Some((set, set.slot_of(&condition.name)?))) else {
        return Ok(Some(format!("there is no {member}")));
    };
    let found = |name: &str| set.attributes().get(slot, name);
    let unequal = condition.attributes.iter().filter(|(name, value)| found(name) != Some(value));
    let fails =
        |it: &&AttributeFilter| !filter(std::slice::from_ref(it)).passes(set.attributes(), slot);
    let failed = condition.r#where.iter().filter(fails).map(|it| &it.attribute);
    Ok(unequal.map(|(name, _)| name).chain(failed).next().map(|name| match found(name) {
        Some(value) => format!("{member} has {} for attribute {}", Quoted(value), Quoted(name)),
        None => format!("{member} lacks attribute {}", Quoted(name)),
    }))
}
