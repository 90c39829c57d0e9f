//! A partition at work on this node: its files, its replication and its threads.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::interface::Replication;
use super::limits::Limits;
use super::local::{Fsync, Local};
use super::raft::{ClusterOptions, Peer, RaftReplication};
use super::resources::{Resources, Surroundings};
use super::timekeeper;
use crate::blocking::blocking;
use crate::engine::{Handover, MayBlock};
use crate::format::{Identity, LogHead, Record, Slots};
use crate::partition::{self, CheckpointLoop, Checkpointer, Clock, Partition, Room};
use crate::storage::log::{self, Log};
use crate::storage::{Caches, Store};

/// The least time between two looks at the timers, so that deadlines close together share a sync.
const TIMER_PAUSE: Duration = Duration::from_millis(5);

const SEGMENT_BYTES_MIN: u64 = 1 << 20;
/// What opening the log writes: a segment's header, and the head.
const START_BYTES: u64 = 12 << 10;
/// Jobs wait for the disk, and a short one should find a thread while several long ones run.
const JOB_THREADS_MIN: usize = 16;

const HOLD_LANES: usize = 256;
const LEAVING_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Options {
    pub data_dir: PathBuf,
    pub partition: partition::Options,
    pub clock: Clock,
    pub fsync: Fsync,
    pub caches: Caches,
    pub min_free_disk: Option<u64>,
    /// This node's own.
    pub limits: Limits,
    /// `None` for a single node.
    pub cluster: Option<ClusterOptions>,
}

impl Options {
    /// A node has about 16 such replicas, of which a few are busy at once.
    pub(super) fn for_one_of_many(&self) -> Self {
        let mut options = self.clone();
        options.partition.checkpoint_bytes =
            (self.partition.checkpoint_bytes / 4).max(SEGMENT_BYTES_MIN);
        options.caches.block_bytes /= 8;
        options.caches.filter_bytes /= 8;
        options.clock = self.clock.for_another_log();
        options
    }
}

pub struct Replica {
    pub resources: Arc<Resources>,
    pub replication: Arc<dyn Replication>,
    pub started: Instant,
    /// Rounds that wait for keys queue in these, by a hash of their first key.
    pub hold_lanes: Box<[tokio::sync::Mutex<()>]>,
    /// Until when it takes no calls, since it is about to be removed.
    leaving: watch::Sender<Option<Instant>>,
    /// Each call that it has taken holds a token.
    calls: TaskTracker,
    is_abandoned: AtomicBool,
    /// `None` once the replica is closed.
    workers: Mutex<Option<Workers>>,
}

struct Workers {
    proposers: Vec<JoinHandle<()>>,
    jobs: Vec<JoinHandle<()>>,
    checkpointer: JoinHandle<()>,
    tasks: JoinSet<()>,
}

impl Replica {
    /// Loads the checkpoint and replays the log. It blocks, and needs a tokio runtime at hand.
    /// `root` is set for any other replica of a cluster's node.
    pub(super) fn open(
        options: &Options,
        surroundings: Surroundings,
        root: Option<Peer>,
        handover: Option<Handover>,
    ) -> io::Result<Self> {
        let (resources, checkpoints) = recover(options, surroundings, handover)?;
        let replication: Arc<dyn Replication> = match options.cluster.clone() {
            None => Arc::new(Local::start(resources.clone(), options.fsync)?),
            Some(cluster) => Arc::new(RaftReplication::start(resources.clone(), cluster, root)?),
        };
        let workers = Workers::start(&resources, &replication, checkpoints)?;
        Ok(Self {
            resources,
            replication,
            started: Instant::now(),
            hold_lanes: (0..HOLD_LANES).map(|_| <_>::default()).collect(),
            leaving: watch::Sender::default(),
            calls: TaskTracker::new(),
            is_abandoned: AtomicBool::new(false),
            workers: Mutex::new(Some(workers)),
        })
    }

    /// `None` for the root.
    pub fn first_slot(&self) -> Option<u32> {
        self.resources.directory.partition()
    }

    /// `None` if it is yet to get its partition's first snapshot.
    pub fn slots(&self) -> Option<Slots> {
        let slots = self.partition().engine().slots();
        (self.first_slot().is_none() || self.partition().applied_index() > 0).then_some(slots)
    }

    /// Whether a call that any replica of the partition could take should go to this one.
    pub fn takes_calls(&self) -> bool {
        // A new one has its members in its state before Raft has started.
        let is_voter =
            || self.partition().is_voter(self.replication.peer().map(|it| it.identity()));
        !self.is_leaving() && self.slots().is_some() && is_voter()
    }

    /// The call counts as taken while the token lives.
    pub fn take_call(&self) -> Option<TaskTrackerToken> {
        let token = self.calls.token();
        self.takes_calls().then_some(token)
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.borrow().is_some_and(|until| Instant::now() < until)
    }

    /// Resolves once the calls that last should go to another replica.
    pub async fn leaves(&self) {
        _ = self.leaving.subscribe().wait_for(|it| it.is_some_and(|it| Instant::now() < it)).await;
    }

