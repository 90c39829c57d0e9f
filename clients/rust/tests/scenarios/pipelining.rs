//! Calls that share one stream behave as calls of their own.

use std::time::Duration;

use fourfold_client::proto::{Cursor, FetchRequest, GetBitRequest, StatusRequest};
use fourfold_client::{Client, Code, Event, Reader};
use futures_util::future::join_all;

use crate::server::Server;
use crate::support::{add, scenario, stored_numbers, until};

fn pipelined(server: &Server) -> Client {
    Client::builder([&server.address]).pipelining(true).build().unwrap()
}

async fn open_streams(client: &Client) -> u64 {
    client.admin().status(StatusRequest {}).await.unwrap().subscriptions()
}

#[test]
fn calls_share_a_stream_that_ends_with_the_client_and_keep_their_errors() {
    scenario(async {
        let server = Server::start();
        let watcher = server.client();
        let client = pipelined(&server);
        join_all((0..2000).map(|n| add(&client, "orders", n..n + 1))).await;
        assert_eq!(stored_numbers(&client, "orders").await.len(), 2000);
        assert_eq!(open_streams(&watcher).await, 1);

        let wrong = GetBitRequest { key: "orders".into(), offset: 0 };
        let alone = watcher.bitmap().get_bit(wrong.clone()).await.unwrap_err();
        let piped = client.bitmap().get_bit(wrong).await.unwrap_err();
        assert_eq!(piped.reason(), Some("WRONGTYPE"));
        assert_eq!((piped.code(), piped.message()), (alone.code(), alone.message()));

        let streams = vec![Cursor { key: "none".into(), after: "0".into() }];
        let endless =
            FetchRequest { streams, block: Some(Default::default()), ..Default::default() };
        let hasty = client.with_timeout(Duration::from_millis(50));
        assert_eq!(hasty.stream().fetch(endless).await.unwrap_err().code(), Code::DeadlineExceeded);
        until(async || open_streams(&watcher).await == 1).await;
        drop((client, hasty));
        until(async || open_streams(&watcher).await == 0).await;
    });
}

#[test]
fn a_kill_loses_and_repeats_no_write_and_no_entry_of_a_wide_reader() {
    scenario(async {
        let mut server = Server::start();
        let client = pipelined(&server);
        let keys = Vec::from_iter((0..32).map(|it| format!("orders:{it}")));
        let mut reader = Reader::open(&client, keys.iter().map(|key| (key, "$"))).await.unwrap();
        let write = |key: &String| {
            let (client, key) = (client.clone(), key.clone());
            tokio::spawn(async move {
                for n in 0..50 {
                    add(&client, &key, n..n + 1).await;
                }
            })
        };
        let writers = Vec::from_iter(keys.iter().map(write));
        let mut read = vec![Vec::new(); keys.len()];
        for count in 0..50 * keys.len() {
            let Event::Entry { key, entry } = reader.next().await.unwrap().unwrap() else {
                panic!()
            };
            read[keys.iter().position(|it| *it == key).unwrap()]
                .push(crate::support::number(&entry));
            if count == 100 {
                server.restart();
            }
        }
        join_all(writers).await.into_iter().for_each(Result::unwrap);
        for (key, read) in keys.iter().zip(read) {
            assert_eq!(read, Vec::from_iter(0..50));
            assert_eq!(stored_numbers(&client, key).await, read);
        }
    });
}
