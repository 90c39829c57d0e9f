//! Waiting until a delivery would find something, without making one.

use std::time::Duration;

use futures_util::stream::{self, StreamExt};

use super::group_reader::{group_fetch, window};
use crate::api::{FetchGroupRequest, Result, time};
use crate::engine::stream::GroupView;
use crate::engine::{Context, Handler, MayBlock};
use crate::format::{Delivery, GroupLeg, SessionResponse};
use crate::node::caller::Caller;
use crate::node::partitions::sessions::Frames;

/// Only a new entry wakes it. A retry, a claim or room in the consumer's window is found by looking again.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// The first look comes after this, so that an estimate which is too high cannot make the consumer spin.
const FIRST_LOOK: Duration = Duration::from_millis(2);

impl Caller {
    pub(in crate::node) fn await_group_here(&self, leg: GroupLeg) -> Result<Frames> {
        let request = leg.request.unwrap_or_default();
        let fetch = group_fetch(&request)?;
        let limits = window(&request);
        let partition = self.partition();
        let wakeup = partition.watch(fetch.keys().iter());
        let open_call = partition.presence.open(fetch.keys().iter(), &fetch.group, &fetch.consumer);
        self.check_serves(&fetch.keys())?;
        let caller = self.clone();
        let ready = async move {
            let _open_call = open_call;
            let partition = caller.partition();
            tokio::time::sleep(FIRST_LOOK).await;
            loop {
                let look =
                    |context: &Context| has_something(context, &fetch, &limits, partition.now_ms());
                if partition.engine().inspect(&fetch.keys(), MayBlock::No, look) == Ok(true) {
                    return Ok(SessionResponse::default());
                }
                tokio::select! {
                    () = wakeup.changed() => {}
                    () = tokio::time::sleep(LOOK_INTERVAL) => {}
                    error = caller.interruption() => return Err(error),
                }
            }
        };
        Ok(stream::once(ready).boxed())
    }
}

/// A missing group counts too, since the delivery is what reports that.
fn has_something(
    context: &Context,
    fetch: &FetchGroupRequest,
    limits: &Delivery,
    now_ms: u64,
) -> bool {
    let consumer = &fetch.consumer;
    let claim_idle_ms = fetch.claim_idle.and_then(time::duration_ms).map(|ms| ms as u64);
    let is_due = |ms: Option<u64>| ms.is_some_and(|ms| ms <= now_ms);
    let has_entries = |view: &GroupView| {
        view.backlog(1) + view.retries() > 0
            || view.suspects() > 0 && view.holds_nothing(consumer)
            || is_due(claim_idle_ms.and_then(|ms| view.claimable_at_ms(ms)))
    };
    fetch.streams.iter().any(|cursor| {
        GroupView::new(context, &cursor.key, &fetch.group).ok().is_none_or(|view| {
            is_due(view.keepalive_ms(consumer))
                || has_entries(&view) && view.has_capacity(consumer, limits)
        })
    })
}
