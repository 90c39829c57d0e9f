//! A consumer's place among the partition's waiters.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::api::{FetchGroupRequest, Result};
use crate::blocking::blocking;
use crate::engine::stream::GroupView;
use crate::engine::{Handler, MayBlock, WriteResult};
use crate::partition::{Partition, Ticket, Waiter};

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
        if let Some(placed) = Self::place(partition, fetch, &mut unplaced, MayBlock::No) {
            return placed;
        }
        let partition = partition.clone();
        let fetch = fetch.clone();
        let placed =
            blocking(move || Self::place(&partition, &fetch, &mut unplaced, MayBlock::Yes));
        placed.await.expect("a call that may block gets its locks")
    }

    /// `None`, with the waiter left where it was, if a lock would have to be waited for.
    fn place(
        partition: &Arc<Partition>,
        fetch: &FetchGroupRequest,
        unplaced: &mut Option<(Waiter, oneshot::Receiver<WriteResult>)>,
        may_block: MayBlock,
    ) -> Option<Result<Self>> {
        let placed = partition.engine().inspect(&fetch.keys(), may_block, |context| {
            let (waiter, result) = unplaced.take()?;
            let views =
                fetch.streams.iter().flat_map(|it| GroupView::new(context, &it.key, &fetch.group));
            let keepalive_ms = views.filter_map(|it| it.keepalive_ms(&fetch.consumer)).min();
            let ticket = partition.add_waiter(waiter, context);
            Some(ticket.map(|ticket| Self {
                partition: partition.clone(),
                ticket,
                result,
                keepalive_ms,
            }))
        });
        placed.ok()?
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
