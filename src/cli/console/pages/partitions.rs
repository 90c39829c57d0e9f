//! A split cluster's partitions, on the first page.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::history::Reading;
use crate::cli::console::view::numbers::{bytes, counted, exact};
use crate::cli::console::view::*;

pub fn alerts(Reading { cluster, partitions, .. }: &Reading) -> Markup {
    let lost = partitions.partitions.iter().filter(|it| !it.has_quorum()).count() as u64;
    html! {
        @if lost > 0 {
            p.banner.bad role="alert" {
                (counted(lost, "partition has", "partitions have")) " no majority. Calls on those keys are refused."
            }
        }
        @if !cluster.has_quorum() {
            p.banner.bad role="alert" {
                "The metadata group has no majority. Writes across partitions are refused."
            }
        }
    }
}

/// Empty until the cluster is split.
pub fn listed(list: &ListPartitionsResponse) -> Markup {
    let headings = ["Slots", "Nodes", "State", "#Keys", "#Memory", "#Disk", "#Calls a second"];
    html! {
        @if !list.partitions.is_empty() {
            section #partitions .card {
                div.heading {
                    h2 { "Partitions" }
                    span.quiet { (list.partitions.len()) }
                    @for step in &list.steps { (badge(Tone::Plain, format!("under way: {step}"))) }
                }
                (table(&headings, html! { @for partition in &list.partitions { (row(partition)) } }))
            }
        }
    }
}

fn row(partition: &Partition) -> Markup {
    let unknown = || "–".to_owned();
    let voters = partition.replicas.iter().filter(|it| it.role() != NodeRole::Learner).count();
    html! {
        tr {
            td { (partition.slots()) }
            td { span.badges { @for replica in &partition.replicas { (place(replica)) } } }
            td {
                @if !partition.has_quorum() {
                    (badge(Tone::Bad, "no majority"))
                } @else if partition.live_voters() < voters {
                    (badge(Tone::Warning, format!("{} of {voters} answer", partition.live_voters())))
                } @else {
                    (badge(Tone::Good, "ok"))
                }
            }
            td.number { (partition.keys.map_or_else(unknown, exact)) }
            td.number { (partition.data_bytes.map_or_else(unknown, bytes)) }
            td.number { (partition.disk_bytes.map_or_else(unknown, bytes)) }
            td.number { (exact(partition.calls_per_second().round() as u64)) }
        }
    }
}

fn place(replica: &PartitionReplica) -> Markup {
    let (tone, state) = match replica.role() {
        _ if !replica.is_responsive() => (Tone::Bad, " silent"),
        NodeRole::Leader => (Tone::Plain, " leads"),
        NodeRole::Learner => (Tone::Warning, " filling"),
        _ => (Tone::Plain, ""),
    };
    badge(tone, format!("{}{state}", replica.node_id))
}
