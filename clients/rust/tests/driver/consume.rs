//! The driver's consumer, whose handler does what each entry tells it to.

use std::time::Duration;
use std::{process, thread};

use fourfold_client::proto::command::Request;
use fourfold_client::proto::condition::Test;
use fourfold_client::proto::{Backoff, Entry, ExistsCondition, Field, GroupPolicy, SetBitRequest};
use fourfold_client::{Client, Consumer, Failure, Transaction, prost_types};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Result, emit, millis, text};

pub async fn consume(client: &Client, key: String, options: &Value) -> Result {
    let mut terminate = signal(SignalKind::terminate())?;
    let group = text(&options["group"]);
    let mut consumer = match options["name"].as_str() {
        Some(name) => Consumer::new(client, key, group, name),
        None => Consumer::in_group(client, key, group),
    };
    if options["create"] == true {
        consumer = consumer.ensure_group();
    }
    if options["policy"].is_object() {
        consumer = consumer.create_group("0", policy(&options["policy"])?);
    }
    if let Some(concurrency) = options["concurrency"].as_u64() {
        consumer = consumer.concurrency(concurrency.try_into()?);
    }
    if let Some(idle) = millis(&options["claim_idle_ms"])? {
        consumer = consumer.claim_idle(idle);
    }
    if let Some(time) = millis(&options["max_handling_ms"])? {
        consumer = consumer.max_handling_time(time);
    }
    if options["transactional"] == true {
        return Ok(consumer.run_transactional_until(terminate.recv(), attach_and_handle).await?);
    }
    Ok(consumer.run_until(terminate.recv(), handle).await?)
}

fn policy(options: &Value) -> Result<GroupPolicy> {
    let duration = |name| -> Result<Option<prost_types::Duration>> {
        Ok(millis(&options[name])?.map(TryInto::try_into).transpose()?)
    };
    Ok(GroupPolicy {
        ack_deadline: duration("ack_deadline_ms")?,
        max_deliveries: options["max_deliveries"].as_u64().unwrap_or_default(),
        dead_letter_key: text(&options["dead_letter_key"]),
        order_by_field: text(&options["order_by_field"]),
        backoff: duration("backoff_ms")?.map(|it| Backoff { initial: Some(it), max: None }),
        ..Default::default()
    })
}

async fn attach_and_handle(entry: Entry) -> std::result::Result<Transaction, Failure> {
    let mut transaction = Transaction::new();
    if let Some(key) = entry.text("mark") {
        let request = SetBitRequest { key: key.into(), value: true, ..Default::default() };
        transaction = transaction.attach(Request::BitmapSetBit(request));
    }
    if let Some(key) = entry.text("to") {
        transaction = transaction.append(key, [Field::text("n", entry.text("n").unwrap_or(""))]);
    }
    if let Some(key) = entry.text("unless") {
        let absent = ExistsCondition { key: key.into(), absent: true };
        transaction = transaction.require(Test::Exists(absent));
    }
    handle(entry).await?;
    Ok(transaction)
}

async fn handle(entry: Entry) -> std::result::Result<(), Failure> {
    emit(json!({"event": "start", "id": entry.id, "n": entry.text("n")}));
    if let Some(millis) = entry.text("ms") {
        tokio::time::sleep(Duration::from_millis(millis.parse()?)).await;
    }
    match entry.text("do") {
        Some("fail") => return Err("made to fail".into()),
        Some("fail-once") if entry.deliveries == 1 => return Err("made to fail".into()),
        Some("fatal") => return Err(Failure::fatal("made to fail")),
        Some("crash") => process::exit(9),
        Some("hang") => tokio::task::block_in_place(hang),
        _ => {}
    }
    emit(json!({"event": "done", "id": entry.id, "n": entry.text("n")}));
    Ok(())
}

/// Blocks the thread, so that no abort can end it.
fn hang() {
    loop {
        thread::park();
    }
}
