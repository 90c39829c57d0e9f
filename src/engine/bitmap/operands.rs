//! The operands of a combination, flat or nested: their keys, their limits and their formula.

use std::slice;

use crate::api::operand::Source;
use crate::api::*;
use crate::engine::check;
use crate::structures::bitmap::{Formula, Operation, Term};

/// Keys and combinations, at all depths. A stored result holds its key while it is made.
const OPERANDS_MAX: usize = 4096;
/// Each takes a page on every thread that works on it.
const NESTED_MAX: usize = 256;
/// The outermost combination counts as one.
const DEPTH_MAX: u64 = 8;

/// The fields that `Combination` and `CombineRequest` share.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    operation: i32,
    keys: &'a [String],
    operands: &'a [Operand],
    at_least: u32,
}

impl<'a> From<&'a Combination> for Operands<'a> {
    fn from(Combination { operation, keys, at_least, operands }: &'a Combination) -> Self {
        Self { operation: *operation, keys, operands, at_least: *at_least }
    }
}

impl<'a> From<&'a CombineRequest> for Operands<'a> {
    fn from(
        CombineRequest { operation, keys, at_least, operands, .. }: &'a CombineRequest,
    ) -> Self {
        Self { operation: *operation, keys, operands, at_least: *at_least }
    }
}

impl<'a> Operands<'a> {
    /// The combination that gives one key as it is.
    pub fn of_key(key: &'a String) -> Self {
        let operation = BitOperation::Or.into();
        Self { operation, keys: slice::from_ref(key), operands: &[], at_least: 0 }
    }

    /// The field that has them.
    pub fn field(self) -> &'static str {
        if self.operands.is_empty() { "keys" } else { "operands" }
    }

    /// At all depths, in the order in which the formula takes their bitmaps.
    pub fn keys(self) -> Vec<&'a String> {
        let mut keys = Vec::from_iter(self.keys);
        for source in self.sources() {
            match source {
                Source::Key(key) => keys.push(key),
                Source::Combination(nested) => keys.extend(Self::from(nested).keys()),
            }
        }
        keys
    }

    pub fn check(self) -> Result<()> {
        let depth = self.depth();
        if depth > DEPTH_MAX {
            let found = format!("combinations that are {depth} deep");
            return Err(Error::too_large("operands", found, DEPTH_MAX));
        }
        let nested = self.nested_count();
        if nested > NESTED_MAX {
            return Err(Error::too_large("operands", format!("{nested} combinations"), NESTED_MAX));
        }
        let count = self.keys().len() + nested;
        if count > OPERANDS_MAX {
            return Err(Error::too_large(self.field(), format!("{count} items"), OPERANDS_MAX));
        }
        self.formula().map(drop)
    }

    pub fn formula(self) -> Result<Formula> {
        if self.operands.is_empty() {
            return Ok(Formula::flat(self.operation(self.keys.len())?, self.keys.len()));
        }
        check::require(self.keys.is_empty(), "operands", "cannot go with keys")?;
        let operation = self.operation(self.operands.len())?;
        let term = |operand: &Operand| match check::required(
            "key or combination",
            operand.source.as_ref(),
        )? {
            Source::Key(_) => Ok(Term::Bitmap),
            Source::Combination(nested) => {
                let formula = Operands::from(nested).formula();
                formula.map(Term::Nested).map_err(|error| error.within("combination"))
            }
        };
        Ok(Formula { operation, terms: check::each("operands", self.operands, term)? })
    }

    /// No page of a key is worked on more times than this.
    pub fn depth(self) -> u64 {
        1 + self.nested().map(Self::depth).max().unwrap_or(0)
    }

    fn nested_count(self) -> usize {
        self.nested().map(|nested| 1 + nested.nested_count()).sum()
    }

    fn sources(self) -> impl Iterator<Item = &'a Source> {
        self.operands.iter().filter_map(|operand| operand.source.as_ref())
    }

    fn nested(self) -> impl Iterator<Item = Self> {
        self.sources().filter_map(|source| match source {
            Source::Key(_) => None,
            Source::Combination(nested) => Some(nested.into()),
        })
    }

    /// Fails unless the operation takes so many operands.
    fn operation(self, count: usize) -> Result<Operation> {
        let asked = check::known("operation", self.operation)?;
        let at_least = self.at_least as usize;
        let (operation, least, most) = match asked {
            BitOperation::Unspecified => return Err(Error::invalid("operation", "is required")),
            BitOperation::And => (Operation::And, 1, usize::MAX),
            BitOperation::Or => (Operation::Or, 1, usize::MAX),
            BitOperation::Xor => (Operation::Xor, 1, usize::MAX),
            BitOperation::One => (Operation::One, 1, usize::MAX),
            BitOperation::Not => (Operation::Not, 1, 1),
            BitOperation::Diff => (Operation::Diff, 2, usize::MAX),
            BitOperation::Diff1 => (Operation::Diff1, 2, usize::MAX),
            BitOperation::Andor => (Operation::AndOr, 2, usize::MAX),
            BitOperation::AtLeast => (Operation::AtLeast(at_least), at_least, usize::MAX),
        };
        let fault = "must be 1 or more for BIT_OPERATION_AT_LEAST, and unset for any other";
        check::require((at_least > 0) == (asked == BitOperation::AtLeast), "at_least", fault)?;
        let name = asked.as_str_name();
        let bound = if least == most { "exactly" } else { "at least" };
        let fault = format_args!("has {count}, and {name} takes {bound} {least}");
        check::require((least..=most).contains(&count), self.field(), fault).map(|()| operation)
    }
}
