//! `fourfold backup`, `restore`, `verify` and `salvage`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};

use super::target::Target;
use crate::api::{BackupRequest, BackupResponse, Error};
use crate::storage::snapshot::Receiver;
use crate::storage::{self, Census, Share};

#[derive(clap::Args)]
pub struct Backup {
    #[command(flatten)]
    target: Target,

    /// Where to put the backup. It must be new or empty
    directory: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    backup: PathBuf,

    /// The data directory to build. It must be new or empty
    #[arg(long, env = "FOURFOLD_DATA_DIR", value_name = "DIR", default_value = "./fourfold-data")]
    data_dir: PathBuf,

    /// Restores only one node's share of a split cluster's partitions, such as 2/6 for the second of six nodes
    #[arg(long, value_name = "K/N", value_parser = share)]
    share: Option<Share>,
}

fn share(text: &str) -> anyhow::Result<Share> {
    let (number, nodes) = text.split_once('/').context("a share is K/N")?;
    let [number, nodes] = [number, nodes].map(|it| it.trim().parse::<NonZeroUsize>());
    let (number, nodes) = number.ok().zip(nodes.ok()).context("K and N are numbers from 1")?;
    ensure!(number <= nodes, "K is above N");
    Ok(Share { place: number.get() - 1, nodes })
}

#[derive(clap::Args)]
pub struct Verify {
    /// A backup, or a data directory that no server has open
    directory: PathBuf,
}

#[derive(clap::Args)]
pub struct Salvage {
    /// The damaged data directory, which keeps its data
    from: PathBuf,

    /// The data directory to build. It must be new or empty
    to: PathBuf,
}

fn report(
    what: &str,
    Census { index, keys, blocks, records, partitions }: Census,
) -> anyhow::Result<ExitCode> {
    let checkpoints = match partitions {
        0 => format!("a checkpoint at record {index}"),
        _ => format!("checkpoints of {partitions} partitions"),
    };
    println!(
        "{what}: {checkpoints} with {keys} keys and {blocks} blocks of entries, and {records} later records"
    );
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
pub async fn backup(Backup { target, directory }: Backup) -> anyhow::Result<ExitCode> {
    let remote = target.connect().await?;
    let mut pieces =
        remote.open::<_, BackupResponse>("AdminService/Backup", BackupRequest {}).await?;
    let mut receiver = Receiver::create(&directory)?;
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
    let progress = ProgressBar::no_length().with_style(style);
    let unfinished = || format!("{} is not a whole backup", directory.display());
    while let Some(piece) = pieces.message().await.map_err(Error::from).with_context(unfinished)? {
        receiver.write(&piece).with_context(unfinished)?;
        progress.set_length(piece.total_bytes);
        progress.inc(piece.data.len() as u64);
    }
    receiver.finish().with_context(unfinished)?;
    progress.finish_and_clear();
    let census = storage::verify(&directory).context("the server's own files are damaged")?;
    report(&format!("saved {}", ByteSize(progress.position())), census)
}

pub fn restore(Restore { backup, data_dir, share }: Restore) -> anyhow::Result<ExitCode> {
    report("restored", storage::restore(&backup, &data_dir, share.unwrap_or(Share::WHOLE))?)
}

pub fn verify(Verify { directory }: Verify) -> anyhow::Result<ExitCode> {
    report("sound", storage::verify(&directory)?)
}

pub fn salvage(Salvage { from, to }: Salvage) -> anyhow::Result<ExitCode> {
    storage::salvage(&from, &to, |loss| println!("lost {loss}"))?;
    report("salvaged", storage::verify(&to)?)
}
