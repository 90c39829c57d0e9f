//! The newest checkpoint of a data directory: its rows, blocks and replies, and when their waste is dropped.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use prost::Message;

use super::blocks::{BlockCache, Blocks, DamageFlag, FreedBlock};
use super::checkpoint::{BlocksByNumber, CheckpointFiles, CheckpointWriter, RowScan, SavedReplies};
use super::files::free_bytes;
use super::replies::{self, Replies};
use super::shortage::{is_out_of_space, is_shortage, with_descriptor};
use super::snapshot::Snapshot;
use super::{DataDir, RowBatch, RowKey, RowUsage, Rows, Table};
use crate::format::{BlockRow, CheckpointRow, KeptReply};
use crate::structures::stream::Block;

/// No save takes the last of the disk, so that the log can still take a delete.
const FLOOR_BYTES: u64 = 192 << 10;

/// Less waste than this is not worth a rewrite.
const WASTE_BYTES_MIN: u64 = 64 << 10;

/// With this many unmerged appends, a merge is tried even if it may not fit.
const RUNS_TO_MERGE: usize = 16;

/// With this many, only a rewrite will do. The library counts them in a byte.
const RUNS_MAX: usize = 200;

type Fill<'a> = &'a mut dyn FnMut(&mut dyn CheckpointWriter) -> io::Result<()>;

/// What the store cannot see for itself, when it chooses between appending and rewriting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    /// The most that the live rows can take, if that is known.
    pub live_bytes_max: Option<u64>,
    /// What an append should leave free, for a later rewrite.
    pub reserve_bytes: u64,
    /// Writes are refused or soon will be, so even a little waste is worth dropping.
    pub is_tight: bool,
}

/// The most memory for what spares reads of the disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caches {
    /// Stream blocks that were read.
    pub block_bytes: u64,
    /// The filters of replies.
    pub filter_bytes: u64,
}

pub struct Store {
    rows: Rows,
    blocks: Blocks,
    replies: Replies,
    data_dir: DataDir,
    directory: PathBuf,
    caches: Caches,
    summary: Arc<CheckpointRow>,
    /// The blocks that were freed before the last cut.
    freed: Vec<FreedBlock>,
    /// Stores that this one replaced. Their files stay while a read still has one of their blocks.
    replaced: Vec<Weak<BlockCache>>,
    usage: Arc<RowUsage>,
    outlook: Outlook,
    is_flushed: bool,
    /// The `shortfall` at which a rewrite last ran out of space, unless one has succeeded since.
    failed_shortfall: Option<i128>,
}

impl Store {
    pub fn open(data_dir: &DataDir, caches: Caches) -> io::Result<Self> {
        Self::open_with(data_dir, caches, Arc::default())
    }

    fn open_with(data_dir: &DataDir, caches: Caches, usage: Arc<RowUsage>) -> io::Result<Self> {
        let directory = data_dir.checkpoint()?;
        let rows = Rows::open_to_write(&directory.join("rows"), usage.clone())?;
        let blocks = Blocks::open(&directory.join("blocks"), caches.block_bytes)?;
        let summary = rows.checkpoint()?;
        let replies = Replies::open(&directory, &summary.reply_runs, caches.filter_bytes)?;
        Ok(Self {
            summary: summary.into(),
            rows,
            blocks,
            replies,
            data_dir: data_dir.clone(),
            directory,
            caches,
            freed: Vec::new(),
            replaced: Vec::new(),
            usage,
            outlook: Outlook::default(),
            is_flushed: false,
            failed_shortfall: None,
        })
    }

    /// Turns into the store of another node's checkpoint, which is yet to be loaded.
    pub fn adopt(&mut self, snapshot: Snapshot) -> io::Result<()> {
        self.data_dir.adopt(&snapshot.directory)?;
        let adopted =
            with_descriptor(|| Self::open_with(&self.data_dir, self.caches, self.usage.clone()))?;
        let old = std::mem::replace(self, adopted);
        self.replaced.push(Arc::downgrade(&old.blocks.cache()));
        self.replaced.extend(old.replaced);
        Ok(())
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let rows = self.rows.paths()?.map(|path| format!("rows/{path}"));
        let blocks = self.blocks.paths().map(|path| format!("blocks/{path}"));
        let replies = self.summary.reply_runs.iter().map(|run| replies::file_name(run.number));
        let paths = blocks.chain(rows).chain(replies);
        Snapshot::new(&self.data_dir, &self.directory, self.summary(), paths)
    }

    /// Those in which saving and tidying write large files.
    pub fn growing_directories(&self) -> Vec<PathBuf> {
        let own = [self.directory.clone(), self.directory.join("blocks")];
        own.into_iter().chain(self.rows.table_directories()).collect()
    }

