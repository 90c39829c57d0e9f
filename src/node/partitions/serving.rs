//! What a replica does for a call that has been routed to it, from this node or another.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use crate::api::{Error, Reason, Result};
use crate::engine::{Answer, Effect, Handler, Indirect, Keys, PartReply};
use crate::format::partition_call::Request;
use crate::format::proposal::Action;
use crate::format::round_step::Step;
use crate::format::{ManageRequest, PartRead, PartitionReply, Proposal};
use crate::node::caller::Caller;
use crate::replication::Replica;

/// The longest that a call waits for its stream's dead letters to arrive in another partition.
const RELAY_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

fn not_here() -> Error {
    Reason::NoQuorum.error("this node takes no calls for that partition")
}

impl Caller {
    pub(super) async fn serve_at(
        &self,
        replica: Arc<Replica>,
        request: &Request,
    ) -> Result<PartReply> {
        let is_open_to_all =
            replica.first_slot().is_none() || matches!(request, Request::Manage(_));
        let _taken =
            if is_open_to_all { None } else { Some(replica.take_call().ok_or_else(not_here)?) };
        let caller = self.at(replica);
        match request {
            Request::Whole(proposal) => caller.run_whole(proposal).await.map(Answer::into_part),
            _ => Box::pin(caller.serve_part(request)).await,
        }
    }

    async fn serve_part(&self, request: &Request) -> Result<PartReply> {
        let reply = PartitionReply::default();
        Ok(match request {
            Request::Whole(_) => unreachable!("it is no part"),
            Request::Read(read) => return self.read_part(read).await,
            Request::Round(step) => return self.log_step(step.clone()).await,
            Request::Wait(hold) => return self.hold_when_free(hold).await,
            Request::Check(read) => {
                PartitionReply { is_confirmed: self.is_unchanged(read).await?, ..reply }
            }
            Request::Permit(proposal) => self.permit_own_part(proposal).await.map(|()| reply)?,
            Request::Letters(groups) => PartitionReply {
                overview: Some(self.count_letters(groups.clone()).await?),
                ..reply
            },
            Request::Connected(it) => {
                let connected = self.replica().replication.connected(&it.groups).await;
                PartitionReply { connected: Some(connected.into()), ..reply }
            }
            Request::Overview(it) => {
                PartitionReply { overview: Some(self.overview_here(*it).await?), ..reply }
            }
            Request::Manage(it) => {
                PartitionReply { managed: Some(self.manage_here(it).await?), ..reply }
            }
            Request::Split(at) => self.split_here(*at).await.map(|()| reply)?,
            Request::Checkpoint(_) => self.checkpoint_here().await.map(|_| reply)?,
        }
        .into())
    }

    async fn run_whole(&self, proposal: &Proposal) -> Result<Answer> {
        let action = proposal.whole();
        let keys = action.keys();
        let engine = self.partition().engine();
        let is_logged = action.effect() != Effect::Read || !proposal.request_id.is_empty();
        self.replica().resources.calls.inc();
        let answer = loop {
            self.check_owner(&keys)?;
            if is_logged {
                self.wait_while_held(|| engine.must_write_later(&keys)).await?;
            }
            match self.run_here(proposal.clone()).await {
                Err(error) if error.reason == Reason::Held => {}
                answer => break answer,
            }
        };
        if !is_logged {
            // A split may have taken the keys away during the read.
            self.check_owner(&keys)?;
        }
        let fails_entries =
            || keys.declared().iter().any(|it| matches!(it.indirect, Indirect::DeadLetters(_)));
        if engine.is_split() && (!is_logged || fails_entries()) {
            Box::pin(self.await_dead_letters(&keys, is_logged)).await?;
        }
        answer
    }

    /// A caller that has seen an entry leave its group must find it in the dead-letter stream. So its
    /// reply waits for the letters that are on their way, unless their partition is not taking them.
    async fn await_dead_letters(&self, keys: &Keys<'_>, has_written: bool) -> Result<()> {
        let partition = self.partition();
        if has_written && partition.engine().holds_any(keys) {
            // The write's timers may be a job.
            partition.pin(keys.owned()).await?;
        }
        if !partition.engine().has_outboxes() {
            return Ok(());
        }
        for (key, outbox) in partition.engine().dead_letter_outboxes(keys) {
            let has_arrived =
                |(): &()| partition.engine().outbox(&key).is_none_or(|it| it.first > outbox.last);
            let mut changes = partition.outbox_changes();
            let deadline = (outbox.since + RELAY_PATIENCE).into();
            _ = tokio::time::timeout_at(deadline, changes.wait_for(has_arrived)).await;
        }
        Ok(())
    }

