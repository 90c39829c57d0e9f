//! The steps of a write, from the queue to its effects.

use std::io;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use compact_str::CompactString;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::alarm::Alarm;
use super::clock::Clock;
use super::draft::{Draft, Responders};
use super::line::{SubscriberId, Ticket, Waiter};
use super::machine::{Machine, PendingCheckpoint};
use super::pass::Pass;
use super::presence::Presence;
use super::queue::{Batch, LARGE_WRITE_BYTES, Queue};
use super::schedule::Schedule;
use super::waiters::Waiters;
use super::wakeups::{Wakeup, Wakeups};
use crate::api::{Cursor, Error, Reason, Result};
use crate::blocking::blocking;
use crate::engine::{
    Context, Effects, Effort, Engine, Handler, Handover, Keys, MayBlock, Pinned, Touched,
    WriteResult,
};
use crate::format::{
    Audit, CheckpointRow, ClusterState, Digest, Identity, Proposal, Record, SharedSettings, Slots,
    Split, Version,
};
use crate::storage::CheckpointFiles;
use crate::storage::log::Position;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub shards: NonZeroUsize,
    /// A write that takes more becomes a job.
    pub short_write: Effort,
    /// Writes are refused while this much waits for the log.
    pub queue_bytes: u64,
    /// A checkpoint starts after this much log. Large writes wait if twice as much is unsaved.
    pub checkpoint_bytes: u64,
    /// What this node's flags ask for. The state has what is in force.
    pub settings: SharedSettings,
    /// The size of the request window, in records of version 1.
    pub request_window_bytes: u64,
}

pub struct Partition {
    options: Options,
    clock: Clock,
    machine: Machine,
    queue: Queue,
    /// A version that every member is known to read, which the state may not have yet.
    agreed_version: AtomicU32,
    pub(super) schedule: Schedule,
    waiters: Waiters,
    pub presence: Presence,
    wakeups: Wakeups,
    alarm: Alarm,
    releases: watch::Sender<()>,
    outbox_changes: watch::Sender<()>,
    /// Sent when any key may have gone, as in a split.
    clearings: watch::Sender<()>,
    /// The first error after which the log or the state could not be trusted.
    failure: OnceLock<String>,
    failed: CancellationToken,
}

/// Loading, and looking at the state.
impl Partition {
    /// Loads the checkpoint. The log's later records are yet to be applied. The new half of a split has
    /// its objects handed over.
    pub fn open(
        options: Options,
        clock: Clock,
        files: &mut dyn CheckpointFiles,
        handover: Option<Handover>,
    ) -> io::Result<Self> {
        Ok(Self {
            machine: Machine::load(
                options.shards,
                options.short_write,
                clock.clone(),
                files,
                handover,
            )?,
            releases: watch::Sender::default(),
            outbox_changes: watch::Sender::default(),
            clearings: watch::Sender::default(),
            queue: Queue::new(options.queue_bytes),
            agreed_version: AtomicU32::default(),
            schedule: Schedule::new(files.summary(), options.checkpoint_bytes),
            waiters: Waiters::default(),
            presence: Presence::default(),
            wakeups: Wakeups::default(),
            alarm: Alarm::default(),
            failure: OnceLock::new(),
            failed: CancellationToken::new(),
            options,
            clock,
        })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// The time that a record stamped now would have.
    pub fn now_ms(&self) -> u64 {
        self.clock.now_ms().max(self.engine().time_ms())
    }

    /// Gives a record its time, just before it goes into the log.
    pub fn stamp(&self, record: &mut Record) {
        if Version::nearest(record.version).has_rewinds() {
            record.rewinds = self.clock.rewinds();
        }
        record.time_ms = self.now_ms();
    }

    pub fn engine(&self) -> &Engine {
        &self.machine.engine
    }

    pub fn cluster(&self) -> ClusterState {
        self.machine.with_cluster(ClusterState::clone)
    }

    /// The last record applied. It waits for one that is being applied.
    pub fn applied(&self) -> io::Result<Position> {
        self.machine.applied()
    }

    pub fn applied_index(&self) -> u64 {
        self.machine.applied_index()
    }

    /// From the latest audits that this replica applied, oldest first.
    pub fn digests(&self) -> Vec<Digest> {
        self.machine.digests()
    }
}

/// Building and applying records.
impl Partition {
    /// The receiver hears once the write has been applied.
    pub fn submit(&self, mut proposal: Proposal) -> Result<oneshot::Receiver<WriteResult>> {
        self.version().fit(&mut proposal)?;
        let engine = self.engine();
        if engine.job_bytes() >= self.options.queue_bytes / 2
            && proposal.action.as_ref().is_some_and(|action| engine.holds_any(&action.keys()))
        {
            let message = "too many writes are waiting for a long one on this key; try again soon";
            return Err(Reason::Overloaded.error(message));
        }
        self.queue.push(proposal)
    }