    /// A checkpoint that is adopted gets a new one.
    pub fn damage(&self) -> DamageFlag {
        self.blocks.cache().damage.clone()
    }

    pub fn row_usage(&self) -> Arc<RowUsage> {
        self.usage.clone()
    }

    /// Deletes the files that the checkpoint does not need. Call it only once the log has agreed
    /// with the checkpoint, so that a damaged directory stays as it was found.
    pub fn delete_unused_files(&mut self) -> io::Result<()> {
        self.blocks.delete_empty_files();
        self.usage.block_bytes.store(self.blocks.used_bytes(), Ordering::Relaxed);
        self.replies.delete_unused_files()?;
        self.replaced.retain(|it| it.strong_count() > 0);
        if self.replaced.is_empty() { self.data_dir.remove_old_checkpoints() } else { Ok(()) }
    }
}

/// Giving space back.
impl Store {
    pub fn set_outlook(&mut self, outlook: Outlook) {
        self.outlook = outlook;
        self.blocks.is_tight = outlook.is_tight;
    }

    /// Whether another checkpoint would give disk space back, even with no write before it.
    pub fn has_waste(&self, is_tight: bool) -> bool {
        self.blocks.has_waste(is_tight, self.free_bytes() / 2)
            || !self.replaced.is_empty()
            || self.replies.has_retired()
            || self.should_rewrite(is_tight)
    }

    /// When replies can next be dropped, in steady time.
    pub fn next_expiry_ms(&self) -> Option<u64> {
        self.replies.next_expiry_ms()
    }

    /// Drops waste from the rows, if there is space to do that in. It follows each save.
    pub fn tidy(&mut self) -> io::Result<()> {
        let tidied = if self.should_rewrite(self.outlook.is_tight) {
            let rewritten = self.rows.rewrite(FLOOR_BYTES, |_| Ok(()));
            self.note_rewrite(rewritten)
        } else if self.free_bytes() > self.rows.disk_bytes() + FLOOR_BYTES
            || self.rows.unmerged_runs() >= RUNS_TO_MERGE
        {
            self.rows.merge()
        } else {
            Ok(())
        };
        tidied.or_else(|error| if is_shortage(&error) { Ok(()) } else { Err(error) })
    }

    fn should_rewrite(&self, is_tight: bool) -> bool {
        let disk_bytes = self.rows.disk_bytes();
        let dead_bytes = self.outlook.live_bytes_max.map_or(0, |it| disk_bytes.saturating_sub(it));
        let exceeds = |bytes: u64, share: u64| bytes > WASTE_BYTES_MIN.max(disk_bytes / share);
        // Only what was written or deleted since the last rewrite can be waste.
        let is_wasteful = exceeds(dead_bytes.min(self.rows.churn_bytes()), 3)
            || exceeds(self.rows.deleted_bytes(), 2)
            || is_tight && exceeds(self.rows.churn_bytes(), 16);
        is_wasteful && self.may_rewrite_fit()
    }

    /// The size of a rewrite is known only afterwards. So one is tried, and if it does not fit, it
    /// is tried again once things look better.
    fn may_rewrite_fit(&self) -> bool {
        self.failed_shortfall.is_none_or(|failed| {
            self.shortfall() + i128::from(WASTE_BYTES_MIN).max(failed / 16) < failed
        })
    }

    fn shortfall(&self) -> i128 {
        i128::from(self.outlook.live_bytes_max.unwrap_or(0)) - i128::from(self.free_bytes())
    }

    fn note_rewrite(&mut self, rewritten: io::Result<()>) -> io::Result<()> {
        self.failed_shortfall =
            rewritten.as_ref().is_err_and(is_out_of_space).then(|| self.shortfall());
        rewritten
    }

    fn free_bytes(&self) -> u64 {
        free_bytes(&self.directory).unwrap_or(0)
    }
}

#[derive(Clone, Copy)]
enum Manner {
    Append { floor_bytes: u64 },
    Rewrite,
}

