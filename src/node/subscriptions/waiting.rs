//! A consumer's place among the partition's waiters.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::api::{FetchGroupRequest, Result};
use crate::blocking::blocking;
use crate::engine::stream::GroupView;
use crate::engine::{Context, Handler, MayBlock, WriteResult};
use crate::partition::{Partition, SubscriberId, Ticket, Waiter};

/// The standing places of a consumer of several streams.
pub struct Subscription {
    partition: Arc<Partition>,
    pub id: SubscriberId,
}

impl Subscription {
    pub fn start(partition: &Arc<Partition>, group: &str, keys: Vec<String>) -> Self {
        Self { partition: partition.clone(), id: partition.subscribe(group, keys) }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.partition.unsubscribe(self.id);
    }
}

/// Dropping this withdraws the waiter, so nothing is delivered to a reader that has gone.
pub struct Waiting {
    partition: Arc<Partition>,
    ticket: Ticket,
    pub result: oneshot::Receiver<WriteResult>,
    /// When the consumer must show that it is still here, or a group's policy will delete it.
    pub keepalive_ms: Option<u64>,
}

impl Waiting {
    pub async fn start(
        partition: &Arc<Partition>,
        fetch: &FetchGroupRequest,
        waiter: impl FnOnce(oneshot::Sender<WriteResult>) -> Waiter,
    ) -> Result<Self> {
        let (reply, result) = oneshot::channel();
        let mut unplaced = Some((waiter(reply), result));
        let mut place = |context: &Context| {
            let (waiter, result) = unplaced.take().expect("it is placed once");
            Self::place(partition, waiter, result, context)
        };
        let keys = fetch.keys();
        if let Ok(placed) = partition.engine().inspect(&keys, MayBlock::No, &mut place) {
            return placed;
        }
        let placed = partition.pin(keys.owned()).await?.inspect(&keys, place)?;
        // The streams may have been written to since they were pinned.
        let (partition, keys) = (partition.clone(), keys.owned());
        blocking(move || partition.serve_waiters(keys)).await;
        Ok(placed)
    }

    fn place(
        partition: &Arc<Partition>,
        waiter: Waiter,
        result: oneshot::Receiver<WriteResult>,
        context: &Context,
    ) -> Result<Self> {
        let fetch = &waiter.fetch;
        let views =
            fetch.streams.iter().flat_map(|it| GroupView::new(context, &it.key, &fetch.group));
        let keepalive_ms = views.filter_map(|it| it.keepalive_ms(&fetch.consumer)).min();
        let ticket = partition.add_waiter(waiter, context)?;
        Ok(Self { partition: partition.clone(), ticket, result, keepalive_ms })
    }

    /// Returns false if it is too late, and a delivery is on its way.
    pub fn withdraw(&self) -> bool {
        self.partition.remove_waiter(self.ticket)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.withdraw();
    }
}
