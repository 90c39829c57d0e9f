//! Whether a replica is up to date, and the barrier that makes its reads linearizable.
//!
//! A replica of several asks the leader for a *read index*: a place in the log that a majority has
//! just confirmed. It then waits until it has applied that much. A read waits for a read index that
//! was asked for after the read began, so all that arrive during one share the next.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Notify, watch};

use crate::api::{Error, Result};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Status {
    /// Calls wait until a read index has been applied, after a start or a loss of contact.
    CatchingUp,
    Current,
    /// A read index or its records are taking too long to arrive, and calls are refused.
    Lost,
}

/// When a read came: how many read indexes had been asked for by then.
#[derive(Clone, Copy)]
pub struct Arrival(u64);

pub struct Quorum {
    /// A replica that is a majority by itself is always current, and its reads never wait.
    is_alone: bool,
    status: watch::Sender<Status>,
    /// How many read indexes have been asked for, and the last one that has been reached.
    asked: AtomicU64,
    reached: watch::Sender<u64>,
    wanted: Notify,
}

impl Quorum {
    pub(super) fn of_one() -> Self {
        Self { is_alone: true, status: watch::Sender::new(Status::Current), ..Self::of_several() }
    }

    pub(super) fn of_several() -> Self {
        Self {
            is_alone: false,
            status: watch::Sender::new(Status::CatchingUp),
            asked: AtomicU64::default(),
            reached: watch::Sender::default(),
            wanted: Notify::new(),
        }
    }

    pub fn is_current(&self) -> bool {
        *self.status.borrow() == Status::Current
    }

    /// Resolves once `is_current` gives this answer.
    pub async fn becomes(&self, is_current: bool) {
        _ = self.status.subscribe().wait_for(|&it| (it == Status::Current) == is_current).await;
    }

    pub fn check(&self) -> Result<()> {
        if *self.status.borrow() == Status::Lost { Err(Error::no_quorum()) } else { Ok(()) }
    }

    pub async fn lost(&self) {
        if self.is_alone {
            return std::future::pending().await;
        }
        _ = self.status.subscribe().wait_for(|&it| it == Status::Lost).await;
    }

    /// Stands for this moment.
    pub fn arrival(&self) -> Arrival {
        Arrival(self.asked.load(Ordering::SeqCst))
    }

    /// Resolves once this node has every write that was acknowledged before the call.
    pub async fn read_barrier(&self) -> Result<()> {
        self.read_barrier_for(self.arrival()).await
    }

    /// The same, for the writes before an earlier moment. Reads that came together so wait only once.
    pub async fn read_barrier_for(&self, Arrival(too_old): Arrival) -> Result<()> {
        if self.is_alone || *self.reached.borrow() > too_old {
            return Ok(());
        }
        // Boxed, since every read holds this future.
        Box::pin(self.read_index_after(too_old)).await
    }

    async fn read_index_after(&self, too_old: u64) -> Result<()> {
        let mut reached = self.reached.subscribe();
        self.wanted.notify_one();
        tokio::select! {
            _ = reached.wait_for(|&number| number > too_old) => Ok(()),
            () = self.lost() => Err(Error::no_quorum()),
        }
    }

    /// Resolves when a read is waiting for a read index.
    pub(super) async fn wanted(&self) {
        self.wanted.notified().await;
    }

    pub(super) fn is_catching_up(&self) -> bool {
        *self.status.borrow() == Status::CatchingUp
    }

    /// Returns the number of the read index.
    pub(super) fn note_asked(&self) -> u64 {
        self.asked.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// The records of a read index have arrived.
    pub(super) fn note_contact(&self) {
        self.change(Status::Lost, Status::CatchingUp);
    }

    /// The records of this read index have been applied.
    pub(super) fn note_reached(&self, number: u64) {
        self.reached.send_replace(number);
        if self.change(Status::CatchingUp, Status::Current) {
            tracing::info!("in contact with a majority");
        }
    }

    pub(super) fn note_lost(&self) {
        if self.status.send_replace(Status::Lost) != Status::Lost {
            tracing::warn!("no contact with a majority, so calls are refused");
        }
    }

    /// Returns false if the status was another.
    fn change(&self, from: Status, to: Status) -> bool {
        self.status.send_if_modified(|status| {
            let applies = *status == from;
            if applies {
                *status = to;
            }
            applies
        })
    }
}
