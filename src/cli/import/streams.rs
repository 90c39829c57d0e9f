//! Copying a stream, with its groups.

use prost_types::Duration;
use redis::cmd;

use super::outcome::Setback;
use super::source::{Record, Source};
use super::staging::Staging;
use crate::api::*;
use crate::grpc::Remote;
use crate::structures::stream::EntryId;

/// A page of the largest entries must still fit in memory, for each key in progress.
const FIRST_PAGE_ENTRIES: usize = 16;
const PAGE_BYTES: usize = 256 << 10;
const PAGE_ITEMS: usize = 1000;

/// An entry's names and values.
type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

pub async fn copy(source: &Source, key: &[u8], staging: &mut Staging<'_>) -> Result<(), Setback> {
    // A group is the one way to make a stream that may stay empty.
    staging
        .push(CreateGroupRequest { key: staging.key(), create_stream: true, ..Default::default() })
        .await?;
    staging.push(DeleteGroupRequest { key: staging.key(), ..Default::default() }).await?;
    copy_entries(source, key, staging).await?;

    let info = source.record(cmd("XINFO").arg("STREAM").arg(key)).await?;
    let marks = SetLastIdRequest {
        key: staging.key(),
        last_id: info.get("last-generated-id")?,
        entries_added: info.optional("entries-added"),
        max_deleted_id: info.optional("max-deleted-entry-id").unwrap_or_default(),
        ..Default::default()
    };
    staging.push(marks).await?;
    let settings = ConfigureRequest {
        key: staging.key(),
        deduplication_time: info
            .optional("idmp-duration")
            .map(|seconds| Duration { seconds, nanos: 0 }),
        deduplication_ids: info.optional("idmp-maxsize"),
        ..Default::default()
    };
    staging.push(settings).await?;
    for group in groups(source, key).await? {
        copy_group(source, key, &group, staging).await?;
    }
    Ok(())
}

async fn groups(source: &Source, key: &[u8]) -> Result<Vec<Record>, Setback> {
    Ok(source.records(cmd("XINFO").arg("GROUPS").arg(key)).await?)
}

/// Where the page after this ID starts.
fn after(id: &str) -> Option<String> {
    EntryId::parse(id, 0)?.next().map(String::from)
}

async fn copy_entries(
    source: &Source,
    key: &[u8],
    staging: &mut Staging<'_>,
) -> Result<(), Setback> {
    let mut next = Some("-".to_owned());
    let mut count = FIRST_PAGE_ENTRIES;
    while let Some(start) = next {
        let page: Vec<(String, Pairs)> =
            source.ask(cmd("XRANGE").arg(key).arg((start, "+")).arg(("COUNT", count))).await?;
        next = page.last().filter(|_| page.len() == count).and_then(|(id, _)| after(id));

        let mut entries = Vec::new();
        let mut bytes = 0;
        let mut largest = 1;
        let mut page = page.into_iter().peekable();
        while let Some((id, pairs)) = page.next() {
            let mut fields = Fields::default();
            for (name, value) in &pairs {
                fields.push(Field { name: &escape(name), value: FieldValue::of(value) });
            }
            bytes += fields.as_bytes().len();
            largest = largest.max(fields.as_bytes().len());
            entries.push(NewEntry { id, fields });
            if bytes >= PAGE_BYTES || page.peek().is_none() {
                let entries = std::mem::take(&mut entries);
                staging
                    .push(StreamServiceAddRequest {
                        key: staging.key(),
                        entries,
                        ..Default::default()
                    })
                    .await?;
                bytes = 0;
            }
        }
        count = (4 * PAGE_BYTES / largest).clamp(1, PAGE_ITEMS);
    }
    Ok(())
}

/// Redis has -1 for a span that has no start.
fn span(ms: i64) -> Option<Duration> {
    (ms >= 0).then(|| time::duration(ms))
}

async fn copy_group(
    source: &Source,
    key: &[u8],
    info: &Record,
    staging: &mut Staging<'_>,
) -> Result<(), Setback> {
    let name: Vec<u8> = info.get("name")?;
    let group = escape(&name).into_owned();
    let create = CreateGroupRequest {
        key: staging.key(),
        group: group.clone(),
        start: info.get("last-delivered-id")?,
        entries_read: info.optional("entries-read"),
        ..Default::default()
    };
    staging.push(create).await?;
    let request = ImportGroupRequest { key: staging.key(), group, ..Default::default() };

    let consumer = |info: &Record| {
        let idle = span(info.get("idle")?);
        let inactive = info.optional("inactive").and_then(span);
        let name = escape(&info.get::<Vec<u8>>("name")?).into();
        Ok(ImportedConsumer { name, idle, inactive })
    };
    for page in
        source.records(cmd("XINFO").arg("CONSUMERS").arg(key).arg(&name)).await?.chunks(PAGE_ITEMS)
    {
        let consumers = page.iter().map(consumer).collect::<Result<_, Setback>>()?;
        staging.push(ImportGroupRequest { consumers, ..request.clone() }).await?;
    }

    let mut next = Some("-".to_owned());
    while let Some(start) = next {
        let page: Vec<(String, Vec<u8>, i64, u64)> =
            source.ask(cmd("XPENDING").arg(key).arg(&name).arg((start, "+", PAGE_ITEMS))).await?;
        next = page.last().filter(|_| page.len() == PAGE_ITEMS).and_then(|item| after(&item.0));
        let entry = |(id, owner, idle_ms, deliveries): (_, Vec<u8>, _, _)| {
            let idle = span(idle_ms);
            ImportedEntry { id, consumer: idle.map(|_| escape(&owner).into()), idle, deliveries }
        };
        let pending = page.into_iter().map(entry).collect();
        staging.push(ImportGroupRequest { pending, ..request.clone() }).await?;
    }
    Ok(())
}

/// `groups` has each one's consumers and pending entries.
fn counts(length: u64, last_id: &str, groups: &[(u64, u64)]) -> String {
    let (consumers, pending) = groups.iter().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let groups = groups.len();
    format!(
        "{length} entries up to {last_id}, {groups} groups, {consumers} consumers and {pending} pending"
    )
}

pub async fn counts_in_redis(source: &Source, key: &[u8]) -> Result<String, Setback> {
    let info = source.record(cmd("XINFO").arg("STREAM").arg(key)).await?;
    let of_group = |group: Record| Ok((group.get("consumers")?, group.get("pending")?));
    let groups = groups(source, key)
        .await?
        .into_iter()
        .map(of_group)
        .collect::<Result<Vec<_>, Setback>>()?;
    Ok(counts(info.get("length")?, &info.get::<String>("last-generated-id")?, &groups))
}

pub async fn counts_in_fourfold(remote: &Remote, key: &str) -> Result<String> {
    let info = remote.call(InfoRequest { key: key.into(), ..Default::default() }).await?;
    let mut groups = Vec::new();
    let mut next = Some(String::new());
    while let Some(start) = next {
        let page = remote.call(ListGroupsRequest { key: key.into(), start }).await?;
        groups.extend(page.groups.iter().map(|group| (group.consumers(), group.pending())));
        next = page.next_name;
    }
    Ok(counts(info.length(), &info.last_id, &groups))
}
