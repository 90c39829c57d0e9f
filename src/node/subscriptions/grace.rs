//! Work that was running when its group was given a deadline, or a shorter one.
//!
//! The consumer took those entries on other terms, and does not know to extend them. So the node does,
//! for as long as the subscription lasts. Entries of a consumer that has gone come back on time.

use std::collections::HashSet;

use tokio_util::task::AbortOnDropHandle;

use crate::api::*;
use crate::node::caller::Caller;

/// After this long, the consumer is taken to be hung.
const GRACE_MS: u64 = 15 * 60 * 1000;

/// Dropping this ends the extensions.
pub struct Grace {
    _extending: AbortOnDropHandle<Result<()>>,
}

impl Grace {
    /// `told` is the first batch with the new deadline, whose own entries need no grace.
    pub fn start(
        caller: &Caller,
        fetch: &FetchGroupRequest,
        told: &EntryBatch,
        deadline_ms: u64,
    ) -> Self {
        let extend = ExtendRequest {
            key: told.key.clone(),
            group: fetch.group.clone(),
            consumer: Some(fetch.consumer.clone()),
            ..ExtendRequest::default()
        };
        let exempt = told.entries.iter().map(|entry| entry.id.to_string()).collect();
        let caller = Caller { reads_locally: true, ..caller.clone() };
        Self {
            _extending: AbortOnDropHandle::new(tokio::spawn(keep_extending(
                caller,
                extend,
                exempt,
                deadline_ms,
            ))),
        }
    }
}

async fn keep_extending(
    caller: Caller,
    mut extend: ExtendRequest,
    exempt: HashSet<String>,
    deadline_ms: u64,
) -> Result<()> {
    let ExtendRequest { key, group, consumer, .. } = extend.clone();
    let held =
        caller.call(ListPendingRequest { key, group, consumer, ..Default::default() }).await?;
    extend.ids =
        held.entries.into_iter().map(|entry| entry.id).filter(|id| !exempt.contains(id)).collect();

    let clock = caller.partition().clock();
    let end_ms = clock.now_ms() + GRACE_MS;
    while !extend.ids.is_empty() && clock.now_ms() < end_ms {
        let next_ms = clock.now_ms() + deadline_ms.div_ceil(3);
        let lost = HashSet::<String>::from_iter(caller.call(extend.clone()).await?.lost_ids);
        extend.ids.retain(|id| !lost.contains(id));
        clock.reaches(next_ms).await;
    }
    Ok(())
}
