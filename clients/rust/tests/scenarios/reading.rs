//! The reader.

use std::time::Duration;

use fourfold_client::proto::trim_rule::Threshold;
use fourfold_client::proto::{TrimRequest, TrimRule};
use fourfold_client::{Event, Reader};

use crate::proxy::Proxy;
use crate::server::Server;
use crate::support::{add, next_entry, number, scenario, until};

#[test]
fn a_trim_that_overtakes_the_reader_is_reported() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let ids = add(&client, "orders", 0..5).await;
        let trim =
            Some(TrimRule { threshold: Some(Threshold::MaxLength(1)), ..Default::default() });
        let request = TrimRequest { key: "orders".into(), trim, ..Default::default() };
        client.stream().trim(request).await.unwrap();

        let mut reader = Reader::open(&client, [("orders", &ids[0])]).await.unwrap();
        let gap = Event::Gap { key: "orders".into(), trimmed_through: ids[3].clone() };
        assert_eq!(reader.next().await.unwrap().unwrap(), gap);
        assert_eq!(number(&next_entry(&mut reader).await), 4);
    });
}

#[test]
fn a_silent_connection_is_replaced_and_nothing_is_skipped() {
    scenario(async {
        let server = Server::start();
        let proxy = Proxy::to(&server).await;
        let client = proxy.builder().heartbeat_timeout(Duration::from_secs(1)).build().unwrap();
        add(&server.client(), "orders", 0..1).await;
        let mut reader = Reader::open(&client, [("orders", "$")]).await.unwrap();
        proxy.mute();
        add(&server.client(), "orders", 1..2).await;
        assert_eq!(number(&next_entry(&mut reader).await), 1);
    });
}

#[test]
fn a_connection_that_answers_pings_but_sends_no_frames_is_replaced() {
    scenario(async {
        let server = Server::start();
        let proxy = Proxy::to(&server).await;
        // The server's heartbeats are further apart than this.
        let client = proxy.builder().heartbeat_timeout(Duration::from_secs(1)).build().unwrap();
        let mut reader = Reader::open(&client, [("orders", "$")]).await.unwrap();
        let (entry, _) = tokio::join!(next_entry(&mut reader), async {
            until(async || proxy.connections() > 1).await;
            add(&server.client(), "orders", 0..1).await
        });
        assert_eq!(number(&entry), 0);
    });
}

#[test]
fn slow_work_between_entries_is_not_silence() {
    scenario(async {
        let server = Server::start();
        let proxy = Proxy::to(&server).await;
        let limit = Duration::from_secs(2);
        let client = proxy.builder().heartbeat_timeout(limit).build().unwrap();
        let mut reader = Reader::open(&client, [("orders", "$")]).await.unwrap();
        tokio::time::sleep(limit + limit / 4).await;
        let (entry, _) = tokio::join!(next_entry(&mut reader), add(&client, "orders", 0..1));
        assert_eq!((number(&entry), proxy.connections()), (0, 1));
    });
}
