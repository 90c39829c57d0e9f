//! Applying a logged step of a round. Each is safe to apply twice, or late.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::api::{Error, Result};
use crate::engine::answer::Answer;
use crate::engine::copied::PartReply;
use crate::engine::engine::Engine;
use crate::engine::handler::Outcome;
use crate::engine::job::{HeldPart, Responder, Step as JobStep};
use crate::engine::jobs::Report;
use crate::engine::key_set::Access;
use crate::engine::open_rounds::OpenRound;
use crate::engine::step::Pace;
use crate::engine::write::Applied;
use crate::format::proposal::Action;
use crate::format::round_step::Step;
use crate::format::{Hold, PartitionReply, Proposal, RoundId, RoundRow, RoundStep};

impl Engine {
    /// The step must have been counted.
    pub(in crate::engine) fn apply_round_step(
        &self,
        mut proposal: Proposal,
        responder: Responder,
        applied: &mut Applied,
        report: Report,
    ) -> io::Result<()> {
        let Some(RoundStep { id, token, step: Some(step) }) = proposal.round_step() else {
            return Ok(());
        };
        let id = id.unwrap_or_default();
        let open = self.rounds.get(id);
        let held = open.as_ref().filter(|it| it.token() == *token);
        let reply = match (step, held) {
            (Step::Hold(hold), _) => {
                let placed = self.check_hold(hold, open.as_ref());
                placed.and_then(|()| self.hold(id, proposal, open))
            }
            (Step::Stage(_), Some(_)) => {
                self.keep_row(proposal);
                Ok(PartitionReply::default())
            }
            (Step::Try(part) | Step::Prepare(part), Some(round)) => {
                self.keyspace.time_ms.fetch_max(part.time_ms, Ordering::SeqCst);
                let is_kept = matches!(step, Step::Prepare(_)) && round.prepared().is_none();
                let new = if is_kept { self.keep_row(proposal) } else { self.row(proposal) };
                // A part that is prepared twice must give the same results both times.
                let (step, row) = round.prepared().cloned().unwrap_or((self.steps(), new));
                let part = HeldPart { round: round.clone(), row, step, is_real: false };
                return self.start_part(part, responder, applied, report);
            }
            (Step::Stage(_) | Step::Try(_) | Step::Prepare(_), None) => Err(Error::held()),
            (&Step::Finish(commits), _) => {
                open.map_or(Ok(()), |round| self.finish(round, commits, applied, report))?;
                Ok(PartitionReply::default())
            }
            (Step::Decide(_), _) => self.decide(id, &mut proposal, open.is_some(), applied),
            (Step::Settle(_), _) => {
                if open.is_none() {
                    self.rounds.settle(id);
                }
                Ok(PartitionReply { is_confirmed: open.is_some(), ..Default::default() })
            }
            (Step::Forget(finished), _) => {
                finished.ids.iter().for_each(|&id| self.rounds.remove(id));
                Ok(PartitionReply::default())
            }
        };
        let result = reply.map(|it| Outcome::Ready(Answer::Part(Box::new(PartReply::from(it)))));
        applied.answers.extend(responder.map(|responder| (responder, result)));
        Ok(())
    }

    fn check_hold(&self, hold: &Hold, open: Option<&OpenRound>) -> Result<()> {
        let slots = self.slots();
        let keys = || hold.written.iter().chain(&hold.read).map(String::as_str);
        if hold.everything.is_some_and(|it| it != slots) || !keys().all(|key| slots.owns(key)) {
            return Err(Error::moved());
        }
        let is_in_the_way = open.is_none() && self.keyspace.held.stop(keys(), Access::Write);
        if is_in_the_way { Err(Error::held()) } else { Ok(()) }
    }

    /// A hold on every key is placed at once, so that no later one can keep it waiting. It is granted
    /// when it is asked for again after the earlier ones have ended.
    fn hold(
        &self,
        id: RoundId,
        proposal: Proposal,
        open: Option<OpenRound>,
    ) -> Result<PartitionReply> {
        if open.is_none() {
            self.keep_row(proposal);
        }
        let round = self.rounds.get(id).expect("it has a row");
        let hold = round.hold().ok_or_else(Error::held)?;
        if open.is_none() {
            self.keyspace.held.insert(hold, round.token());
        }
        if hold.everything.is_some() && self.rounds.count() > 1 {
            return Err(Error::held());
        }
        Ok(PartitionReply { token: round.token(), time_ms: self.time_ms(), ..Default::default() })
    }

    /// The part is in line for its keys before they are released, so no read can come between.
    fn finish(
        &self,
        round: OpenRound,
        commits: bool,
        applied: &mut Applied,
        report: Report,
    ) -> io::Result<()> {
        if let Some((step, row)) = round.prepared().filter(|_| commits).cloned()
            && row.part().is_some_and(|part| part.writes())
        {
            let part = HeldPart { round: round.clone(), row, step, is_real: true };
            self.start_part(part, None, applied, report)?;
        }
        self.release(&round);
        applied.effects.has_released = true;
        Ok(())
    }

    pub(in crate::engine) fn release(&self, round: &OpenRound) {
        self.rounds.remove(round.id());
        round.hold().inspect(|hold| self.keyspace.held.remove(hold, round.token()));
    }

    /// A part is always a job, which gives it the round's time. One that holds every key needs no
    /// other time, since the partition's stands still meanwhile.
    fn start_part(
        &self,
        part: HeldPart,
        responder: Responder,
        applied: &mut Applied,
        report: Report,
    ) -> io::Result<()> {
        let holds_everything = part.round.hold().is_some_and(|it| it.everything.is_some());
        let step = JobStep::Part(part, responder);
        if !holds_everything {
            self.defer(step, 0);
            return Ok(());
        }
        self.finish_jobs(report)?;
        let answered = self.run_step(&self.keyspace, step, &mut Pace::Job, &mut applied.effects);
        applied.answers.extend(answered.and_then(|it| it.settle(&self.grants)));
        Ok(())
    }

    /// The metadata group has no keys and no jobs, so this may read the request window from disk.
    fn decide(
        &self,
        id: RoundId,
        proposal: &mut Proposal,
        is_committed: bool,
        applied: &mut Applied,
    ) -> Result<PartitionReply> {
        let committed = PartitionReply { is_confirmed: true, ..Default::default() };
        if is_committed {
            return Ok(committed);
        }
        if let Some(first) = self.first_reply(proposal, &self.keyspace)? {
            return Ok(first);
        }
        let Some(Action::Round(step)) = &mut proposal.action else { unreachable!("it has a step") };
        let Some(Step::Decide(decision)) = &mut step.step else { unreachable!("it is a decision") };
        let Some(answer) = decision.answer.take().filter(|_| !self.rounds.is_settled(id)) else {
            return Ok(PartitionReply::default());
        };
        let is_one = decision.is_one;
        if !proposal.request_id.is_empty() {
            let mut answer = Answer::Many(answer);
            if is_one {
                answer = Answer::one(answer.into_one()?);
            }
            applied.effects.unsaved_bytes += self.requests.keep(proposal, answer, &self.keyspace).1;
        }
        self.keep_row(std::mem::take(proposal));
        Ok(committed)
    }

    fn row(&self, proposal: Proposal) -> Arc<RoundRow> {
        Arc::new(RoundRow { proposal: Some(proposal), outage_ms: self.outage_ms() })
    }

    fn keep_row(&self, proposal: Proposal) -> Arc<RoundRow> {
        let row = self.row(proposal);
        self.rounds.add(self.steps(), row.clone());
        row
    }
}