    async fn read_part(&self, read: &PartRead) -> Result<PartReply> {
        let part = read.part.clone().unwrap_or_default();
        let mut caller = self.clone();
        caller.note_arrival();
        self.replica().resources.calls.inc();
        // The token comes as late as it can, so that it is seldom older than what is read.
        caller.await_readable(&part.keys()).await?;
        let token = self.partition().engine().read_token();
        let mut reply = caller.read(part).await?;
        self.check_slots(read)?;
        reply.fields.token = token;
        if let Some(part) = read.part.as_ref().filter(|_| self.partition().engine().has_outboxes())
        {
            self.await_dead_letters(&part.keys(), false).await?;
        }
        Ok(reply)
    }

    async fn is_unchanged(&self, read: &PartRead) -> Result<bool> {
        self.read_barrier().await?;
        let is_unchanged = read
            .part
            .as_ref()
            .is_some_and(|it| self.partition().engine().is_unchanged(it, read.token));
        self.check_slots(read).map(|()| is_unchanged)
    }

    fn check_slots(&self, read: &PartRead) -> Result<()> {
        if read.slots == Some(self.partition().engine().slots()) {
            Ok(())
        } else {
            Err(Error::moved())
        }
    }

    /// Checks the streams that a write reaches through the keys here.
    async fn permit_own_part(&self, proposal: &Proposal) -> Result<()> {
        let slots = self.partition().engine().slots();
        self.permit_indirect_keys(&proposal.whole().keys().only(|key| slots.owns(key))).await
    }

    /// Admits and logs a step of a round.
    pub(super) async fn log_step(&self, mut proposal: Proposal) -> Result<PartReply> {
        let engine = self.partition().engine();
        let reply_bytes = proposal.reply_bytes;
        if let Some(Action::Round(round)) = &mut proposal.action {
            match &mut round.step {
                Some(Step::Hold(hold)) => {
                    self.replica().resources.calls.inc();
                    hold.written.append(&mut engine.streams_to_hold(&hold.written));
                }
                Some(Step::Try(_) | Step::Prepare(_)) => {
                    proposal.growth_bytes = Some(self.quota().bytes_left())
                }
                _ => {}
            }
        }
        let caller = Self { reply_bytes, ..self.clone() };
        caller.make_way_for(proposal.whole()).await;
        Ok(caller.propose(caller.admit(proposal)?).await?.into_part())
    }

    pub(super) async fn hold_when_free(&self, proposal: &Proposal) -> Result<PartReply> {
        let round =
            proposal.round_step().ok_or_else(|| Error::invalid("wait", "is of no round"))?;
        let Some(Step::Hold(hold)) = &round.step else {
            return Err(Error::invalid("wait", "is no hold"));
        };
        // Rounds for one key queue here, or each release would have them all log a Hold.
        let lanes = &self.replica().hold_lanes;
        let key = hold.written.first().or(hold.read.first()).map_or("", String::as_str);
        let _turn = lanes[xxh3_64(key.as_bytes()) as usize % lanes.len()].lock().await;
        let engine = self.partition().engine();
        loop {
            // One on every key is placed first, and then waits for the holds before it.
            self.wait_while_held(|| engine.must_hold_later(round.id.unwrap_or_default(), hold))
                .await?;
            // Writes that the same release has woken go first, so that rounds cannot starve them.
            tokio::task::yield_now().await;
            match self.log_step(proposal.clone()).await {
                Err(error) if error.reason == Reason::Held => {}
                held => return held,
            }
        }
    }

    /// Only the leader takes this, since it sends the snapshot.
    async fn manage_here(&self, request: &ManageRequest) -> Result<crate::format::ManageResponse> {
        let replication = &self.replica().replication;
        let peer = replication.peer().filter(|_| replication.is_leader()).ok_or_else(not_here)?;
        let change = request.request.clone().ok_or_else(|| Error::invalid("manage", "is empty"))?;
        let _limit = peer.limit_snapshots(request.bytes_per_second);
        replication.manage(change).await
    }
}
