//! The part of the request window that is on disk.
//!
//! **Layout.** Each checkpoint adds a *run*: a file of replies, with a filter in memory. Eight small runs
//! of about one size are merged. A run is dropped once its last reply has expired.
//!
//! **Invariants.** The filters fit their limit, however many replies there are. They are halved to that
//! end, which sends more new IDs to the disk and changes no result. A file stays for as long as the
//! newest checkpoint or a lookup needs it.
//!
//! **Costs.** A new ID takes a cache miss for each run. A reply is written about twice.

mod filter;
mod run;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use fs_err as fs;
use itertools::Itertools;
use prost::Message;

use self::run::Run;
use super::checkpoint::SavedReplies;
use super::files;
use super::shortage::is_shortage;
use crate::format::{KeptReply, ReplyRun};

const PREFIX: &str = "replies-";
const MERGED_RUNS: usize = 8;

/// Larger runs are not merged, so that no checkpoint takes long.
const SMALL_RUN_BYTES: u64 = 16 << 20;

pub struct Replies {
    directory: PathBuf,
    runs: Vec<Run>,
    filter_bytes_max: u64,
    next_number: u64,
    /// Runs that were dropped or merged, which a lookup may still have.
    retired: Vec<(u64, Weak<Path>)>,
    /// Runs that a merge could not read.
    damaged: HashSet<u64>,
}

impl Replies {
    pub fn open(directory: &Path, rows: &[ReplyRun], filter_bytes_max: u64) -> io::Result<Self> {
        let mut replies = Self {
            directory: directory.into(),
            runs: Vec::new(),
            filter_bytes_max,
            next_number: numbers(directory)?.last().map_or(0, |last| last + 1),
            retired: Vec::new(),
            damaged: HashSet::new(),
        };
        for &row in rows {
            replies.push(Run::open(&directory.join(file_name(row.number)), row)?);
        }
        Ok(replies)
    }

    /// For the next checkpoint to list.
    pub fn rows(&self) -> Vec<ReplyRun> {
        self.runs.iter().map(|run| run.row).collect()
    }

    pub fn view(&self) -> Arc<dyn SavedReplies> {
        Arc::new(self.runs.clone())
    }

    /// When a run can next be dropped.
    pub fn next_expiry_ms(&self) -> Option<u64> {
        self.runs.iter().map(|run| run.row.expires_ms).min()
    }

    /// Adds replies that are in order of ID, and drops those that expired before `now_ms`. It adds all or
    /// none, and leaves `floor_bytes` of the disk free.
    pub fn add(&mut self, replies: &[&KeptReply], now_ms: u64, floor_bytes: u64) -> io::Result<()> {
        self.retire(|run| run.expires_ms < now_ms);
        if replies.is_empty() {
            return Ok(());
        }
        let bytes = replies.iter().map(|it| it.encoded_len() as u64).sum();
        if files::free_bytes(&self.directory)? < floor_bytes + bytes {
            let message = format!("{}: No space left for replies", self.directory.display());
            return Err(io::Error::new(io::ErrorKind::StorageFull, message));
        }
        let run = self.write((replies.len() as u64, bytes), replies.iter().map(|&it| Ok(it)))?;
        self.push(run);
        Ok(())
    }

