//! Running a part under its round's hold.
//!
//! A try runs the part and undoes it. The real run comes after the decision, and has the same keys, time
//! and limits. So it gives the results that the try gave, which are the ones that the caller has.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use compact_str::CompactString;
use foldhash::HashSet;
use itertools::Itertools;

use super::part::{Ran, finish};
use crate::api::{Error, Result};
use crate::engine::answer::Answer;
use crate::engine::context::Context;
use crate::engine::copied::PartReply;
use crate::engine::engine::Engine;
use crate::engine::growth::MemoryLeft;
use crate::engine::handler::{Handler, Outcome};
use crate::engine::job::{HeldPart, WriteResult};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::keyspace::Keyspace;
use crate::engine::write::Effects;
use crate::format::{PartStep, PartitionReply, Proposal};

fn answer(reply: PartitionReply) -> WriteResult {
    Ok(Outcome::Ready(Answer::Part(Box::new(reply.into()))))
}

impl Engine {
    pub(in crate::engine) fn run_part(
        &self,
        keyspace: &Keyspace,
        held: &HeldPart,
        effects: &mut Effects,
    ) -> WriteResult {
        let part = held.part();
        let proposal = held.row.logged();
        let keys = part.keys();
        if !held.is_real {
            // The first try may have come before a split, when this partition had all its keys.
            if let Some(first) = self.first_reply(proposal, keyspace)? {
                return answer(first);
            }
            let unheld = unheld_streams(keyspace, held, &keys);
            if !unheld.is_empty() {
                return answer(PartitionReply { unheld, ..Default::default() });
            }
        }
        let mut allowance = keyspace.version().late_expiry_allowance();
        keys.iter().for_each(|key| keyspace.expire_late_members(key, &mut allowance, effects));
        if keys.iter().any(|key| keyspace.has_late_members(key)) {
            return Err(Error::held());
        }

        let pieces = held.round.pieces();
        let run = |steps: &[PartStep], failures: &BTreeMap<usize, Error>, context: &mut Context| {
            context.growth.set(MemoryLeft(proposal.growth_bytes));
            context.slack.set(MemoryLeft(proposal.slack_bytes));
            part.run_steps(steps, failures, &pieces, context)
        };
        // A flush cannot be undone. In a try, it and what follows run on an empty keyspace instead.
        let flush = part.steps.iter().position(PartStep::flushes).filter(|_| !held.is_real);
        let (before, after) = part.steps.split_at(flush.unwrap_or(part.steps.len()));
        // A command that takes itself back cannot do so within a try, which is then made again without it.
        let mut failures = BTreeMap::new();
        let (mut ran, reply_bytes) = loop {
            let (mut ran, is_spoiled, reply_bytes) =
                keyspace.write(&keys, proposal.reply_bytes, effects, |context| {
                    let work = |it: &mut Context| {
                        (run(before, &failures, it), it.is_spoiled(), it.reply_bytes_left())
                    };
                    if held.is_real { work(context) } else { context.and_undo(work) }
                });
            match ran.pop_if(|_| is_spoiled) {
                Some(Err(error)) => _ = failures.insert(ran.len(), error),
                Some(Ok(_)) => unreachable!("a command fails if work within it does"),
                None => break (ran, reply_bytes),
            }
        };
        if !after.is_empty() {
            let mut empty = keyspace.private();
            empty.common = Keyspace::new(NonZeroUsize::MIN).common;
            empty.common.slots.set(self.slots());
            let rest = empty.write(&keys, reply_bytes, &mut <_>::default(), |it| {
                run(after, &BTreeMap::new(), it)
            });
            ran.extend(rest);
        }
        self.contain_damage(keyspace, &keys, effects)?;
        let ran: Vec<Ran> = ran.split_off(part.answered_from as usize);
        Ok(finish(ran).map(|reply: PartReply| Answer::Part(Box::new(reply))))
    }

    /// What to answer, if the proposal repeats a request. It may read the disk.
    pub(super) fn first_reply(
        &self,
        proposal: &Proposal,
        keyspace: &Keyspace,
    ) -> Result<Option<PartitionReply>> {
        if proposal.request_id.is_empty() {
            return Ok(None);
        }
        let first = self.requests.look_up(&proposal.request_id, keyspace).finish(proposal)?;
        let reply =
            |it: Answer| PartitionReply { answer: Some(it.into_many()), ..Default::default() };
        Ok(first.transpose()?.map(reply))
    }

    /// The streams here that a hold on these keys will probably need too. It errs only towards fewer.
    pub fn streams_to_hold(&self, keys: &[String]) -> Vec<String> {
        let keys = Keys::default().and("", keys, Access::Write, Indirect::Fences);
        let streams = self.keyspace.fence_streams(&keys).into_iter().unique();
        streams.filter(|key| self.slots().owns(key)).map_into().collect()
    }
}

/// The streams here that fences can append to during the part, and that its round does not hold.
fn unheld_streams(keyspace: &Keyspace, held: &HeldPart, keys: &Keys) -> Vec<String> {
    let Some(hold) = held.round.hold().filter(|it| it.everything.is_none()) else { return vec![] };
    let brought = held.part().brought_fence_streams().map(CompactString::from);
    let slots = keyspace.common.slots.get();
    let written = HashSet::from_iter(hold.written.iter().map(String::as_str));
    let streams = keyspace.appended_streams(keys).into_iter().chain(brought).unique();
    streams.filter(|key| slots.owns(key) && !written.contains(key.as_str())).map_into().collect()
}
