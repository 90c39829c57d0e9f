//! The state that records change: the engine, and the cluster's own.

use std::collections::VecDeque;
use std::io;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::clock::Clock;
use crate::engine::Cut;
use crate::engine::{Applied, Effort, EndedEpoch, Engine, Handover, Report, Touched, WriteResult};
use crate::format::{
    Audit, CheckpointRow, ClusterState, Digest, DigestCursor, Record, SharedSettings, Slots,
};
use crate::poison::PoisonLock;
use crate::storage::CheckpointFiles;
use crate::storage::log::Position;

/// Replicas ask each other for digests far more often than this many audits take.
const DIGESTS_KEPT: usize = 16;

pub struct Machine {
    pub engine: Engine,
    clock: Clock,
    cluster: Mutex<ClusterState>,
    /// The last record applied. Whoever holds this sees the state between two records.
    applied: PoisonLock<Position>,
    applied_index: AtomicU64,
    audits: Mutex<Audits>,
    /// The changes of a save that failed, which go with the next.
    unsaved: Mutex<Option<Cut>>,
    /// What the last record split off.
    pub handover: Mutex<Option<Handover>>,
}

/// What this replica found. It is no part of the replicated state.
#[derive(Default)]
struct Audits {
    digests: VecDeque<Digest>,
    /// `None` between two passes over the state.
    next: Option<DigestCursor>,
}

/// What changed up to one record. Later records do not alter it.
pub struct PendingCheckpoint {
    summary: CheckpointRow,
    epoch: EndedEpoch,
    /// The memory that keys and values held at the cut.
    pub(super) data_bytes: u64,
}

impl PendingCheckpoint {
    pub fn position(&self) -> Position {
        self.summary.position()
    }
}

impl Machine {
    pub fn load(
        shards: NonZeroUsize,
        short_write: Effort,
        clock: Clock,
        files: &mut dyn CheckpointFiles,
        handover: Option<Handover>,
    ) -> io::Result<Self> {
        let engine = Engine::new(shards, short_write);
        engine.load(files, handover)?;
        let summary = files.summary();
        let machine = Self {
            engine,
            clock,
            cluster: Mutex::new(summary.cluster.clone().unwrap_or_default()),
            applied: PoisonLock::new(summary.position()),
            applied_index: summary.index.into(),
            audits: Mutex::default(),
            unsaved: Mutex::default(),
            handover: Mutex::default(),
        };
        machine.tell_clock();
        Ok(machine)
    }

    /// Drops the whole state for that of `files`.
    pub fn replace(&self, files: &mut dyn CheckpointFiles, report: Report) -> io::Result<()> {
        self.applied.with(|applied| {
            self.engine.finish_jobs(report)?;
            self.engine.load(files, None)?;
            let summary = files.summary();
            *self.cluster.lock() = summary.cluster.clone().unwrap_or_default();
            *self.unsaved.lock() = None;
            self.advance(applied, summary.position());
            Ok(())
        })
    }

    /// `ordered` is called once no later record can be applied before this one.
    pub fn apply(
        &self,
        position: Position,
        mut record: Record,
        responders: Vec<oneshot::Sender<WriteResult>>,
        report: Report,
        ordered: impl FnOnce(),
    ) -> io::Result<Applied> {
        let guard = self.applied.lock();
        ordered();
        guard.run(|last| {
            let mut applied = Applied::default();
            if record.is_blank {
                // A new leader writes it.
                self.engine.note_outage();
            }
            let splits = self.slots_to_split(&record, report)?.is_some();
            if self.apply_to_cluster(&record) {
                if let Some(split) = record.split.filter(|_| splits) {
                    *self.handover.lock() = Some(self.engine.split(&split));
                    self.cluster.lock().slots = Some(self.engine.slots());
                }
                let audit = record.audit.take();
                self.engine.damage.set_has_peers(self.with_cluster(ClusterState::has_peers));
                // It would change keys between a part's try and its run. The leader asks again.
                let may_rewind = |_: &u64| self.engine.rounds.first_prepared_ms().is_none();
                let rewound = record
                    .rewind_to_ms
                    .filter(may_rewind)
                    .map(|to_ms| self.rewind(to_ms, report))
                    .transpose()?;
                let record = record.after_rewinds(self.rewinds());
                applied = self.engine.apply(record, self.settings(), responders, report)?;
                applied.effects.streams.splice(..0, rewound.into_iter().flatten());
                applied.effects.has_released |= splits;
                applied.effects.has_cleared |= splits;
                audit.iter().for_each(|audit| self.audit(position.index, audit));
            }
            self.advance(last, position);
            Ok(applied)
        })
    }

