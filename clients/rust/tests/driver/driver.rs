//! `driver JSON`: what the scenarios that all the clients share do with this one. It prints a JSON
//! object for each event.

mod consume;
mod route;

use std::time::Duration;
use std::{env, io, process};

use fourfold_client::proto::{
    CountCellsRequest, Field, KeyServiceScanRequest, ListBitsRequest, ListDelayedRequest,
    ListIdsRequest, ListPendingRequest, RangeRequest, StreamServiceLengthRequest,
    list_bits_request,
};
use fourfold_client::{Client, Items, Producer, SendOptions};
use serde_json::{Value, json};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() {
    let result = run().await;
    if let Err(error) = &result {
        let reason = error.downcast_ref().and_then(fourfold_client::Error::reason).unwrap_or("");
        emit(json!({"event": "error", "reason": reason, "message": error.to_string()}));
    }
    // Dropping the runtime would wait for a handler that hangs.
    process::exit(result.is_err().into());
}

async fn run() -> Result {
    let argument = env::args().nth(1).ok_or("usage: driver JSON")?;
    let options: Value = serde_json::from_str(&argument)?;
    let addresses = options["addresses"].as_array().ok_or("no addresses")?;
    let mut builder = Client::builder(addresses.iter().filter_map(Value::as_str));
    if options["no_direct_routing"] == true {
        builder = builder.direct_routing(false);
    }
    let client = builder.pipelining(options["pipelining"] == true).build()?;
    let key = text(&options["key"]);
    match options["role"].as_str() {
        Some("consume") => consume::consume(&client, key, &options).await,
        Some("produce") => produce(&client, &key, &options).await,
        Some("list") => list(&client, key, &options).await,
        Some("call") => call(&client, key).await,
        Some("route") => route::route(&client).await,
        _ => Err("no such role".into()),
    }
}

async fn produce(client: &Client, key: &str, options: &Value) -> Result {
    let producer = Producer::new(client);
    let mut receipts = Vec::new();
    for entry in options["entries"].as_array().ok_or("no entries")? {
        let mut options = SendOptions::default();
        if let Some(delay) = millis(&entry["delay_ms"])? {
            options = options.delay(delay);
        }
        if let Some(id) = entry["deduplication_id"].as_str() {
            options = options.deduplication_id(id);
        }
        let fields = [Field::text("n", text(&entry["n"]))];
        receipts.push((&entry["n"], producer.enqueue_with(key, fields, options).await?));
    }
    for (n, receipt) in receipts {
        emit(json!({"event": "sent", "n": n, "id": receipt.await?}));
    }
    producer.close().await;
    Ok(())
}

async fn list(client: &Client, key: String, options: &Value) -> Result {
    let limit = options["page"].as_u64().unwrap_or_default();
    match options["call"].as_str() {
        Some("range") => {
            let request = RangeRequest { key, limit, ..Default::default() };
            emit_items(client.stream().range_items(request), |it| it.id).await
        }
        Some("pending") => {
            let group = text(&options["group"]);
            let request = ListPendingRequest { key, group, limit, ..Default::default() };
            emit_items(client.stream().list_pending_items(request), |it| it.id).await
        }
        Some("delayed") => {
            let request = ListDelayedRequest { key, limit, ..Default::default() };
            emit_items(client.stream().list_delayed_items(request), |it| it.handle).await
        }
        Some("keys") => {
            let request = KeyServiceScanRequest { limit, ..Default::default() };
            emit_items(client.key().scan_items(request), |key| key).await
        }
        Some("ids") => {
            let request = ListIdsRequest { key, limit, ..Default::default() };
            emit_items(client.bitmap().list_ids_items(request), |id| id).await
        }
        Some("bit_ids") => {
            let source = Some(list_bits_request::Source::Key(key));
            let id_map = text(&options["id_map"]);
            let request = ListBitsRequest { source, id_map, limit, ..Default::default() };
            emit_items(client.bitmap().list_bit_ids_items(request), |id| id).await
        }
        Some("cells") => {
            let request = CountCellsRequest { key, precision: 10, ..Default::default() };
            emit_items(client.geo().count_cells_items(request), |it| it.geohash).await
        }
        _ => Err("no such call".into()),
    }
}

async fn emit_items<T: Send + 'static>(mut items: Items<T>, id: fn(T) -> String) -> Result {
    while let Some(item) = items.next().await {
        emit(json!({"event": "item", "id": id(item?)}));
    }
    Ok(())
}

async fn call(client: &Client, key: String) -> Result {
    // This blocks only the main thread, and connections run on the others.
    for line in io::stdin().lines() {
        line?;
        let reply = client.stream().length(StreamServiceLengthRequest { key: key.clone() }).await?;
        emit(json!({"event": "answer", "length": reply.length()}));
    }
    Ok(())
}

fn emit(event: Value) {
    println!("{event}");
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Fails on a negative number, which a `Duration` cannot hold.
fn millis(value: &Value) -> Result<Option<Duration>> {
    let Some(millis) = value.as_i64() else { return Ok(None) };
    let millis = u64::try_from(millis).map_err(|_| "a duration or delay cannot be negative")?;
    Ok(Some(Duration::from_millis(millis)))
}
