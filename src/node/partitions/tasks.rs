//! The tasks of a node that can have partitions.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use crate::node::budget::PAGE_BYTES;
use crate::node::caller::Caller;
use crate::node::node::Node;
use crate::replication::Replica;

pub async fn run(node: Arc<Node>) -> Infallible {
    let caller = Caller::new(node.clone(), PAGE_BYTES);
    let once_split = async {
        node.replicas.split().await;
        tokio::select! {
            never = node.directory.run() => never,
            never = caller.forget_finished_rounds() => never,
            never = follow_replicas(&caller) => never,
        }
    };
    tokio::select! {
        // The root's own split is a round too.
        never = caller.run_resolver() => never,
        never = once_split => never,
    }
}

/// Keeps a courier and a resolver running for each replica.
async fn follow_replicas(caller: &Caller) -> Infallible {
    let replicas = &caller.node.replicas;
    let mut changes = replicas.changes();
    let mut running = BTreeMap::<_, (Arc<Replica>, AbortOnDropHandle<Infallible>)>::new();
    loop {
        let now = replicas.others();
        running.retain(|_, (replica, _)| now.iter().any(|it| Arc::ptr_eq(it, replica)));
        for replica in now {
            running.entry(replica.first_slot()).or_insert_with(|| {
                let caller = caller.at(replica.clone());
                let task = tokio::spawn(async move {
                    tokio::select! {
                        never = caller.run_courier() => never,
                        never = caller.run_resolver() => never,
                    }
                });
                (replica, AbortOnDropHandle::new(task))
            });
        }
        _ = changes.changed().await;
    }
}