    /// Has the writes that are at hand share a record, where the first would otherwise get a sync to
    /// itself. It takes no timer: the record waits only until the runtime has run the tasks that are ready.
    /// Once it has about a sync's worth of work, it goes without the rest, and the two overlap.
    pub fn gather_writes(self: &Arc<Self>, sync_time: Duration) {
        // Admission is about a quarter of a write's work.
        if self.queue.plug(sync_time / 4) {
            let partition = self.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                partition.queue.unplug();
            });
        }
    }

    /// Has a record made, even with no write. The future resolves once that has been applied.
    pub fn tick(&self) -> impl Future<Output = Result<()>> + use<> {
        let applied = self.queue.push_tick();
        async { applied?.await.map_err(|_| Error::shutting_down())? }
    }

    /// The version of the records that are built now.
    pub fn version(&self) -> Version {
        let agreed = Version::nearest(self.agreed_version.load(Ordering::Relaxed));
        agreed.max(self.machine.with_cluster(ClusterState::version))
    }

    /// Has the next record bring the state to a version that every member reads, and to these
    /// settings. Returns false if there is nothing to change.
    pub fn upgrade(&self, version: Version, settings: SharedSettings) -> bool {
        let is_in_force =
            |state: &ClusterState| state.version() >= version && state.settings == Some(settings);
        if !version.has_shared_settings() || self.machine.with_cluster(is_in_force) {
            return false;
        }
        self.agreed_version.fetch_max(version.number(), Ordering::Relaxed);
        self.queue.set_control(|control| control.settings = Some(settings));
        true
    }

    /// Has the next record ask every replica for a digest of about this many bytes of its state,
    /// from where the last audit ended.
    pub fn audit(&self, bytes: u64) {
        let from = self.machine.audit_cursor();
        self.queue.set_control(|control| control.audit = Some(Audit { from, bytes }));
    }

    /// Has the next record excuse every delivery so far, since a node has started, stopped or been
    /// cut off.
    pub fn note_outage(&self) {
        if self.version() > Version::FIRST {
            self.queue.set_control(|control| control.notes_outage = true);
        }
    }

    /// Has the next record take the log's time back. Returns false if the version cannot.
    pub fn rewind(&self, to_ms: u64) -> bool {
        let is_possible = self.version().has_rewinds();
        if is_possible {
            self.queue.set_control(|control| control.rewind_to_ms = Some(to_ms));
        }
        is_possible
    }

    /// Whether the last audit ended before the last key.
    pub fn is_mid_audit(&self) -> bool {
        self.machine.audit_cursor().is_some()
    }

    /// Makes a record of the writes that wait. If it may block, `None` means that the partition is
    /// closed.
    pub fn next_record(&self, may_block: MayBlock) -> Option<Draft<'_>> {
        let turn = self.queue.take_turn(may_block)?;
        if may_block == MayBlock::Yes {
            self.wait_for_checkpoints();
        }
        let Batch { mut submissions, ticks, control } = turn.take()?;
        self.queue.push_deliveries(self.waiters.piggyback_deliveries(&mut submissions));

        let (proposals, replies) =
            submissions.into_iter().map(|it| (it.proposal, it.reply)).unzip();

        let version = self.version();
        let timers = version.names_timers().then(|| self.engine().due_timers(self.now_ms()));
        let record = Record {
            proposals,
            timers: timers.unwrap_or_default(),
            settings: control.settings,
            audit: control.audit,
            notes_outage: control.notes_outage,
            rewind_to_ms: control.rewind_to_ms,
            split: control.split,
            ..Record::start(version, self.options.settings, self.options.request_window_bytes)
        };
        Some(Draft { record, responders: Responders { replies, ticks }, turn })
    }

    /// Applies a draft that is now in the log. The next can be built and synced meanwhile.
    pub fn apply_draft(
        &self,
        position: Position,
        draft: Draft,
        record_bytes: usize,
    ) -> io::Result<()> {
        let Draft { record, responders, turn } = draft;
        self.apply_and_respond(position, record, record_bytes, responders, || drop(turn))
    }

    /// Applies a record with its jobs, before any thread is there to run them.
    pub fn replay(
        &self,
        position: Position,
        record: Record,
        record_bytes: usize,
    ) -> io::Result<()> {
        self.apply_and_respond(position, record, record_bytes, Responders::default(), || {})?;
        drop(self.take_handover());
        self.finish_jobs()
    }

    pub(super) fn apply_and_respond(
        &self,
        position: Position,
        record: Record,
        record_bytes: usize,
        responders: Responders,
        ordered: impl FnOnce(),
    ) -> io::Result<()> {
        // Nodes refuse writes to held keys long before this, so it is a replica that is slower than they.
        if self.engine().job_bytes() >= self.options.queue_bytes.saturating_mul(2) {
            self.finish_jobs()?;
        }
        let Responders { replies, ticks } = responders;
        let mut started = None;
        let report = |effects| self.note_job(effects);
        let applied = self.machine.apply(position, record, replies, &report, || {
            ordered();
            started = Some(Instant::now());
        })?;
        let time = started.map(|it| it.elapsed()).unwrap_or_default();
        // Readers come first, so that a reply implies that those it woke are being served.
        self.note(applied.effects, record_bytes as u64, time);
        applied.answers.into_iter().for_each(|(reply, result)| _ = reply.send(result));
        ticks.into_iter().for_each(|tick| _ = tick.send(Ok(())));
        Ok(())
    }

    fn note(&self, effects: Effects, logged_bytes: u64, time: Duration) {
        self.schedule.count(logged_bytes + effects.unsaved_bytes, time);
        if effects.has_cleared {
            self.clearings.send_replace(());
            self.wake_all_readers();
        }
        if effects.has_released {
            self.releases.send_replace(());
        }
        let slots = self.engine().slots();
        if effects.has_cleared || effects.streams.iter().any(|stream| !slots.owns(&stream.key)) {
            self.outbox_changes.send_replace(());
        }
        self.wake_readers(&effects.streams, &effects.returned);
        self.alarm.set(self.engine().next_deadline_ms());
    }
}

