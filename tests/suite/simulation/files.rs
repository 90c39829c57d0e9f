//! A replica's checkpoint: in memory, or in the real store.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use fourfold::format::{CheckpointRow, KeptReply};
use fourfold::storage::{
    BlocksByNumber, Caches, CheckpointFiles, CheckpointWriter, DataDir, RowKey, RowScan,
    SavedReplies, Store, Table,
};
use fourfold::structures::stream::{Block, Directory, Stored};
use tempfile::TempDir;

use crate::support::{copy_tree, quick_directory};

pub trait Files: CheckpointFiles + Sized {
    fn empty() -> Self;

    /// What a process finds that starts on these files, or is sent them.
    fn copy(&self) -> Self;

    /// Has the next save find the disk full, once it has written all but its last step.
    fn fill_disk(&mut self);
}

#[derive(Clone, Default)]
pub struct InMemory {
    summary: Arc<CheckpointRow>,
    rows: BTreeMap<Vec<u8>, Vec<u8>>,
    /// By number.
    blocks: Vec<Arc<StoredBlock>>,
    replies: Replies,
    /// With those that the next save takes in.
    next_replies: Replies,
    /// Of the save in progress.
    last_key: Vec<u8>,
    is_full: bool,
}

#[derive(Clone, Default)]
struct Replies(Vec<KeptReply>);

impl SavedReplies for Replies {
    fn may_have(&self, id: u128) -> bool {
        id.is_multiple_of(5) || self.0.iter().any(|it| it.id() == id)
    }

    fn find(&self, id: u128) -> io::Result<Vec<KeptReply>> {
        Ok(self.0.iter().filter(|it| it.id() == id).cloned().collect())
    }
}

/// The real store's replies, with the false positives of `Replies`. Those decide which writes become jobs.
struct Unexpired {
    saved: Arc<dyn SavedReplies>,
    steady_ms: u64,
}

impl SavedReplies for Unexpired {
    fn may_have(&self, id: u128) -> bool {
        let is_kept = || self.find(id).unwrap().iter().any(|it| it.expires_ms >= self.steady_ms);
        id.is_multiple_of(5) || self.saved.may_have(id) && is_kept()
    }

    fn find(&self, id: u128) -> io::Result<Vec<KeptReply>> {
        self.saved.find(id)
    }
}

#[derive(Debug)]
struct StoredBlock {
    number: u64,
    directory: Arc<Directory>,
    payload: Bytes,
}

impl Stored for StoredBlock {
    fn number(&self) -> u64 {
        self.number
    }

    fn directory(&self) -> io::Result<Arc<Directory>> {
        Ok(self.directory.clone())
    }

    fn payload(&self) -> io::Result<Bytes> {
        Ok(self.payload.clone())
    }

    fn is_directory_cached(&self) -> bool {
        self.number.is_multiple_of(2)
    }
}

impl Files for InMemory {
    fn empty() -> Self {
        Self::default()
    }

    fn copy(&self) -> Self {
        Self { next_replies: self.replies.clone(), ..self.clone() }
    }

    fn fill_disk(&mut self) {
        self.is_full = true;
    }
}

impl CheckpointFiles for InMemory {
    fn summary(&self) -> Arc<CheckpointRow> {
        self.summary.clone()
    }

    fn load_blocks(&mut self) -> io::Result<BlocksByNumber> {
        Ok(self.blocks.iter().map(|it| (it.number, Block::on_disk(it.clone()))).collect())
    }

    fn scan(&self, table: Table) -> RowScan<'_> {
        let rows = self.rows.range(vec![table as u8]..vec![table as u8 + 1]);
        Box::new(rows.map(|(key, value)| Ok((RowKey::decode(key).unwrap(), value[..].into()))))
    }

    fn unsound(&self, key: RowKey) -> io::Error {
        io::Error::other(format!("the row of {key:?} is unsound"))
    }

    fn replies(&self) -> Arc<dyn SavedReplies> {
        Arc::new(self.next_replies.clone())
    }

    fn add_replies(&mut self, replies: &[&KeptReply], steady_ms: u64) -> io::Result<()> {
        self.next_replies.0.extend(replies.iter().copied().cloned());
        self.next_replies.0.retain(|it| it.expires_ms >= steady_ms);
        Ok(())
    }

    fn note_cut(&mut self) {}

    fn save(
        &mut self,
        summary: CheckpointRow,
        write: &mut dyn FnMut(&mut dyn CheckpointWriter) -> io::Result<()>,
    ) -> io::Result<()> {
        self.last_key.clear();
        if std::mem::take(&mut self.is_full) {
            let rows = self.rows.clone();
            write(self)?;
            self.rows = rows;
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.summary = summary.into();
        self.replies = self.next_replies.clone();
        write(self)
    }
}

