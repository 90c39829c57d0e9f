//! What counts as losing the majority. These reach into a node, to do what no call can.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fourfold::api::Reason;
use fourfold::engine::{Keys, MayBlock};
use fourfold::format::Proposal;
use fourfold::format::proposal::Action;
use fourfold::node::{Node, Settings};
use fourfold::partition::Clock;
use fourfold::replication::ClusterOptions;
use serde_json::json;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_blocking;

use crate::support::{START_MS, copy_tree, soon, typed};

/// The directory of a cluster's only member.
const MEMBER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/member");
const ELECTION_TIMEOUT: Duration = Duration::from_millis(200);

async fn with_cluster_of_one(test: impl AsyncFnOnce(&Arc<Node>)) {
    let directory = copy_tree(Path::new(MEMBER));
    let mut settings = Settings::new(directory.path().into(), None);
    settings.clock = Clock::manual(watch::channel(START_MS).1);
    settings.cluster = Some(ClusterOptions {
        node_id: 1,
        initial: Default::default(),
        tls: None,
        election_timeout: ELECTION_TIMEOUT,
    });
    let node = Node::open(settings).unwrap();
    soon("quorum", node.replicas.root().replication.quorum().becomes(true)).await;
    test(&node).await;
    spawn_blocking(move || node.close()).await.unwrap().unwrap();
}

fn set_bit(key: &str) -> Proposal {
    let command = typed("Command", json!({"bitmap_set_bit": {"key": key, "value": true}}));
    Proposal { action: Some(Action::Command(Box::new(command))), ..Proposal::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_apply_is_not_a_lost_majority() {
    with_cluster_of_one(async |node| {
        let (lock, locked) = oneshot::channel();
        let (unlock, unlocked) = oneshot::channel::<()>();
        let partition = node.replicas.root().partition().clone();
        spawn_blocking(move || {
            partition.engine().inspect(&Keys::read("k"), MayBlock::Yes, |_| {
                lock.send(()).unwrap();
                _ = unlocked.blocking_recv();
            })
        });
        locked.await.unwrap();

        let mut written = node.replicas.root().partition().submit(set_bit("k")).unwrap();
        let quorum = node.replicas.root().replication.quorum();
        assert!(tokio::time::timeout(8 * ELECTION_TIMEOUT, quorum.lost()).await.is_err());
        assert!(quorum.is_current() && written.try_recv().is_err());
        drop(unlock);
        assert!(soon("write", written).await.unwrap().is_ok());
        soon("read", quorum.read_barrier()).await.unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_no_peer_would_take_fails_its_writes_and_no_others() {
    with_cluster_of_one(async |node| {
        let huge = Proposal { request_id: "r".repeat(63 << 20), ..set_bit("k") };
        let written = node.replicas.root().partition().submit(huge).unwrap();
        let error = soon("refusal", written).await.unwrap().err().unwrap();
        assert_eq!(error.reason, Reason::TooLarge, "{error}");
        let written = node.replicas.root().partition().submit(set_bit("k")).unwrap();
        assert!(soon("write", written).await.unwrap().is_ok());
    })
    .await;
}
