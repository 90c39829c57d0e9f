//! Which partition has which slots, as far as a node knows. It is a hint: every partition checks.

use crate::api::{Error, Result};
use crate::engine::{Keys, slot};
use crate::format::Slots;

/// Ranges in order, with no overlap. There is a gap where a new partition is not known yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout(Vec<Slots>);

impl Layout {
    /// From reports of any age.
    pub fn new(reported: impl IntoIterator<Item = Slots>) -> Self {
        let mut ranges = Vec::from_iter(reported);
        ranges.sort_by_key(|it| (it.first, it.end));
        ranges.dedup_by_key(|it| it.first);
        for at in 1..ranges.len() {
            ranges[at - 1].end = ranges[at - 1].end.min(ranges[at].first);
        }
        Self(ranges)
    }

    pub fn known(&self) -> &[Slots] {
        &self.0
    }

    /// Fails if there is a gap.
    pub fn all(&self) -> Result<&[Slots]> {
        let width: u32 = self.0.iter().map(|it| it.width()).sum();
        if width == Slots::ALL.width() { Ok(&self.0) } else { Err(Error::moved()) }
    }

    pub fn owner(&self, key: &str) -> Result<Slots> {
        let slot = slot(key).into();
        let found = self.0.get(self.0.partition_point(|it| it.end <= slot));
        found.copied().filter(|it| it.has_slot(slot)).ok_or_else(Error::moved)
    }

    /// The partition that has all the keys, or `None` if they span several.
    pub fn sole_owner(&self, keys: &Keys) -> Result<Option<Slots>> {
        if keys.access_to_everything().is_some() {
            return Ok(Some(self.all()?[0]).filter(|&it| it == Slots::ALL));
        }
        let owner = self.owner(keys.iter().next().unwrap_or_default())?;
        Ok(keys.iter().skip(1).all(|key| owner.owns(key)).then_some(owner))
    }

    /// As `group`, for the keys' places in their list.
    pub fn places<'a>(
        &self,
        keys: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<(Slots, Vec<usize>)>> {
        let groups = self.group(keys.enumerate(), |it| it.1)?.into_iter();
        Ok(groups.map(|(slots, own)| (slots, own.into_iter().map(|it| it.0).collect())).collect())
    }

    /// The items by the partition of their keys, each in their order, and the partitions in theirs.
    pub fn group<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> &str,
    ) -> Result<Vec<(Slots, Vec<T>)>> {
        let mut groups = Vec::from_iter(self.0.iter().map(|&slots| (slots, Vec::new())));
        for item in items {
            let owner = self.owner(key(&item))?;
            groups[self.0.partition_point(|it| it.first < owner.first)].1.push(item);
        }
        groups.retain(|(_, items)| !items.is_empty());
        Ok(groups)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_reports_give_way_to_new_ones_and_a_missing_child_is_a_gap() {
        let of = |ranges: &[(u32, u32)]| {
            Layout::new(ranges.iter().map(|&(first, end)| Slots { first, end }))
        };
        let halves = of(&[(0, 8192), (8192, 16384)]);
        assert_eq!(of(&[(8192, 16384), (0, 16384)]), halves);
        assert_eq!(of(&[(0, 16384), (0, 8192), (8192, 16384)]), halves);
        assert_eq!(halves.owner("foo"), Ok(Slots { first: 8192, end: 16384 }));

        let without_child = of(&[(0, 16384), (0, 8192)]);
        assert_eq!(without_child.owner("foo"), Err(Error::moved()));
        assert_eq!(without_child.all(), Err(Error::moved()));
    }
}
