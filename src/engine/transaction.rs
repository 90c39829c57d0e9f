//! Running work so that an error leaves no trace of it.
//!
//! The work changes values in place, and notes what it overwrites. So both keeping and undoing cost what
//! it changed, and no value is copied whole.

use super::context::Context;
use super::object::Object;
use super::undo_log::{Original, UndoLog};
use crate::api::Result;
use crate::structures::undo::Undo;

impl Context<'_> {
    /// Within another such call it only runs `work`, so the outer one must fail if this does.
    pub(super) fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.undo_log.is_some() || !self.is_logged() {
            let result = work(self);
            self.undo_log.iter_mut().for_each(|log| log.is_spoiled |= result.is_err());
            return result;
        }
        self.keep_if(work, Result::is_ok)
    }

    /// Runs `work` only for its result.
    pub(super) fn and_undo<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.keep_if(work, |_| false)
    }

    pub(super) fn is_spoiled(&self) -> bool {
        self.undo_log.as_ref().is_some_and(|log| log.is_spoiled)
    }

    fn keep_if<T>(&mut self, work: impl FnOnce(&mut Self) -> T, is_kept: fn(&T) -> bool) -> T {
        let vanished = Vec::from_iter(self.exclusive_shards().map(|shard| shard.vanished()));
        self.undo_log = Some(Box::default());
        let result = work(self);
        let log = *self.undo_log.take().expect("only this call ends it");
        if is_kept(&result) {
            self.keep(log);
        } else {
            self.undo(log);
            // Subscribers must not hear that a stream was deleted.
            self.exclusive_shards().zip(vanished).for_each(|(it, count)| it.forget_vanished(count));
        }
        result
    }

    fn keep(&mut self, UndoLog { keys, originals, displaced, .. }: UndoLog) {
        let has_journals = |it: &Object| originals.get(&it.id).is_some_and(|it| it.mark.is_some());
        for key in &keys {
            let shard = self.shard_mut(key);
            if shard.get(key).is_some_and(has_journals) {
                shard.get_mut(key).into_iter().for_each(|object| object.value.keep());
            }
        }
        for object in displaced {
            self.shard_mut(&object.key).discard(object);
        }
    }

    fn undo(&mut self, mut log: UndoLog) {
        for key in std::mem::take(&mut log.keys) {
            let shard = self.shard_mut(&key);
            let made = shard.take(&key).and_then(|object| log.set_aside(object));
            made.into_iter().for_each(|object| shard.discard(object));
        }
        for mut object in log.displaced {
            let original = log.originals.remove(&object.id);
            let Original { heading, mark } = original.expect("only originals are set aside");
            mark.into_iter().for_each(|mark| object.value.undo(mark));
            object.set_heading(heading);
            self.shard_mut(&object.key).insert(object);
        }
    }
}
