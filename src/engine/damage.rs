//! Keys on which this replica may differ from the others.
//!
//! A write that cannot read a block fails, and no other. But the other replicas can read theirs, and
//! make the write. This one has then *diverged* on the write's keys, and on those of any later write
//! that uses one of them. It gives UNREADABLE for those keys until it has a peer's state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use crate::api::{Quoted, Reason, Result};

#[derive(Default)]
pub struct Damage {
    diverged: RwLock<DivergedKeys>,
    has_diverged: AtomicBool,
    /// A single node's state is right, whatever it is.
    has_peers: AtomicBool,
}

/// Those of one loaded state. A pin keeps a clone, since its values outlast a mend.
#[derive(Clone, Default)]
pub(super) struct DivergedKeys(Arc<RwLock<BTreeSet<String>>>);

impl Damage {
    pub fn has_diverged(&self) -> bool {
        self.has_diverged.load(Ordering::SeqCst)
    }

    pub fn set_has_peers(&self, has_peers: bool) {
        self.has_peers.store(has_peers, Ordering::Relaxed);
    }

    pub fn diverged_keys(&self) -> Vec<String> {
        self.current().0.read().iter().cloned().collect()
    }

    pub(super) fn current(&self) -> DivergedKeys {
        self.diverged.read().clone()
    }

    pub(super) fn restore(&self, keys: &[String]) {
        let restored = RwLock::new(keys.iter().cloned().collect());
        *self.diverged.write() = DivergedKeys(restored.into());
        self.has_diverged.store(!keys.is_empty(), Ordering::SeqCst);
    }

    pub(super) fn diverge<'a>(&self, keys: impl Iterator<Item = &'a str>) {
        if self.has_peers.load(Ordering::Relaxed) {
            self.current().0.write().extend(keys.map(String::from));
            self.has_diverged.store(true, Ordering::SeqCst);
        }
    }

    /// Fails if this replica has diverged on any of these keys.
    pub(super) fn check<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Result<()> {
        if self.has_diverged() { self.current().check(keys) } else { Ok(()) }
    }
}

impl DivergedKeys {
    pub fn check<'a>(&self, mut keys: impl Iterator<Item = &'a str>) -> Result<()> {
        let diverged = self.0.read();
        keys.find(|&key| diverged.contains(key)).map_or(Ok(()), |key| {
            Err(Reason::Unreadable.error(format!(
                "this node's copy of key {} is damaged, and is being replaced; another node can \
                 serve it, and may have made this write if it was one",
                Quoted(key)
            )))
        })
    }
}
