//! The consumer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fourfold_client::proto::{
    Backoff, CreateGroupRequest, DeleteGroupRequest, Entry, GroupPolicy, PendingStage,
    StatusRequest, StreamServiceDeleteRequest,
};
use fourfold_client::{Client, Consumer, Failure, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::proxy::Proxy;
use crate::server::Server;
use crate::support::{add, number, pending, scenario, stored, until};

fn consumer(client: &Client, name: &str, policy: GroupPolicy) -> Consumer {
    Consumer::new(client, "orders", "workers", name).create_group("0", policy)
}

/// A running consumer whose handlers each wait for a permit.
struct Running {
    /// Each entry's number and count of deliveries.
    started: Arc<Mutex<Vec<(usize, u64)>>>,
    permits: Arc<Semaphore>,
    shutdown: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl Running {
    fn start(consumer: Consumer, permits: usize, work: fn(&Entry) -> Result<(), Failure>) -> Self {
        let started = Arc::new(Mutex::new(Vec::new()));
        let permits = Arc::new(Semaphore::new(permits));
        let log = started.clone();
        let gate = permits.clone();
        let shutdown = CancellationToken::new();
        let task =
            tokio::spawn(consumer.run_until(shutdown.clone().cancelled_owned(), move |entry| {
                log.lock().unwrap().push((number(&entry), entry.deliveries));
                let gate = gate.clone();
                async move {
                    gate.acquire().await?.forget();
                    work(&entry)
                }
            }));
        Self { started, permits, shutdown, task }
    }

    async fn until_started(&self, count: usize) {
        until(async || self.started.lock().unwrap().len() >= count).await;
    }

    async fn stop(self) -> Vec<(usize, u64)> {
        self.shutdown.cancel();
        self.task.await.unwrap().unwrap();
        self.started.lock().unwrap().clone()
    }
}

#[test]
fn handlers_run_up_to_the_concurrency_and_share_acks() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        add(&client, "orders", 0..96).await;
        let writes =
            async || client.admin().status(StatusRequest {}).await.unwrap().applied_index();
        let consumer = consumer(&client, "c1", GroupPolicy::default()).concurrency(32);
        let running = Running::start(consumer, 0, |_| Ok(()));
        running.until_started(32).await;
        let before = writes().await;
        assert_eq!(running.started.lock().unwrap().len(), 32);
        running.permits.add_permits(96);
        running.until_started(96).await;
        assert_eq!(running.stop().await.len(), 96);
        assert_eq!(pending(&client).await, []);
        let made = writes().await - before;
        assert!(made < 96, "{made} writes for 96 entries");
    });
}

#[test]
fn failures_become_dead_letters_with_their_reasons() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        add(&client, "orders", 0..4).await;
        let backoff = Some(Backoff { initial: Some(Default::default()), max: None });
        let policy = GroupPolicy {
            max_deliveries: 3,
            dead_letter_key: "dead".into(),
            backoff,
            ..Default::default()
        };
        let running =
            Running::start(consumer(&client, "c1", policy), 100, |entry| match number(entry) {
                0 => Err("拒".repeat(400).into()),
                1 => Err(Failure::fatal("malformed")),
                2 => panic!("a bug in the handler"),
                _ => Ok(()),
            });
        until(async || stored(&client, "dead").await.len() == 3).await;
        let mut started = running.stop().await;
        started.sort();
        assert_eq!(started, [(0, 1), (0, 2), (0, 3), (1, 1), (2, 1), (2, 2), (2, 3), (3, 1)]);

        let mut dead = stored(&client, "dead").await;
        dead.sort_by_key(number);
        let reason = |n: usize| dead[n].text("dead_letter.reason").unwrap();
        assert_eq!((reason(0), reason(1)), ("拒".repeat(341).as_str(), "malformed"));
        assert!(reason(2).contains("a bug in the handler"));
        assert_eq!(pending(&client).await, []);
    });
}

#[test]
fn a_retry_delay_brings_a_failed_entry_back_with_no_policy() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        add(&client, "orders", 0..1).await;
        let group = CreateGroupRequest {
            key: "orders".into(),
            group: "workers".into(),
            start: "0".into(),
            ..Default::default()
        };
        client.stream().create_group(group).await.unwrap();
        let patient =
            consumer(&client, "c1", GroupPolicy::default()).retry_delay(Duration::from_millis(10));
        let running = Running::start(patient, 100, |entry| match entry.deliveries {
            1 => Err("not yet".into()),
            _ => Ok(()),
        });
        running.until_started(2).await;
        assert_eq!(running.stop().await, [(0, 1), (0, 2)]);
    });
}

