//! `fourfold import`: copies keys from a running Redis, or from every primary of a Redis Cluster.
//!
//! - `dial` and `source`: reading one server. `cluster`: which servers hold each slot.
//! - `keys`: copying one server's keys, through `staging`. `values` and `streams`: each type.
//! - `outcome` and `report`: how each key fared.

mod cluster;
mod dial;
mod keys;
mod outcome;
mod report;
mod source;
mod staging;
mod streams;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::target::Target;
use crate::api::unescape;
use cluster::{Layout, Primary, Slots, all_slots};
use dial::DialFlags;
use keys::Import;
use report::Report;
use source::Source;

/// How often a slot is read before it counts as moving without end. One move takes a few steps.
const PASSES_MAX: usize = 10;
/// For the nodes to hear of a change.
const PASS_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    redis: DialFlags,

    /// Copy only the keys that match this glob
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: OsString,

    /// Overwrite keys that Fourfold has already. Otherwise they are only checked
    #[arg(long)]
    replace: bool,

    /// Of a cluster, copy only the keys of the primary that --from names
    #[arg(long)]
    one_node: bool,

    #[command(flatten)]
    target: Target,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let seed = Source::connect(flags.redis.connection_info()?).await?;
    let layout = if !flags.one_node && seed.is_in_cluster().await? {
        Some(
            Layout::read(&seed)
                .await
                .context("cannot read the whole cluster (--one-node copies one primary alone)")?,
        )
    } else {
        None
    };
    let import = Import {
        origin: seed.address().to_string(),
        pattern: match flags.pattern.into_string() {
            Ok(name) => unescape(&name).into_owned(),
            Err(bytes) => bytes.into_vec(),
        },
        remote: flags.target.connect().await?,
        replaces: flags.replace,
        report: Report::default(),
    };
    let copying = async {
        match layout {
            Some(layout) => {
                note_other_databases(&import.report, layout.0.iter().map(|it| &it.source)).await;
                copy_cluster(&import, &seed, layout).await
            }
            None => {
                note_other_databases(&import.report, [&seed]).await;
                import.copy_from(&seed, None).await.map(drop)
            }
        }
    };
    let copied = tokio::select! {
        copied = copying => copied,
        never = import.report.show_progress() => never,
    };
    let is_complete = import.report.finish();
    copied.context("the import stopped; run it again to go on")?;
    Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn note_other_databases(report: &Report, sources: impl IntoIterator<Item = &Source>) {
    let mut totals = BTreeMap::<i64, u64>::new();
    for source in sources {
        for (database, keys) in source.other_databases().await {
            *totals.entry(database).or_default() += keys;
        }
    }
    for (database, keys) in totals {
        report.note(format!(
            "skipped database {database}, which has {keys} keys: add /{database} to the URL"
        ));
    }
}

/// A key that moves to a node which was scanned already is in no scan. So a slot is read again until
/// it has stayed where it was for a whole pass. No redirection is followed.
async fn copy_cluster(import: &Import, seed: &Source, mut layout: Layout) -> anyhow::Result<()> {
    let mut unread = all_slots();
    for _ in 0..PASSES_MAX {
        let mut redirected = Slots::new();
        for Primary { source, node } in &layout.0 {
            redirected.extend(import.copy_from(source, Some(&(&node.owned & &unread))).await?);
        }
        // Keys go only from a slot's owner to its importer, so this order meets each of them.
        redirected.retain(|&slot| !layout.is_imported(slot));
        for Primary { source, node } in &layout.0 {
            let importing = &node.importing & &unread;
            redirected.extend(import.copy_from(&source.asking(), Some(&importing)).await?);
        }

        let after = Layout::read(seed).await?;
        unread.retain(|&slot| redirected.contains(&slot) || !layout.held_still(&after, slot));
        if unread.is_empty() {
            return Ok(());
        }
        if unread.iter().any(|&slot| layout.covers(slot)) {
            let count = unread.len();
            import.report.note(format!("reading {count} slots again, as the cluster has changed"));
        }
        tokio::time::sleep(PASS_PAUSE).await;
        layout = Layout::read(seed).await?;
    }
    let lost = Vec::from_iter(unread.iter().filter(|&&slot| !layout.covers(slot)));
    ensure!(
        lost.is_empty(),
        "{} slots, such as {}, have no primary or are moving to none; see `redis-cli --cluster check`",
        lost.len(),
        lost[0]
    );
    bail!("{} slots are still moving", unread.len())
}
