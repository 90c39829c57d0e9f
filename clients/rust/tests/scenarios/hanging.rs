//! Handlers that run out of time.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use fourfold_client::proto::{Entry, GroupPolicy, PendingEntry, PendingStage};
use fourfold_client::{Client, Consumer};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::server::Server;
use crate::support::{add, number, pending, scenario, stored, until};

fn impatient(client: &Client) -> Consumer {
    let policy =
        GroupPolicy { max_deliveries: 1, dead_letter_key: "dead".into(), ..Default::default() };
    Consumer::new(client, "orders", "workers", "c1")
        .create_group("0", policy)
        .max_handling_time(Duration::from_millis(500))
}

#[test]
fn an_overdue_handler_is_aborted_and_frees_its_slot() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        add(&client, "orders", 0..2).await;
        let went_on = CancellationToken::new();
        let handler = |entry: Entry| {
            let went_on = went_on.clone();
            async move {
                match number(&entry) {
                    0 => std::future::pending().await,
                    _ => went_on.cancel(),
                }
                Ok(())
            }
        };
        impatient(&client).run_until(went_on.cancelled(), handler).await.unwrap();
        let dead = stored(&client, "dead").await;
        let reasons = Vec::from_iter(dead.iter().map(|it| it.text("dead_letter.reason").unwrap()));
        assert_eq!(reasons, ["the handler ran for over 500ms"]);
        assert_eq!(pending(&client).await, []);
    });
}

#[test]
fn a_consumer_takes_entries_again_once_its_blocked_handler_returns() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let ids = add(&client, "orders", 0..2).await;
        let unblock = Arc::new(Barrier::new(2));
        let went_on = CancellationToken::new();
        let handler = |entry: Entry| {
            let unblock = unblock.clone();
            let went_on = went_on.clone();
            async move {
                match number(&entry) {
                    0 => _ = block_in_place(|| unblock.wait()),
                    _ => went_on.cancel(),
                }
                Ok(())
            }
        };
        let consuming = impatient(&client).run_until(went_on.cancelled(), handler);
        let (result, ()) = tokio::join!(consuming, async {
            until(async || !stored(&client, "dead").await.is_empty()).await;
            // A consumer that was still subscribed would be given it again.
            let is_given_back =
                |it: &PendingEntry| it.id == ids[1] && it.stage() == PendingStage::Ready;
            until(async || pending(&client).await.iter().any(is_given_back)).await;
            block_in_place(|| unblock.wait());
        });
        result.unwrap();
        assert_eq!(stored(&client, "dead").await.len(), 1);
        assert_eq!(pending(&client).await, []);
    });
}
