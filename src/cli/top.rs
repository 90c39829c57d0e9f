//! `fourfold top`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use console::{Term, truncate_str};
use itertools::Itertools;

use super::target::Target;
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
    status: StatusResponse,
    time: Instant,
}

impl Sample {
    async fn take(remote: &Remote) -> Result<Self> {
        Ok(Self {
            status: remote.unary("AdminService/Status", StatusRequest {}).await?,
            time: Instant::now(),
        })
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let remote = flags.target.connect().await?;
    let terminal = Term::stdout();
    let mut before = Sample::take(&remote).await?;
    loop {
        tokio::time::sleep(flags.interval).await;
        let view = view(&remote, &mut before, flags.rows).await;
        if flags.once || !terminal.is_term() {
            write!(io::stdout(), "{}", view?)?;
            return Ok(ExitCode::SUCCESS);
        }
        // A server that restarts is waited for.
        let view = view.unwrap_or_else(|error| error.message.escape_debug().to_string());
        let (rows, columns) = terminal.size();
        let lines = view.lines().take(usize::from(rows).saturating_sub(1));
        let screen = lines.map(|line| truncate_str(line, columns.into(), "…")).join("\n");
        terminal.clear_screen()?;
        terminal.write_line(&screen)?;
    }
}

async fn view(remote: &Remote, before: &mut Sample, rows: u32) -> Result<String> {
    let now = Sample::take(remote).await?;
    let request = OverviewRequest { keys: rows, groups: rows, streams: 0 };
    let overview: OverviewResponse = remote.unary("AdminService/Overview", request).await?;
    let summary = summary(before, &now);
    *before = now;
    let sampled = if overview.keys_sampled { ", of a sample" } else { "" };
    Ok(format!(
        "{summary}\nLargest keys{sampled}\n{}\n\nGroups ({})\n{}\n",
        table(["KEY", "TYPE", "MEMORY", "ENTRIES"], 2..4, overview.keys.iter().map(key_row)),
        overview.group_count(),
        table(
            ["KEY", "GROUP", "LAG", "PENDING", "OLDEST", "DEAD", "CONSUMERS (PENDING)"],
            2..6,
            overview.groups.iter().map(group_row)
        ),
    ))
}

fn summary(before: &Sample, Sample { status, time }: &Sample) -> String {
    let rate = |count: fn(&StatusResponse) -> u64| {
        (count(status).saturating_sub(count(&before.status)) as f64
            / (*time - before.time).as_secs_f64()) as u64
    };
    let limit =
        status.max_memory_bytes.map(|it| format!(" of {}", ByteSize(it))).unwrap_or_default();
    format!(
        "{} calls/s   {} records/s   {}/s logged   {} subscriptions\n{}{limit} in memory   {} of disk free\n",
        rate(StatusResponse::calls),
        rate(StatusResponse::applied_index),
        ByteSize(rate(StatusResponse::logged_bytes)),
        status.subscriptions(),
        ByteSize(status.data_bytes()),
        ByteSize(status.free_disk_bytes()),
    )
}

fn name(text: &str) -> String {
    truncate_str(&text.escape_debug().to_string(), NAME_COLUMNS, "…").into()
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

fn group_row(overview: &GroupOverview) -> [String; 7] {
    let group = overview.group.clone().unwrap_or_default();
    let named =
        overview.consumers.iter().map(|it| format!("{} ({})", name(&it.name), it.pending()));
    let others = group.consumers().saturating_sub(overview.consumers.len() as u64);
    [
        name(&overview.key),
        name(&group.name),
        (group.lag() + group.held_back()).to_string(),
        group.pending().to_string(),
        overview.oldest_pending_age.map(|age| format!("{}s", age.seconds)).unwrap_or_default(),
        group.dead_letters().to_string(),
        named.chain((others > 0).then(|| format!("{others} more"))).join(", "),
    ]
}

pub(super) fn table<const N: usize>(
    header: [&str; N],
    numbers: std::ops::Range<usize>,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table
        .column_iter_mut()
        .filter(|it| numbers.contains(&it.index))
        .for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}
