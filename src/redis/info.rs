//! What the server says about itself: INFO and CONFIG GET.

use itertools::Itertools;

use super::Value;
use super::fault::Result;
use super::words::Words;
use crate::api::{KeyServiceCountResponse, StatusResponse};
use crate::structures::glob;

/// The release whose answers these are. Clients choose features by it.
pub const REDIS_VERSION: &str = "8.8.0";

pub fn info(wanted: &[String], status: &StatusResponse, keys: KeyServiceCountResponse) -> Value {
    let line = |name: &str, value: &dyn ToString| format!("{name}:{}\r\n", value.to_string());
    let counts = format!("keys={},expires={},avg_ttl=0", keys.count(), keys.expiring());
    let sections = [
        (
            "Server",
            line("redis_version", &REDIS_VERSION)
                + &line("redis_mode", &"standalone")
                + &line("fourfold_version", &status.version),
        ),
        ("Clients", line("blocked_clients", &status.subscriptions())),
        (
            "Memory",
            line("used_memory", &status.data_bytes())
                + &line("maxmemory", &status.max_memory_bytes())
                + &line("maxmemory_policy", &"noeviction"),
        ),
        ("Persistence", line("loading", &0) + &line("aof_enabled", &1)),
        ("Replication", line("role", &"master")),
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
    let is_wanted = |name: &str| patterns.iter().any(|pattern| glob::matches(pattern, name));
    Ok(Value::map(settings.into_iter().filter(|it| is_wanted(it.0)).map(|it| (it.0, it.1.into()))))
}
