//! The first page: what needs attention, the node's charts, and the cluster.

use maud::{Markup, html};

use crate::api::*;
use crate::cli::console::history::{NodeSample, Reading, Series};
use crate::cli::console::link::Link;
use crate::cli::console::state::Console;
use crate::cli::console::view::chart::{Unit, time_chart};
use crate::cli::console::view::numbers::{bytes, counted, exact, percent, relative_ms, rough};
use crate::cli::console::view::*;

/// Groups that need no attention are listed up to this many rows.
const GROUP_ROWS: usize = 6;

pub fn page(console: &Console) -> Page {
    let (reading, failure) = console.history.latest();
    let is_cut_off = !reading.cluster.has_quorum()
        && !reading.partitions.partitions.iter().any(Partition::has_quorum);
    let body = html! {
        div #live .stack data-live {
            @if let Some(error) = &failure {
                p.banner.bad role="alert" {
                    "The server is not answering: " (error.message) ". What is below was read "
                    (relative_ms(reading.time_ms)) "."
                }
            }
            @if is_cut_off {
                p.banner.bad role="alert" {
                    "Node " (reading.cluster.node_id) " has no majority. It refuses calls, and what is below may be old."
                }
            } @else {
                (super::partitions::alerts(&reading))
            }
            div.stack.outdated[failure.is_some() || is_cut_off] {
                (groups(&reading.overview))
                (charts(&console.history.node()))
                (nodes(&reading))
                (super::partitions::listed(&reading.partitions))
            }
        }
    };
    Page::new(Section::Overview, "Overview", body)
}

fn groups(overview: &Result<OverviewResponse>) -> Markup {
    let overview = match overview {
        Ok(overview) => overview,
        Err(error) => {
            return card("Groups", empty("The groups could not be read.", &error.message));
        }
    };
    if overview.groups.is_empty() {
        let advice = "A group shows here if the console's token has monitor on its stream.";
        return card("Groups", empty("No consumer groups.", advice));
    }
    let troubled = overview.groups.iter().filter(|it| it.needs_attention).count();
    let shown =
        &overview.groups[..overview.groups.len().min(troubled.clamp(GROUP_ROWS, PAGE_ROWS))];
    let is_cut = troubled == overview.groups.len() && (troubled as u64) < overview.group_count();
    let headings =
        ["Stream", "Group", "State", "#Lag", "#Pending", "#Oldest", "#Dead letters", "#Active"];
    html! {
        section #groups .card {
            div.heading {
                h2 { "Groups" }
                @if troubled > 0 {
                    @let need = counted(troubled as u64, "needs attention", "need attention");
                    (badge(Tone::Warning, if is_cut { format!("at least {need}") } else { need }))
                }
                @if (shown.len() as u64) < overview.group_count() {
                    span.quiet { (shown.len()) " of " (exact(overview.group_count())) }
                }
            }
            (table(&headings, html! { @for group in shown { (group_row(group)) } }))
        }
    }
}

fn group_row(overview: &GroupOverview) -> Markup {
    let group = overview.group.clone().unwrap_or_default();
    let link = Link::to_group(&overview.key, &group.name);
    html! {
        tr {
            td { a href=(Link::to_key(&overview.key)) { (name(&overview.key)) } }
            td { a href=(link) { (name(&group.name)) } }
            td { (state(overview, &group)) }
            td.number { (exact(group.undelivered())) }
            td.number { (exact(group.in_work())) }
            td.number { (rough(overview.oldest_age())) }
            td.number { (super::group::dead_letter_count(&link, &group)) }
            td.number { (overview.active_consumers()) span.quiet { " of " (exact(group.consumers())) } }
        }
    }
}

/// Why the server says that it needs attention.
fn state(overview: &GroupOverview, group: &GroupInfo) -> Markup {
    let is_old = |age: Option<prost_types::Duration>| age.is_some_and(|it| it.seconds >= 60);
    html! {
        span.badges {
            @if !overview.needs_attention { (badge(Tone::Good, "ok")) }
            @if is_old(overview.lag_age) { (badge(Tone::Warning, format!("{} behind", rough(overview.lag_age)))) }
            @if is_old(overview.oldest_pending_age) { (badge(Tone::Warning, "old pending")) }
            @if group.waiting_dead_letters() > 0 { (badge(Tone::Bad, "dead letters")) }
        }
    }
}

fn charts(series: &Series<NodeSample>) -> Markup {
    html! {
        div.charts {
            (time_chart("Calls a second", Unit::Count, series, &[
                ("all", |it| Some(it.calls_per_second)),
                ("failed", |it| Some(it.failures_per_second)),
            ]))
            (time_chart("Latency", Unit::Seconds, series, &[
                ("median", |it| it.median_seconds),
                ("p99", |it| it.p99_seconds),
            ]))
            (time_chart("Memory", Unit::Bytes, series, &[
                ("data", |it| Some(it.data_bytes as f64)),
                ("process", |it| it.resident_bytes.map(|bytes| bytes as f64)),
            ]))
            (time_chart("Disk", Unit::Bytes, series, &[("free", |it| Some(it.free_disk_bytes as f64))]))
        }
    }
}

fn nodes(Reading { status, cluster, .. }: &Reading) -> Markup {
    let is_single = cluster.role() == NodeRole::Single;
    let is_disk_short = status.free_disk_bytes() < 2 * status.min_free_disk_bytes();
    let body = html! {
        dl.figures {
            @if is_single {
                (noted_figure("Node", "Single", Tone::Plain, format!("release {}", status.version)))
            } @else {
                (noted_figure("Charts are of", format!("Node {}", cluster.node_id), Tone::Plain,
                    format!("term {}, cluster version {}", cluster.term(), cluster.version)))
            }
            @match status.max_memory_bytes {
                Some(limit) => {
                    @let share = status.data_bytes() as f64 / limit as f64;
                    (noted_figure("Memory used", percent(share), Tone::Bad.when(share > 0.9), format!("of {}", bytes(limit))))
                }
                None => (noted_figure("Memory used", bytes(status.data_bytes()), Tone::Plain, "with no limit")),
            }
            (noted_figure("Disk free", bytes(status.free_disk_bytes()), Tone::Bad.when(is_disk_short),
                format!("growth stops at {}", bytes(status.min_free_disk_bytes()))))
            (figure("Subscriptions", exact(status.subscriptions())))
        }
        @if !is_single {
            (table(&["Node", "Address", "Role", "State", "#Lag in records", "#Version"], html! {
                @for node in &cluster.nodes { (node_row(node)) }
            }))
        }
    };
    card("Nodes", body)
}

fn node_row(node: &ClusterNode) -> Markup {
    html! {
        tr {
            td { (node.node_id) }
            td { (name(&node.address)) }
            td { @if node.role() == NodeRole::Leader { b { "leader" } } @else { (node.role().word()) } }
            td {
                @match node.is_responsive {
                    Some(true) => (badge(Tone::Good, "answering")),
                    Some(false) => (badge(Tone::Bad, "silent")),
                    None => (badge(Tone::Warning, "unknown")),
                }
            }
            // A new leader does not know how much a silent node has.
            td.number { @if node.is_responsive == Some(false) { "up to " } (node.lag.map_or("–".into(), exact)) }
            td.number { @if node.version.is_empty() { "–" } @else { (node.version) } }
        }
    }
}
