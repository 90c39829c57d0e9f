//! Work that the disk limits.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};
use tonic::async_trait;

use super::streams::{Replay, check_and_clear};
use super::{CALLERS, Row};
use crate::data;
use crate::measure::{Sample, Score, Stopwatch};
use crate::servers::{Contender, Server};
use crate::store::STREAM;

const ENTRY_BYTES: usize = 10_000;
const BATCH: usize = 32;

/// Bytes a second in entries of 10 KB, which do not compress.
pub struct LargeEntries {
    pub time: Duration,
}

impl LargeEntries {
    /// One sync for as much as the callers have in flight.
    fn write_plainly(&self, server: &Server, entries: &[String]) -> Result<Sample> {
        let bytes = entries[..CALLERS * BATCH].concat();
        let mut file = tempfile::tempfile_in(server.directory())?;
        let watch = Stopwatch::start(server)?;
        while watch.elapsed() < self.time {
            file.write_all(bytes.as_bytes())?;
            file.sync_data()?;
            watch.count(CALLERS * BATCH);
        }
        Ok(Sample { timing: None, ..watch.rate()? })
    }
}

#[async_trait(?Send)]
impl Row for LargeEntries {
    fn takes(&self, contender: Contender) -> bool {
        contender != Contender::Idle
    }

    async fn run(&self, server: &Server, _: usize) -> Result<Sample> {
        let text =
            |seed| data::bytes(seed, ENTRY_BYTES).iter().map(|it| char::from(it & 127)).collect();
        let entries: Vec<String> = (0..32 * BATCH).map(text).collect();
        let sample = if server.contender == Contender::Disk {
            self.write_plainly(server, &entries)?
        } else {
            let watch = Stopwatch::start(server)?;
            let append =
                watch.drive(server.queues(CALLERS).await?, self.time, async |store, call| {
                    store.append(STREAM, &entries[call * BATCH % entries.len()..][..BATCH]).await
                });
            append.await?;
            check_and_clear(server, &watch).await?
        };
        Ok(Sample {
            score: Score::BytesPerSecond(sample.score.value() * ENTRY_BYTES as f64),
            ..sample
        })
    }
}

/// A replay of a backlog that no cache has. Redis's and Valkey's are in memory.
pub struct ColdReplay(pub Replay);

#[async_trait(?Send)]
impl Row for ColdReplay {
    async fn run(&self, server: &Server, round: usize) -> Result<Sample> {
        // New entries, since the server keeps some of the blocks that it has read.
        server.queue().await?.delete(STREAM).await?;
        self.0.prepare(server).await?;
        server.settle().await?;
        let files = walkdir::WalkDir::new(server.directory()).into_iter().flatten();
        let files = Vec::from_iter(files.flat_map(|entry| File::open(entry.path())));
        ensure!(!files.is_empty(), "the server has no files");
        for file in files {
            file.sync_data()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        self.0.run(server, round).await
    }
}
