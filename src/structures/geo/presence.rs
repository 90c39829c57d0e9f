//! Who is inside which fence, and the events when that changes.
//!
//! A member enters a fence when it is in the area and passes the filter. It exits when it fails the
//! filter, is further outside than the margin, or is removed. Every change to a member or to a fence
//! compares who was inside with who is, so a member's events for a fence alternate.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Fence, GeoSet, Point, Stay};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum EventKind {
    Enter,
    /// The member has been inside for the fence's time. It comes between the other two.
    Dwell,
    Exit,
}

pub struct Event<'a> {
    pub kind: EventKind,
    pub fence: &'a Arc<Fence>,
    pub member: &'a str,
    pub point: Point,
}

type FenceList = SmallVec<[Arc<Fence>; 4]>;

/// Whether adding or removing a fence reports the members that are inside it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Notice {
    Events,
    Silence,
}

impl GeoSet {
    /// Lets `change` add, move, edit or remove one member. Reports exits and then entries, by fence name.
    pub fn track<T>(
        &mut self,
        member: &str,
        now_ms: u64,
        change: impl FnOnce(&mut Self) -> T,
        mut report: impl FnMut(Event),
    ) -> T {
        if self.fences().is_empty() {
            return change(self);
        }
        let old = self.slot_of(member).map(|slot| (slot, self.point(slot)));
        let holds = |(slot, point)| {
            self.fences().near(point).filter(|it| self.is_inside(it, slot)).cloned().collect()
        };
        let before: FenceList = old.map(holds).unwrap_or_default();
        let changed = change(self);
        let new = self.slot_of(member).map(|slot| (slot, self.point(slot)));
        let Some((slot, point)) = new.or(old) else { return changed };

        let mut report = |kind, fence: &Arc<Fence>| report(Event { kind, fence, member, point });
        for fence in &before {
            if new.is_none() || !self.carry_over(fence, fence, slot, now_ms) {
                self.leave(fence, slot, now_ms, &mut report);
            }
        }
        let was_outside =
            |fence: &&Arc<Fence>| before.binary_search_by(|it| it.name.cmp(&fence.name)).is_err();
        let near = new.into_iter().flat_map(|_| self.fences().near(point)).filter(was_outside);
        for fence in FenceList::from_iter(near.filter(|it| self.meets(it, slot)).cloned()) {
            self.arrive(&fence, slot, now_ms);
            report(EventKind::Enter, &fence);
        }
        changed
    }

    /// Adds a fence, replaces it, or with `None` removes it. Returns whether there was one of the name.
    ///
    /// A replacement reports those whom it leaves outside, and then those whom it takes in, each in the
    /// set's order. `notice` is for an addition or a removal.
    pub fn change_fence(
        &mut self,
        name: &str,
        new: Option<Arc<Fence>>,
        notice: Notice,
        now_ms: u64,
        mut report: impl FnMut(Event),
    ) -> bool {
        let old = self.put_fence(name, new.clone());
        let is_reported = notice == Notice::Events || old.is_some() && new.is_some();
        let mut report = |set: &Self, kind, fence: &Arc<Fence>, slot| {
            if is_reported {
                report(Event {
                    kind,
                    fence,
                    member: set.member(slot).name(),
                    point: set.point(slot),
                });
            }
        };

        let mut remaining = Vec::new();
        if let Some(old) = &old {
            // Another stream has heard of no entry, so all leave the old one and enter afresh.
            let heir = new.as_ref().filter(|new| new.stream_key == old.stream_key);
            let mut inside = if is_reported { self.meeting(old) } else { Vec::new() };
            let stays = self.stays().within(&old.name);
            inside.extend(stays.filter(|it| it.is_in_margin || !is_reported).map(|it| it.member));
            for slot in inside {
                if heir.is_some_and(|new| self.carry_over(old, new, slot, now_ms)) {
                    remaining.push(slot);
                } else {
                    let mut kinds = SmallVec::<[_; 2]>::new();
                    self.leave(old, slot, now_ms, |kind, _| kinds.push(kind));
                    kinds.into_iter().for_each(|kind| report(self, kind, old, slot));
                }
            }
        }
        if let Some(new) = new.filter(|new| is_reported || new.dwell_ms.is_some()) {
            remaining.sort_unstable();
            for slot in self.meeting(&new) {
                if remaining.binary_search(&slot).is_err() {
                    self.arrive(&new, slot, now_ms);
                    report(self, EventKind::Enter, &new, slot);
                }
            }
        }
        old.is_some()
    }

