//! The keys that a command has declared, for its context to check each use against.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::key_set::Access;

/// Up to this many keys are searched one by one.
const FEW_KEYS: usize = 4;

/// What a command may do with a key, and the place of the key's shard in its context.
#[derive(Clone, Copy)]
pub struct Permit {
    access: Access,
    place: usize,
}

pub enum Permits<'a> {
    Few(SmallVec<[(&'a str, Permit); FEW_KEYS]>),
    Many(HashMap<&'a str, Permit>),
}

impl<'a> Permits<'a> {
    pub fn new(
        count: usize,
        keys: impl Iterator<Item = (&'a str, Access)>,
        place_of: impl Fn(&str) -> usize,
    ) -> Self {
        let permit = |key, access| Permit { access, place: place_of(key) };
        if count <= FEW_KEYS {
            return Self::Few(keys.map(|(key, access)| (key, permit(key, access))).collect());
        }
        let mut by_key = HashMap::with_capacity_and_hasher(count, Default::default());
        for (key, access) in keys {
            let known = by_key.entry(key).or_insert_with(|| permit(key, access));
            known.access = known.access.max(access);
        }
        Self::Many(by_key)
    }

    pub fn place(&self, key: &str, access: Access) -> Option<usize> {
        let allows = |permit: &&Permit| permit.access >= access;
        let permit = match self {
            Self::Few(few) => few.iter().filter(|it| it.0 == key).map(|it| &it.1).find(allows),
            Self::Many(by_key) => by_key.get(key).filter(allows),
        };
        Some(permit?.place)
    }
}
