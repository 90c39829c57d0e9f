//! All the replicas of one node.
//!
//! Every node has the *root*. Until the cluster is split, that is the one partition. Afterwards it has no
//! slots, and is the metadata group. Any other replica comes to be in one of three ways:
//!
//! | Way | Its identity |
//! |---|---|
//! | Its parent applies a split here | The parent's, since the child's members are the parent's |
//! | The parent's snapshot skipped the split, and the child's leader calls | The same, and only once |
//! | A move | A new one, so that it cannot pass for a replica that was here before and voted |

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::raft::{self, Peer};
use super::replica::{Options, Replica};
use super::resources::{Birth, Meters, Surroundings};
use crate::blocking::blocking;
use crate::engine::Handover;
use crate::format::{Identity, Route, Slots};
use crate::storage::DataDir;

/// How often each replica is told what the others take of memory and disk.
const SHARING_INTERVAL: Duration = Duration::from_millis(50);

pub struct Replicas {
    options: Options,
    surroundings: Surroundings,
    root: Arc<Replica>,
    /// By first slot.
    others: RwLock<BTreeMap<u32, Arc<Replica>>>,
    has_had_others: AtomicBool,
    /// Held while one is made or removed. `None` once closed.
    tasks: Mutex<Option<JoinSet<()>>>,
    changes: watch::Sender<()>,
    failed: CancellationToken,
}

impl Replicas {
    /// Recovers them all. It blocks, and needs a tokio runtime at hand.
    pub fn open(options: Options) -> io::Result<Arc<Self>> {
        let directory = DataDir::open(&options.data_dir)?;
        // Any that a split makes from now on comes as a birth.
        let partitions = directory.partitions()?;
        let (births, born) = mpsc::unbounded_channel();
        let disk = Arc::new(directory.disk(options.min_free_disk)?);
        let surroundings = Surroundings {
            directory,
            disk,
            births,
            limits: options.limits,
            meters: Meters::default(),
        };
        let root = Arc::new(Replica::open(&options, surroundings.clone(), None, None)?);
        let is_alone = options.cluster.is_none();
        let replicas = Arc::new(Self {
            options,
            surroundings,
            root,
            others: RwLock::default(),
            has_had_others: AtomicBool::new(false),
            tasks: Mutex::new(Some(JoinSet::new())),
            changes: watch::Sender::default(),
            failed: CancellationToken::new(),
        });
        let opened = replicas.change(|tasks| {
            if is_alone && !partitions.is_empty() && !replicas.root.partition().engine().is_split()
            {
                return Err(io::Error::other("it has a share of a cluster, and needs --node-id"));
            }
            replicas.watch(&replicas.root, tasks);
            partitions
                .iter()
                .try_for_each(|&first| replicas.start(first, None, tasks).map(drop))?;
            tasks.spawn(replicas.clone().take_births(born));
            tasks.spawn(replicas.clone().share_room());
            Ok(())
        });
        opened.inspect_err(|_| _ = replicas.close()).map(|()| replicas)
    }

    pub fn root(&self) -> &Arc<Replica> {
        &self.root
    }

    pub fn get(&self, first_slot: u32) -> Option<Arc<Replica>> {
        self.others.read().get(&first_slot).cloned()
    }

    /// Without the root.
    pub fn others(&self) -> Vec<Arc<Replica>> {
        self.others.read().values().cloned().collect()
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        [vec![self.root.clone()], self.others()].concat()
    }

    /// After a restart, the root may not have applied its split again yet.
    pub fn is_split(&self) -> bool {
        self.root.partition().engine().is_split() || self.has_had_others.load(Ordering::SeqCst)
    }