/// Saving.
impl Store {
    /// Appends while that leaves room for a rewrite, and otherwise rewrites. If even that does not
    /// fit, an append may take the room.
    fn save_where_it_fits(&mut self, summary: &CheckpointRow, fill: Fill) -> io::Result<()> {
        let may_append = self.rows.unmerged_runs() < RUNS_MAX;
        let prefers_append = may_append && !self.is_flushed && !self.should_rewrite(false);
        let floor_bytes = FLOOR_BYTES + self.outlook.reserve_bytes;
        let sparing = Some(Manner::Append { floor_bytes });
        let greedy = may_append.then_some(Manner::Append { floor_bytes: FLOOR_BYTES });
        let rewrite = self.may_rewrite_fit().then_some(Manner::Rewrite);
        let manners = match (prefers_append, self.free_bytes() > floor_bytes) {
            (true, true) => [sparing, rewrite, greedy],
            // The room is gone already, so a rewrite would only delay this save. `tidy` may try one.
            (true, false) => [greedy, rewrite, None],
            (false, _) => [rewrite, greedy, None],
        };
        let mut saved = Err(io::ErrorKind::StorageFull.into());
        for manner in manners.into_iter().flatten() {
            saved = self.save_as(manner, summary, fill);
            if !saved.as_ref().is_err_and(is_out_of_space) {
                break;
            }
        }
        saved
    }

    fn save_as(&mut self, manner: Manner, summary: &CheckpointRow, fill: Fill) -> io::Result<()> {
        let write = |batch: &mut RowBatch| {
            let directory = &self.directory;
            fill(&mut Writer {
                batch,
                blocks: &mut self.blocks,
                freed: &mut self.freed,
                directory,
            })?;
            batch.put(RowKey::Checkpoint, summary.encode_to_vec())
        };
        match manner {
            Manner::Append { floor_bytes } => self.rows.append(floor_bytes, write),
            Manner::Rewrite => {
                let rewritten = self.rows.rewrite(FLOOR_BYTES, write);
                self.note_rewrite(rewritten)
            }
        }
    }
}

impl CheckpointFiles for Store {
    fn summary(&self) -> Arc<CheckpointRow> {
        self.summary.clone()
    }

    fn load_blocks(&mut self) -> io::Result<BlocksByNumber> {
        let mut blocks = BlocksByNumber::new();
        for row in self.rows.scan(Table::Blocks) {
            let (key, bytes) = row?;
            let RowKey::Block(number) = key else { return Err(self.unsound(key)) };
            let row = BlockRow::decode(&*bytes).map_err(|_| self.unsound(key))?;
            blocks.insert(number, self.blocks.restore(number, row)?);
        }
        Ok(blocks)
    }

    fn scan(&self, table: Table) -> RowScan<'_> {
        Box::new(self.rows.scan(table))
    }

    fn unsound(&self, key: RowKey) -> io::Error {
        self.rows.damaged(format!("the row of {key:?} cannot be right"))
    }

    fn replies(&self) -> Arc<dyn SavedReplies> {
        self.replies.view()
    }

    fn add_replies(&mut self, replies: &[&KeptReply], steady_ms: u64) -> io::Result<()> {
        self.replies.add(replies, steady_ms, FLOOR_BYTES)?;
        let spare_bytes = self.free_bytes().saturating_sub(self.outlook.reserve_bytes) / 2;
        self.replies.merge(steady_ms, spare_bytes)
    }

    fn note_cut(&mut self) {
        self.freed.append(&mut self.blocks.cache().take_freed());
    }

    fn note_flush(&mut self) {
        self.is_flushed = true;
    }

    fn save(
        &mut self,
        summary: CheckpointRow,
        write: &mut dyn FnMut(&mut dyn CheckpointWriter) -> io::Result<()>,
    ) -> io::Result<()> {
        let summary = CheckpointRow { reply_runs: self.replies.rows(), ..summary };
        self.save_where_it_fits(&summary, write)?;
        self.is_flushed = false;
        self.blocks.note_saved();
        self.summary = summary.into();
        self.delete_unused_files()
    }
}

struct Writer<'a, 'rows> {
    batch: &'a mut RowBatch<'rows>,
    blocks: &'a mut Blocks,
    freed: &'a mut Vec<FreedBlock>,
    directory: &'a Path,
}

impl CheckpointWriter for Writer<'_, '_> {
    fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) -> io::Result<()> {
        self.batch.set(key, value)
    }

    fn delete_trees(&mut self, first: RowKey, last: RowKey) -> io::Result<()> {
        self.batch.delete_trees(first, last)
    }

    fn save_block(&mut self, block: &Block) -> io::Result<u64> {
        if block.number().is_none() {
            self.batch.count(block.directory()?.payload_bytes().into())?;
        }
        self.blocks.save(block)
    }

    fn finish_blocks(&mut self) -> io::Result<()> {
        let spare_bytes = free_bytes(self.directory)? / 2;
        for (&block, row) in self.blocks.finish(std::mem::take(self.freed), spare_bytes)? {
            self.batch.set(RowKey::Block(block), row.map(|row| row.encode_to_vec()))?;
        }
        Ok(())
    }
}
