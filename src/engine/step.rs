//! Running one part of a record, on the thread that applies records or in a job.

use compact_str::{CompactString, format_compact};
use itertools::Itertools;
use tokio::sync::oneshot;

use super::answer::Answer;
use super::check;
use super::context::Context;
use super::effort::{Effort, Patience};
use super::engine::Engine;
use super::growth::{Grants, MemoryLeft};
use super::handler::{Effect, Handler, Outcome};
use super::job::{Responder, Step, WriteResult};
use super::key_set::{Access, Keys};
use super::keyspace::Keyspace;
use super::timers;
use super::write::Effects;
use crate::api::{Error, Quoted, Reason, Result};
use crate::format::Proposal;
use crate::format::proposal::Action;
use crate::structures::stream::Allowance;

/// A request has no more items than its size over this, and takes about a step for eight of them.
const ITEM_BYTES_MIN: usize = 4;
const BYTES_PER_STEP: usize = 32;

/// What becomes of a step that is long, or whose keys are held.
pub enum Pace<'a> {
    /// It is left for a job.
    Inline(&'a mut Patience),
    /// It is run, since nothing else has its keys.
    Job,
}

enum Ran {
    First(WriteResult),
    /// Its request ID was in use, so it changed nothing.
    Repeat(WriteResult),
}

/// A proposal that has been run.
pub struct Answered {
    proposal: Proposal,
    result: WriteResult,
    responder: Responder,
}

impl Answered {
    /// Call it once the write shows in the engine's memory estimate.
    pub fn settle(self, grants: &Grants) -> Option<(oneshot::Sender<WriteResult>, WriteResult)> {
        grants.settle(&self.proposal);
        Some((self.responder?, self.result))
    }
}

pub fn keys_of(proposal: &Proposal) -> Keys<'_> {
    proposal.action.as_ref().map(Handler::keys).unwrap_or_default()
}

/// A request ID is held like a key, so that a repeat waits for the first try.
pub fn request_key(proposal: &Proposal) -> Option<CompactString> {
    let id = &proposal.request_id;
    (!id.is_empty()).then(|| format_compact!("\0{id}"))
}

impl Engine {
    /// Whatever is not to be done at this pace is put in `effects.deferred`.
    pub(super) fn run_step(
        &self,
        keyspace: &Keyspace,
        step: Step,
        pace: &mut Pace,
        effects: &mut Effects,
    ) -> Option<Answered> {
        let (proposal, result, responder) = match step {
            Step::Timers(key, allowance) => {
                self.run_timers(keyspace, &key, allowance, pace, effects);
                return None;
            }
            Step::Part(held, responder) => {
                let result = self.run_part(keyspace, &held, effects);
                if held.is_real {
                    self.run_timers_after(keyspace, &held.part().keys(), pace, effects);
                }
                return Some(Answered { proposal: Proposal::default(), result, responder });
            }
            Step::Reply(proposal, outcome, responder) => (proposal, Ok(outcome), responder),
            Step::Proposal(proposal, responder) => {
                match self.run_proposal(keyspace, &proposal, pace, effects) {
                    Some(Ran::First(result)) => (proposal, result, responder),
                    Some(Ran::Repeat(result)) => {
                        return Some(Answered { proposal, result, responder });
                    }
                    None => {
                        effects.deferred.push(Step::Proposal(proposal, responder));
                        return None;
                    }
                }
            }
        };
        if let (Some(Action::Delivery(delivery)), Err(_)) = (&proposal.action, &result) {
            // Other waiters were passed over for the entries that it did not take.
            effects.returned.extend(delivery.keys().owned());
        }
        let result = match result {
            result if proposal.request_id.is_empty() => result,
            Ok(outcome) if outcome.is_slow() && matches!(pace, Pace::Inline(_)) => {
                effects.deferred.push(Step::Reply(proposal, outcome, responder));
                return None;
            }
            result => result.map(|outcome| {
                // The write was made, so its ID is used even if its reply cannot be read.
                let answer = outcome.finish().unwrap_or_else(Answer::error);
                let (answer, bytes) = self.requests.keep(&proposal, answer, keyspace);
                effects.unsaved_bytes += bytes;
                Outcome::Ready(answer)
            }),
        };
        Some(Answered { proposal, result, responder })
    }

