//! What each way of combining bitmaps means.

/// The operations of BITOP, and one more. An operand is taken to have zeros past its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Set in every operand.
    And,
    /// Set in any operand.
    Or,
    /// Set in an odd number of operands.
    Xor,
    /// Clear in the first operand.
    Not,
    /// Set in the first operand and in none of the others.
    Diff,
    /// Set in one of the others, and not in the first.
    Diff1,
    /// Set in the first operand and in one of the others.
    AndOr,
    /// Set in exactly one operand.
    One,
    /// Set in this many operands or more, where that is not 0.
    AtLeast(usize),
}

impl Operation {
    /// One bit of the result, from the first operand's bit and how many of the `others` have it.
    pub(super) fn bit(self, first: bool, others_set: usize, others: usize) -> bool {
        let set = usize::from(first) + others_set;
        match self {
            Self::And => first && others_set == others,
            Self::Or => set > 0,
            Self::Xor => set % 2 == 1,
            Self::Not => !first,
            Self::Diff => first && others_set == 0,
            Self::Diff1 => !first && others_set > 0,
            Self::AndOr => first && others_set > 0,
            Self::One => set == 1,
            Self::AtLeast(least) => set >= least,
        }
    }
}
