//! The role `route`: a call for each line of input, which names the method and the key.

use std::io;

use fourfold_client::proto::{
    Command, Cursor, ExecuteRequest, ExistsRequest, FetchRequest, Field, MergeRequest, NewEntry,
    StreamServiceAddRequest, command,
};
use fourfold_client::{Client, Reader};
use serde_json::json;

use crate::{Result, emit};

pub async fn route(client: &Client) -> Result {
    // This blocks only the main thread, and connections run on the others.
    for line in io::stdin().lines() {
        let line = line?;
        let (method, key) = line.split_once(' ').ok_or("no key")?;
        call(client, method, key.to_owned()).await?;
        emit(json!({"event": "answer"}));
    }
    Ok(())
}

async fn call(client: &Client, method: &str, key: String) -> Result {
    let exists = ExistsRequest { keys: vec![key.clone()] };
    let streams = vec![Cursor { key: key.clone(), after: "0".into() }];
    match method {
        "Add" => {
            let entry = NewEntry { fields: vec![Field::text("n", "0")], ..Default::default() };
            let entries = vec![entry];
            client
                .stream()
                .add(StreamServiceAddRequest { key, entries, ..Default::default() })
                .await?;
        }
        "Exists" => {
            client.key().exists(exists).await?;
        }
        "Merge" => {
            let destination = format!("{key}:sum");
            client.hyperloglog().merge(MergeRequest { destination, ..Default::default() }).await?;
        }
        "Fetch" => {
            client.stream().fetch(FetchRequest { streams, ..Default::default() }).await?;
        }
        "Execute" => {
            let commands = vec![Command { request: Some(command::Request::KeyExists(exists)) }];
            client.batch().execute(ExecuteRequest { commands, ..Default::default() }).await?;
        }
        "Read" => {
            let mut reader = Reader::open(client, [(key, "0")]).await?;
            reader.next().await.ok_or("no entry")??;
        }
        _ => return Err("no such method".into()),
    }
    Ok(())
}
