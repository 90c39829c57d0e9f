//! `fourfold top`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use console::Term;
use itertools::Itertools;

use super::latency::percentile;
use super::partitions::{list_partitions, partitions_table};
use super::report::Value;
use super::table::{self, cut, prose, table};
use super::target::Target;
use super::times::format_age;
use crate::api::*;
use crate::grpc::Remote;

const NAME_COLUMNS: usize = 32;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// The time between views
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,

    /// How many keys, and how many groups, to show
    #[arg(long, value_name = "N", default_value = "10", value_parser = clap::value_parser!(u32).range(1..=100))]
    rows: u32,

    /// Print one view and stop, as when the output is not a terminal
    #[arg(long)]
    once: bool,
}

struct Sample {
    overview: OverviewResponse,
    cluster: GetClusterResponse,
    partitions: ListPartitionsResponse,
    status: StatusResponse,
    /// The node that gave the status.
    address: String,
    time: Instant,
}

impl Sample {
    async fn take(remote: &Remote, rows: u32) -> Result<Self> {
        let request = OverviewRequest { keys: rows, groups: rows, streams: 0 };
        Ok(Self {
            cluster: remote.find_majority().await?,
            overview: remote.unary("AdminService/Overview", request).await?,
            partitions: list_partitions(remote).await?,
            status: remote.unary("AdminService/Status", StatusRequest {}).await?,
            address: remote.address().into(),
            time: Instant::now(),
        })
    }

    /// A node with no majority still answers, from a state that may be old.
    fn node(&self) -> String {
        let Self { address, cluster, .. } = self;
        match cluster.role() {
            NodeRole::Single => address.clone(),
            role if cluster.has_quorum() => format!("{address} ({})", role.word()),
            _ => format!("{address} (NO MAJORITY, so this may be old)"),
        }
    }

    fn group(&self, key: &str, name: &str) -> Option<&GroupInfo> {
        let of_stream = self.overview.groups.iter().filter(|it| it.key == key);
        of_stream.filter_map(|it| it.group.as_ref()).find(|group| group.name == name)
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let remote = flags.target.connect().await?;
    let terminal = Term::stdout();
    let mut before = Sample::take(&remote, flags.rows).await?;
    loop {
        tokio::time::sleep(flags.interval).await;
        let view = Sample::take(&remote, flags.rows).await.map(|now| {
            let view = view(&before, &now);
            before = now;
            view
        });
        if flags.once || !terminal.is_term() {
            write!(io::stdout(), "{}", view?)?;
            return Ok(ExitCode::SUCCESS);
        }
        // A server that restarts is waited for.
        let view = view.unwrap_or_else(|error| prose(&error.message));
        let (rows, columns) = terminal.size();
        let lines = view.lines().take(usize::from(rows).saturating_sub(1));
        let screen = lines.map(|line| cut(line, columns.into())).join("\n");
        terminal.clear_screen()?;
        terminal.write_line(&screen)?;
    }
}

/// The groups come first, since a short screen cuts off the end.
fn view(before: &Sample, now: &Sample) -> String {
    let overview = &now.overview;
    let groups = table(
        &["", "KEY", "GROUP", "LAG", "LAG/S", "PENDING", "OLDEST", "DEAD", "ACTIVE", "HELD BY"],
        |column| (3..9).contains(&column),
        overview.groups.iter().map(|group| group_row(group, before, now.time)),
    );
    let keys = table(
        &["KEY", "TYPE", "MEMORY", "ENTRIES"],
        |column| column >= 2,
        overview.keys.iter().map(key_row),
    );
    let sampled = if overview.keys_sampled { ", of a sample" } else { "" };
    format!(
        "{}\n{}\n\nGroups ({})\n{groups}\n{}\nLargest keys{sampled}\n{keys}\n",
        traffic(before, now),
        resources(&now.status),
        overview.group_count(),
        partitions_table(&now.partitions),
    )
}

fn traffic(before: &Sample, now: &Sample) -> String {
    // Each node has counters of its own, which start again when it does.
    if before.address != now.address || before.status.calls() > now.status.calls() {
        return format!("{}: rates follow in the next view\n", now.node());
    }
    let rate = |count: fn(&StatusResponse) -> u64| {
        let added = count(&now.status).saturating_sub(count(&before.status));
        (added as f64 / (now.time - before.time).as_secs_f64()).round() as u64
    };
    let latency = |percent| {
        percentile(&before.status, &now.status, percent).map_or("-".into(), |it| format!("{it:?}"))
    };
    format!(
        "{}: {} calls/s   {} failed/s   p50 {}   p99 {}\n{} records/s   {}/s logged   {} subscriptions",
        now.node(),
        rate(StatusResponse::calls),
        rate(StatusResponse::failed_calls),
        latency(50),
        latency(99),
        rate(StatusResponse::applied_index),
        ByteSize(rate(StatusResponse::logged_bytes)),
        now.status.subscriptions(),
    )
}

fn resources(status: &StatusResponse) -> String {
    let limit = status.max_memory_bytes.map(|it| format!(" of {}", ByteSize(it)));
    let resident = status.resident_bytes.map(|it| format!("   {} resident", ByteSize(it)));
    format!(
        "{}{} in memory{}   {} of disk free",
        ByteSize(status.data_bytes()),
        limit.unwrap_or_default(),
        resident.unwrap_or_default(),
        ByteSize(status.free_disk_bytes()),
    )
}

fn name(text: &str) -> String {
    cut(&table::name(text), NAME_COLUMNS)
}

fn key_row(key: &KeyOverview) -> [String; 4] {
    let size = |bytes: Option<u64>| bytes.map(|it| ByteSize(it).to_string()).unwrap_or_default();
    [
        name(&key.key),
        format!("{:?}", key.r#type()).to_lowercase(),
        size(key.memory_bytes),
        size(key.entry_bytes),
    ]
}

fn group_row(overview: &GroupOverview, before: &Sample, now: Instant) -> [String; 10] {
    let group = overview.group.clone().unwrap_or_default();
    let lag = GroupInfo::undelivered;
    let growth = before.group(&overview.key, &group.name).map(|earlier| {
        ((lag(&group) as f64 - lag(earlier) as f64) / (now - before.time).as_secs_f64()).round()
            as i64
    });
    let active = Value::from(overview.active_consumers).text();
    [
        if overview.needs_attention { "!" } else { "" }.into(),
        name(&overview.key),
        name(&group.name),
        lag(&group).to_string(),
        growth.map_or("-".into(), |it| if it == 0 { "0".into() } else { format!("{it:+}") }),
        group.in_work().to_string(),
        Value::Age(overview.oldest_age()).text(),
        Value::waiting_dead_letters(&group).text(),
        format!("{active}/{}", group.consumers()),
        holders(&group, &overview.consumers),
    ]
}

fn holders(group: &GroupInfo, consumers: &[ConsumerInfo]) -> String {
    let named = consumers.iter().filter(|it| it.pending() > 0).map(|consumer| {
        let away = consumer
            .idle
            .filter(|it| !consumer.connected() && it.seconds as u64 >= ACTIVE_MS / 1000);
        let away = away.map(|idle| format!(", away {}", format_age(idle))).unwrap_or_default();
        format!("{} ({}{away})", name(&consumer.name), consumer.pending())
    });
    let held = group.in_work().saturating_sub(group.nacked());
    let by_others = held.saturating_sub(consumers.iter().map(ConsumerInfo::pending).sum());
    named.chain((by_others > 0).then(|| format!("others ({by_others})"))).join(", ")
}
