//! The loop that saves a partition's checkpoints on disk, and the calls that need one.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::partition::Partition;
use crate::storage::Store;
use crate::storage::log::Position;
use crate::storage::snapshot::Snapshot;

/// More callers wait for a later checkpoint.
const JOBS_MAX: usize = 64;

/// Work on the store that follows a checkpoint.
type Job = Box<dyn FnOnce(&mut Store) + Send>;

/// What the log does around a checkpoint.
pub trait CheckpointLog {
    /// A checkpoint must hold no record that a power cut could still take from the log.
    fn make_durable(&self) -> io::Result<()>;

    /// A checkpoint now holds the records up to this one.
    fn release(&self, through: Position) -> io::Result<()>;
}

#[derive(Clone)]
pub struct Checkpointer {
    partition: Arc<Partition>,
    jobs: mpsc::Sender<Job>,
}

/// The other end of a [`Checkpointer`], which owns the store.
pub struct CheckpointLoop {
    partition: Arc<Partition>,
    jobs: mpsc::Receiver<Job>,
    store: Store,
}

impl Checkpointer {
    pub fn new(partition: Arc<Partition>, store: Store) -> (Self, CheckpointLoop) {
        let (sender, jobs) = mpsc::channel(JOBS_MAX);
        (
            Self { partition: partition.clone(), jobs: sender },
            CheckpointLoop { partition, jobs, store },
        )
    }

    /// Returns once a checkpoint holds every record that has been applied. `None` once stopped.
    pub async fn save(&self) -> Option<Position> {
        self.after_checkpoint(|_| ()).await?;
        Some(self.partition.saved().position())
    }

    /// Saves a checkpoint, and keeps its files for as long as the snapshot lives.
    pub async fn snapshot(&self) -> Option<io::Result<Snapshot>> {
        self.after_checkpoint(|store| store.snapshot()).await
    }

    /// Replaces the whole state with another node's. No record may be applied meanwhile.
    pub async fn install(&self, snapshot: Snapshot) -> Option<io::Result<()>> {
        let partition = self.partition.clone();
        let install = move |store: &mut Store| {
            let installed = store.adopt(snapshot).and_then(|()| partition.install(store));
            installed.inspect_err(|error| partition.fail(error))
        };
        self.after_checkpoint(install).await
    }

    /// Makes the next checkpoint the last.
    pub fn close(&self) {
        self.partition.schedule.close();
    }

    async fn after_checkpoint<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Store) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, done) = oneshot::channel();
        self.jobs.send(Box::new(|store| _ = reply.send(job(store)))).await.ok()?;
        self.partition.schedule.request();
        done.await.ok()
    }
}

impl CheckpointLoop {
    /// Blocks until the checkpointer is closed. `observe` is told how long each checkpoint took.
    pub fn run(self, log: &dyn CheckpointLog, observe: impl Fn(Duration)) -> io::Result<()> {
        let Self { partition, mut jobs, mut store } = self;
        store.delete_unused_files()?;
        loop {
            let is_last = partition.schedule.wait_until_due(|| store.has_waste());
            if partition.failure().is_some() {
                return Ok(());
            }
            let jobs = Vec::from_iter(std::iter::from_fn(|| jobs.try_recv().ok()).take(JOBS_MAX));
            let checkpoint = partition.cut(&mut store)?;
            let position = checkpoint.position();
            let started = Instant::now();
            log.make_durable()?;
            partition.save(checkpoint, &mut store)?;
            observe(started.elapsed());
            log.release(position)?;
            tracing::debug!(index = position.index, "saved a checkpoint");
            jobs.into_iter().for_each(|job| job(&mut store));
            if is_last {
                return Ok(());
            }
        }
    }
}
