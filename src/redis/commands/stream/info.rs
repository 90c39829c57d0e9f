use prost_types::Timestamp;

use super::{BAD_SUBCOMMAND, by_name, entries_value, entry_value, in_group, no_group, span_ms};
use crate::api::*;
use crate::redis::Value;
use crate::redis::commands::{Plan, plan, unless_cut};
use crate::redis::fault::{Fault, Result};
use crate::redis::words::Words;

fn time_ms(time: Option<Timestamp>, if_none: i64) -> Value {
    time.and_then(time::timestamp_ms).unwrap_or(if_none).into()
}

fn consumer_detail(detail: ConsumerDetail) -> Value {
    let consumer = detail.consumer.unwrap_or_default();
    let held = |it: PendingEntry| {
        Value::array([it.id.into(), time_ms(it.delivery_time, 0), it.deliveries.into()])
    };
    Value::map([
        ("name", consumer.name.into()),
        ("seen-time", time_ms(consumer.seen_time, -1)),
        ("active-time", time_ms(consumer.active_time, -1)),
        ("pel-count", consumer.pending.into()),
        ("pending", Value::array(detail.pending.into_iter().map(held))),
    ])
}

fn group_detail(detail: GroupDetail) -> Value {
    let group = detail.group.unwrap_or_default();
    let consumers = by_name(detail.consumers, |it| it.consumer.as_ref().map_or("", |it| &it.name));
    let pending = |it: PendingEntry| {
        let owner = it.consumer.unwrap_or_default();
        let time = time_ms(it.delivery_time, 0);
        Value::array([it.id.into(), owner.into(), time, it.deliveries.into()])
    };
    Value::map([
        ("name", group.name.into()),
        ("last-delivered-id", group.last_delivered_id.into()),
        ("entries-read", group.entries_read.into()),
        ("lag", group.lag.into()),
        ("pel-count", group.pending.into()),
        ("nacked-count", group.nacked.into()),
        ("pending", Value::array(detail.pending.into_iter().map(pending))),
        ("consumers", Value::array(consumers.map(consumer_detail))),
    ])
}

fn stream_info(info: InfoResponse, is_full: bool) -> Value {
    let deduplication = info.deduplication.unwrap_or_default();
    let mut fields = vec![
        ("length", info.length.into()),
        // There is no such tree, but typed clients require the fields.
        ("radix-tree-keys", Value::Integer(0)),
        ("radix-tree-nodes", Value::Integer(0)),
        ("last-generated-id", info.last_id.into()),
        ("max-deleted-entry-id", info.max_deleted_id.into()),
        ("entries-added", info.entries_added.into()),
        ("recorded-first-entry-id", info.first_id.into()),
        ("idmp-duration", deduplication.time.map(|time| time.seconds).into()),
        ("idmp-maxsize", deduplication.ids.into()),
        ("pids-tracked", deduplication.tracked_producers.into()),
        ("iids-tracked", deduplication.tracked_ids.into()),
        ("iids-added", deduplication.added.into()),
        ("iids-duplicates", deduplication.duplicates.into()),
    ];
    if is_full {
        fields.push(("entries", entries_value(info.entries)));
        let groups = by_name(info.group_details, |it| it.group.as_ref().map_or("", |it| &it.name));
        fields.push(("groups", Value::array(groups.map(group_detail))));
    } else {
        fields.push(("groups", info.groups.into()));
        fields.push(("first-entry", info.first_entry.map(entry_value).into()));
        fields.push(("last-entry", info.last_entry.map(entry_value).into()));
    }
    unless_cut(info.truncated, Value::map(fields))
}

pub fn stream(words: &mut Words) -> Result<Plan> {
    let key = words.name()?;
    let full = words.has("FULL");
    let has_limit = full && words.len() == 2 && words.has("COUNT");
    let limit = if has_limit { words.integer()?.try_into().ok() } else { None };
    words.end_or(BAD_SUBCOMMAND)?;
    plan(InfoRequest { key, full, limit }, move |it| stream_info(it, full))
}

pub fn groups(words: &mut Words) -> Result<Plan> {
    let describe = |group: GroupInfo| {
        Value::map([
            ("name", group.name.into()),
            ("consumers", group.consumers.into()),
            ("pending", group.pending.into()),
            ("last-delivered-id", group.last_delivered_id.into()),
            ("entries-read", group.entries_read.into()),
            ("lag", group.lag.into()),
        ])
    };
    plan(ListGroupsRequest { key: words.name()?, ..Default::default() }, move |it| {
        unless_cut(
            it.next_name.is_some(),
            Value::array(by_name(it.groups, |it| &it.name).map(describe)),
        )
    })
}

pub fn consumers(words: &mut Words) -> Result<Plan> {
    in_group(words, list_consumers, no_group, Fault::from)
}

fn list_consumers(key: String, group: String, _: &mut Words) -> Result<Plan> {
    let describe = |consumer: ConsumerInfo| {
        Value::map([
            ("name", consumer.name.into()),
            ("pending", consumer.pending.into()),
            ("idle", span_ms(consumer.idle)),
            ("inactive", span_ms(consumer.inactive)),
        ])
    };
    plan(ListConsumersRequest { key, group, ..Default::default() }, move |it| {
        unless_cut(
            it.next_name.is_some(),
            Value::array(by_name(it.consumers, |it| &it.name).map(describe)),
        )
    })
}
