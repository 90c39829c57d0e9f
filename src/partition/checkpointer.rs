//! The loop that saves a partition's checkpoints on disk, and the calls that need one.
//!
//! A save that meets a shortage is kept, and goes with the next one. The log has it all meanwhile.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::partition::Partition;
use super::room::Room;
use crate::blocking::blocking;
use crate::storage::blocks::DamageFlag;
use crate::storage::log::Position;
use crate::storage::shortage::{is_out_of_space, is_shortage};
use crate::storage::snapshot::Snapshot;
use crate::storage::{Store, write_behind};

/// More callers wait for a later checkpoint.
const TASKS_MAX: usize = 64;

/// Work on the store that follows a checkpoint.
struct Task {
    work: Box<dyn FnOnce(&mut Store) + Send>,
    after: After,
    /// It is alive for as long as the caller waits.
    caller: Weak<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum After {
    Save,
    /// With no tidying in between, which can take as long as writing all the rows.
    SaveAlone,
    /// Even one that met a shortage.
    Try,
}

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
    room: Arc<Room>,
    tasks: mpsc::Sender<Task>,
    /// That of the store as it is now.
    damage: Arc<Mutex<DamageFlag>>,
}

/// The other end of a [`Checkpointer`], which owns the store.
pub struct CheckpointLoop {
    partition: Arc<Partition>,
    room: Arc<Room>,
    tasks: mpsc::Receiver<Task>,
    store: Store,
    failed: Option<FailedSave>,
    /// The last expiry of replies for which a record was asked.
    ticked_for_ms: Cell<u64>,
}

struct FailedSave {
    /// What the disk and the log held then. Until one of them changes, another try would fail too.
    /// `None` if it was descriptors that were short.
    standing: Option<(u64, u64)>,
}

impl Checkpointer {
    pub fn new(partition: Arc<Partition>, room: Arc<Room>, store: Store) -> (Self, CheckpointLoop) {
        let (sender, tasks) = mpsc::channel(TASKS_MAX);
        let damage = Arc::new(Mutex::new(store.damage()));
        (
            Self { partition: partition.clone(), room: room.clone(), tasks: sender, damage },
            CheckpointLoop {
                partition,
                room,
                tasks,
                store,
                failed: None,
                ticked_for_ms: Cell::new(0),
            },
        )
    }

    /// Returns once a checkpoint holds every record that has been applied. `None` once stopped.
    pub async fn save(&self) -> Option<Position> {
        self.queue(After::Save, |_| ()).await?;
        Some(self.partition.saved().position())
    }

    /// Saves a checkpoint, and keeps its files for as long as the snapshot lives.
    pub async fn snapshot(&self) -> Option<io::Result<Snapshot>> {
        self.queue(After::Save, |store| store.snapshot()).await
    }

    /// As `snapshot`, for a caller that may be holding up writes. The next checkpoint tidies the files.
    pub async fn quick_snapshot(&self) -> Option<io::Result<Snapshot>> {
        self.queue(After::SaveAlone, |store| store.snapshot()).await
    }

    /// Reads all of this node's snapshot before a peer gets it, which settles whether it is damaged.
    pub async fn verify(&self, snapshot: Snapshot) -> io::Result<Snapshot> {
        let damage = self.damage.lock().clone();
        let verified = blocking(move || snapshot.verify().map(|()| snapshot)).await;
        verified.inspect(|_| damage.clear()).inspect_err(|error| damage.note(error))
    }

    /// Whether keys have diverged, or a part of the checkpoint has proved unreadable.
    pub fn is_damaged(&self) -> bool {
        self.partition.engine().damage.has_diverged() || self.damage.lock().is_raised()
    }

    /// Replaces the whole state with another node's. No record may be applied meanwhile.
    pub async fn install(&self, snapshot: Snapshot) -> Option<io::Result<()>> {
        let partition = self.partition.clone();
        let room = self.room.clone();
        let damage = self.damage.clone();
        let install = move |store: &mut Store| {
            let installed = store.adopt(snapshot).and_then(|()| partition.install(store));
            *damage.lock() = store.damage();
            room.note_saved(partition.engine().data_bytes());
            installed.inspect_err(|error| partition.fail(error))
        };
        self.queue(After::Try, install).await
    }

    /// Makes the next checkpoint the last.
    pub fn close(&self) {
        self.partition.schedule.close();
    }