    /// `None`, with nothing done, if it is to be a job.
    fn run_proposal(
        &self,
        keyspace: &Keyspace,
        proposal: &Proposal,
        pace: &mut Pace,
        effects: &mut Effects,
    ) -> Option<Ran> {
        let keys = keys_of(proposal);
        let is_inline = matches!(pace, Pace::Inline(_));
        let has_many_keys = Effort::of(keys.declared().len()) > self.short_write;
        if is_inline && (has_many_keys || self.must_wait(&keys, proposal)) {
            return None;
        }
        // Only the courier names an outbox, and no hold keeps it from emptying one.
        if !matches!(proposal.action, Some(Action::Relayed(_)))
            && let Err(refusal) = keyspace.check_write(&keys)
        {
            return Some(Ran::First(Err(refusal)));
        }
        let id = &proposal.request_id;
        let lookup = (!id.is_empty()).then(|| self.requests.look_up(id, keyspace));
        if is_inline && lookup.as_ref().is_some_and(|it| !it.is_surely_new()) {
            return None;
        }
        let ran = match lookup.map_or(Ok(None), |it| it.finish(proposal)) {
            Ok(Some(first_reply)) => Ran::Repeat(first_reply.map(Outcome::Ready)),
            Err(error) => {
                let error = Error::from(error);
                effects.unreadable = Some(error.clone());
                Ran::First(self.contain_damage(keyspace, &keys, effects).and(Err(error)))
            }
            Ok(None)
                if let Err(error) = expire_late_members(keyspace, proposal, &keys, effects) =>
            {
                Ran::First(Err(error))
            }
            Ok(None) => {
                let result = keyspace.write(&keys, proposal.reply_bytes, effects, |context| {
                    let is_short = match pace {
                        Pace::Inline(patience) => patience.spend(effort(proposal, &keys, context)),
                        Pace::Job => true,
                    };
                    is_short.then(|| run(proposal, context))
                })?;
                Ran::First(self.contain_damage(keyspace, &keys, effects).and(result))
            }
        };
        self.run_timers_after(keyspace, &keys, pace, effects);
        Some(ran)
    }

    fn run_timers_after(
        &self,
        keyspace: &Keyspace,
        keys: &Keys,
        pace: &mut Pace,
        effects: &mut Effects,
    ) {
        let is_inline = matches!(pace, Pace::Inline(_));
        let may_have_timers = keyspace.has_due_work() || is_inline && self.holds.has_jobs();
        if may_have_timers && keyspace.version().names_timers() {
            let written = keys.declared().iter().filter(|it| it.access == Access::Write);
            let written = Vec::from_iter(written.map(|it| it.key).unique());
            let allowance = timers::share(written.len());
            written.iter().for_each(|key| self.run_timers(keyspace, key, allowance, pace, effects));
        }
    }

    /// Whether an earlier job stands in the proposal's way, or long work that must come first.
    fn must_wait(&self, keys: &Keys, proposal: &Proposal) -> bool {
        // The keys come first: a free one stays free, and only then are its fences there to read.
        let is_held = || {
            self.holds.has_any(keys.iter()) || {
                let fence_streams = self.keyspace.fence_streams(keys);
                let others = Vec::from_iter(fence_streams.into_iter().chain(request_key(proposal)));
                self.holds.has_any(others.iter().map(|it| it.as_str()))
            }
        };
        self.holds.has_jobs() && is_held()
            || keys.iter().any(|key| self.keyspace.has_late_members(key))
    }

