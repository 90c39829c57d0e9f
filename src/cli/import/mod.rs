//! `fourfold import`: copies keys from a running Redis.
//!
//! A key is built under a staging name, checked against its source, and only then renamed. So a key
//! that has its own name is whole, and a second run can leave it alone.

mod outcome;
mod report;
mod source;
mod staging;
mod streams;
mod values;

use std::process::ExitCode;

use anyhow::Context;
use futures_util::stream::{self, StreamExt};
use itertools::Itertools;

use super::target::Target;
use crate::api::ExistsRequest;
use crate::engine::NAME_BYTES_MAX;
use crate::grpc::Remote;
use outcome::{Outcome, Setback, text};
use report::Report;
use source::Source;
use staging::Staging;
use values::Kind;

/// Keys in progress. Their writes share syncs.
const CONCURRENT_KEYS: usize = 64;

#[derive(clap::Args)]
pub struct Flags {
    /// The Redis to copy from, as redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]
    #[arg(long, env = "FOURFOLD_IMPORT_FROM", value_name = "URL", hide_env_values = true)]
    from: String,

    /// Copy only the keys that match this glob
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: String,

    /// Overwrite keys that Fourfold has already. Otherwise they are only checked
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    target: Target,
}

struct Import {
    source: Source,
    remote: Remote,
    replaces: bool,
    report: Report,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let source = Source::connect(&flags.from).await?;
    let import = Import {
        remote: flags.target.connect().await?,
        replaces: flags.replace,
        report: Report::default(),
        source,
    };
    for (database, keys) in import.source.other_databases().await {
        import.report.note(format!(
            "skipped database {database}, which has {keys} keys: add /{database} to the URL"
        ));
    }
    let copied = tokio::select! {
        copied = import.copy_all(&flags.pattern) => copied,
        never = import.report.show_progress() => never,
    };
    let is_complete = import.report.finish();
    copied.context("the import stopped; run it again to go on")?;
    Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Import {
    async fn copy_all(&self, pattern: &str) -> anyhow::Result<()> {
        let mut cursor = 0;
        loop {
            let names;
            (cursor, names) = self.source.scan(cursor, pattern).await?;
            // A scan can repeat a key, and two copies of it must not share a staging name.
            let copies = names.iter().unique().map(async |name| (name, self.copy(name).await));
            let mut copies = stream::iter(copies).buffer_unordered(CONCURRENT_KEYS);
            while let Some((name, outcome)) = copies.next().await {
                self.report.count(name, outcome)?;
            }
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    async fn copy(&self, name: &[u8]) -> Result<Outcome, Setback> {
        let key = text("its name", name)?;
        if key.len() > NAME_BYTES_MAX {
            return Err(Setback::Skipped(format!("its name has more than {NAME_BYTES_MAX} bytes")));
        }
        let Some(kind) = Kind::of(&self.source, key).await? else { return Ok(Outcome::Gone) };
        if !self.replaces
            && self.remote.call(ExistsRequest { keys: vec![key.into()] }).await?.count() > 0
        {
            return match kind.compare(&self.source, key, &self.remote, key).await? {
                None => Ok(Outcome::Kept),
                Some(difference) => Err(Setback::Failed(format!(
                    "Fourfold has another key of that name ({difference}); --replace overwrites it"
                ))),
            };
        }

        let mut staging = Staging::new(&self.remote, key, &self.report);
        let copied = self.fill(kind, key, &mut staging).await;
        if copied.is_err() {
            staging.discard().await?;
            if Kind::of(&self.source, key).await?.is_none() {
                return Ok(Outcome::Gone);
            }
        }
        copied.map(|()| Outcome::Copied)
    }

    async fn fill(&self, kind: Kind, key: &str, staging: &mut Staging<'_>) -> Result<(), Setback> {
        kind.copy(&self.source, key, staging).await?;
        staging.flush().await?;
        let expiry_ms = self.source.expiry_ms(key).await?;
        if let Some(difference) =
            kind.compare(&self.source, key, &self.remote, &staging.key()).await?
        {
            return Err(Setback::Failed(format!("it changed while it was copied ({difference})")));
        }
        staging.publish(key, expiry_ms, self.replaces).await
    }
}
