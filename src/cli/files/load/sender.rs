//! Sends a file's items in batches, one call at a time, and goes past those that are loaded.

use anyhow::{Context, Error, Result, anyhow};
use ring::rand::SystemRandom;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use xxhash_rust::xxh3::Xxh3;

use super::batch::{Batch, ROWS_MAX, Sealed};
use super::family::Marked;
use super::item::Item;
use super::keys::Template;
use super::marks::{self, Mark, Marks};
use super::values;
use crate::api::{self, Reason};
use crate::cli::files::retry::Retry;
use crate::grpc::Remote;

#[derive(clap::Args)]
pub struct Writing {
    /// The most rows in a call
    #[arg(long, global = true, value_name = "N", default_value_t = 5000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=ROWS_MAX))]
    batch_rows: u64,

    /// Have each key expire this long after its last row
    #[arg(long, global = true, value_name = "TIME", value_parser = values::duration)]
    key_ttl: Option<prost_types::Duration>,

    /// How the key that holds the progress of members, fences and streams begins
    #[arg(long, global = true, value_name = "PREFIX", default_value = "fourfold-load:")]
    progress_prefix: String,

    #[command(flatten)]
    retry: Retry,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} rows of a file with the same first row were loaded before, and this file does not begin \
     with them. Nothing was written. To add all of its rows, give --again"
)]
pub struct Differs(u64);

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub loaded: u64,
    pub loaded_before: u64,
    pub expired: u64,
}

pub struct Destination<'a> {
    pub runtime: &'a Runtime,
    pub remote: &'a Remote,
    pub template: &'a Template,
    pub marked: Option<Marked>,
    pub flags: &'a Writing,
}

pub struct Sender<'a> {
    to: &'a Destination<'a>,
    /// Whether to write the rows that an earlier run wrote.
    is_again: bool,
    run: u64,
    rows: u64,
    hasher: Xxh3,
    /// Known from the first row on.
    marks: Option<Marks>,
    /// The mark on the server, once the call in flight is made.
    mark: Option<Mark>,
    /// The mark of an earlier run, until the rows have reached it.
    ahead: Option<Mark>,
    batch: Batch,
    /// The call in flight, and the totals after it.
    call: Option<(JoinHandle<Result<()>>, Totals)>,
    pub totals: Totals,
}

impl<'a> Sender<'a> {
    pub fn new(to: &'a Destination<'a>, is_again: bool) -> Result<Self> {
        let run = ring::rand::generate(&SystemRandom::new()).ok().context("no random numbers")?;
        Ok(Self {
            to,
            is_again,
            run: u64::from_le_bytes(run.expose()),
            rows: 0,
            hasher: Xxh3::new(),
            marks: None,
            mark: None,
            ahead: None,
            batch: Batch::default(),
            call: None,
            totals: Totals::default(),
        })
    }

    pub fn push(&mut self, key: &str, line: u64, item: Item) -> Result<()> {
        self.rows += 1;
        if let Some(family) = self.to.marked {
            for part in [key.as_bytes(), &item.content()] {
                self.hasher.update(&(part.len() as u64).to_le_bytes());
                self.hasher.update(part);
            }
            if self.rows == 1 {
                self.to.runtime.block_on(self.find_mark(family)).map_err(explain)?;
            }
        }
        if let Some(ahead) = self.ahead {
            if self.rows == ahead.rows {
                if self.hasher.digest() != ahead.hash {
                    return Err(Differs(ahead.rows).into());
                }
                self.totals.loaded_before = ahead.rows;
                self.ahead = None;
            }
            return Ok(());
        }
        self.batch.push(key, line, item);
        if self.batch.rows >= self.to.flags.batch_rows || self.batch.is_full() {
            self.send()?;
        }
        Ok(())
    }

    /// Sends the rows that are left, and waits for the server to have them all.
    pub fn flush(&mut self) -> Result<()> {
        self.send()?;
        self.wait()
    }

    /// For the end of the file.
    pub fn check_has_reached_mark(&self) -> Result<()> {
        self.ahead.map_or(Ok(()), |ahead| Err(Differs(ahead.rows).into()))
    }

    async fn find_mark(&mut self, family: Marked) -> Result<()> {
        let Destination { remote, template, flags, .. } = *self.to;
        let key = marks::key(&flags.progress_prefix, family, template);
        let marks = Marks::new(remote.clone(), flags.retry, key, self.hasher.digest128());
        if let Some(destination) = template.fixed() {
            marks.drop_if_empty(family, &destination).await?;
        }
        self.mark = marks.read().await?;
        self.ahead = self.mark.filter(|_| !self.is_again);
        self.marks = Some(marks);
        Ok(())
    }

    /// Starts a call, which runs while the next batch is read.
    fn send(&mut self) -> Result<()> {
        // Taken first, so that no rows are left to follow a call that failed.
        let batch = std::mem::take(&mut self.batch);
        self.wait()?;
        if batch.rows == 0 {
            return Ok(());
        }
        let totals = Totals {
            loaded: self.totals.loaded + batch.rows - batch.expired,
            expired: self.totals.expired + batch.expired,
            ..self.totals
        };
        let sealed = batch.seal(self.to.flags.key_ttl);
        let call = match self.marks.clone() {
            None => {
                self.to.runtime.spawn(execute(self.to.remote.clone(), self.to.flags.retry, sealed))
            }
            Some(marks) => {
                let to = Mark { rows: self.rows, hash: self.hasher.digest(), run: self.run };
                let from = self.mark.replace(to);
                self.to.runtime.spawn(async move {
                    let made = marks.advance(from, to, &sealed.commands).await;
                    made.map_err(explain).context(sealed.lines)
                })
            }
        };
        self.call = Some((call, totals));
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        if let Some((call, totals)) = self.call.take() {
            self.to.runtime.block_on(call)??;
            self.totals = totals;
        }
        Ok(())
    }
}

/// For commands that are harmless to repeat.
async fn execute(remote: Remote, retry: Retry, sealed: Sealed) -> Result<()> {
    let call = || async {
        remote.execute_batch(sealed.commands.clone()).await?.into_outcomes().into_iter().collect()
    };
    let responses = retry.run(call).await.map_err(|error| explain(error.into()));
    sealed.check(responses.context(sealed.lines.clone())?)
}

/// Puts a refusal in the terms of the command line.
fn explain(error: Error) -> Error {
    let Some(api::Error { reason, message }) = error.downcast_ref() else { return error };
    let hint = match reason {
        Reason::IdTooSmall => {
            ". To add the rows after the stream's entries, leave out --id, or give --new-ids"
        }
        Reason::TooLarge => ". A smaller --batch-rows may fit",
        Reason::PermissionDenied if message.contains("fourfold-load:") => {
            ". That key holds the progress: grant it, or give a --progress-prefix that the token may write"
        }
        _ => "",
    };
    anyhow!("{message}{hint}")
}
