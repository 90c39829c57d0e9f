//! One file of replies, in the order of their IDs' hashes. It never changes.
//!
//! **Layout.** The hashes are divided evenly among the pages, so no index is kept in memory.
//!
//! ```text
//! | page 0 | page 1 | ... | where each page starts, and where the last ends | filter |
//! ```
//!
//! A page is a list of `KeptReply`, each after its length. Pages and the filter end with a checksum. A
//! page's is seeded with its number, so it finds a damaged offset too.
//!
//! **Costs.** A lookup takes two reads. Only the filter is in memory.

use std::borrow::Borrow;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use fs_err::File;
use fs_err::os::unix::fs::FileExt;
use itertools::Itertools;
use prost::Message;

use super::filter::{Filter, share};
use crate::format::{KeptReply, ReplyRun};
use crate::storage::files::{self, damaged, seal, unseal};
use crate::storage::shortage::lasting;

const PAGE_REPLIES: u64 = 16;
const PAGE_BYTES: u64 = 4096;
const OFFSET_BYTES: u64 = 8;

#[derive(Clone)]
pub struct Run {
    pub row: ReplyRun,
    /// The file stays while any copy of the run has this.
    pub path: Arc<Path>,
    pub filter: Arc<Filter>,
}

impl Run {
    /// `count` and `bytes` are the most that `replies` may come to.
    pub fn write<R: Borrow<KeptReply>>(
        path: &Path,
        number: u64,
        (count, bytes): (u64, u64),
        replies: impl Iterator<Item = io::Result<R>>,
    ) -> io::Result<Self> {
        let pages = (count / PAGE_REPLIES).max(bytes / PAGE_BYTES).max(1);
        let mut row = ReplyRun { number, pages, ..ReplyRun::default() };
        let mut filter = Filter::with_capacity(count);
        let mut file = BufWriter::with_capacity(256 << 10, files::create(path)?);
        let mut offsets = Vec::from(0_u64.to_le_bytes());
        let mut replies = replies.peekable();
        let mut page = Vec::new();
        for at in 0..pages {
            let is_next = |reply: &io::Result<R>| {
                reply.as_ref().map_or(true, |it| share(it.borrow().id(), pages) == at)
            };
            while let Some(reply) = replies.next_if(is_next).transpose()? {
                let reply = reply.borrow();
                reply.encode_length_delimited(&mut page)?;
                filter.insert(reply.id());
                row.replies += 1;
                row.expires_ms = row.expires_ms.max(reply.expires_ms);
            }
            seal(&mut page, at as u32);
            file.write_all(&page)?;
            row.page_bytes += page.len() as u64;
            offsets.extend(row.page_bytes.to_le_bytes());
            page.clear();
        }
        assert!(replies.next().is_none(), "replies come in the order of their IDs");
        file.write_all(&offsets)?;
        let mut encoded = filter.encode();
        seal(&mut encoded, number as u32);
        file.write_all(&encoded)?;
        row.filter_bytes = encoded.len() as u64;
        file.into_inner()?.sync_all().map_err(lasting)?;
        Ok(Self { row, path: path.into(), filter: filter.into() })
    }

    /// Only speed depends on the filter, so a run whose filter is damaged does without.
    pub fn open(path: &Path, row: ReplyRun) -> io::Result<Self> {
        let filter = read_filter(path, row)?.unwrap_or_else(|| {
            tracing::warn!(path = %path.display(), "a filter of replies is damaged, and is not used");
            Filter::full()
        });
        Ok(Self { row, path: path.into(), filter: filter.into() })
    }

    pub fn verify(path: &Path, row: ReplyRun) -> io::Result<()> {
        let filter = read_filter(path, row)?;
        let filter = filter.ok_or_else(|| damaged(path, "its filter fails its checksum"))?;
        let run = Self { row, path: path.into(), filter: filter.into() };
        run.scan()?.try_for_each(|reply| reply.map(drop))
    }

    pub fn find(&self, id: u128) -> io::Result<Vec<KeptReply>> {
        let mut page = self.page(&files::open(&self.path)?, share(id, self.row.pages))?;
        page.retain(|reply| reply.id() == id);
        Ok(page)
    }

    pub fn scan(&self) -> io::Result<impl Iterator<Item = io::Result<KeptReply>>> {
        let file = files::open(&self.path)?;
        Ok((0..self.row.pages).map(move |at| self.page(&file, at)).flatten_ok())
    }

    fn page(&self, file: &File, at: u64) -> io::Result<Vec<KeptReply>> {
        let unsound = || damaged(&self.path, format!("page {at} fails its checksum"));
        let offsets = read(file, self.row.page_bytes + at * OFFSET_BYTES, 2 * OFFSET_BYTES)?;
        let [start, end] = [0, 1].map(|it| u64::from_le_bytes(offsets.as_chunks().0[it]));
        if start > end || end > self.row.page_bytes {
            return Err(unsound());
        }
        let sealed = read(file, start, end - start)?;
        let mut rest = unseal(&sealed, at as u32).ok_or_else(unsound)?;
        let mut replies = Vec::new();
        while !rest.is_empty() {
            replies.push(KeptReply::decode_length_delimited(&mut rest).map_err(|_| unsound())?);
        }
        Ok(replies)
    }
}

fn read_filter(path: &Path, row: ReplyRun) -> io::Result<Option<Filter>> {
    let start = row.page_bytes + (row.pages + 1) * OFFSET_BYTES;
    let sealed = read(&files::open(path)?, start, row.filter_bytes)?;
    Ok(unseal(&sealed, row.number as u32).and_then(Filter::decode))
}

fn read(file: &File, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}
