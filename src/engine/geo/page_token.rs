//! Where a page of members ended. It names the last member, not its rank, so a listing goes on in
//! the right place when others come and go.

use std::fmt;

use crate::api::{Error, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PageToken<'a> {
    /// How many members the earlier pages had.
    pub taken: u64,
    /// The last one's score or distance, and its name.
    pub last: Option<(f64, &'a str)>,
}

impl<'a> PageToken<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let parse = || {
            let Some((taken, last)) = text.split_once(':') else {
                return ["", "0"].contains(&text).then(Self::default);
            };
            let (bits, name) = last.split_once(':')?;
            let number = f64::from_bits(u64::from_str_radix(bits, 16).ok()?);
            let taken = taken.parse().ok()?;
            let last = Some((number, name));
            (!number.is_nan()).then_some(Self { taken, last })
        };
        parse().ok_or_else(|| Error::invalid("page_token", "is not one that a reply gave"))
    }

    /// The token after a further page.
    pub fn after(self, count: usize, last: Option<(f64, &'a str)>) -> Self {
        Self { taken: self.taken.saturating_add(count as u64), last: last.or(self.last) }
    }
}

impl fmt::Display for PageToken<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.last {
            Some((number, name)) => {
                write!(formatter, "{}:{:x}:{name}", self.taken, number.to_bits())
            }
            None => formatter.write_str("0"),
        }
    }
}
