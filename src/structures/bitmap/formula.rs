//! Combinations whose operands may be combinations, worked out one page at a time.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::Operation;
use super::page::{ABSENT, Page};
use super::workspace::{Combined, Workspace};

/// The bitmaps are given beside it, in the order in which it names them.
///
/// A nested formula stands for the string that it would store, which is as long as its longest
/// operand. So NOT sets no bit past its own operand's end.
#[derive(Clone, Debug)]
pub struct Formula {
    pub operation: Operation,
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug)]
pub enum Term {
    /// The next of the bitmaps.
    Bitmap,
    Nested(Formula),
}

impl Formula {
    pub fn flat(operation: Operation, bitmaps: usize) -> Self {
        Self { operation, terms: vec![Term::Bitmap; bitmaps] }
    }

    /// It is 1 if nothing is nested.
    pub fn depth(&self) -> u64 {
        1 + self.nested().map(Self::depth).max().unwrap_or(0)
    }

    /// Whether the result can have a bit that none of the bitmaps has.
    pub fn inverts(&self) -> bool {
        self.operation == Operation::Not || self.nested().any(Self::inverts)
    }

    fn nested(&self) -> impl Iterator<Item = &Self> {
        self.terms.iter().filter_map(|term| match term {
            Term::Bitmap => None,
            Term::Nested(formula) => Some(formula),
        })
    }

    /// Shows `visit` one page of the result, and how many bytes its string has there. `pages` gives
    /// the same for each bitmap.
    pub(super) fn with_page<'a, T>(
        &self,
        pages: &mut impl Iterator<Item = (&'a Page, usize)>,
        workspace: &mut Workspace,
        visit: impl FnOnce(Combined, usize) -> T,
    ) -> T {
        let mut operands = SmallVec::<[Cow<Page>; 8]>::with_capacity(self.terms.len());
        let mut len = 0;
        for term in &self.terms {
            let (page, page_len) = match term {
                Term::Bitmap => {
                    let (page, page_len) = pages.next().expect("each term has its bitmap");
                    (Cow::Borrowed(page), page_len)
                }
                Term::Nested(formula) => formula.with_page(pages, workspace, keep),
            };
            operands.push(page);
            len = len.max(page_len);
        }
        if len == 0 {
            return visit(Combined::Shared(&ABSENT), 0);
        }
        let operands = SmallVec::<[&Page; 8]>::from_iter(operands.iter().map(AsRef::as_ref));
        visit(workspace.combine(self.operation, &operands, len), len)
    }
}

fn keep(combined: Combined, len: usize) -> (Cow<'static, Page>, usize) {
    (Cow::Owned(combined.to_page()), len)
}
