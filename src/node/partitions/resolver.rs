//! Ending the rounds that their coordinators have left open.
//!
//! Time only decides when to ask. What happens to a round is for the metadata group to say.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use tokio::time::{sleep, timeout};

use super::spanning::Coordinator;
use crate::engine::OpenRound;
use crate::format::round_step::Step;
use crate::format::{ControlRequest, RoundId, RoundIds, control_request};
use crate::node::caller::Caller;
use crate::rounds::{self, Partitions};

/// A round is looked into once it has been open at two looks.
const INTERVAL: Duration = Duration::from_millis(250);
/// A decision holds nothing up, so it is given this many looks.
const DECISION_LOOKS: u32 = 8;
const AT_ONCE: usize = 64;

impl Caller {
    /// For a replica that has keys, or the metadata group.
    pub(super) async fn run_resolver(&self) -> Infallible {
        let engine = self.partition().engine();
        let mut seen = BTreeSet::new();
        loop {
            let has_keys = engine.slots().width() > 0;
            sleep(if has_keys { INTERVAL } else { DECISION_LOOKS * INTERVAL }).await;
            let open = engine.rounds.all();
            let seen_before =
                std::mem::replace(&mut seen, open.iter().map(OpenRound::token).collect());
            if self.replica().replication.is_leader() {
                let old =
                    Vec::from_iter(open.into_iter().filter(|it| seen_before.contains(&it.token())));
                stream::iter(old).for_each_concurrent(AT_ONCE, |round| self.resolve(round)).await;
            }
        }
    }

    /// If this fails, the round is still there at the next look.
    async fn resolve(&self, round: OpenRound) {
        let id = round.id();
        if self.is_coordinated(id).await {
            return;
        }
        let coordinator = Coordinator::new(self);
        match round.decided_for() {
            Some(first_slots)
                if rounds::finish_everywhere(&coordinator, first_slots, id, true).await =>
            {
                self.node.own_rounds.note_finished(id);
            }
            Some(_) => {}
            None => {
                _ = rounds::settle(&coordinator, self.replica().first_slot().unwrap_or(0), id).await
            }
        }
    }

    async fn is_coordinated(&self, id: RoundId) -> bool {
        let Some(root) = self.node.root_peer().filter(|_| id.node != self.node.settings.node_id())
        else {
            return self.node.own_rounds.is_open(id);
        };
        let request = Some(control_request::Request::Round(id));
        let ask = root.call(id.node, false, |mut it, route| async move {
            it.control(ControlRequest { route, request }).await
        });
        matches!(timeout(root.timing().election, ask).await, Ok(Ok(reply)) if reply.is_open)
    }

    pub(super) async fn forget_finished_rounds(&self) -> Infallible {
        loop {
            sleep(INTERVAL).await;
            let ids = self.node.own_rounds.take_finished();
            if !ids.is_empty() {
                // If this is lost, the metadata group's resolver comes to them.
                let forget = rounds::step(RoundId::default(), Step::Forget(RoundIds { ids }));
                _ = Coordinator::new(self).log_in_metadata(forget).await;
            }
        }
    }
}
