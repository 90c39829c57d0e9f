//! A stream's groups in the orders that appends and timers ask for, so that neither looks at them all.
//!
//! **Layout.** One B-tree, in which a group has up to four places. A tree for each order would cost a
//! stream with one group four nodes.
//!
//! **Costs.** O(log n) for each place that a change to a group moves.

use std::collections::BTreeSet;
use std::ops::Range;

use compact_str::CompactString;

use super::EntryId;
use super::group::Group;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Place {
    Due(u64),
    LastDelivered(EntryId),
    AcknowledgedThrough(EntryId),
    HasDeadLetters,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Places([Option<Place>; 4]);

impl Places {
    pub fn of(group: &Group) -> Self {
        let dead_letter_key = group.policy().and_then(|policy| policy.dead_letter_key.as_ref());
        Self([
            group.next_due_ms().map(Place::Due),
            Some(Place::LastDelivered(group.progress.last_delivered)),
            Some(Place::AcknowledgedThrough(group.acknowledged_through())),
            dead_letter_key.map(|_| Place::HasDeadLetters),
        ])
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct GroupIndex(BTreeSet<(Place, CompactString)>);

impl GroupIndex {
    /// A group that is not in the stream has the default places.
    pub fn update(&mut self, name: &str, from: Places, to: Places) {
        for (old, new) in from.0.into_iter().zip(to.0).filter(|(old, new)| old != new) {
            old.map(|place| self.0.remove(&(place, name.into())));
            self.0.extend(new.map(|place| (place, name.into())));
        }
    }

    /// The groups that have timers, earliest first.
    pub fn by_due_time(&self) -> impl Iterator<Item = (u64, &str)> {
        self.from(Place::Due(0)).map_while(|(place, name)| match place {
            Place::Due(ms) => Some((ms, name)),
            _ => None,
        })
    }

    /// The groups whose last delivered ID is among these, lowest first.
    pub fn delivered_within(&self, ids: Range<EntryId>) -> impl Iterator<Item = (EntryId, &str)> {
        self.from(Place::LastDelivered(ids.start)).map_while(move |(place, name)| match place {
            Place::LastDelivered(id) if id < ids.end => Some((id, name)),
            _ => None,
        })
    }

    /// Every group has acknowledged the entries up to this. `None` if there is no group.
    pub fn acknowledged_through(&self) -> Option<EntryId> {
        match self.from(Place::AcknowledgedThrough(EntryId::MIN)).next()? {
            (Place::AcknowledgedThrough(id), _) => Some(id),
            _ => None,
        }
    }

    pub fn with_dead_letters(&self) -> impl Iterator<Item = &str> {
        self.from(Place::HasDeadLetters).map(|(_, name)| name)
    }

    fn from(&self, first: Place) -> impl Iterator<Item = (Place, &str)> {
        self.0.range((first, CompactString::default())..).map(|it| (it.0, it.1.as_str()))
    }
}