    /// Those that the record, if it is applied next, gives to a new partition.
    pub fn slots_to_split(&self, record: &Record, report: Report) -> io::Result<Option<Slots>> {
        let is_repeat = || record.origin.is_some_and(|it| self.cluster.lock().has_applied(&it));
        let Some(split) = record.split.filter(|_| !is_repeat()) else { return Ok(None) };
        self.engine.finish_jobs(report)?;
        Ok(self.engine.slots_to_split(&split))
    }

    /// `between_records` is called at the moment of the cut.
    pub fn cut(&self, between_records: impl FnOnce()) -> io::Result<PendingCheckpoint> {
        self.applied.with(|&mut Position { index, term }| {
            between_records();
            let cluster = Some(self.cluster.lock().clone());
            let summary = CheckpointRow {
                index,
                term,
                time_ms: self.engine.time_ms(),
                cluster,
                outage_ms: self.engine.outage_ms(),
                steps: self.engine.steps(),
                granted_bytes: self.engine.grants.total(),
                rewound_ms: self.engine.requests.rewound_ms(),
                settled_rounds: self.engine.rounds.settled(),
                ..CheckpointRow::default()
            };
            Ok(PendingCheckpoint {
                summary,
                epoch: self.engine.end_epoch(),
                data_bytes: self.engine.data_bytes(),
            })
        })
    }

    pub fn save(
        &self,
        checkpoint: PendingCheckpoint,
        files: &mut dyn CheckpointFiles,
        report: Report,
    ) -> io::Result<()> {
        let mut cut = self.engine.collect(checkpoint.epoch, report)?;
        if let Some(mut earlier) = self.unsaved.lock().take() {
            earlier.overlay(cut);
            cut = earlier;
        }
        if cut.is_flushed {
            files.note_flush();
        }
        // Keys that diverged since the cut do no harm here.
        let summary = CheckpointRow {
            diverged_keys: self.engine.damage.diverged_keys(),
            inboxes: cut.inboxes.clone(),
            ..checkpoint.summary
        };
        let saved = self.engine.requests.save(files, summary.steady_ms());
        let saved = saved.and_then(|()| files.save(summary, &mut |writer| cut.write_to(writer)));
        saved.inspect_err(|_| *self.unsaved.lock() = Some(cut))
    }

    /// It waits for the record that is being applied.
    pub fn applied(&self) -> io::Result<Position> {
        self.applied.with(|position| Ok(*position))
    }

    pub fn applied_index(&self) -> u64 {
        self.applied_index.load(Ordering::Relaxed)
    }

    pub fn with_cluster<T>(&self, look: impl FnOnce(&ClusterState) -> T) -> T {
        look(&self.cluster.lock())
    }

    pub fn settings(&self) -> Option<SharedSettings> {
        self.cluster.lock().settings
    }

    pub fn digests(&self) -> Vec<Digest> {
        self.audits.lock().digests.iter().copied().collect()
    }

    pub fn audit_cursor(&self) -> Option<DigestCursor> {
        self.audits.lock().next.clone()
    }

    /// Returns false if the record is Raft's own or a repeat, and so has nothing for the engine.
    fn apply_to_cluster(&self, record: &Record) -> bool {
        let mut cluster = self.cluster.lock();
        if record.membership.is_some() {
            cluster.membership.clone_from(&record.membership);
            return false;
        }
        if record.is_blank || record.origin.is_some_and(|origin| cluster.has_applied(&origin)) {
            return false;
        }
        cluster.last_origins.extend(record.origin.map(|origin| (origin.disk, origin)));
        cluster.version = cluster.version.max(record.version);
        cluster.rewinds = cluster.rewinds.max(record.rewinds);
        cluster.settings = record.settings.or(cluster.settings);
        true
    }

    fn rewind(&self, to_ms: u64, report: Report) -> io::Result<Vec<Touched>> {
        self.engine.finish_jobs(report)?;
        let seconds = self.engine.time_ms().saturating_sub(to_ms) / 1000;
        tracing::warn!(seconds, "the log's time was ahead of the clocks, and is taken back");
        self.cluster.lock().rewinds += 1;
        Ok(self.engine.rewind(to_ms))
    }

    fn rewinds(&self) -> u64 {
        self.cluster.lock().rewinds
    }

    fn tell_clock(&self) {
        self.clock.note_log(self.engine.time_ms(), self.rewinds());
    }

    fn audit(&self, index: u64, audit: &Audit) {
        let Some(digest) = self.engine.digest(audit) else { return };
        let mut audits = self.audits.lock();
        if audits.digests.len() == DIGESTS_KEPT {
            audits.digests.pop_front();
        }
        audits.digests.push_back(Digest { index, hash: digest.hash });
        audits.next = digest.next;
    }

    fn advance(&self, applied: &mut Position, position: Position) {
        *applied = position;
        self.tell_clock();
        self.applied_index.store(position.index, Ordering::Relaxed);
    }
}
