//! The producer.

use fourfold_client::proto::{Field, StatusRequest};
use fourfold_client::{Code, Producer, SendOptions};
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use tokio::task::coop::unconstrained;

use crate::proxy::Proxy;
use crate::server::Server;
use crate::support::{add, numbered, scenario, stored, stored_numbers};

#[test]
fn entries_are_batched_in_order_and_flushed_on_close() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let producer = Producer::new(&client);
        let mut receipts = Vec::new();
        for n in 0..3000 {
            receipts.push(producer.enqueue("a", numbered(n)).await.unwrap());
            drop(producer.enqueue("b", numbered(n)).await.unwrap());
        }
        producer.close().await;
        // Tokio would otherwise make even ready receipts yield, after a number of them.
        let ids = receipts.into_iter().map(|it| unconstrained(it).now_or_never().unwrap().unwrap());
        let ids = Vec::from_iter(ids);

        assert!(stored(&client, "a").await.iter().map(|entry| &entry.id).eq(&ids));
        assert_eq!(stored_numbers(&client, "a").await, Vec::from_iter(0..3000));
        assert_eq!(stored_numbers(&client, "b").await, Vec::from_iter(0..3000));
        let writes = client.admin().status(StatusRequest {}).await.unwrap().applied_index();
        assert!(writes < 600, "{writes} writes for 6,000 entries");
        let late = producer.send("a", numbered(0)).await.unwrap_err();
        assert_eq!(late.code(), Code::FailedPrecondition);
    });
}

#[test]
fn a_bad_entry_fails_alone() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let producer = Producer::new(&client);
        let sends = (0..20).map(|n| match n {
            5 | 6 => producer.send("orders", Vec::new()),
            12 => producer.send("orders", vec![Field::binary("big", vec![0; 2 << 20])]),
            _ => producer.send("orders", numbered(n)),
        });
        let results = join_all(sends).await;
        let failures = results.iter().enumerate();
        let failures = failures.filter_map(|(n, it)| Some((n, it.as_ref().err()?.reason()?)));
        assert_eq!(
            Vec::from_iter(failures),
            [(5, "INVALID_ARGUMENT"), (6, "INVALID_ARGUMENT"), (12, "TOO_LARGE")]
        );
        let good = (0..20).filter(|n| ![5, 6, 12].contains(n));
        assert_eq!(stored_numbers(&client, "orders").await, Vec::from_iter(good));
    });
}

#[test]
fn a_full_buffer_makes_senders_wait() {
    scenario(async {
        let server = Server::start();
        let proxy = Proxy::to(&server).await;
        let client = proxy.builder().build().unwrap();
        add(&client, "connect", 0..1).await;
        proxy.mute();

        let producer = Producer::with_buffer(&client, 25_000);
        let enqueue = |bytes| producer.enqueue("orders", [Field::binary("pad", vec![0; bytes])]);
        let mut receipts = try_join_all([enqueue(10_000), enqueue(10_000)]).await.unwrap();
        assert!(enqueue(10_000).now_or_never().is_none());
        proxy.cut();
        receipts.push(enqueue(50_000).await.unwrap());
        try_join_all(receipts).await.unwrap();
        assert_eq!(stored(&client, "orders").await.len(), 3);
    });
}

#[test]
fn deduplication_ids_stay_with_their_entries_and_their_producer() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let first = Producer::new(&client);
        let second = first.clone().deduplication_producer("second");
        let send = async |producer: &Producer, n: usize, fields| {
            let options = SendOptions::default().deduplication_id(n.to_string());
            producer.send_with("orders", fields, options).await.ok()
        };
        // The bad entry has the batch split.
        let fields = |n| if n == 2 { Vec::new() } else { numbered(n) };
        let ids = join_all((0..6).map(|n| send(&first, n, fields(n)))).await;
        let (repeat, other) =
            tokio::join!(send(&first, 4, numbered(4)), send(&second, 4, numbered(4)));
        assert_eq!(repeat, ids[4]);
        assert_ne!(other, ids[4]);
        assert_eq!(stored_numbers(&client, "orders").await, [0, 1, 3, 4, 5, 4]);
    });
}
