//! Groups and consumers from a server, whatever its pages. Nothing here prints.

use std::cmp::Reverse;

use crate::api::*;
use crate::grpc::Remote;

pub async fn group(remote: &Remote, key: &str, name: &str) -> Result<GroupInfo> {
    let listed = remote.call(ListGroupsRequest { key: key.into(), start: name.into() }).await?;
    listed.groups.into_iter().find(|group| group.name == name).ok_or_else(|| {
        Reason::NoGroup.error(format!("stream {} has no group {}", Quoted(key), Quoted(name)))
    })
}

/// By name.
pub async fn groups(remote: &Remote, key: &str) -> Result<Vec<GroupInfo>> {
    let mut groups = Vec::new();
    let mut next = Some(String::new());
    while let Some(start) = next {
        let page = remote.call(ListGroupsRequest { key: key.into(), start }).await?;
        groups.extend(page.groups);
        next = page.next_name;
    }
    Ok(groups)
}

/// Those that hold most first, then those that are connected, then the latest seen.
pub async fn consumers(remote: &Remote, key: &str, group: &str) -> Result<Vec<ConsumerInfo>> {
    let mut consumers = Vec::new();
    let mut next = Some(String::new());
    while let Some(start) = next {
        let request = ListConsumersRequest { key: key.into(), group: group.into(), start };
        let page = remote.call(request).await?;
        consumers.extend(page.consumers);
        next = page.next_name;
    }
    consumers.sort_by_key(|it| {
        Reverse((it.pending(), it.connected(), it.seen_time.and_then(time::timestamp_ms)))
    });
    Ok(consumers)
}

/// Goes on from "the group". Held-back entries are behind its cursor, so that alone does not lead back.
pub fn seek_outcome(before: &GroupInfo, after: &GroupInfo) -> String {
    let entries = if after.undelivered() == 1 { "entry" } else { "entries" };
    let held_back = match before.held_back() {
        0 => String::new(),
        count => format!(", with {count} before that held back"),
    };
    format!(
        "has {} {entries} to read, and had {}. It stood at {}{held_back}",
        after.undelivered(),
        before.undelivered(),
        before.last_delivered_id
    )
}
