//! Consumers, and the entries that they hold.

use anyhow::{Context, Result};
use itertools::Itertools;
use prost_types::Duration;

use super::common::{Consent, GroupName, Limit, Session, counted, entries};
use crate::api::*;
use crate::cli::lists;
use crate::cli::report::{Record, Value};
use crate::cli::times::parse_duration;

const DELETES_PER_BATCH: usize = 100;

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    name: GroupName,

    /// Their names
    #[arg(required_unless_present = "idle", conflicts_with = "idle")]
    consumers: Vec<String>,

    /// All that are not connected, and have not read for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle: Option<Duration>,

    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Pending {
    #[command(flatten)]
    name: GroupName,

    /// Only those that this consumer holds
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,

    /// Only those that have gone this long without a delivery
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    idle: Option<Duration>,

    #[command(flatten)]
    limit: Limit,
}

pub async fn list(session: &Session, GroupName { key, group }: GroupName) -> Result<()> {
    let consumers = lists::consumers(&session.remote, &key, &group).await?;
    let records = Vec::from_iter(consumers.into_iter().map(|consumer| {
        vec![
            ("consumer", consumer.name.into()),
            ("pending", consumer.pending.into()),
            ("connected", consumer.connected.into()),
            ("idle", Value::Age(consumer.idle)),
            ("inactive", Value::Age(consumer.inactive)),
        ]
    }));
    Ok(session.report.list(&records, "no consumers")?)
}

impl Delete {
    fn choose<'a>(&self, all: &'a [ConsumerInfo]) -> Result<Vec<&'a ConsumerInfo>> {
        if let Some(idle) = self.idle {
            let is_idle =
                |it: &ConsumerInfo| it.idle.and_then(time::duration_ms) >= time::duration_ms(idle);
            return Ok(all.iter().filter(|it| !it.connected() && is_idle(it)).collect());
        }
        let find = |name: &String| {
            let found = all.iter().find(|it| it.name == *name);
            found.with_context(|| format!("the group has no consumer {}", Quoted(name)))
        };
        self.consumers.iter().unique().map(find).collect()
    }
}

pub async fn delete(session: &Session, flags: Delete) -> Result<()> {
    let GroupName { key, group } = &flags.name;
    let remote = &session.remote;
    let has_policy = lists::group(remote, key, group).await?.policy.is_some();
    let all = lists::consumers(remote, key, group).await?;
    let chosen = flags.choose(&all)?;
    let held: u64 = chosen.iter().map(|it| it.pending()).sum();
    if held > 0 && !has_policy {
        flags.consent.ask(&format!(
            "the group has no policy, so the {} that they hold would never be delivered again. \
             `fourfold stream policy` with --ack-deadline has the others take them",
            entries(held)
        ))?;
    }

    let mut deleted = 0;
    let mut released = 0;
    for consumers in chosen.chunks(DELETES_PER_BATCH) {
        let requests = consumers.iter().map(|consumer| DeleteConsumerRequest {
            key: key.clone(),
            group: group.clone(),
            consumer: consumer.name.clone(),
            // One that has come back since must not lose entries that nobody agreed to.
            only_if_empty: !has_policy && consumer.pending() == 0,
            ..Default::default()
        });
        let batch = remote.execute_batch(requests.clone().map(Command::from).collect()).await?;
        for (request, outcome) in requests.zip(batch.into_outcomes()) {
            let held = DeleteConsumerRequest::response(outcome?).unwrap_or_default().pending();
            if held == 0 || !request.only_if_empty {
                deleted += 1;
                released += held;
            }
        }
    }
    let fate = match released {
        0 => String::new(),
        _ if has_policy => format!(", and {} left to the others", entries(released)),
        _ => format!(", and {} dropped", entries(released)),
    };
    let sentence = format!("{} deleted{fate}", counted(deleted, "consumer", "consumers"));
    let record = vec![("deleted", deleted.into()), ("pending", released.into())];
    Ok(session.report.outcome(&record, &sentence)?)
}

fn pending_record(entry: PendingEntry) -> Record {
    let stage = entry.stage().as_str_name().trim_start_matches("PENDING_STAGE_");
    vec![
        ("id", entry.id.into()),
        ("stage", stage.to_lowercase().replace('_', "-").into()),
        ("consumer", entry.consumer.into()),
        ("idle", Value::Age(entry.idle)),
        ("deliveries", entry.deliveries.into()),
        ("failures", entry.failures.into()),
        ("due", entry.due_time.into()),
        ("reason", Value::Text(entry.reason)),
    ]
}

pub async fn pending(session: &Session, flags: Pending) -> Result<()> {
    let Pending { name: GroupName { key, group }, consumer, idle, limit } = flags;
    let mut request =
        ListPendingRequest { key, group, consumer, min_idle: idle, ..Default::default() };
    let page = async |wanted: usize| {
        request.limit = wanted as u64;
        let page = session.remote.call(request.clone()).await?;
        request.start = page.next_id;
        Ok((page.entries.into_iter().map(pending_record).collect(), !request.start.is_empty()))
    };
    session.list_pages(limit, "no pending entries", page).await
}