    /// Resolves once `is_split`.
    pub async fn split(&self) {
        let mut changes = self.changes();
        tokio::select! {
            () = self.root.partition().splits_from(Slots::ALL) => {}
            _ = changes.wait_for(|()| self.is_split()) => {}
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        let all = self.all();
        let logged_bytes = all.iter().map(|it| it.resources.logged_bytes.get()).sum::<u64>();
        registry.register(
            "logged_bytes",
            "Bytes written to the log",
            ConstCounter::new(logged_bytes),
        );
        let damaged = all.iter().filter(|it| it.resources.checkpointer.is_damaged()).count();
        registry.register(
            "damaged",
            "Replicas here that are known to be damaged",
            ConstGauge::new(damaged as i64),
        );
        self.root.resources.register_metrics(registry);
    }

    /// Sent when a replica has come or gone.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Resolves once any of them has failed.
    pub async fn failed(&self) {
        self.failed.cancelled().await;
    }

    /// Starts an empty replica for a move, unless the partition has one here. It blocks.
    pub fn host(&self, first_slot: u32) -> io::Result<()> {
        self.create(first_slot, raft::random_id(), |directory| Ok(!directory.exists()?))
    }

    /// Deletes a replica that is no longer a member. It blocks.
    pub fn remove(&self, first_slot: u32) -> io::Result<()> {
        let Some(replica) = self.others.write().remove(&first_slot) else { return Ok(()) };
        self.changes.send_replace(());
        replica.abandon();
        self.change(|_| replica.resources.directory.remove())?;
        tracing::info!(first_slot, "deleted a replica that has moved away");
        Ok(())
    }

    /// What other nodes call for replication.
    pub fn peer_routes(self: &Arc<Self>) -> Routes {
        raft::routes(self.clone())
    }

    pub async fn step_down(&self) {
        join_all(self.all().iter().map(|it| it.replication.step_down())).await;
    }

    pub async fn announce_departure(&self) {
        join_all(self.all().iter().map(|it| it.replication.announce_departure())).await;
    }

    /// Commits the writes that were admitted, checkpoints, and lets go of the directory. It blocks.
    pub fn close(&self) -> io::Result<()> {
        self.surroundings.disk.stop_waiting();
        let was_open = self.tasks.lock().take().is_some();
        let replicas = self.all();
        let closed = std::thread::scope(|scope| {
            let threads = Vec::from_iter(replicas.iter().map(|it| scope.spawn(|| it.close())));
            Vec::from_iter(threads.into_iter().map(|it| it.join().expect("closing does not panic")))
        });
        if was_open {
            self.surroundings.directory.unlock()?;
        }
        closed.into_iter().collect()
    }

    fn change(&self, change: impl FnOnce(&mut JoinSet<()>) -> io::Result<()>) -> io::Result<()> {
        let mut tasks = self.tasks.lock();
        let tasks = tasks.as_mut().ok_or_else(|| io::Error::other("the node has stopped"))?;
        while tasks.try_join_next().is_some() {}
        change(tasks)
    }

    fn create(
        &self,
        first_slot: u32,
        disk: u64,
        is_wanted: impl FnOnce(&DataDir) -> io::Result<bool>,
    ) -> io::Result<()> {
        let node = self.root.replication.peer().map(|it| it.identity()).unwrap_or_default();
        self.change(|tasks| {
            let directory = self.surroundings.directory.of(Some(first_slot));
            if is_wanted(&directory)? {
                directory.create_empty(Identity { disk, ..node })?;
                self.start(first_slot, None, tasks)?;
            }
            Ok(())
        })
    }

    fn start(
        &self,
        first_slot: u32,
        handover: Option<Handover>,
        tasks: &mut JoinSet<()>,
    ) -> io::Result<Arc<Replica>> {
        let options = self.options.for_one_of_many();
        let directory = self.surroundings.directory.of(Some(first_slot));
        let surroundings = Surroundings { directory, ..self.surroundings.clone() };
        let replica =
            Replica::open(&options, surroundings, self.root.replication.peer(), handover)?;
        let replica = Arc::new(replica);
        self.watch(&replica, tasks);
        self.others.write().insert(first_slot, replica.clone());
        self.has_had_others.store(true, Ordering::SeqCst);
        self.changes.send_replace(());
        Ok(replica)
    }

    fn watch(&self, replica: &Arc<Replica>, tasks: &mut JoinSet<()>) {
        let replica = replica.clone();
        let failed = self.failed.clone();
        tasks.spawn(async move {
            replica.partition().failed().await;
            if !replica.is_abandoned() {
                failed.cancel();
            }
        });
    }

    /// The channel has at most one birth for each split that is applied.
    async fn take_births(self: Arc<Self>, mut born: mpsc::UnboundedReceiver<Birth>) {
        while let Some(Birth { parent, slots, handover }) = born.recv().await {
            let parent = parent.map_or(Some(self.root.clone()), |first| self.get(first));
            let replicas = self.clone();
            let start = move |tasks: &mut JoinSet<()>| {
                let child = replicas.start(slots.first, Some(handover), tasks)?;
                let leads = parent.is_some_and(|it| it.replication.is_leader());
                child.replication.peer().filter(|_| leads).map(|it| tasks.spawn(it.campaign()));
                Ok(())
            };
            let replicas = self.clone();
            if let Err(error) = blocking(move || replicas.change(start)).await {
                self.root.partition().fail(&error);
            }
        }
    }

    async fn share_room(self: Arc<Self>) {
        self.split().await;
        loop {
            let all = self.all();
            let of = |it: &Arc<Replica>| {
                (it.partition().engine().data_bytes(), it.resources.room.claim())
            };
            let (memory, claims): (Vec<_>, Vec<_>) = all.iter().map(of).unzip();
            for (at, replica) in all.iter().enumerate() {
                replica.resources.note_neighbours(memory.iter().sum::<u64>() - memory[at]);
                replica.resources.room.note_neighbours(claims[at], &claims);
            }
            drop(all);
            tokio::time::sleep(SHARING_INTERVAL).await;
        }
    }
}

#[tonic::async_trait]
impl raft::Host for Replicas {
    fn peer(&self, partition: Option<u32>) -> Option<Peer> {
        partition.map_or(Some(self.root.clone()), |first| self.get(first))?.replication.peer()
    }

    async fn note_unknown(self: Arc<Self>, first_slot: u32, Route { sender, disk, .. }: Route) {
        let all = self.all();
        let is_ancestor =
            |it: Identity| it.disk == disk && Some(it.cluster) == sender.map(|it| it.cluster);
        let has_ancestor =
            all.iter().flat_map(|it| it.replication.peer()).any(|it| is_ancestor(it.identity()));
        // One that still has the slot will come to the split by itself.
        let is_to_come = all.iter().flat_map(|it| it.slots()).any(|it| it.has_slot(first_slot));
        if has_ancestor && !is_to_come {
            let create = move || self.create(first_slot, disk, |it| Ok(!it.has_existed()?));
            if let Err(error) = blocking(create).await {
                tracing::warn!(%error, first_slot, "cannot start a replica");
            }
        }
    }
}
