//! A partition at work on this node: its files, its replication and its threads.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::interface::Replication;
use super::limits::Limits;
use super::local::{Fsync, Local};
use super::raft::{ClusterOptions, RaftReplication};
use super::resources::Resources;
use super::timekeeper;
use crate::blocking::blocking;
use crate::engine::MayBlock;
use crate::format::{Identity, LogHead, Record};
use crate::partition::{self, CheckpointLoop, Checkpointer, Clock, Partition, Room};
use crate::storage::log::{self, Log};
use crate::storage::{Caches, DataDir, Store};

/// The least time between two looks at the timers, so that deadlines close together share a sync.
const TIMER_PAUSE: Duration = Duration::from_millis(5);

const SEGMENT_BYTES_MIN: u64 = 1 << 20;
/// What opening the log writes: a segment's header, and the head.
const START_BYTES: u64 = 12 << 10;
/// Jobs wait for the disk, and a short one should find a thread while several long ones run.
const JOB_THREADS_MIN: usize = 16;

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

pub struct Replica {
    pub resources: Arc<Resources>,
    pub replication: Arc<dyn Replication>,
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
    pub fn open(options: Options) -> io::Result<Self> {
        let (resources, checkpoints) = recover(&options)?;
        let replication: Arc<dyn Replication> = match options.cluster {
            None => Arc::new(Local::start(resources.clone(), options.fsync)?),
            Some(cluster) => Arc::new(RaftReplication::start(resources.clone(), cluster)?),
        };
        let workers = Workers::start(&resources, &replication, checkpoints)?;
        Ok(Self { resources, replication, workers: Mutex::new(Some(workers)) })
    }

    pub fn partition(&self) -> &Arc<Partition> {
        &self.resources.partition
    }

    /// Commits the writes that were admitted, checkpoints, and lets go of the directory. It blocks.
    pub fn close(&self) -> io::Result<()> {
        if let Some(Workers { proposers, jobs, checkpointer, tasks }) = self.workers.lock().take() {
            drop(tasks);
            self.partition().close();
            self.resources.disk.stop_waiting();
            // A thread that panics has reported it as the partition's failure.
            proposers.into_iter().for_each(|thread| _ = thread.join());
            self.replication.stop();
            self.resources.checkpointer.close();
            _ = checkpointer.join();
            self.partition().engine().close();
            jobs.into_iter().for_each(|thread| _ = thread.join());
            self.resources.directory.unlock()?;
        }
        self.partition().failure().map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }
}

pub(super) fn recover(options: &Options) -> io::Result<(Arc<Resources>, CheckpointLoop)> {
    let directory = DataDir::open(&options.data_dir)?;
    let is_member = is_member(&log::read_head(&directory.log())?, options)?;
    let mut store = Store::open(&directory, options.caches)?;
    let disk = Arc::new(directory.disk(options.min_free_disk)?);
    // The log must stay a small part of a small disk.
    let checkpoint_bytes =
        options.partition.checkpoint_bytes.min((disk.size_bytes / 64).max(SEGMENT_BYTES_MIN));
    let partition_options = partition::Options { checkpoint_bytes, ..options.partition };
    let partition =
        Arc::new(Partition::open(partition_options, options.clock.clone(), &mut store)?);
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
    let resources =
        Resources::new(partition, checkpointer, directory, disk, room, log, options.limits);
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
        let jobs = (0..cores.max(JOB_THREADS_MIN)).map(start_worker).collect::<io::Result<_>>()?;
        let log = replication.clone();
        let checkpointer = resources.spawn("checkpoint", move |resources| {
            checkpoints.run(&*log, |time| resources.checkpoint_seconds.observe(time.as_secs_f64()))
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