/// Jobs, and reads that wait for them.
impl Partition {
    /// Runs jobs until the partition has failed, or its engine is closed.
    pub fn work(&self) {
        self.engine().work(&|effects| self.note_job(effects));
    }

    /// Runs the job that `choose` picks, by its place among so many that are ready.
    pub fn run_chosen_job(&self, choose: impl FnOnce(usize) -> usize) -> bool {
        self.engine().run_chosen_job(choose, &|effects| self.note_job(effects))
    }

    pub fn finish_jobs(&self) -> io::Result<()> {
        self.engine().finish_jobs(&|effects| self.note_job(effects))
    }

    /// The keys with every write that has been applied, once any jobs that hold them have ended.
    pub async fn pin(self: &Arc<Self>, keys: Vec<CompactString>) -> Result<Pinned> {
        let pinning = match self.engine().pin(&keys, MayBlock::No) {
            Ok(pinning) => pinning,
            Err(_) => {
                let partition = self.clone();
                let pinning = blocking(move || partition.engine().pin(&keys, MayBlock::Yes)).await;
                pinning.expect("a call that may block gets its locks")
            }
        };
        pinning.finish().await
    }

    fn note_job(&self, effects: Effects) {
        let time = effects.time;
        self.note(effects, 0, time);
    }
}