    /// Takes no more calls, and waits for those that it has. Once it is no longer a member, it would not
    /// learn what became of them. It takes calls again if it has not been removed after some time.
    pub async fn leave(&self) {
        self.leaving.send_replace(Some(Instant::now() + LEAVING_TIME));
        self.calls.close();
        _ = tokio::time::timeout(LEAVING_TIME / 8, self.calls.wait()).await;
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::SeqCst)
    }

    /// Stops it with no last checkpoint. It blocks.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::SeqCst);
        self.leaving.send_replace(Some(Instant::now() + LEAVING_TIME));
        self.partition().fail(&io::Error::other("the replica was removed"));
        _ = self.close();
    }

    pub fn partition(&self) -> &Arc<Partition> {
        &self.resources.partition
    }

    /// Commits the writes that were admitted, and checkpoints. It blocks.
    pub(super) fn close(&self) -> io::Result<()> {
        if let Some(Workers { proposers, jobs, checkpointer, tasks }) = self.workers.lock().take() {
            drop(tasks);
            self.partition().close();
            // A thread that panics has reported it as the partition's failure.
            proposers.into_iter().for_each(|thread| _ = thread.join());
            self.replication.stop();
            self.resources.checkpointer.close();
            _ = checkpointer.join();
            self.partition().engine().close();
            jobs.into_iter().for_each(|thread| _ = thread.join());
        }
        self.partition().failure().map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }
}

pub(super) fn recover(
    options: &Options,
    surroundings: Surroundings,
    handover: Option<Handover>,
) -> io::Result<(Arc<Resources>, CheckpointLoop)> {
    let Surroundings { directory, disk, .. } = &surroundings;
    let is_member = is_member(&log::read_head(&directory.log())?, options)?;
    let mut store = Store::open(directory, options.caches)?;
    // The log must stay a small part of a small disk.
    let checkpoint_bytes =
        options.partition.checkpoint_bytes.min((disk.size_bytes / 64).max(SEGMENT_BYTES_MIN));
    let partition_options = partition::Options { checkpoint_bytes, ..options.partition };
    let partition =
        Arc::new(Partition::open(partition_options, options.clock.clone(), &mut store, handover)?);
    let saved_data_bytes = partition.engine().data_bytes();

    if is_member {
        // The others carry on, and this one joins them as soon as it can.
        disk.wait_until_free(START_BYTES)?;
    }
    // The log is cut by whole segments, so they are as long as the gap between checkpoints.
    let segment_bytes = checkpoint_bytes.max(SEGMENT_BYTES_MIN);
    let mut log =
        Log::open(&directory.log(), segment_bytes, partition.applied()?, |position, bytes| {
            // A member learns from its leader which of these were committed.
            if is_member {
                Ok(())
            } else {
                partition.replay(position, Record::read(bytes)?, bytes.len())
            }
        })?;
    timekeeper::settle(&partition);

    log.wait_for_space_on(disk.clone());
    let room =
        Arc::new(Room::new(disk.clone(), partition.clone(), store.row_usage(), saved_data_bytes));
    let (checkpointer, checkpoints) = Checkpointer::new(partition.clone(), room.clone(), store);
    let resources = Resources::new(partition, checkpointer, room, log, surroundings);
    Ok((Arc::new(resources), checkpoints))
}

/// Whether the directory is part of a cluster, whose log may hold records that were never agreed.
fn is_member(head: &LogHead, options: &Options) -> io::Result<bool> {
    let Some(Identity { node_id, .. }) = head.identity.filter(|it| it.cluster != 0) else {
        return Ok(false);
    };
    if options.cluster.as_ref().is_some_and(|it| it.node_id == node_id) {
        return Ok(true);
    }
    let directory = options.data_dir.display();
    Err(io::Error::other(format!(
        "{directory} belongs to a cluster, and needs --node-id {node_id}"
    )))
}

impl Workers {
    fn start(
        resources: &Arc<Resources>,
        replication: &Arc<dyn Replication>,
        checkpoints: CheckpointLoop,
    ) -> io::Result<Self> {
        let start_proposer = |_| {
            let replication = replication.clone();
            resources.spawn("commit", move |resources| {
                while let Some(draft) = resources.partition.next_record(MayBlock::Yes) {
                    replication.propose(draft)?;
                }
                Ok(())
            })
        };
        let proposers =
            (0..replication.proposers()).map(start_proposer).collect::<io::Result<_>>()?;
        let start_worker = |_| {
            resources.spawn("job", |resources| {
                resources.partition.work();
                Ok(())
            })
        };
        let cores = std::thread::available_parallelism()?.get();
        let is_root = resources.directory.partition().is_none();
        let threads = if is_root { cores.max(JOB_THREADS_MIN) } else { JOB_THREADS_MIN / 2 };
        let jobs = (0..threads).map(start_worker).collect::<io::Result<_>>()?;
        let log = replication.clone();
        let checkpointer = resources.spawn("checkpoint", move |resources| {
            checkpoints
                .run(&*log, |time| resources.meters.checkpoint_seconds.observe(time.as_secs_f64()))
        })?;
        let mut tasks = JoinSet::new();
        tasks.spawn(run_timers(resources.partition.clone(), replication.clone()));
        tasks.spawn(timekeeper::run(resources.clone(), replication.clone()));
        Ok(Self { proposers, jobs, checkpointer, tasks })
    }
}

async fn run_timers(partition: Arc<Partition>, replication: Arc<dyn Replication>) {
    loop {
        partition.alarm_rings().await;
        // The leader's record runs the timers on every replica. If it fails, the timers are still due.
        let asked = partition.clone();
        if replication.is_leader() && blocking(move || asked.has_due_timers()).await {
            _ = partition.tick().await;
        }
        if partition.has_due_waiters() {
            let partition = partition.clone();
            blocking(move || partition.serve_due_waiters()).await;
        }
        tokio::time::sleep(TIMER_PAUSE).await;
    }
}
