//! Building a data directory from the sound parts of a damaged one, and saying what is left out.
//!
//! A key is kept whole or not at all, except that a stream loses only its damaged blocks. The log
//! is kept up to its first damaged record, since those after it may depend on that one.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use lsm_tree::Slice;
use prost::Message;

use super::log::{self, Log};
use super::{DataDir, RowBatch, RowKey, Rows, Table, blocks, files, replies};
use crate::api::Quoted;
use crate::format::{BlockRow, CheckpointRow, Id, ObjectRow, Record, SegmentRow};

const SEGMENT_BYTES: u64 = 32 << 20;

type Row = (RowKey, Slice);

struct Salvager<F> {
    rows: Rows,
    blocks_dir: PathBuf,
    sound_blocks: BTreeMap<u64, BlockRow>,
    report: F,
}

/// `report` is given each loss.
pub fn salvage(from: &Path, to: &Path, mut report: impl FnMut(String)) -> io::Result<()> {
    let damaged = DataDir::lock_existing(from)?;
    // The file may be what is damaged, but a format that is plainly another must not be misread.
    if fs_err::read(damaged.format_file()).is_ok_and(|it| it.starts_with(b"fourfold ")) {
        super::check_format(from)?;
    }
    DataDir::build(to, |directory, checkpoint| {
        salvage_partition(&damaged, checkpoint, &directory.log(), &mut report)?;
        for first in damaged.partitions()? {
            directory.of(Some(first)).create(|checkpoint, log| {
                fs_err::create_dir_all(checkpoint.join("blocks"))?;
                salvage_partition(&damaged.of(Some(first)), checkpoint, log, &mut report)?;
                files::sync_directory(&checkpoint.join("blocks"))
            })?;
        }
        Ok(())
    })
}

fn salvage_partition(
    damaged: &DataDir,
    target: &Path,
    log_directory: &Path,
    mut report: impl FnMut(String),
) -> io::Result<()> {
    let source = damaged.checkpoint()?;
    let rows = Rows::open_damaged(&source.join("rows")).map_err(|error| {
        io::Error::other(format!(
            "{error}. No key can be shown to be whole without it, so restore a backup"
        ))
    })?;
    let checkpoint = rows
        .checkpoint()
        .inspect_err(|error| report(format!("the whole log, whose start is not known: {error}")))
        .ok();
    let mut salvager =
        Salvager { rows, blocks_dir: source.join("blocks"), sound_blocks: BTreeMap::new(), report };

    let mut row = checkpoint.clone().unwrap_or_default();
    row.reply_runs.retain(|&run| {
        replies::verify(&source, run).inspect_err(|error| salvager.report_replies(error)).is_ok()
    });
    for name in row.reply_runs.iter().map(|run| replies::file_name(run.number)) {
        files::copy(&source.join(&name), &target.join(name))?;
    }
    Rows::create(&target.join("rows"))?.append(0, |batch| salvager.copy_rows(batch, &row))?;
    let mut numbers: Vec<u64> = salvager.sound_blocks.values().map(|it| it.file).collect();
    numbers.sort_unstable();
    numbers.dedup();
    for name in numbers.into_iter().map(blocks::file_name) {
        files::copy(&salvager.blocks_dir.join(&name), &target.join("blocks").join(name))?;
    }

    Log::create(log_directory, row.index + 1)?;
    let mut log = Log::open(log_directory, SEGMENT_BYTES, row.position(), |_, _| Ok(()))?;
    if checkpoint.is_some() {
        let mut has_ended = false;
        log::salvage(&damaged.log(), row.position(), |position, record| {
            // A split that this node had not come to would drop keys that no directory here has.
            let split = Record::decode(record).ok().and_then(|it| it.split);
            let child = split.map(|it| damaged.of(Some(it.at)).has_existed()).transpose()?;
            has_ended |= child == Some(false);
            if has_ended {
                return Ok(());
            }
            log.append_encoded(position.term, record).map(drop)
        })?;
        if let Err(error) = log::verify(&damaged.log(), row.position()) {
            (salvager.report)(format!(
                "any log records after number {}: {error}",
                log.last().index
            ));
        }
    }
    log.sync()
}

