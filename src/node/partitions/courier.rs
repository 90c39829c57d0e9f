//! Taking a partition's fence events and dead letters to their streams in other partitions.
//!
//! The leader does this. Nothing depends on there being only one, since an inbox drops repeats.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep};

use crate::api::{Error, Result};
use crate::blocking::blocking;
use crate::engine::stream::ReadOutbox;
use crate::format::proposal::Action;
use crate::format::{Proposal, Relay, Relayed};
use crate::node::budget::PAGE_BYTES;
use crate::node::caller::Caller;

/// Each has a page in memory.
const RELAYS_MAX: usize = 16;
/// Between looks at whether this replica has come to lead.
const INTERVAL: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Caller {
    pub(super) async fn run_courier(&self) -> Infallible {
        let engine = self.partition().engine();
        let mut changes = self.partition().outbox_changes();
        let mut relays = FuturesUnordered::new();
        // For each stream that is not to be started now: `None` while it is being relayed, or when it may be tried again.
        let mut busy = BTreeMap::<String, Option<Instant>>::new();
        loop {
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(INTERVAL) => {}
                Some((key, relayed)) = relays.next() => self.note_relay(key, relayed, &mut busy),
            }
            busy.retain(|key, retry| retry.is_none() || engine.outbox(key).is_some());
            if !engine.has_outboxes() || !self.replica().replication.is_leader() {
                continue;
            }
            let mut waiting = engine.outboxes();
            waiting.retain(|(key, _)| {
                busy.get(key).is_none_or(|retry| retry.is_some_and(|it| it <= Instant::now()))
            });
            // Those that have failed go last, so that a partition that is down holds up no other's.
            waiting.sort_by_key(|(key, outbox)| (busy.get(key).copied(), outbox.since));
            for (key, _) in waiting.into_iter().take(RELAYS_MAX - relays.len()) {
                let has_failed = busy.insert(key.clone(), None).is_some();
                relays.push(async move {
                    let relayed = self.relay(&key).await;
                    (key, relayed.map_err(|error| (!has_failed).then_some(error)))
                });
            }
        }
    }

    /// The error is there the first time in a row.
    fn note_relay(
        &self,
        key: String,
        relayed: Result<(), Option<Error>>,
        busy: &mut BTreeMap<String, Option<Instant>>,
    ) {
        let Err(first_error) = relayed else {
            busy.remove(&key);
            return;
        };
        if let Some(error) = first_error {
            tracing::warn!(%error, ?key, "entries wait to be relayed to a stream in another partition");
        }
        busy.insert(key, Some(Instant::now() + RETRY_PAUSE));
    }

    async fn relay(&self, key: &str) -> Result<()> {
        let partition = self.partition().clone();
        let engine = partition.engine();
        let origin = Some(engine.slots());
        let floor = engine.relay_floor();
        let pinned = partition.pin(vec![key.into()]).await?;
        let read = ReadOutbox(key.into());
        let entries = blocking(move || {
            let page = partition.engine().read_pinned(&pinned, &read, 0, PAGE_BYTES);
            // The pin goes before the entries are loaded, or an append would copy the outbox.
            drop(pinned);
            page.expect("a stream has nothing overdue")?.finish()
        })
        .await?;
        if origin != Some(self.partition().engine().slots()) {
            return Ok(());
        }
        let Some(through_id) = entries.last().map(|last| last.id.to_string()) else {
            return Ok(());
        };
        let relay = Relay { origin, key: key.into(), entries, floor };
        self.route(Proposal::of(Action::Relay(relay.into()))).await?;
        let relayed = Action::Relayed(Relayed { key: key.into(), through_id });
        self.propose(self.admit(Proposal::of(relayed))?).await.map(drop)
    }
}
