//! A server that is killed under a producer, a reader and a consumer.

use std::collections::BTreeSet;

use fourfold_client::proto::GroupPolicy;
use fourfold_client::{Consumer, Producer, Reader};
use futures_util::future::try_join_all;
use tokio::sync::watch;

use crate::server::Server;
use crate::support::{next_entry, number, numbered, pending, scenario, stored};

const ENTRIES: usize = 3000;

#[test]
fn nothing_is_lost_or_stored_twice() {
    scenario(async {
        let mut server = Server::start();
        let client = server.client();
        let (handled, mut progress) = watch::channel(BTreeSet::new());

        let consumer = Consumer::new(&client, "orders", "workers", "c1")
            .create_group("0", GroupPolicy::default())
            .concurrency(4);
        let all_handled = async move { drop(progress.wait_for(|it| it.len() == ENTRIES).await) };
        let consuming = tokio::spawn(consumer.run_until(all_handled, move |entry| {
            handled.send_modify(|it| _ = it.insert(number(&entry)));
            async { Ok(()) }
        }));

        let mut reader = Reader::open(&client, [("orders", "$")]).await.unwrap();
        // A small buffer keeps the producer at work through both kills.
        let producer = Producer::with_buffer(&client, 10_000);
        let producing = tokio::spawn(async move {
            let mut receipts = Vec::new();
            for n in 0..ENTRIES {
                receipts.push(producer.enqueue("orders", numbered(n)).await.unwrap());
            }
            try_join_all(receipts).await.unwrap()
        });

        let mut read = Vec::new();
        while read.len() < ENTRIES {
            read.push(next_entry(&mut reader).await);
            if [300, 1000].contains(&read.len()) {
                assert!(!producing.is_finished() && !consuming.is_finished());
                server.restart();
            }
        }
        let ids = producing.await.unwrap();
        consuming.await.unwrap().unwrap();

        assert!(read.iter().map(number).eq(0..ENTRIES));
        assert!(read.iter().map(|entry| &entry.id).eq(&ids));
        assert_eq!(stored(&client, "orders").await, read);
        assert_eq!(pending(&client).await, []);
    });
}