    fn run_timers(
        &self,
        keyspace: &Keyspace,
        key: &str,
        mut allowance: Allowance,
        pace: &mut Pace,
        effects: &mut Effects,
    ) {
        let defer =
            move |effects: &mut Effects| effects.deferred.push(Step::Timers(key.into(), allowance));
        // A step that is yet to be made a job holds nothing, but must not be overtaken.
        let is_inline = matches!(pace, Pace::Inline(_));
        if is_inline && (!effects.deferred.is_empty() || self.holds.has_any([key])) {
            return defer(effects);
        }
        let Some(due) = keyspace.due(key, allowance) else { return };
        if keyspace.held.stop(due.keys().iter(), Access::Write) {
            return;
        }
        if let Pace::Inline(patience) = pace
            && (self.holds.has_any(due.reach()) || !patience.spend(due.effort))
        {
            return defer(effects);
        }
        self.run_due(keyspace, &due, &mut allowance, effects);
    }

    pub(super) fn run_due(
        &self,
        keyspace: &Keyspace,
        due: &timers::Due,
        allowance: &mut Allowance,
        effects: &mut Effects,
    ) {
        keyspace.run_timers(due, allowance, effects);
        _ = self.contain_damage(keyspace, &due.keys(), effects);
    }

    /// Follows each write. Fails if this replica's result may not be the others'.
    pub(super) fn contain_damage(
        &self,
        keyspace: &Keyspace,
        keys: &Keys,
        effects: &mut Effects,
    ) -> Result<()> {
        let met = effects.unreadable.take();
        if met.is_none() && !self.damage.has_diverged() {
            return Ok(());
        }
        let fence_streams = keyspace.fence_streams(keys);
        let fence_streams = fence_streams.iter().map(CompactString::as_str);
        let inherited =
            self.damage.check(keys.iter()).and(self.damage.check(fence_streams.clone()));
        if let Some(error) = &met {
            tracing::error!(%error, key = keys.iter().next(), "a write met damage, and failed");
        }
        if met.is_some() || inherited.is_err() {
            let written = keys.declared().iter().filter(|it| it.access == Access::Write);
            self.damage.diverge(written.map(|it| it.key));
            self.damage.diverge(fence_streams);
        }
        inherited
    }
}

/// No command may meet a member that has expired. Timers go on with those that make too many events for
/// one step, and meanwhile only a command that removes is run.
fn expire_late_members(
    keyspace: &Keyspace,
    proposal: &Proposal,
    keys: &Keys,
    effects: &mut Effects,
) -> Result<()> {
    if !keyspace.has_due_work() {
        return Ok(());
    }
    let mut allowance = keyspace.version().late_expiry_allowance();
    keys.iter().for_each(|key| keyspace.expire_late_members(key, &mut allowance, effects));
    let commands = proposal.action.iter().flat_map(Action::commands);
    let only_removes = || { commands }.all(|command| command.effect() == Effect::Frees);
    match keys.iter().find(|key| keyspace.has_late_members(key)) {
        Some(key) if !only_removes() => Err(Reason::Overloaded.error(format!(
            "fences are still reporting the expired members of key {}; try again soon",
            Quoted(key)
        ))),
        _ => Ok(()),
    }
}

fn effort(proposal: &Proposal, keys: &Keys, context: &Context) -> Effort {
    let Some(action) = &proposal.action else { return Effort::NONE };
    let bytes = action.encoded_len();
    let written = keys.declared().iter().filter(|it| it.access == Access::Write);
    let written = written.map(|it| it.key).dedup().filter_map(|key| context.value(key));
    let written =
        written.chain(context.fence_streams().iter().filter_map(|key| context.value(key)));
    let on_values = written.map(|value| value.effort_to_change(bytes / ITEM_BYTES_MIN)).sum();
    Effort::of(bytes / BYTES_PER_STEP + keys.declared().len()) + on_values + action.effort(context)
}

fn run(proposal: &Proposal, context: &mut Context) -> Result<Outcome<Answer>> {
    context.growth.set(MemoryLeft(proposal.growth_bytes));
    context.slack.set(MemoryLeft(proposal.slack_bytes));
    let result = check::required("action", proposal.action.as_ref())?.run(context);
    result.inspect_err(|error| context.note_if_unreadable(error))
}