#[test]
fn a_retry_delay_replaces_the_backoff() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let ids = add(&client, "orders", 0..1).await;
        let patient =
            consumer(&client, "c1", GroupPolicy::default()).retry_delay(Duration::from_hours(1));
        let running = Running::start(patient, 1, |_| Err("not yet".into()));
        running.until_started(1).await;
        running.stop().await;
        let entry = pending(&client).await.remove(0);
        let added_ms: i64 = ids[0].split_once('-').unwrap().0.parse().unwrap();
        assert_eq!(entry.stage(), PendingStage::Resting);
        assert!(entry.due_time.unwrap().seconds >= added_ms / 1000 + 3600);
    });
}

#[test]
fn running_and_queued_entries_outlive_their_deadline() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let ids = add(&client, "orders", 0..3).await;
        let deadline = Duration::from_millis(1500);
        let policy = GroupPolicy { ack_deadline: deadline.try_into().ok(), ..Default::default() };
        // The first ack earns it an entry that it cannot start.
        let slow = Running::start(consumer(&client, "slow", policy.clone()), 1, |_| Ok(()));
        slow.until_started(2).await;
        until(async || pending(&client).await.last().is_some_and(|it| it.id == ids[2])).await;
        let rival = Running::start(consumer(&client, "rival", policy), 100, |_| Ok(()));

        // The length of the slow handler's work.
        tokio::time::sleep(deadline * 2).await;
        rival.until_started(1).await;
        slow.permits.add_permits(1);
        // A missed deadline would have counted a delivery, and giving back does not.
        assert_eq!(rival.stop().await, [(2, 1)]);
        assert_eq!(slow.stop().await, [(0, 1), (1, 1)]);
        assert_eq!(pending(&client).await, []);
    });
}

#[test]
fn a_shutdown_finishes_what_runs_and_gives_back_the_rest() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let ids = add(&client, "orders", 0..6).await;
        let consumer = |name| consumer(&client, name, GroupPolicy::default());
        let leaving = Running::start(consumer("c1").concurrency(2), 0, |_| Ok(()));
        leaving.until_started(2).await;
        // Two acks earn it two more entries than it can start.
        leaving.permits.add_permits(2);
        leaving.until_started(4).await;
        until(async || pending(&client).await.last().is_some_and(|it| it.id == ids[5])).await;
        leaving.shutdown.cancel();
        until(async || {
            pending(&client).await.iter().any(|it| it.consumer.is_none())
                || leaving.task.is_finished()
        })
        .await;
        assert!(!leaving.task.is_finished());
        leaving.permits.add_permits(2);
        assert_eq!(leaving.stop().await, [(0, 1), (1, 1), (2, 1), (3, 1)]);
        assert_eq!(pending(&client).await.len(), 2);

        let next = Running::start(consumer("c2"), 100, |_| Ok(()));
        next.until_started(2).await;
        assert_eq!(next.stop().await, [(4, 1), (5, 1)]);
        assert_eq!(pending(&client).await, []);
    });
}

#[test]
fn an_entry_that_is_resent_while_it_runs_does_not_start_again() {
    scenario(async {
        let server = Server::start();
        let proxy = Proxy::to(&server).await;
        let client = proxy.builder().build().unwrap();
        let direct = server.client();
        add(&direct, "orders", 0..1).await;
        let consumer = consumer(&client, "c1", GroupPolicy::default()).concurrency(4);
        let running = Running::start(consumer, 0, |_| Ok(()));
        running.until_started(1).await;
        proxy.cut();
        until(async || pending(&direct).await[0].deliveries() > 1).await;
        add(&direct, "orders", 1..2).await;
        running.until_started(2).await;
        running.permits.add_permits(100);
        assert_eq!(running.stop().await, [(0, 1), (1, 1)]);
        assert_eq!(pending(&direct).await, []);
    });
}

#[test]
fn a_deleted_entry_is_acknowledged_unseen() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        let mut ids = add(&client, "orders", 0..2).await;
        let consumer = consumer(&client, "c1", GroupPolicy::default()).concurrency(2);
        let crashed = Running::start(consumer.clone(), 0, |_| Ok(()));
        crashed.until_started(2).await;
        crashed.task.abort();
        ids.truncate(1);
        let request =
            StreamServiceDeleteRequest { key: "orders".into(), ids, ..Default::default() };
        client.stream().delete(request).await.unwrap();

        let running = Running::start(consumer, 100, |_| Ok(()));
        until(async || pending(&client).await.is_empty()).await;
        assert_eq!(running.stop().await, [(1, 2)]);
    });
}

#[test]
fn losing_the_group_ends_the_consumer() {
    scenario(async {
        let server = Server::start();
        let client = server.client();
        add(&client, "orders", 0..1).await;
        let running =
            Running::start(consumer(&client, "c1", GroupPolicy::default()), 1, |_| Ok(()));
        running.until_started(1).await;
        let request = DeleteGroupRequest {
            key: "orders".into(),
            group: "workers".into(),
            ..Default::default()
        };
        client.stream().delete_group(request).await.unwrap();
        assert_eq!(running.task.await.unwrap().unwrap_err().reason(), Some("NOGROUP"));
    });
}