    /// The most that putting in this fence can add for stays.
    pub fn stay_growth(&self, new: &Fence) -> usize {
        let old = self.fences().get(&new.name).filter(|_| new.margin_m > 0.0);
        let fences = old.map(Arc::as_ref).into_iter().chain(new.dwell_ms.map(|_| new));
        fences.map(|fence| self.meeting(fence).len() * Stay::bytes(&new.name)).sum()
    }

    pub fn next_dwell_ms(&self) -> Option<u64> {
        self.stays().first_to_dwell()?.dwell_ms
    }

    /// Reports the member that `next_dwell_ms` is for.
    pub fn report_dwell(&mut self, report: impl FnOnce(Event)) {
        let Some(stay) = self.stays().first_to_dwell().cloned() else { return };
        report(Event {
            kind: EventKind::Dwell,
            fence: self.fences().get(&stay.fence).expect("a stay goes with its fence"),
            member: self.member(stay.member).name(),
            point: self.point(stay.member),
        });
        self.put_stay(Stay { dwell_ms: None, ..stay });
    }

    fn point(&self, slot: u32) -> Point {
        Point::from_score(self.member(slot).score())
    }

    /// Whether the member is in the area itself, and passes the filter.
    fn meets(&self, fence: &Fence, slot: u32) -> bool {
        fence.filter.passes(self.attributes(), slot) && fence.area.is_within(self.point(slot), 0.0)
    }

    /// The slots of all members that `meets` holds for, in the set's order.
    fn meeting(&self, fence: &Fence) -> Vec<u32> {
        let (center, shape) = fence.area.as_search();
        let mut slots = Vec::new();
        self.visit(center, shape, &fence.filter, |slot, _| slots.push(slot));
        slots
    }

    fn is_inside(&self, fence: &Fence, slot: u32) -> bool {
        self.stays().get(&fence.name, slot).is_some() || self.meets(fence, slot)
    }

    /// For a member that was inside `old`. If it is inside `new`, brings its stay up to date.
    fn carry_over(&mut self, old: &Fence, new: &Fence, slot: u32, now_ms: u64) -> bool {
        let is_in_margin = !self.meets(new, slot);
        if is_in_margin
            && !(new.margin_m > 0.0
                && new.filter.passes(self.attributes(), slot)
                && new.area.is_within(self.point(slot), new.margin_m))
        {
            return false;
        }
        let stay = self.stays().get(&old.name, slot);
        let entered_ms = match old.dwell_ms {
            // With no time left in its stay, it has been reported already.
            Some(dwell_ms) => stay.and_then(|it| it.dwell_ms).map(|ms| ms.saturating_sub(dwell_ms)),
            None => Some(now_ms),
        };
        let dwell_ms = entered_ms.zip(new.dwell_ms).map(|(entered_ms, ms)| entered_ms + ms);
        self.put_stay(Stay { fence: new.name.clone(), member: slot, is_in_margin, dwell_ms });
        true
    }

    fn arrive(&mut self, fence: &Fence, slot: u32, now_ms: u64) {
        let dwell_ms = fence.dwell_ms.map(|ms| now_ms + ms);
        self.put_stay(Stay {
            fence: fence.name.clone(),
            member: slot,
            is_in_margin: false,
            dwell_ms,
        });
    }

    fn leave(
        &mut self,
        fence: &Arc<Fence>,
        slot: u32,
        now_ms: u64,
        mut report: impl FnMut(EventKind, &Arc<Fence>),
    ) {
        if let Some(stay) = self.stays().get(&fence.name, slot).cloned() {
            // Timers may be behind.
            if stay.dwell_ms.is_some_and(|ms| ms <= now_ms) {
                report(EventKind::Dwell, fence);
            }
            self.put_stay(Stay { is_in_margin: false, dwell_ms: None, ..stay });
        }
        report(EventKind::Exit, fence);
    }

    fn put_stay(&mut self, stay: Stay) {
        let known = self.stays().get(&stay.fence, stay.member);
        if known.map_or(stay.says_anything(), |known| *known != stay) {
            self.stays.get_or_insert_default().put(stay);
        }
    }
}