impl<F: FnMut(String)> Salvager<F> {
    fn copy_rows(&mut self, batch: &mut RowBatch, checkpoint: &CheckpointRow) -> io::Result<()> {
        match self.rows.scan(Table::Rounds).collect::<io::Result<Vec<_>>>() {
            Ok(rows) => rows.into_iter().try_for_each(|(key, it)| batch.put(key, it.to_vec()))?,
            Err(error) => {
                (self.report)(format!("its part of unfinished calls across partitions: {error}"))
            }
        }
        let mut next = Some(0);
        while let Some(from) = next {
            let (rows, rest) = self.read_object(from);
            next = rest;
            self.without_damaged_blocks(rows)?
                .into_iter()
                .try_for_each(|(key, value)| batch.put(key, value.to_vec()))?;
        }
        for (&number, row) in &self.sound_blocks {
            batch.put(RowKey::Block(number), row.encode_to_vec())?;
        }
        match self.rows.scan(Table::Requests).collect::<io::Result<Vec<_>>>() {
            Ok(rows) => {
                rows.into_iter().try_for_each(|(key, value)| batch.put(key, value.to_vec()))?
            }
            Err(error) => self.report_replies(&error),
        }
        batch.put(RowKey::Checkpoint, checkpoint.encode_to_vec())
    }

    fn report_replies(&mut self, error: &io::Error) {
        (self.report)(format!("replies kept for repeated requests: {error}"));
    }

    /// The rows of the first object from this ID on, if they are all sound, and where to go on.
    fn read_object(&mut self, from: u64) -> (Vec<Row>, Option<u64>) {
        let mut rows: Vec<Row> = Vec::new();
        let owner = |key: RowKey| if let RowKey::Object(id) = key { Some(id) } else { key.owner() };
        for row in self.rows.scan_from(Table::Objects, from) {
            match (row, rows.first()) {
                (Ok((key, _)), Some((first, _))) if owner(key) != owner(*first) => {
                    return (rows, owner(key));
                }
                (Ok(row), _) => rows.push(row),
                (Err(error), first) => {
                    let known =
                        first.map(|(_, value)| format!("key {} and ", Quoted(&name(value))));
                    (self.report)(format!(
                        "{}any keys whose names cannot be read: {error}",
                        known.unwrap_or_default()
                    ));
                    return (
                        Vec::new(),
                        self.next_readable(first.and_then(|it| owner(it.0)).unwrap_or(from)),
                    );
                }
            }
        }
        (rows, None)
    }

    /// The first ID after this one at which a scan can start, by doubling and then halving.
    fn next_readable(&self, mut unreadable: u64) -> Option<u64> {
        let is_readable =
            |id| self.rows.scan_from(Table::Objects, id).next().is_none_or(|it| it.is_ok());
        let mut readable = (0..64)
            .filter_map(|power| unreadable.checked_add(1 << power))
            .find(|&id| is_readable(id))?;
        while readable - unreadable > 1 {
            let middle = unreadable.midpoint(readable);
            *if is_readable(middle) { &mut readable } else { &mut unreadable } = middle;
        }
        Some(readable)
    }

    fn without_damaged_blocks(&mut self, rows: Vec<Row>) -> io::Result<Vec<Row>> {
        let Some((_, header)) = rows.first() else { return Ok(rows) };
        let header = ObjectRow::decode(&**header)?;
        if !matches!(header.value, Some(crate::format::object_row::Value::Stream(_))) {
            return Ok(rows);
        }
        let mut kept = Vec::new();
        for (key, value) in rows {
            if let RowKey::Part { .. } = key {
                let SegmentRow { block, first, last, len, .. } = SegmentRow::decode(&*value)?;
                if let Err(error) = self.take_block(block) {
                    let [first, last] = [first, last]
                        .map(Option::unwrap_or_default)
                        .map(|Id { ms, seq }| format!("{ms}-{seq}"));
                    (self.report)(format!(
                        "{len} entries of {}, from {first} to {last}: {error}",
                        Quoted(&header.key)
                    ));
                    continue;
                }
            }
            kept.push((key, value));
        }
        Ok(kept)
    }

    fn take_block(&mut self, number: u64) -> io::Result<()> {
        let bytes = self
            .rows
            .get(RowKey::Block(number))?
            .ok_or_else(|| self.rows.damaged("a block has no row"))?;
        let row = BlockRow::decode(&*bytes)?;
        blocks::verify(&self.blocks_dir, number, row)?;
        self.sound_blocks.insert(number, row);
        Ok(())
    }
}

fn name(object_row: &[u8]) -> String {
    ObjectRow::decode(object_row).unwrap_or_default().key
}