impl InMemory {
    /// The real store takes rows only in order.
    fn in_order(&mut self, key: RowKey) -> Vec<u8> {
        let encoded = key.encode().to_vec();
        assert!(encoded > self.last_key, "{key:?} is out of order");
        self.last_key.clone_from(&encoded);
        encoded
    }
}

impl CheckpointWriter for InMemory {
    fn set(&mut self, key: RowKey, value: Option<Vec<u8>>) -> io::Result<()> {
        let key = self.in_order(key);
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        };
        Ok(())
    }

    fn delete_trees(&mut self, first: RowKey, last: RowKey) -> io::Result<()> {
        let start = self.in_order(first);
        self.last_key = [&last.encode()[..], &[u8::MAX]].concat();
        self.rows.retain(|key, _| *key < start || *key > self.last_key);
        Ok(())
    }

    fn save_block(&mut self, block: &Block) -> io::Result<u64> {
        if let Some(number) = block.number() {
            return Ok(number);
        }
        let number = self.blocks.len() as u64;
        let stored =
            StoredBlock { number, directory: block.directory()?, payload: block.payload()? };
        self.blocks.push(stored.into());
        block.move_to_disk(self.blocks[number as usize].clone());
        Ok(number)
    }

    fn finish_blocks(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct OnDisk {
    /// What expired before this is no longer wanted.
    steady_ms: u64,
    store: Store,
    directory: TempDir,
    is_full: bool,
}

impl OnDisk {
    fn open(directory: TempDir) -> Self {
        let data_dir = DataDir::open(directory.path()).unwrap();
        let caches = Caches { block_bytes: 256 << 10, filter_bytes: 0 };
        let store = Store::open(&data_dir, caches).unwrap();
        Self { steady_ms: store.summary().steady_ms(), store, directory, is_full: false }
    }
}

impl Files for OnDisk {
    fn empty() -> Self {
        Self::open(quick_directory())
    }

    fn copy(&self) -> Self {
        Self::open(copy_tree(self.directory.path()))
    }

    fn fill_disk(&mut self) {
        self.is_full = true;
    }
}

impl CheckpointFiles for OnDisk {
    fn summary(&self) -> Arc<CheckpointRow> {
        self.store.summary()
    }

    fn load_blocks(&mut self) -> io::Result<BlocksByNumber> {
        self.store.load_blocks()
    }

    fn scan(&self, table: Table) -> RowScan<'_> {
        self.store.scan(table)
    }

    fn unsound(&self, key: RowKey) -> io::Error {
        self.store.unsound(key)
    }

    fn replies(&self) -> Arc<dyn SavedReplies> {
        Arc::new(Unexpired { saved: self.store.replies(), steady_ms: self.steady_ms })
    }

    fn add_replies(&mut self, replies: &[&KeptReply], steady_ms: u64) -> io::Result<()> {
        self.steady_ms = steady_ms;
        self.store.add_replies(replies, steady_ms)
    }

    fn note_cut(&mut self) {
        self.store.note_cut();
    }

    fn save(
        &mut self,
        summary: CheckpointRow,
        write: &mut dyn FnMut(&mut dyn CheckpointWriter) -> io::Result<()>,
    ) -> io::Result<()> {
        if std::mem::take(&mut self.is_full) {
            return self.store.save(summary, &mut |writer| {
                write(writer).and(Err(io::ErrorKind::StorageFull.into()))
            });
        }
        // Every third save is a rewrite.
        if summary.index.is_multiple_of(3) {
            self.store.note_flush();
        }
        self.store.save(summary, write)?;
        self.store.tidy()
    }
}
