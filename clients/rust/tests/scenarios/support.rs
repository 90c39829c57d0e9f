//! Short forms of what many scenarios do.

use std::ops::Range;
use std::time::Duration;

use fourfold_client::proto::{
    Entry, Field, ListPendingRequest, NewEntry, PendingEntry, RangeRequest, StreamServiceAddRequest,
};
use fourfold_client::{Client, Event, Reader};
use futures_util::TryStreamExt;

/// Runs a scenario, and fails it if it hangs.
pub fn scenario(body: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), body).await }).unwrap();
}

/// Asks the server again until the answer is yes.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let mut pace = tokio::time::interval(Duration::from_millis(5));
    while !holds().await {
        pace.tick().await;
    }
}

pub fn numbered(n: usize) -> Vec<Field> {
    vec![Field::text("n", n.to_string())]
}

pub fn number(entry: &Entry) -> usize {
    entry.text("n").unwrap().parse().unwrap()
}

pub async fn add(client: &Client, key: &str, numbers: Range<usize>) -> Vec<String> {
    let entries = numbers.map(|n| NewEntry { fields: numbered(n), ..Default::default() }).collect();
    let request = StreamServiceAddRequest { key: key.into(), entries, ..Default::default() };
    client.stream().add(request).await.unwrap().ids
}

pub async fn stored(client: &Client, key: &str) -> Vec<Entry> {
    let request = RangeRequest { key: key.into(), ..Default::default() };
    client.stream().range_items(request).try_collect().await.unwrap()
}

pub async fn stored_numbers(client: &Client, key: &str) -> Vec<usize> {
    stored(client, key).await.iter().map(number).collect()
}

/// The pending entries of the group "workers" of the stream "orders".
pub async fn pending(client: &Client) -> Vec<PendingEntry> {
    let request =
        ListPendingRequest { key: "orders".into(), group: "workers".into(), ..Default::default() };
    client.stream().list_pending(request).await.unwrap().entries
}

pub async fn next_entry(reader: &mut Reader) -> Entry {
    match reader.next().await.unwrap().unwrap() {
        Event::Entry { entry, .. } => entry,
        gap => panic!("{gap:?}"),
    }
}
