//! Bytes in flight: requests that are being served, and replies that have not been sent.
//!
//! A budget is a counter, and a line of callers that wait for it to fall below its limit. It is
//! *contended* while one waits, and whenever one is refused. Only then does a holder whose client
//! has stalled have to give up its bytes, so a client may pause for as long as that harms nobody.
//!
//! Charging and releasing cost an atomic addition. The line's lock is taken only if one waits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::api::{Error, Reason, Result};

/// The largest request or reply that passes while the budget is spent.
pub const SMALL_BYTES: u64 = 16 << 10;

/// Where pages are cut. A caller whose replies may be larger has no pages.
pub const PAGE_BYTES: u64 = 1 << 20;

/// A client has stalled if it moves no more than `SMALL_BYTES` in this time.
pub const STALL_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    used: AtomicU64,
    limit: u64,
    /// What the bytes are of.
    kind: &'static str,
    line: Mutex<Line>,
    /// Callers that are within `Budget::contend`.
    contenders: AtomicUsize,
    contention: Notify,
}

/// It is served from each end in turn. So a newcomer does not wait while a crowd of stalled readers
/// is served and evicted, and nobody starves.
#[derive(Default)]
struct Line {
    waiters: VecDeque<(u64, oneshot::Sender<Charge>)>,
    serves_newest: bool,
}

/// Bytes that count until this is dropped.
pub struct Charge {
    budget: Budget,
    bytes: u64,
}

struct Contender<'a>(&'a AtomicUsize);

impl Budget {
    pub fn new(kind: &'static str, limit: u64) -> Self {
        Self(Arc::new(Shared {
            used: AtomicU64::new(0),
            limit,
            kind,
            line: Mutex::default(),
            contenders: AtomicUsize::new(0),
            contention: Notify::new(),
        }))
    }

    pub fn used(&self) -> u64 {
        self.0.used.load(SeqCst)
    }

    /// How many callers wait for room.
    pub fn contenders(&self) -> usize {
        self.0.contenders.load(SeqCst)
    }

    pub fn is_spent(&self) -> bool {
        self.used() > self.0.limit
    }

    /// Whether the charges that cannot wait have taken as much again as the limit.
    pub fn is_overdrawn(&self) -> bool {
        self.used() / 2 > self.0.limit
    }

    /// Never fails, since the memory is in use already.
    pub fn charge(&self, bytes: u64) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Small work may overdraw by a quarter, so that large work cannot shut it out.
    pub fn check(&self, bytes: u64) -> Result<()> {
        let overdraft = if bytes <= SMALL_BYTES { self.0.limit / 4 } else { 0 };
        if self.used() <= self.0.limit + overdraft { Ok(()) } else { Err(self.refuse()) }
    }

    /// Also has stalled holders evicted, so that another try finds room.
    pub fn refuse(&self) -> Error {
        self.0.contention.notify_waiters();
        let kind = self.0.kind;
        let limit = ByteSize(self.0.limit);
        Reason::Overloaded
            .error(format!("{kind} in flight are over the limit of {limit}; try again soon"))
    }

    /// Charges the bytes once the budget is not spent. They may take it past its limit.
    pub async fn reserve(&self, bytes: u64) -> Charge {
        if !self.is_spent() {
            return self.charge(bytes);
        }
        let granted = self.contend(async {
            let (grant, granted) = oneshot::channel();
            self.0.line.lock().push(bytes, grant);
            // The room may have come just before.
            self.serve_line();
            granted.await
        });
        granted.await.expect("the line answers every caller that still waits")
    }

    /// Waits for something that stalled holders may be keeping.
    pub async fn contend<T>(&self, wait: impl Future<Output = T>) -> T {
        self.0.contenders.fetch_add(1, SeqCst);
        let _contender = Contender(&self.0.contenders);
        self.0.contention.notify_waiters();
        wait.await
    }

    /// Watches a holder, and resolves with true if it must be evicted. `moved` gives the bytes that
    /// its client has sent or taken so far, or `None` if it holds nothing, which ends the watch.
    pub async fn watch(&self, patience: Duration, moved: impl Fn() -> Option<u64>) -> bool {
        while let Some(before) = moved() {
            tokio::time::sleep(patience).await;
            let has_stalled = || moved().is_some_and(|now| now - before <= SMALL_BYTES);
            if has_stalled() {
                self.contention().await;
                if has_stalled() {
                    return true;
                }
            }
        }
        false
    }

    /// As `watch`, for a holder that lasts. It has no timer while the budget is not contended.
    pub async fn eviction(&self, patience: Duration, moved: impl Fn() -> Option<u64>) {
        loop {
            self.contention().await;
            if self.watch(patience, &moved).await {
                return;
            }
            tokio::time::sleep(patience).await;
        }
    }

    async fn contention(&self) {
        let notified = self.0.contention.notified();
        if self.contenders() == 0 {
            notified.await;
        }
    }

    fn serve_line(&self) {
        loop {
            let mut line = self.0.line.lock();
            let Some((bytes, grant)) = (!self.is_spent()).then(|| line.pop()).flatten() else {
                return;
            };
            let charge = self.charge(bytes);
            // If the caller has just gone, dropping its charge serves the line again.
            drop(line);
            _ = grant.send(charge);
        }
    }
}

impl Line {
    fn push(&mut self, bytes: u64, grant: oneshot::Sender<Charge>) {
        if self.waiters.len() == self.waiters.capacity() {
            self.waiters.retain(|(_, grant)| !grant.is_closed());
        }
        self.waiters.push_back((bytes, grant));
    }

    fn pop(&mut self) -> Option<(u64, oneshot::Sender<Charge>)> {
        self.serves_newest ^= true;
        let Self { waiters, serves_newest } = self;
        let next = || if *serves_newest { waiters.pop_back() } else { waiters.pop_front() };
        std::iter::from_fn(next).find(|(_, grant)| !grant.is_closed())
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn set(&mut self, bytes: u64) {
        let old = std::mem::replace(&mut self.bytes, bytes);
        if bytes == old {
            return;
        }
        // A fall wraps to a subtraction.
        self.budget.0.used.fetch_add(bytes.wrapping_sub(old), SeqCst);
        if bytes < old && self.budget.contenders() > 0 {
            self.budget.serve_line();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn the_line_is_served_from_each_end_in_turn() {
        let budget = Budget::new("replies", 1);
        let mut held = budget.charge(2);
        let mut waiters = Vec::from_iter((0..5).map(|_| Box::pin(budget.reserve(2))));
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        drop(waiters.pop());
        for next in [3, 0, 2, 1] {
            drop(held);
            held = waiters[next].as_mut().now_or_never().unwrap();
            assert_eq!(budget.used(), 2);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_is_evicted_only_if_it_has_stalled_and_another_waits() {
        let budget = Budget::new("replies", 1);
        let _held = budget.charge(2);
        let mut stalled = pin!(budget.watch(STALL_TIME, || Some(0)));
        assert!(timeout(HOUR, &mut stalled).await.is_err());

        let mut waiter = pin!(budget.reserve(1));
        assert!(waiter.as_mut().now_or_never().is_none());
        assert_eq!(stalled.now_or_never(), Some(true));
        let started = tokio::time::Instant::now();
        let moved = || Some(started.elapsed().as_secs() * 2 * SMALL_BYTES);
        assert!(timeout(HOUR, budget.eviction(STALL_TIME, moved)).await.is_err());
    }
}
