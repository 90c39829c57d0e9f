//! A stream's consumer groups.
//!
//! **Layout.** Groups are kept by name, and known to a checkpoint by a number that is never reused.
//!
//! **Invariants.** A group is changed only through [`GroupMut`], which marks it as dirty and keeps the
//! memory estimate and the index current.

use std::collections::BTreeMap;
use std::ops::{Bound, Deref, DerefMut};

use compact_str::CompactString;
use itertools::Itertools;

use super::EntryId;
use super::group::{Group, GroupChanges, Progress};
use super::group_index::{GroupIndex, Places};
use crate::structures::undo::{Journal, Undo};

#[derive(Clone, Debug, Default)]
pub struct Groups {
    by_name: BTreeMap<CompactString, Box<Group>>,
    next_number: u32,
    /// The numbers of the groups removed since the last checkpoint.
    removed: Vec<u32>,
    heap_bytes: usize,
    pub(super) index: GroupIndex,
    /// `None` is a name that was free. A group's own journals open when it is first changed.
    journal: Journal<CompactString, Option<Original>>,
}

#[derive(Clone, Debug)]
struct Original {
    mark: <Group as Undo>::Mark,
    /// Set once the group has been removed.
    removed: Option<Box<Group>>,
}

impl Original {
    fn of(group: &mut Group) -> Option<Self> {
        Some(Self { mark: group.begin(), removed: None })
    }
}

impl Groups {
    pub fn count(&self) -> u64 {
        self.by_name.len() as u64
    }

    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name).map(Box::as_ref)
    }

    /// The groups from this name on, by name.
    pub fn iter_from(&self, name: &str) -> impl Iterator<Item = (&str, &Group)> {
        let groups = self.by_name.range::<str, _>((Bound::Included(name), Bound::Unbounded));
        groups.map(|(name, group)| (name.as_str(), group.as_ref()))
    }

    /// The groups whose timers are due at this time, by name.
    pub fn due(&self, now_ms: u64) -> impl Iterator<Item = (&str, &Group)> {
        let due = self.index.by_due_time().take_while(|&(due_ms, _)| due_ms <= now_ms);
        due.map(|(_, name)| name).sorted_unstable().map(|name| (name, &*self.by_name[name]))
    }

    pub fn dead_letter_keys(&self) -> impl Iterator<Item = &CompactString> {
        let groups = self.index.with_dead_letters().map(|name| &self.by_name[name]);
        groups.filter_map(|group| group.policy()?.dead_letter_key.as_ref())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_name.values().map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<GroupMut<'_>> {
        let group = self.by_name.get_mut(name)?;
        self.journal.note(name, || Original::of(group));
        Some(GroupMut::new(name, group, &mut self.heap_bytes, &mut self.index))
    }

    /// Returns false if the name is taken.
    pub(super) fn create(&mut self, name: &str, progress: Progress) -> bool {
        if self.by_name.contains_key(name) {
            return false;
        }
        self.journal.note(name, || None);
        let mut group = Group::default();
        group.progress = progress;
        group.is_dirty = true;
        self.restore(self.next_number, name, group);
        true
    }

    pub(super) fn remove(&mut self, name: &str) -> bool {
        let Some(mut group) = self.by_name.remove(name) else {
            return false;
        };
        self.heap_bytes -= group.heap_bytes() + name.len();
        self.index.update(name, Places::of(&group), Places::default());
        self.removed.push(group.number);
        if let Some(Some(original)) = self.journal.note(name, || Original::of(&mut group)) {
            original.removed.get_or_insert(group);
        }
        true
    }

    /// Whether any group has yet to read this entry, or to acknowledge it.
    pub(super) fn need(&self, id: EntryId) -> bool {
        let needs = |it: &Group| it.progress.last_delivered < id || it.pending.get(id).is_some();
        self.iter().any(needs)
    }

    /// Lets `change` alter each group that `is_affected`.
    pub(super) fn change_where(
        &mut self,
        is_affected: impl Fn(&Group) -> bool,
        change: impl Fn(&mut Group),
    ) {
        for (name, group) in self.by_name.iter_mut().filter(|it| is_affected(it.1)) {
            self.journal.note(name.as_str(), || Original::of(group));
            change(&mut GroupMut::new(name, group, &mut self.heap_bytes, &mut self.index));
        }
    }

    /// The groups changed since the last call, by number. `None` is one that was removed.
    pub(super) fn take_dirty(&mut self) -> Vec<(u32, Option<GroupChanges>)> {
        let mut changed: Vec<_> = self.removed.drain(..).map(|it| (it, None)).collect();
        for (name, group) in &mut self.by_name {
            if std::mem::take(&mut group.is_dirty) {
                let changes = GroupChanges {
                    name: name.clone(),
                    progress: group.progress,
                    policy_state: group.policy_state.clone(),
                    consumers: group.consumers.take_dirty(),
                    pending: group.pending.take_dirty(),
                };
                changed.push((group.number, Some(changes)));
            }
        }
        changed.sort_unstable_by_key(|&(number, _)| number);
        changed
    }

    pub(super) fn mark_all_dirty(&mut self) {
        for group in self.by_name.values_mut() {
            group.is_dirty = true;
            group.consumers.mark_all_dirty();
            group.pending.mark_all_dirty();
        }
    }

    /// Puts back a saved group. They must come in order of number.
    pub(super) fn restore(&mut self, number: u32, name: &str, mut group: Group) {
        group.number = number;
        self.next_number = self.next_number.max(number + 1);
        self.heap_bytes += group.heap_bytes() + name.len();
        self.index.update(name, Places::default(), Places::of(&group));
        self.by_name.insert(name.into(), Box::new(group));
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }
}

impl Undo for Groups {
    /// The length of `removed`.
    type Mark = usize;

    fn begin(&mut self) -> usize {
        self.journal.open();
        self.removed.len()
    }

    fn keep(&mut self) {
        for name in self.journal.close().keys() {
            self.by_name.get_mut(name).into_iter().for_each(|group| group.keep());
        }
    }

    fn undo(&mut self, removed_len: usize) {
        for (name, original) in self.journal.close() {
            let Some(Original { mark, removed }) = original else {
                self.remove(&name);
                continue;
            };
            if let Some(group) = removed {
                self.remove(&name);
                self.restore(group.number, &name, *group);
            }
            self.get_mut(&name).expect("the group is back").undo(mark);
        }
        self.removed.truncate(removed_len);
    }
}

/// A group that is being changed. Its memory is out of the total until this is dropped.
pub struct GroupMut<'a> {
    name: CompactString,
    group: &'a mut Group,
    total_bytes: &'a mut usize,
    index: &'a mut GroupIndex,
    places: Places,
}

impl<'a> GroupMut<'a> {
    fn new(
        name: &str,
        group: &'a mut Group,
        total_bytes: &'a mut usize,
        index: &'a mut GroupIndex,
    ) -> Self {
        group.is_dirty = true;
        *total_bytes -= group.heap_bytes();
        Self { name: name.into(), places: Places::of(group), group, total_bytes, index }
    }
}

impl Drop for GroupMut<'_> {
    fn drop(&mut self) {
        *self.total_bytes += self.group.heap_bytes();
        self.index.update(&self.name, self.places, Places::of(self.group));
    }
}

impl Deref for GroupMut<'_> {
    type Target = Group;

    fn deref(&self) -> &Group {
        self.group
    }
}

impl DerefMut for GroupMut<'_> {
    fn deref_mut(&mut self) -> &mut Group {
        self.group
    }
}