    async fn queue<T: Send + 'static>(
        &self,
        after: After,
        work: impl FnOnce(&mut Store) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, done) = oneshot::channel();
        let work = Box::new(|store: &mut Store| _ = reply.send(work(store)));
        let waiting = Arc::new(());
        self.tasks.send(Task { work, after, caller: Arc::downgrade(&waiting) }).await.ok()?;
        self.partition.schedule.request();
        done.await.ok()
    }
}

impl CheckpointLoop {
    /// Blocks until the checkpointer is closed. `observe` is told how long each checkpoint took.
    pub fn run(mut self, log: &dyn CheckpointLog, observe: impl Fn(Duration)) -> io::Result<()> {
        self.store.delete_unused_files()?;
        self.store.set_outlook(self.room.outlook());
        let mut tasks = Vec::<Task>::new();
        loop {
            let is_last = self.partition.schedule.wait_until_due(|| self.is_useful());
            if self.partition.failure().is_some() {
                return Ok(());
            }
            tasks.retain(|task| task.after == After::Try || task.caller.strong_count() > 0);
            let places = TASKS_MAX - tasks.len();
            tasks.extend(std::iter::from_fn(|| self.tasks.try_recv().ok()).take(places));
            let started = Instant::now();
            let tidies = tasks.iter().all(|task| task.after != After::SaveAlone);
            let is_saved = write_behind(self.store.growing_directories(), || {
                if tidies { self.save_and_tidy(log) } else { self.save(log) }
            })?;
            if is_saved {
                observe(started.elapsed());
            }
            self.room.note_tried(self.store.has_waste(true));
            for task in tasks.extract_if(.., |task| is_saved || task.after == After::Try) {
                (task.work)(&mut self.store);
            }
            if !self.tasks.is_empty() && tasks.len() < TASKS_MAX {
                self.partition.schedule.request();
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// Whether a checkpoint would do good although none is due.
    fn is_useful(&self) -> bool {
        let is_tight = self.room.outlook().is_tight;
        match &self.failed {
            Some(failed) => {
                // Unsaved replies may be all that does not fit.
                self.has_passed(self.partition.engine().requests.unsaved_expiry_ms());
                failed.standing != Some(self.standing())
            }
            None => {
                self.store.has_waste(is_tight)
                    || self.room.has_shrunk()
                    || self.has_passed(self.store.next_expiry_ms())
            }
        }
    }

    /// Whether the log's time is past an expiry of replies. If only the clock is, it has a record made.
    fn has_passed(&self, steady_ms: Option<u64>) -> bool {
        let Some(steady_ms) = steady_ms else { return false };
        let engine = self.partition.engine();
        let expiry_ms = steady_ms.saturating_sub(engine.requests.rewound_ms());
        // No other record comes while a full disk refuses writes.
        if (engine.time_ms()..self.partition.now_ms()).contains(&expiry_ms)
            && self.ticked_for_ms.replace(steady_ms) != steady_ms
        {
            drop(self.partition.tick());
        }
        expiry_ms < engine.time_ms()
    }

    fn standing(&self) -> (u64, u64) {
        // Other programs change the free space by a little all the time.
        (self.room.free_bytes() >> 20, self.partition.schedule.backlog().log_bytes)
    }

    fn save_and_tidy(&mut self, log: &dyn CheckpointLog) -> io::Result<bool> {
        let is_saved = self.save(log)?;
        if is_saved {
            self.store.set_outlook(self.room.outlook());
            self.store.tidy()?;
        }
        Ok(is_saved)
    }

    /// Returns false if it met a shortage.
    fn save(&mut self, log: &dyn CheckpointLog) -> io::Result<bool> {
        let checkpoint = self.partition.cut(&mut self.store)?;
        let position = checkpoint.position();
        let data_bytes = checkpoint.data_bytes;
        let has_failed = self.failed.take().is_some();
        log.make_durable()?;
        self.store.set_outlook(self.room.outlook());
        match self.partition.save(checkpoint, &mut self.store) {
            Ok(()) => {
                self.room.note_saved(data_bytes);
                log.release(position)?;
                tracing::debug!(index = position.index, "saved a checkpoint");
                if has_failed {
                    tracing::info!("checkpoints are being saved again");
                }
                Ok(true)
            }
            Err(error) if is_shortage(&error) => {
                if !has_failed {
                    tracing::warn!(%error, "a checkpoint is put off until a shortage has passed");
                }
                let standing = is_out_of_space(&error).then(|| self.standing());
                if standing.is_some() {
                    // That changes the standing, so the save is tried again.
                    self.room.spend_ballast();
                    self.partition.schedule.note_stalled();
                }
                self.failed = Some(FailedSave { standing });
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}