/// Being one of several.
impl Partition {
    /// Whether the applied membership gives this replica a vote. A single node has no identity.
    pub fn is_voter(&self, replica: Option<Identity>) -> bool {
        let Some(Identity { node_id, disk, .. }) = replica else { return true };
        self.machine
            .with_cluster(|it| it.membership.as_ref().is_some_and(|it| it.has_voter(node_id, disk)))
    }

    /// Sent when a round has let go of keys, or keys have moved away.
    pub fn releases(&self) -> watch::Receiver<()> {
        self.releases.subscribe()
    }

    /// Resolves once the partition has other slots than these.
    pub async fn splits_from(&self, slots: Slots) {
        _ = self.clearings.subscribe().wait_for(|()| self.engine().slots() != slots).await;
    }

    pub fn outbox_changes(&self) -> watch::Receiver<()> {
        self.outbox_changes.subscribe()
    }

    /// Has the next record split the partition, if the round holds every key by then.
    pub fn split(&self, split: Split) {
        self.queue.set_control(|control| control.split = Some(split));
    }

    /// Those that the record, if it is applied next, gives to a new partition. That needs a checkpoint
    /// from just before the record, and `take_handover` after it.
    pub fn slots_to_split(&self, record: &Record) -> io::Result<Option<Slots>> {
        self.machine.slots_to_split(record, &|effects| self.note_job(effects))
    }

    pub fn take_handover(&self) -> Option<Handover> {
        self.machine.handover.lock().take()
    }
}

/// Readers that wait, and timers.
impl Partition {
    pub fn watch<'a>(&self, keys: impl Iterator<Item = &'a str>) -> Wakeup {
        self.wakeups.register(keys)
    }

    /// For a consumer of several streams. Each of its waiters takes `awake_streams`.
    pub fn subscribe(&self, group: &str, keys: Vec<String>) -> SubscriberId {
        self.waiters.subscribe(group, keys)
    }

    pub fn unsubscribe(&self, id: SubscriberId) {
        self.waiters.unsubscribe(id);
    }

    pub fn awake_streams(&self, id: SubscriberId) -> Vec<Cursor> {
        self.waiters.take_awake(id)
    }

    /// Puts a consumer in line. `context` must have its streams locked, so that no append is missed, or
    /// else `serve_waiters` must follow.
    pub fn add_waiter(&self, mut waiter: Waiter, context: &Context) -> Result<Ticket> {
        let version = self.version();
        version.drop_refinements(&mut waiter.proposal);
        version.fit_delivery(&mut waiter.delivery);
        let (ticket, deliveries) = self.waiters.add(waiter, context, self.now_ms())?;
        self.queue.push_deliveries(deliveries);
        self.alarm.set(self.waiters.next_due_ms());
        Ok(ticket)
    }

    /// Returns false if it is too late, and the waiter's delivery is on its way.
    pub fn remove_waiter(&self, ticket: Ticket) -> bool {
        self.waiters.withdraw(ticket)
    }

    /// Resolves when timers or waiters may be due.
    pub async fn alarm_rings(&self) {
        self.alarm.set(self.engine().next_deadline_ms());
        self.alarm.set(self.waiters.next_due_ms());
        self.alarm.rings(&self.clock, || self.now_ms()).await;
    }

    /// Whether a record would have work to do with no proposals. It may block.
    pub fn has_due_timers(&self) -> bool {
        self.engine().has_due_work(self.now_ms())
    }

    pub fn has_due_waiters(&self) -> bool {
        self.waiters.next_due_ms().is_some_and(|due_ms| due_ms <= self.now_ms())
    }

    /// Serves the waiters that were waiting for a time. It may block.
    pub fn serve_due_waiters(&self) {
        self.serve_waiters(self.waiters.take_due(self.now_ms()));
    }

    fn wake_readers(&self, streams: &[Touched], returned: &[CompactString]) {
        if streams.is_empty() && returned.is_empty() {
            return;
        }
        self.wakeups.wake(streams);
        let keys = streams.iter().map(|stream| &stream.key).chain(returned);
        self.serve_waiters(self.waiters.awaited(keys.map(CompactString::as_str)));
    }

    fn wake_all_readers(&self) {
        let keys = [self.wakeups.keys(), self.waiters.keys()].concat();
        let streams = Vec::from_iter(keys.into_iter().map(|key| Touched { key, marks: None }));
        self.wake_readers(&streams, &[]);
    }

    /// Queues the deliveries that these streams now have entries for. If a job has one, that job will.
    pub fn serve_waiters(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut pass = Pass::default();
        for key in keys {
            let key = key.as_ref();
            let review = |it: &Context| self.waiters.review(key, it, self.now_ms(), &mut pass);
            _ = self.engine().inspect(&Keys::read(key), MayBlock::Yes, review);
            self.queue.push_deliveries(std::mem::take(&mut pass.deliveries));
            self.alarm.set(self.waiters.next_due_ms());
        }
    }
}

