//! An engine made durable: `admit -> log -> fsync -> apply -> reply`.
//!
//! - `caller`: the way in. It runs reads at once, and admits writes to the `queue`.
//! - `permits`, `room` and `budget`: what it refuses. `admin` and `meters`: the node about itself.
//! - `commit`: the threads that carry writes through the log and the engine.
//! - `checkpoints`: the thread that saves the state, and cuts the log behind it.
//! - `subscriptions`: readers that wait, and `timers`: work that falls due.
//! - `replica` and `contact`: what takes the place of `commit` in a cluster.

mod admin;
mod budget;
mod caller;
mod checkpoints;
mod clock;
mod commit;
mod contact;
mod meters;
mod permits;
mod queue;
mod replica;
mod room;
mod settings;
mod subscriptions;
mod timers;

use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use futures_util::future::OptionFuture;
use prost::Message;
use tokio_util::sync::CancellationToken;

pub use budget::{Budget, Charge, SMALL_BYTES};
pub use caller::Caller;
use checkpoints::Schedule;
pub use clock::Clock;
use commit::Pipeline;
pub use contact::no_quorum;
use meters::Meters;
use queue::Queue;
use replica::Replica;
pub use replica::{Outgoing, outcome_unknown, random_id};
use room::Disk;
pub use settings::{Fsync, Settings};
use subscriptions::Subscriptions;
use timers::Alarm;

use crate::api::internal::Envelope;
use crate::api::{Error, Reason, Result};
use crate::engine::Engine;
use crate::engine::checkpoint::Store;
use crate::storage::DataDir;
use crate::storage::log::{self, Log};

pub struct Node {
    settings: Settings,
    engine: Engine,
    queue: Queue,
    pipeline: Pipeline,
    replica: Option<Replica>,
    schedule: Schedule,
    subscriptions: Subscriptions,
    alarm: Alarm,
    disk: Disk,
    pub requests: Budget,
    pub replies: Budget,
    pub meters: Meters,
    amplifying: tokio::sync::Mutex<()>,
    unpaged_turns: Arc<tokio::sync::Semaphore>,
    backups: Arc<tokio::sync::Semaphore>,
    /// Ends subscriptions. Other calls go on until the node is closed.
    draining: CancellationToken,
    /// The first error after which the log or the state could not be trusted.
    failure: OnceLock<String>,
    failed: CancellationToken,
}

/// A node with its threads, which run until it is closed.
pub struct OpenNode {
    node: Arc<Node>,
    committers: Vec<JoinHandle<()>>,
    background: Vec<JoinHandle<()>>,
    _directory: DataDir,
}

impl OpenNode {
    /// Loads the checkpoint and replays the log. It blocks, and needs a tokio runtime at hand.
    pub fn open(settings: Settings) -> io::Result<Self> {
        let directory = DataDir::open(&settings.data_dir)?;
        let engine = Engine::new(settings.shards);
        let mut store = Store::open(&directory, settings.cache_bytes)?;
        let checkpoint = store.load(&engine)?;
        let schedule = Schedule::new(store.summary(), settings.checkpoint_bytes);
        let is_member = replica::is_member(&log::read_head(&directory.log())?, &settings)?;
        let mut applied = checkpoint;
        let mut log = Log::open(
            &directory.log(),
            settings.segment_bytes(),
            checkpoint,
            |position, record| {
                // A member learns from its leader which of these were committed.
                if !is_member {
                    let started = std::time::Instant::now();
                    engine.apply(&Envelope::decode(record)?, record.len())?;
                    schedule.count(record.len(), started.elapsed());
                    applied = position;
                }
                Ok(())
            },
        )?;
        store.sweep()?;
        settings.clock.keep_after(engine.time_ms());

        let node = Arc::new(Node {
            queue: Queue::new(settings.queue_bytes),
            replica: settings.node_id.map(|id| Replica::open(&mut log, id)).transpose()?,
            pipeline: Pipeline::new(log, applied),
            subscriptions: Subscriptions::default(),
            alarm: Alarm::default(),
            disk: Disk::open(&settings.data_dir, settings.min_free_disk)?,
            requests: Budget::new("requests", settings.request_bytes),
            replies: Budget::new("replies", 2 * settings.unpaged_reply_bytes),
            meters: Meters::default(),
            amplifying: tokio::sync::Mutex::default(),
            unpaged_turns: tokio::sync::Semaphore::new(settings.unpaged_turns()).into(),
            backups: tokio::sync::Semaphore::new(admin::BACKUPS_MAX).into(),
            draining: CancellationToken::new(),
            failure: OnceLock::new(),
            failed: CancellationToken::new(),
            settings,
            engine,
            schedule,
        });
        let threads = if node.replica.is_some() { 0 } else { commit::THREADS };
        let committers = (0..threads).map(|_| node.spawn("commit", Node::commit_records));
        let committers = committers.collect::<io::Result<_>>()?;
        let mut background = vec![node.spawn("checkpoint", |node| node.save_checkpoints(store))?];
        if let Fsync::Every(interval) = node.settings.fsync {
            background.push(node.spawn("sync", move |node| node.sync_every(interval))?);
        }
        tokio::spawn(node.clone().run_timers());
        Ok(Self { node, committers, background, _directory: directory })
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Commits the writes that were admitted, and checkpoints. It blocks.
    pub fn close(self) -> io::Result<()> {
        // A thread that panics has reported it as the node's failure.
        let join = |threads: Vec<JoinHandle<()>>| threads.into_iter().for_each(|it| _ = it.join());
        self.node.drain();
        self.node.stop_admitting();
        join(self.committers);
        self.node.schedule.close();
        join(self.background);
        self.node.failure.get().map_or(Ok(()), |failure| Err(io::Error::other(failure.clone())))
    }
}

impl Node {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Ends every subscription with `UNAVAILABLE`.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Refuses further writes. Those already admitted are still committed.
    pub fn stop_admitting(&self) {
        self.queue.close();
    }

    /// Resolves if the node stops by itself. Closing it then gives the reason.
    pub async fn failed(&self) {
        self.failed.cancelled().await;
    }

    fn check_health(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |_| Err(shutting_down()))
    }

    fn check_uninterrupted(&self) -> Result<()> {
        if self.draining.is_cancelled() { Err(shutting_down()) } else { self.check_contact() }
    }

    fn check_contact(&self) -> Result<()> {
        self.replica.as_ref().map_or(Ok(()), |it| it.contact.check())
    }

    /// Resolves when subscriptions must end, with the reason.
    async fn interruption(&self) -> Error {
        let lost = OptionFuture::from(self.replica.as_ref().map(|it| it.contact.lost()));
        tokio::select! {
            () = self.draining.cancelled() => shutting_down(),
            Some(()) = lost => no_quorum(),
        }
    }

    /// A thread whose error or panic is the node's failure.
    pub fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) -> io::Result<()> + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let node = self.clone();
        std::thread::Builder::new().name(name.into()).spawn(move || match std::panic::catch_unwind(
            std::panic::AssertUnwindSafe(|| work(&node)),
        ) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => node.fail(&error),
            Err(_) => node.fail(&io::Error::other("a thread panicked")),
        })
    }

    /// Stops all work. Nothing is tried again: after a failed sync, a second can falsely succeed.
    pub fn fail(&self, error: &io::Error) {
        self.failure.get_or_init(|| error.to_string());
        self.queue.abandon();
        self.schedule.close();
        self.drain();
        self.failed.cancel();
    }
}

fn shutting_down() -> Error {
    Reason::ShuttingDown.error("the server is shutting down")
}