    /// Merges what is due, and takes no more than `spare_bytes` for it.
    pub fn merge(&mut self, now_ms: u64, spare_bytes: u64) -> io::Result<()> {
        let Some(runs) = self.runs_to_merge() else { return Ok(()) };
        let count = runs.iter().map(|run| run.row.replies).sum();
        let bytes = runs.iter().map(|run| run.row.page_bytes).sum();
        if bytes > spare_bytes {
            return Ok(());
        }
        let scans: Vec<_> = runs.iter().map(Run::scan).try_collect()?;
        // An error sorts first, and so ends the merge.
        let place = |reply: &io::Result<KeptReply>| reply.as_ref().ok().map(KeptReply::id);
        let merged = scans.into_iter().kmerge_by(|a, b| place(a) < place(b));
        match self.write((count, bytes), merged.filter_ok(|it| it.expires_ms >= now_ms)) {
            Ok(run) => {
                self.retire(|old| runs.iter().any(|it| it.row.number == old.number));
                self.push(run);
            }
            Err(error) if is_shortage(&error) => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::error!(%error, "replies that are kept for repeats cannot all be read");
                self.damaged.extend(runs.iter().map(|run| run.row.number));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Call it only when the newest checkpoint lists `rows`.
    pub fn delete_unused_files(&mut self) -> io::Result<()> {
        self.retired.retain(|(_, path)| path.strong_count() > 0);
        let live = self.runs.iter().map(|run| run.row.number);
        let used = HashSet::<_>::from_iter(live.chain(self.retired.iter().map(|it| it.0)));
        self.damaged.retain(|number| used.contains(number));
        let mut unused = numbers(&self.directory)?.into_iter().filter(|it| !used.contains(it));
        unused.try_for_each(|number| fs::remove_file(self.directory.join(file_name(number))))
    }

    /// Whether files are left that a later `delete_unused_files` will take.
    pub fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    fn runs_to_merge(&self) -> Option<Vec<Run>> {
        let is_small = |run: &&Run| {
            run.row.page_bytes < SMALL_RUN_BYTES && !self.damaged.contains(&run.row.number)
        };
        let tier = |run: &&Run| run.row.page_bytes.ilog(MERGED_RUNS as u64);
        let tiers = self.runs.iter().filter(is_small).into_group_map_by(tier);
        let full = tiers.into_iter().filter(|(_, runs)| runs.len() >= MERGED_RUNS);
        let (_, runs) = full.max_by_key(|(tier, runs)| (runs.len(), *tier))?;
        Some(runs.into_iter().take(MERGED_RUNS).cloned().collect())
    }

    fn write<R: Borrow<KeptReply>>(
        &mut self,
        size: (u64, u64),
        replies: impl Iterator<Item = io::Result<R>>,
    ) -> io::Result<Run> {
        let number = self.next_number;
        self.next_number += 1;
        let path = self.directory.join(file_name(number));
        let run = Run::write(&path, number, size, replies);
        let run = run.inspect_err(|_| _ = fs::remove_file(&path))?;
        files::sync_directory(&self.directory)?;
        Ok(run)
    }

    fn push(&mut self, run: Run) {
        self.runs.push(run);
        let mut bytes: u64 = self.runs.iter().map(|run| run.filter.bytes()).sum();
        // A run of few replies has the most bits for each, but has next to nothing to give.
        let richness = |run: &&mut Run| (run.filter.spare_bytes() << 16) / (run.row.replies + 1024);
        while bytes > self.filter_bytes_max
            && let Some(run) = self.runs.iter_mut().max_by_key(richness)
            && let Some(halved) = run.filter.halved()
        {
            bytes -= halved.bytes();
            run.filter = halved.into();
        }
    }

    fn retire(&mut self, is_retired: impl Fn(&ReplyRun) -> bool) {
        let runs = self.runs.extract_if(.., |run| is_retired(&run.row));
        self.retired.extend(runs.map(|run| (run.row.number, Arc::downgrade(&run.path))));
    }
}

impl SavedReplies for Vec<Run> {
    fn may_have(&self, id: u128) -> bool {
        self.iter().any(|run| run.filter.may_have(id))
    }

    fn find(&self, id: u128) -> io::Result<Vec<KeptReply>> {
        let runs = self.iter().filter(|run| run.filter.may_have(id));
        runs.map(|run| run.find(id)).flatten_ok().collect()
    }
}

pub fn file_name(number: u64) -> String {
    format!("{PREFIX}{number}")
}

/// Reads a whole run against its checksums.
pub fn verify(directory: &Path, row: ReplyRun) -> io::Result<()> {
    Run::verify(&directory.join(file_name(row.number)), row)
}

fn numbers(directory: &Path) -> io::Result<Vec<u64>> {
    files::numbered(directory, |name| name.strip_prefix(PREFIX))
}
