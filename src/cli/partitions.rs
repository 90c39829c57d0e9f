//! `fourfold cluster rebalance`, and the partitions as a table.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use itertools::Itertools;

use super::table::table;
use crate::api::*;
use crate::grpc::Remote;

#[derive(clap::Args)]
pub struct Rebalance {
    /// How many there are to be. Partitions never merge. Without this, none is split
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,

    /// The most to copy in a second [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    rate: Option<ByteSize>,

    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Rebalance {
    pub async fn run(self, remote: &Remote) -> anyhow::Result<ExitCode> {
        ensure!(self.rate != Some(ByteSize(0)), "--rate must be above 0");
        let request = RebalanceRequest {
            partitions: self.partitions.unwrap_or(0),
            bytes_per_second: self.rate.map_or(0, |rate| rate.0),
            dry_run: self.dry_run,
        };
        let mut frames =
            remote.open::<_, RebalanceResponse>("ClusterService/Rebalance", request).await?;
        let mut out = io::stdout();
        let mut done = 0;
        let mut total = 0;
        let stopped = "the rebalance has stopped; run it again to go on";
        while let Some(frame) = frames.message().await.map_err(Error::from).context(stopped)? {
            if !frame.plan.is_empty() {
                let bytes = ByteSize(frame.plan.iter().map(|step| step.bytes).sum());
                let heading = if total == 0 {
                    "The plan"
                } else {
                    "The rest of the plan, as things now stand"
                };
                total = done + frame.plan.len();
                writeln!(out, "{heading}, which copies about {bytes}:")?;
                frame.plan.iter().try_for_each(|step| writeln!(out, "  {step}"))?;
            }
            if let Some(step) = frame.done {
                done += 1;
                writeln!(out, "[{done}/{total}] {step}")?;
            }
        }
        if total == 0 {
            writeln!(out, "There is nothing to do.")?;
        } else if done < total && !self.dry_run {
            writeln!(out, "The other steps are no longer needed.")?;
        }
        if !self.dry_run {
            write!(out, "{}", partitions_table(&list_partitions(remote).await?))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Empty from a release that has no partitions.
pub async fn list_partitions(remote: &Remote) -> Result<ListPartitionsResponse> {
    match remote.unary("ClusterService/ListPartitions", ListPartitionsRequest {}).await {
        Err(error) if error.message.contains("Unimplemented") => Ok(<_>::default()),
        listed => listed,
    }
}

/// It begins with an empty line, and is empty itself until the cluster is split.
pub fn partitions_table(list: &ListPartitionsResponse) -> String {
    if list.partitions.is_empty() {
        return String::new();
    }
    let size = |bytes: Option<u64>| bytes.map_or("?".into(), |it| ByteSize(it).to_string());
    let row = |partition: &Partition| {
        [
            partition.slots(),
            partition.replicas.iter().join(" "),
            partition.keys.map_or("?".into(), |keys| keys.to_string()),
            size(partition.data_bytes),
            size(partition.disk_bytes),
            format!("{:.0}", partition.calls_per_second()),
            if partition.has_quorum() { "" } else { "NO MAJORITY" }.into(),
        ]
    };
    let header = ["SLOTS", "NODES", "KEYS", "MEMORY", "DISK", "CALLS/S", ""];
    let rows = table(&header, |column| (2..6).contains(&column), list.partitions.iter().map(row));
    let steps = list.steps.iter().map(|step| format!("under way: {step}\n")).join("");
    format!("\nPartitions (* leads, + is being filled, ? does not answer)\n{rows}\n{steps}")
}
