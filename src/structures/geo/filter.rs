//! Tests of members' attributes.

use std::ops::{Bound, RangeBounds};

use compact_str::CompactString;
use smallvec::SmallVec;

use super::attributes::{Attributes, Column, decimal};

/// A member must pass every test, and fails one whose attribute it lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter(pub Vec<(CompactString, Test)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    /// They must be sorted.
    OneOf(Vec<CompactString>),
    Between(Bound<f64>, Bound<f64>),
}

/// A filter in the terms of one set's columns, to test many members with.
pub(super) struct Sieve<'a> {
    attributes: &'a Attributes,
    tests: SmallVec<[(&'a Column, Wanted); 2]>,
}

enum Wanted {
    /// The numbers of values, sorted.
    Values(SmallVec<[u32; 4]>),
    Between(Bound<f64>, Bound<f64>),
}

impl Filter {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn passes(&self, attributes: &Attributes, slot: u32) -> bool {
        self.0.iter().all(|(name, test)| {
            attributes.get(slot, name).is_some_and(|text| match test {
                Test::OneOf(wanted) => wanted.binary_search_by(|it| it.as_str().cmp(text)).is_ok(),
                &Test::Between(min, max) => is_between(decimal(text), min, max),
            })
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let bytes = |text: &CompactString| size_of::<CompactString>() + text.len();
        let test_bytes = |(name, test): &(CompactString, Test)| match test {
            Test::OneOf(texts) => {
                bytes(name) + size_of::<Test>() + texts.iter().map(bytes).sum::<usize>()
            }
            Test::Between(..) => bytes(name) + size_of::<Test>(),
        };
        self.0.iter().map(test_bytes).sum()
    }

    /// `None` if no member can pass.
    pub(super) fn sieve<'a>(&self, attributes: &'a Attributes) -> Option<Sieve<'a>> {
        let mut tests = SmallVec::<[_; 2]>::new();
        for (name, test) in &self.0 {
            let wanted = match test {
                Test::OneOf(texts) => {
                    let mut values =
                        SmallVec::from_iter(texts.iter().filter_map(|it| attributes.find(it)));
                    values.sort_unstable();
                    (!values.is_empty()).then_some(Wanted::Values(values))?
                }
                &Test::Between(min, max) => Wanted::Between(min, max),
            };
            tests.push((attributes.column(name)?, wanted));
        }
        // A range has to read the value too, so it is tried on fewer members.
        tests.sort_by_key(|(_, wanted)| matches!(wanted, Wanted::Between(..)));
        Some(Sieve { attributes, tests })
    }
}

impl Sieve<'_> {
    pub fn passes(&self, slot: u32) -> bool {
        self.tests.iter().all(|(column, wanted)| {
            column.get(slot).is_some_and(|value| match wanted {
                Wanted::Values(values) => values.binary_search(&value).is_ok(),
                &Wanted::Between(min, max) => {
                    is_between(self.attributes.as_number(value), min, max)
                }
            })
        })
    }
}

fn is_between(number: f64, min: Bound<f64>, max: Bound<f64>) -> bool {
    !number.is_nan() && (min, max).contains(&number)
}
