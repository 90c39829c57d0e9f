//! What one token may do.

use std::fmt;
use std::str::FromStr;

use crate::api::{Quoted, Reason, Result, unescape};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Right {
    Read,
    Write,
    /// Seeing a key's name, size and groups, but none of its data.
    Monitor,
    Admin,
}

impl Right {
    fn includes(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Write, Self::Read) | (Self::Admin, _))
    }
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["read", "write", "monitor", "admin"][*self as usize])
    }
}

/// A right on one key, as `read=cars`, or on a prefix, as `write=orders:*`.
#[derive(Clone, Debug)]
pub struct Grant {
    right: Right,
    stem: String,
    is_prefix: bool,
}

impl FromStr for Grant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, keys) = text.split_once('=').unwrap_or((text, ""));
        let is_named = |right: &Right| right.to_string().eq_ignore_ascii_case(name);
        let rights = [Right::Read, Right::Write, Right::Monitor, Right::Admin];
        let right = rights.into_iter().find(is_named);
        let stem = keys.strip_suffix('*').unwrap_or(keys);
        match right {
            Some(_) if stem.contains('*') => Err("a grant can have * only at its end"),
            Some(_) if stem.contains(char::is_whitespace) => Err("a grant cannot have a space"),
            Some(right) if !keys.is_empty() => {
                Ok(Self { right, stem: stem.into(), is_prefix: stem != keys })
            }
            _ => Err("a grant is read=, write=, monitor= or admin=, then a key or a prefix and *"),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}{}", self.right, self.stem, if self.is_prefix { "*" } else { "" })
    }
}

#[derive(Debug)]
pub struct Rights {
    /// The token's name, which is no secret.
    pub name: String,
    pub(super) grants: Vec<Grant>,
}

impl Rights {
    pub fn allow(&self, right: Right, key: &str) -> bool {
        // A prefix is one of bytes, whichever of them are escaped.
        let bytes = unescape(key);
        let covers = |it: &Grant| {
            if it.is_prefix { bytes.starts_with(&unescape(&it.stem)) } else { key == it.stem }
        };
        self.grants.iter().any(|grant| grant.right.includes(right) && covers(grant))
    }

    pub fn allow_everywhere(&self, right: Right) -> bool {
        self.grants.iter().any(|grant| grant.right.includes(right) && grant.stem.is_empty())
    }

    pub fn require(&self, right: Right, key: &str) -> Result<()> {
        self.refuse_unless(self.allow(right, key), format_args!("{right} on key {}", Quoted(key)))
    }

    pub fn require_everywhere(&self, right: Right) -> Result<()> {
        self.refuse_unless(self.allow_everywhere(right), format_args!("{right}=*"))
    }

    fn refuse_unless(&self, is_allowed: bool, needed: fmt::Arguments) -> Result<()> {
        if is_allowed {
            return Ok(());
        }
        let message =
            format!("this needs {needed}, which token {} does not have", Quoted(&self.name));
        Err(Reason::PermissionDenied.error(message))
    }
}
