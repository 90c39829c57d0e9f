//! One round, as its coordinator runs it.

use std::collections::BTreeMap;

use futures_util::future::{join_all, try_join_all};

use super::interface::{Partitions, Runner, SpanningCall, Stop};
use super::recovery::{finish_everywhere, step};
use crate::api::{Error, Reason, Result};
use crate::engine::{Answer, PartReply};
use crate::format::partition_call::Request;
use crate::format::proposal::Action;
use crate::format::round_step::Step;
use crate::format::{Decision, Hold, KeyCopy, Part, Piece, Proposal, RoundId, RoundStep, Slots};

pub struct Round<'a> {
    partitions: &'a dyn Partitions,
    call: &'a SpanningCall,
    id: RoundId,
    /// For each partition that has been asked to hold keys, the token that it gave.
    tokens: BTreeMap<u32, u64>,
    /// Each partition's share of the reply.
    reply_bytes: u64,
    time_ms: u64,
    pieces: u32,
    /// What the parts may yet carry of copies, without pieces.
    inline_bytes: usize,
}

impl<'a> Round<'a> {
    pub fn new(partitions: &'a dyn Partitions, call: &'a SpanningCall, id: RoundId) -> Self {
        Self {
            partitions,
            call,
            id,
            tokens: BTreeMap::new(),
            reply_bytes: call.bounds.reply_bytes,
            time_ms: 0,
            pieces: 0,
            inline_bytes: call.bounds.piece_bytes,
        }
    }

    /// Asks all partitions at once, and fails if any has a key that is held.
    pub async fn hold_if_free(&mut self, holds: &[(Slots, Hold)]) -> Result<()> {
        let ask = |(slots, hold): &(Slots, Hold)| {
            self.partitions
                .call(slots.first, Request::Round(step(self.id, Step::Hold(hold.clone()))))
        };
        let replies = join_all(holds.iter().map(ask).collect::<Vec<_>>()).await;
        let noted = holds.iter().zip(replies).map(|(hold, reply)| self.note_hold(hold.0, reply));
        Vec::from_iter(noted).into_iter().collect()
    }

    /// Asks them in order, and waits at each.
    pub async fn hold_in_turn(&mut self, holds: &[(Slots, Hold)]) -> Result<()> {
        for (slots, hold) in holds {
            let request = Request::Wait(step(self.id, Step::Hold(hold.clone())));
            let reply = self.partitions.call(slots.first, request).await;
            self.note_hold(*slots, reply)?;
        }
        Ok(())
    }

    fn note_hold(&mut self, slots: Slots, reply: Result<PartReply>) -> Result<()> {
        // A Hold that failed may have been placed all the same.
        self.tokens.insert(slots.first, reply.as_ref().map_or(0, |it| it.fields.token));
        self.reply_bytes = self.call.bounds.reply_bytes / self.tokens.len() as u64;
        self.time_ms = self.time_ms.max(reply?.fields.time_ms);
        Ok(())
    }

    pub async fn abort(self) {
        self.finish(false).await;
    }

    /// Commits the round if it has an answer, unless its request has been made before. Returns what the
    /// caller is to be told. `HELD` says that the round was settled first, and may be tried again.
    pub async fn decide(self, outcome: Result<Answer>) -> Result<Answer> {
        let is_one = matches!(outcome, Ok(Answer::One(_)));
        let outcome = outcome.map(Answer::into_many);
        let is_kept = !self.call.request.request_id.is_empty();
        let answer =
            outcome.as_ref().ok().map(|it| if is_kept { it.clone() } else { <_>::default() });
        let decision =
            Decision { partitions: self.tokens.keys().copied().collect(), answer, is_one };
        let decided =
            self.partitions.log_in_metadata(self.proposal(0, Step::Decide(decision))).await;
        match decided.map(|reply| reply.fields) {
            // The partitions will ask the metadata group.
            Err(error)
                if matches!(error.reason, Reason::OutcomeUnknown | Reason::Unreadable)
                    && outcome.is_ok() =>
            {
                self.partitions.end_round(self.id, false);
                Err(Reason::OutcomeUnknown.error(error.message))
            }
            Ok(reply) if reply.is_confirmed => {
                self.finish(true).await;
                outcome.map(Answer::Many)
            }
            refused => {
                self.abort().await;
                refused?
                    .answer
                    .map(Answer::Many)
                    .ok_or_else(|| outcome.err().unwrap_or_else(Error::held))
            }
        }
    }

    async fn finish(self, commits: bool) {
        let first_slots = Vec::from_iter(self.tokens.into_keys());
        let is_finished = finish_everywhere(self.partitions, &first_slots, self.id, commits).await;
        self.partitions.end_round(self.id, commits && is_finished);
    }

    fn proposal(&self, token: u64, step: Step) -> Proposal {
        let step = RoundStep { id: Some(self.id), token, step: Some(step) };
        let action = Some(Action::Round(step.into()));
        Proposal { action, reply_bytes: self.reply_bytes, ..self.call.request.clone() }
    }

    async fn log(&self, partition: Slots, step: Step) -> Result<PartReply, Stop> {
        let proposal = self.proposal(self.tokens[&partition.first], step);
        let reply = self.partitions.call(partition.first, Request::Round(proposal)).await;
        let mut reply = reply.map_err(Stop::Call)?;
        match (reply.fields.answer.take(), &reply.fields.unheld[..]) {
            (Some(first), _) => Err(Stop::Repeat(first)),
            (None, []) => Ok(reply),
            (None, _) => Err(Stop::Unheld(reply.fields.unheld)),
        }
    }
}

#[tonic::async_trait]
impl Runner for Round<'_> {
    async fn run(
        &mut self,
        parts: Vec<(Slots, Part)>,
        is_last: bool,
    ) -> Result<Vec<PartReply>, Stop> {
        let log = |(slots, part): (Slots, Part)| {
            let part = Part { time_ms: self.time_ms, ..part };
            self.log(
                slots,
                if is_last && part.writes() { Step::Prepare(part) } else { Step::Try(part) },
            )
        };
        try_join_all(parts.into_iter().map(log).collect::<Vec<_>>()).await
    }

    async fn stage(&mut self, partition: Slots, copy: &mut KeyCopy) -> Result<(), Stop> {
        if let Some(left) = self.inline_bytes.checked_sub(copy.data.len()) {
            self.inline_bytes = left;
            return Ok(());
        }
        while !copy.data.is_empty() {
            let data = copy.data.split_to(self.call.bounds.piece_bytes.min(copy.data.len()));
            self.pieces += 1;
            copy.pieces.push(self.pieces);
            self.log(partition, Step::Stage(Piece { number: self.pieces, data })).await?;
        }
        Ok(())
    }

    fn time_ms(&self) -> u64 {
        self.time_ms
    }
}
