//! What the server says about itself: INFO, TIME, WAIT and CONFIG GET.

use itertools::Itertools;

use super::Value;
use super::clients::{Clients, Counters};
use super::fault::Result;
use super::words::Words;
use crate::api::{KeyServiceCountResponse, StatusResponse};
use crate::structures::glob;

/// The release whose answers these are. Clients choose features by it.
pub const REDIS_VERSION: &str = "8.8.0";

/// A command that the server's status answers.
pub enum Question {
    Info {
        sections: Vec<String>,
        /// Whether the client may count the keys.
        counts_keys: bool,
    },
    Time,
    Wait,
}

pub fn sections(words: &mut Words) -> Result<Question> {
    Ok(Question::Info { sections: words.all(Words::name)?, counts_keys: false })
}

/// A write is on a majority before it is acknowledged, so there is nothing to wait for.
pub fn wait(words: &mut Words) -> Result<Question> {
    words.integer()?;
    words.timeout().map(|_| Question::Wait)
}

impl Question {
    pub fn counts_keys(&self) -> bool {
        matches!(self, Self::Info { counts_keys: true, .. })
    }

    pub fn answer(
        &self,
        status: &StatusResponse,
        keys: KeyServiceCountResponse,
        clients: Option<&Clients>,
    ) -> Value {
        match self {
            Self::Info { sections, .. } => info(sections, status, keys, clients),
            Self::Time => {
                let time = status.time.unwrap_or_default();
                Value::array([time.seconds.to_string(), (time.nanos / 1000).to_string()])
            }
            Self::Wait => u64::from(status.majority.saturating_sub(1)).into(),
        }
    }
}

/// Such as "1.50M".
fn human(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0).min(5) {
        0 => format!("{bytes}B"),
        power => {
            let unit = char::from(b"BKMGTP"[power as usize]);
            format!("{:.2}{unit}", bytes as f64 / 1024_u64.pow(power) as f64)
        }
    }
}

fn info(
    wanted: &[String],
    status: &StatusResponse,
    keys: KeyServiceCountResponse,
    clients: Option<&Clients>,
) -> Value {
    let line = |name: &str, value: &dyn ToString| format!("{name}:{}\r\n", value.to_string());
    let counts = format!("keys={},expires={},avg_ttl=0", keys.count(), keys.expiring());
    let counters = clients.map(Clients::counters);
    let counter = |name: &str, read: fn(Counters) -> u64| {
        counters.map(|it| line(name, &read(it))).unwrap_or_default()
    };
    let sections = [
        (
            "Server",
            line("redis_version", &REDIS_VERSION)
                + &line("redis_mode", &"standalone")
                + &line("arch_bits", &usize::BITS)
                + &counter("uptime_in_seconds", |it| it.uptime_seconds)
                + &counter("uptime_in_days", |it| it.uptime_seconds / 86_400)
                + &line("fourfold_version", &status.version),
        ),
        (
            "Clients",
            counter("connected_clients", |it| it.open)
                + &line("blocked_clients", &status.subscriptions()),
        ),
        (
            "Memory",
            line("used_memory", &status.data_bytes())
                + &line("used_memory_human", &human(status.data_bytes()))
                + &status.resident_bytes.map(|it| line("used_memory_rss", &it)).unwrap_or_default()
                + &line("maxmemory", &status.max_memory_bytes())
                + &line("maxmemory_human", &human(status.max_memory_bytes()))
                + &line("maxmemory_policy", &"noeviction"),
        ),
        (
            "Persistence",
            line("loading", &0)
                + &line("rdb_bgsave_in_progress", &0)
                + &line("aof_enabled", &1)
                + &line("aof_rewrite_in_progress", &0),
        ),
        (
            "Stats",
            counter("total_connections_received", |it| it.connections)
                + &counter("total_commands_processed", |it| it.commands)
                + &line("evicted_keys", &0),
        ),
        ("Replication", line("role", &"master") + &line("connected_slaves", &0)),
        ("Cluster", line("cluster_enabled", &0)),
        ("Keyspace", if keys.count() > 0 { line("db0", &counts) } else { String::new() }),
    ];
    let is_wanted = |title: &str| {
        let names = [title, "all", "default", "everything"];
        wanted.is_empty()
            || wanted.iter().any(|it| names.iter().any(|name| name.eq_ignore_ascii_case(it)))
    };
    let shown = sections.iter().filter(|(title, _)| is_wanted(title));
    Value::Verbatim(shown.map(|(title, lines)| format!("# {title}\r\n{lines}")).join("\r\n"))
}

/// Only what tools ask for before they start, and what holds for every Fourfold server.
pub fn config_get(words: &mut Words) -> Result<Value> {
    let settings = [
        ("save", ""),
        ("appendonly", "yes"),
        ("databases", "1"),
        ("maxmemory-policy", "noeviction"),
    ];
    let patterns = words.all(|it| Ok(it.name()?.to_lowercase()))?;
    let is_wanted = |name: &str| patterns.iter().any(|pattern| glob::matcher(Some(pattern))(name));
    Ok(Value::map(settings.into_iter().filter(|it| is_wanted(it.0)).map(|it| (it.0, it.1.into()))))
}
