//! The part of the state that is about the cluster: its members, and how far each one's records
//! have been applied.
//!
//! A node sends its record again whenever it is in doubt, so the log may hold one twice. Each node
//! has one record on its way at a time and numbers them upwards, so one number tells a repeat.

use super::Engine;
use crate::api::internal::{Envelope, Origin, Roster};

impl Roster {
    /// Whether this record, or a later one from its node, has been applied.
    fn has_passed(&self, origin: &Origin) -> bool {
        let last = self.origins.get(&origin.disk);
        last.is_some_and(|last| (last.life, last.sequence) >= (origin.life, origin.sequence))
    }

    /// Notes a record, and says whether it is one for the shards.
    pub(super) fn admit(&mut self, envelope: &Envelope) -> bool {
        if envelope.members.is_some() {
            self.members.clone_from(&envelope.members);
            return false;
        }
        match envelope.origin {
            Some(origin) if self.has_passed(&origin) => false,
            Some(origin) => {
                self.origins.insert(origin.disk, origin);
                true
            }
            None => !envelope.is_blank,
        }
    }
}

impl Engine {
    pub fn roster(&self) -> Roster {
        self.roster.lock().clone()
    }

    pub fn has_passed(&self, origin: &Origin) -> bool {
        self.roster.lock().has_passed(origin)
    }
}