/// Checkpoints. `files` must be those that the partition was opened on.
impl Partition {
    /// What the newest checkpoint holds.
    pub fn saved(&self) -> Arc<CheckpointRow> {
        self.schedule.saved()
    }

    pub(super) fn queued_bytes(&self) -> u64 {
        self.queue.bytes()
    }

    /// A large write waits while checkpoints are behind, so that small ones need not.
    pub async fn pace(&self, write_bytes: u64) {
        if write_bytes >= LARGE_WRITE_BYTES {
            Box::pin(self.schedule.wait_until_not_behind(|| self.queue.bytes())).await;
        }
    }

    /// Waits while checkpoints are so far behind that no more should be applied.
    pub fn wait_for_checkpoints(&self) {
        self.schedule.wait_until_caught_up();
    }

    pub fn cut(&self, files: &mut dyn CheckpointFiles) -> io::Result<PendingCheckpoint> {
        self.machine.cut(|| {
            self.schedule.note_cut();
            files.note_cut();
        })
    }

    pub fn save(
        &self,
        checkpoint: PendingCheckpoint,
        files: &mut dyn CheckpointFiles,
    ) -> io::Result<()> {
        self.machine.save(checkpoint, files, &|effects| self.note_job(effects))?;
        self.schedule.note_saved(files.summary());
        Ok(())
    }

    /// Replaces the whole state, once `files` have adopted another node's checkpoint.
    pub fn install(&self, files: &mut dyn CheckpointFiles) -> io::Result<()> {
        self.machine.replace(files, &|effects| self.note_job(effects))?;
        self.schedule.note_saved(files.summary());
        self.note(Effects::after_install(), 0, Duration::ZERO);
        Ok(())
    }
}

/// Stopping.
impl Partition {
    /// Refuses further writes. Those already admitted still go into records.
    pub fn close(&self) {
        self.queue.close();
    }

    /// Stops all work. Nothing is tried again: after a failed sync, a second can falsely succeed.
    pub fn fail(&self, error: &io::Error) {
        self.failure.get_or_init(|| error.to_string());
        self.queue.abandon();
        self.engine().close();
        self.schedule.close();
        self.failed.cancel();
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    pub async fn failed(&self) {
        self.failed.cancelled().await;
    }
}
