//! Listing, creating, deleting and moving groups.

use anyhow::Result;

use super::common::{Consent, GroupName, Session, entries};
use super::policy::PolicyFlags;
use crate::api::*;
use crate::cli::lists;
use crate::cli::report::{Record, Value};
use crate::cli::times::{Position, now, parse_position};

const GROUPS: u32 = 1000;

#[derive(clap::Args)]
pub struct Create {
    #[command(flatten)]
    name: GroupName,

    /// Where the group begins, as for seek
    #[arg(long, value_name = "POSITION", default_value = "end", value_parser = position)]
    from: Position,

    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    name: GroupName,

    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct Seek {
    #[command(flatten)]
    name: GroupName,

    /// "start", "end", the ID to go on after, or a time: "15m ago", or 2026-05-12T09:00 in UTC or with an offset
    #[arg(value_parser = position, allow_hyphen_values = true)]
    position: Position,
}

fn position(text: &str) -> Result<Position> {
    parse_position(text, now())
}

fn record(group: &GroupInfo) -> Record {
    vec![
        ("group", group.name.clone().into()),
        ("lag", group.undelivered().into()),
        ("pending", group.in_work().into()),
        ("held-back", group.held_back.into()),
        ("dead-letters", Value::waiting_dead_letters(group)),
        ("redeliveries", group.redeliveries.into()),
        ("lost", group.lost.into()),
        ("consumers", group.consumers.into()),
        ("connected", group.connected_consumers.into()),
    ]
}

pub async fn list(session: &Session, key: &str) -> Result<()> {
    let groups = lists::groups(&session.remote, key).await?;
    let records = Vec::from_iter(groups.iter().map(|group| {
        [record(group), vec![("last-delivered", group.last_delivered_id.clone().into())]].concat()
    }));
    Ok(session.report.list(&records, "no groups")?)
}

pub async fn list_all(session: &Session) -> Result<()> {
    let request = OverviewRequest { groups: GROUPS, ..Default::default() };
    let overview = session.overview(request).await?;
    let records = Vec::from_iter(overview.groups.iter().filter_map(|it| {
        let mut record = record(it.group.as_ref()?);
        record.insert(0, ("key", it.key.clone().into()));
        record.push(("active", it.active_consumers.into()));
        record.push(("oldest", Value::Age(it.oldest_age())));
        record.push(("attention", it.needs_attention.into()));
        Some(record)
    }));
    session.report.list(&records, "no groups, or none on whose streams the token has monitor")?;
    if overview.group_count() > records.len() as u64 {
        eprintln!("note: these are {} of {} groups", records.len(), overview.group_count());
    }
    Ok(())
}

pub async fn create(session: &Session, Create { name, from, policy }: Create) -> Result<()> {
    let seek = from.seek_request(&name.key, &name.group);
    let create = CreateGroupRequest {
        key: name.key.clone(),
        group: name.group.clone(),
        start: seek.start.clone(),
        create_stream: true,
        policy: policy.policy(),
        ..Default::default()
    };
    if seek.start_time.is_some() {
        // Only a seek takes a time, and it must not move a group that was there already.
        let both =
            TransactRequest { commands: vec![create.into(), seek.into()], ..Default::default() };
        let _: TransactResponse = session.remote.unary("BatchService/Transact", both).await?;
    } else {
        session.remote.call(create).await?;
    }
    let group = lists::group(&session.remote, &name.key, &name.group).await?;
    let sentence = format!("created, with {} to read", entries(group.lag()));
    Ok(session.report.outcome(&record(&group), &sentence)?)
}

pub async fn delete(session: &Session, Delete { name, consent }: Delete) -> Result<()> {
    let GroupName { key, group } = name;
    let info = lists::group(&session.remote, &key, &group).await?;
    consent.ask(&format!(
        "this deletes group {}, which has {} pending and {} to read",
        Quoted(&group),
        entries(info.in_work()),
        info.undelivered()
    ))?;
    let reply =
        session.remote.call(DeleteGroupRequest { key, group, ..Default::default() }).await?;
    Ok(session.report.outcome(&vec![("deleted", reply.deleted.into())], "deleted")?)
}

/// The group is looked at in the seek's own step, so the ID that is printed is exactly where it stood.
pub async fn seek(session: &Session, Seek { name, position }: Seek) -> Result<()> {
    let list = || ListGroupsRequest { key: name.key.clone(), start: name.group.clone() }.into();
    let commands = vec![list(), position.seek_request(&name.key, &name.group).into()];
    let mut outcomes = session.remote.execute_batch(commands).await?.into_outcomes();
    outcomes.pop().transpose()?;
    let before = outcomes.pop().transpose()?.and_then(ListGroupsRequest::response);
    let before = before.and_then(|it| it.groups.into_iter().next()).unwrap_or_default();
    let after = lists::group(&session.remote, &name.key, &name.group).await?;
    let sentence = format!("the group {}", lists::seek_outcome(&before, &after));
    let record = vec![
        ("lag", after.undelivered().into()),
        ("previous-lag", before.undelivered().into()),
        ("previous-id", before.last_delivered_id.into()),
    ];
    Ok(session.report.outcome(&record, &sentence)?)
}
