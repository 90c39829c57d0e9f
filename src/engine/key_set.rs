//! The keys that a command declares.
//!
//! This one declaration decides whether the command writes, which rights it needs, which shards it
//! locks, and which keys its [`Context`](super::Context) lets it touch.

use compact_str::CompactString;
use smallvec::SmallVec;

/// The streams that a command reaches through a key, although its request does not name them. The
/// caller needs the right to write to each.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Indirect<'a> {
    None,
    /// The streams of the key's fences. Only with this may the command append to them.
    Fences,
    /// The dead-letter stream of this group.
    DeadLetters(&'a str),
    /// Those of all its fences and groups, for a command that gives the value another key.
    All,
    /// None, but the command has its other keys reach this one from now on.
    Target,
}

impl Indirect<'_> {
    pub(super) fn has_fences(self) -> bool {
        matches!(self, Self::Fences | Self::All)
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Access {
    Read,
    Write,
}

#[derive(Clone, Copy)]
pub struct DeclaredKey<'a> {
    /// The request's field that has the key.
    pub field: &'static str,
    pub key: &'a str,
    pub access: Access,
    pub indirect: Indirect<'a>,
}

#[derive(Default)]
pub struct Keys<'a> {
    declared: SmallVec<[DeclaredKey<'a>; 2]>,
    /// For a command on the whole keyspace.
    everything: Option<Access>,
}

impl<'a> Keys<'a> {
    /// The request's field `key`.
    pub fn read(key: &'a str) -> Self {
        Self::default().and("key", [key], Access::Read, Indirect::None)
    }

    /// The request's field `key`.
    pub fn write(key: &'a str, indirect: Indirect<'a>) -> Self {
        Self::default().and("key", [key], Access::Write, indirect)
    }

    pub fn read_all(field: &'static str, keys: impl IntoIterator<Item = &'a String>) -> Self {
        Self::default().and(field, keys, Access::Read, Indirect::None)
    }

    pub fn everything(access: Access) -> Self {
        Self { everything: Some(access), ..Self::default() }
    }

    pub fn and<K: AsRef<str> + ?Sized + 'a>(
        mut self,
        field: &'static str,
        keys: impl IntoIterator<Item = &'a K>,
        access: Access,
        indirect: Indirect<'a>,
    ) -> Self {
        let declare = |key: &'a K| DeclaredKey { field, key: key.as_ref(), access, indirect };
        self.declared.extend(keys.into_iter().map(declare));
        self
    }

    pub fn union(mut self, other: Self) -> Self {
        self.declared.extend_from_slice(&other.declared);
        self.everything = self.everything.max(other.everything);
        self
    }

    /// Those of its declared keys that are wanted.
    pub fn only(mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        self.declared.retain(|declared| is_wanted(declared.key));
        self
    }

    pub fn declared(&self) -> &[DeclaredKey<'a>] {
        &self.declared
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a str> {
        self.declared.iter().map(|declared| declared.key)
    }

    pub fn owned(&self) -> Vec<CompactString> {
        self.iter().map(CompactString::from).collect()
    }

    pub fn access_to_everything(&self) -> Option<Access> {
        self.everything
    }

    pub fn has_writes(&self) -> bool {
        self.everything == Some(Access::Write)
            || self.declared.iter().any(|declared| declared.access == Access::Write)
    }
}
