//! Real coordinators and partitions, with a seed in place of the network, compared with one unsplit engine.
//!
//! Several calls run at once. The seed loses, repeats and delays their messages, crashes coordinators and
//! replicas, settles rounds that are still running, and splits and moves partitions. The reference makes
//! each write at the moment that it is committed. Time passes only when no call is running, so that both
//! have the same.

mod calls;
mod group;
mod network;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fourfold::api::{Error, Reason, Result};
use fourfold::engine::stream::ReadOutbox;
use fourfold::engine::{Answer, Effect, Handler, MayBlock, PartReply, Unready, WriteResult};
use fourfold::format::partition_call::Request;
use fourfold::format::proposal::Action;
use fourfold::format::round_step::Step;
use fourfold::format::*;
use fourfold::partition::Clock;
use fourfold::rounds::{self, Bounds, Layout, Partitions, SpanningCall};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{oneshot, watch};

use self::calls::{Outcome, REPLY_BYTES, Reference};
use self::group::Group;
use self::network::{Message, Network};
use super::files::{Files, InMemory, OnDisk};
use crate::support::workload::Workload;
use crate::support::{START_MS, setting};

const PHASES: u32 = 60;
const PARTITIONS_MAX: usize = 6;

struct Call {
    proposal: Proposal,
    /// A write's from when it was committed, or a read's at each moment so far.
    expected: Vec<Outcome>,
    /// The reference's step at which its failure was last looked for.
    failures_as_of: u64,
    attempt: Option<LocalBoxFuture<'static, Result<Answer>>>,
}

/// A logged message that has no reply yet.
struct Logged {
    message: Message,
    result: oneshot::Receiver<WriteResult>,
}

#[derive(Debug, Default)]
struct Counts {
    commits: usize,
    spanning_reads: usize,
    settled: usize,
    crashes: usize,
    splits: usize,
    relays: usize,
}

struct World<F> {
    workload: Workload,
    time_ms: watch::Sender<u64>,
    groups: BTreeMap<Option<u32>, Group<F>>,
    reference: Reference,
    network: Arc<Network>,
    /// By request ID. A read has one only here.
    calls: BTreeMap<String, Call>,
    /// Splits, relays and resolvers.
    tasks: Vec<LocalBoxFuture<'static, ()>>,
    logged: Vec<Logged>,
    /// Repeats and messages that were given up on. They may come in a later phase.
    late: Vec<Message>,
    /// What callers go by. It is often out of date.
    layout: Layout,
    numbers: u64,
    has_holds: bool,
    counts: Counts,
}

fn outcome(answer: Result<Answer>) -> Outcome {
    super::log::responses(answer.map(fourfold::engine::Outcome::Ready))
}

impl<F: Files> World<F> {
    fn new(seed: u64) -> Self {
        let (time_ms, shown) = watch::channel(START_MS);
        Self {
            workload: Workload::new(seed),
            time_ms,
            groups: [(None, Group::root(&Clock::manual(shown)))].into(),
            reference: Reference::new(),
            network: Arc::default(),
            calls: BTreeMap::new(),
            tasks: Vec::new(),
            logged: Vec::new(),
            late: Vec::new(),
            layout: Layout::new([Slots::ALL]),
            numbers: 10,
            has_holds: true,
            counts: Counts::default(),
        }
    }

    fn run(mut self) -> Counts {
        for _ in 0..PHASES {
            let is_alone = self.one_in(6);
            for _ in 0..if is_alone { 1 } else { 8 } {
                let action = calls::action(&mut self.workload, is_alone);
                self.start_call(action);
            }
            self.note_failures();
            if self.groups.len() < 3 && self.one_in(2) {
                self.split(*self.groups.keys().last().unwrap());
            }
            let mut steps = 0;
            while !self.is_at_rest() {
                steps += 1;
                assert!(steps < 200_000, "the calls do not end");
                self.step(steps < 2000);
            }
            self.pass_time();
            self.compare();
        }
        self.counts
    }

    fn number(&mut self) -> u64 {
        self.numbers += 2 + u64::from(self.workload.below(2));
        self.numbers
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.workload.below(count) == 0
    }

    /// Until the first split, the root is the partition whose first slot is 0.
    fn address(&self, to: Option<u32>) -> Option<u32> {
        to.filter(|_| self.groups.len() > 1)
    }

    fn true_layout(&self) -> Layout {
        Layout::new(self.groups.values().map(|it| it.engine().slots()).filter(|it| it.width() > 0))
    }

    fn start_call(&mut self, action: Action) {
        let id = self.number().to_string();
        let is_read = action.effect() == Effect::Read;
        let expected = Vec::from_iter(is_read.then(|| calls::read(&self.reference.0, &action)));
        let request_id = if is_read { String::new() } else { id.clone() };
        let proposal = Proposal { request_id, reply_bytes: REPLY_BYTES, ..Proposal::of(action) };
        self.calls.insert(id, Call { proposal, expected, failures_as_of: u64::MAX, attempt: None });
    }

    fn is_at_rest(&self) -> bool {
        self.calls.is_empty()
            && self.tasks.is_empty()
            && self.logged.is_empty()
            && self.network.messages.lock().is_empty()
            && self
                .groups
                .values()
                .all(|it| it.engine().rounds.count() == 0 && !it.engine().has_outboxes())
    }

    /// Faults stop after a while, so that every call ends.
    fn step(&mut self, has_faults: bool) {
        self.poll();
        let at = self.workload.below(self.groups.len() as u32) as usize;
        let address = *self.groups.keys().nth(at).unwrap();
        let number = self.number();
        let choice = self.workload.below(64) as usize;
        let group = self.groups.get_mut(&address).unwrap();
        match self.workload.below(if has_faults { 1000 } else { 900 }) {
            0..560 => self.deliver_one(has_faults),
            560..860 => _ = group.serving().run_chosen_job(|ready| choice % ready),
            860..880 => self.relay(address),
            880..896 => self.resolve(address, false),
            896..900 => self.layout = self.true_layout(),
            900..920 => group.catch_up(1, choice as u64 % 4),
            920..930 => _ = group.replicas[1].partition.run_chosen_job(|ready| choice % ready),
            930..960 => group.replicas[choice % 2].advance_checkpoint(!choice.is_multiple_of(7)),
            960..964 => group.hand_over(),
            964..968 => {
                group.restart(choice % 2, choice / 2 % 2, number);
                self.counts.crashes += 1;
            }
            968..974 => self.resolve(address, true),
            974..977 => self.crash_coordinator(choice),
            977..980 if self.tasks.is_empty() => self.split(address),
            980.. if !self.late.is_empty() => {
                let message = self.late.swap_remove(choice % self.late.len());
                self.deliver(message);
            }
            _ => {}
        }
    }

    fn poll(&mut self) {
        for mut logged in std::mem::take(&mut self.logged) {
            match logged.result.try_recv() {
                Err(TryRecvError::Empty) => self.logged.push(logged),
                Err(TryRecvError::Closed) => {}
                Ok(result) => self.answer(
                    logged.message,
                    result.and_then(|it| it.finish()).map(Answer::into_part),
                ),
            }
        }
        let mut context = Context::from_waker(Waker::noop());
        self.tasks.retain_mut(|task| task.poll_unpin(&mut context).is_pending());
        let layout = self.true_layout();
        self.calls.retain(|id, call| {
            let attempt = call
                .attempt
                .get_or_insert_with(|| attempt(&call.proposal, &self.layout, &self.network));
            let Poll::Ready(answer) = attempt.poll_unpin(&mut context) else { return true };
            call.attempt = None;
            let passing = [
                Reason::Moved,
                Reason::Held,
                Reason::NoQuorum,
                Reason::OutcomeUnknown,
                Reason::Overloaded,
            ];
            if answer.as_ref().is_err_and(|error| passing.contains(&error.reason)) {
                self.layout = layout.clone();
                return true;
            }
            let found = outcome(answer);
            let is_spanning = layout.sole_owner(&call.proposal.whole().keys()) == Ok(None);
            self.counts.spanning_reads +=
                usize::from(is_spanning && call.proposal.request_id.is_empty());
            assert!(
                call.expected.contains(&found),
                "call {id} differs:\n{:.3000}\n{:.3000}\n{:.3000}",
                format!("{:?}", call.proposal),
                format!("{found:?}"),
                format!("{:?}", call.expected.last()),
            );
            false
        });
    }

    fn answer(&mut self, mut message: Message, reply: Result<PartReply>) {
        if matches!(message.request, Request::Wait(_)) && reply == Err(Error::held()) {
            return self.network.messages.lock().extend(Some(message).filter(is_awaited));
        }
        if let Some(sender) = message.reply.take() {
            _ = sender.send(reply);
        }
    }

    fn deliver_one(&mut self, has_faults: bool) {
        let count = self.network.messages.lock().len() as u32;
        let Some(at) = (count > 0).then(|| self.workload.below(count)) else { return };
        let mut message = self.network.messages.lock().swap_remove(at as usize);
        let unanswered = Message { to: message.to, request: message.request.clone(), reply: None };
        // A write that failed could be made by a repeat, after its caller has been answered.
        let may_be_late =
            !matches!(&message.request, Request::Whole(it) if !it.request_id.is_empty());
        match if has_faults { self.workload.below(80) } else { 9 } {
            0 if may_be_late => return self.late.push(unanswered),
            1 => message.reply = None,
            2..6 if may_be_late => self.late.push(unanswered),
            _ => {}
        }
        self.deliver(message);
    }

    fn deliver(&mut self, message: Message) {
        let address = self.address(message.to);
        let group = &self.groups[&address];
        let engine = group.engine();
        let reply = match &message.request {
            Request::Whole(it) if it.whole().effect() == Effect::Read => {
                self.read(address, it.whole())
            }
            Request::Read(PartRead { slots, .. }) | Request::Check(PartRead { slots, .. })
                if *slots != Some(engine.slots()) =>
            {
                Some(Err(Error::moved()))
            }
            Request::Read(read) => {
                let token = engine.read_token();
                self.read_with(address, read.part.as_ref().unwrap()).map(|reply| {
                    reply
                        .map(|it| PartReply { fields: PartitionReply { token, ..it.fields }, ..it })
                })
            }
            Request::Check(read) => {
                let is_confirmed = engine.is_unchanged(read.part.as_ref().unwrap(), read.token);
                Some(Ok(PartitionReply { is_confirmed, ..Default::default() }.into()))
            }
            Request::Wait(it) if is_in_vain(engine, it) => None,
            Request::Whole(it) | Request::Round(it) | Request::Wait(it) => {
                let proposal = it.clone();
                return self.log(address, proposal, message);
            }
            other => unreachable!("{other:?}"),
        };
        match reply {
            Some(reply) => self.answer(message, reply),
            None => self.network.messages.lock().extend(Some(message).filter(is_awaited)),
        }
    }

    fn read(&self, address: Option<u32>, action: &Action) -> Option<Result<PartReply>> {
        if !self.groups[&address].engine().slots().cover(&action.keys()) {
            return Some(Err(Error::moved()));
        }
        Some(self.read_with(address, action)?.map(Answer::into_part))
    }

    /// `None` if it must wait.
    fn read_with<H: Handler>(
        &self,
        address: Option<u32>,
        handler: &H,
    ) -> Option<Result<H::Response>> {
        let engine = self.groups[&address].engine();
        let keys = handler.keys();
        if keys.access_to_everything().is_some() {
            self.groups[&address].serving().finish_jobs().unwrap();
        }
        match engine.read(handler, 0, REPLY_BYTES, MayBlock::Yes) {
            Ok(outcome) => Some(outcome.and_then(|it| it.finish())),
            Err(unready) => {
                (unready == Unready::Overdue).then(|| unreachable!("all timers have run"))
            }
        }
    }

    fn log(&mut self, address: Option<u32>, mut proposal: Proposal, message: Message) {
        let number = self.number();
        let group = self.groups.get_mut(&address).unwrap();
        let step = proposal.round_step().cloned().unwrap_or_default();
        let was_open = step.id.and_then(|id| group.engine().rounds.get(id)).is_some();
        if let Some(Action::Round(round)) = &mut proposal.action
            && let Some(Step::Hold(hold)) = &mut round.step
            && !self.has_holds
        {
            hold.read.clear();
            hold.written.retain(|key| calls::RELAYED.contains(&key.as_str()));
        }
        // Which writes are made shows only once their jobs have run.
        let is_whole = step.step.is_none() && !proposal.request_id.is_empty();
        let is_made = is_whole && {
            group.serving().finish_jobs().unwrap();
            let keys = proposal.whole().keys();
            group.engine().slots().cover(&keys) && !group.engine().must_write_later(&keys)
        };
        let request_id = proposal.request_id.clone();
        self.logged.push(Logged { message, result: group.submit(proposal).unwrap() });
        assert!(group.commit(number).is_none());
        let is_open = step.id.and_then(|id| group.engine().rounds.get(id)).is_some();
        match step.step {
            Some(Step::Decide(_)) if is_open && !was_open => {
                self.counts.commits += 1;
                self.make_in_reference(&request_id);
            }
            None if is_made => self.make_in_reference(&request_id),
            _ => {}
        }
        self.note_failures();
    }

    fn make_in_reference(&mut self, request_id: &str) {
        let Some(call) = self.calls.get_mut(request_id) else { return };
        call.expected
            .extend(self.reference.apply(*self.time_ms.borrow(), Some(call.proposal.clone())));
        for call in self.calls.values_mut().filter(|call| call.proposal.request_id.is_empty()) {
            call.expected.push(calls::read(&self.reference.0, call.proposal.whole()));
        }
    }

    /// A write that fails changes nothing, so it may be given the failure of any moment while it runs.
    fn note_failures(&mut self) {
        for call in self.calls.values_mut().filter(|call| !call.proposal.request_id.is_empty()) {
            if call.failures_as_of != self.reference.0.steps() {
                call.expected.extend(self.reference.failure(call.proposal.whole()));
            }
        }
        let steps = self.reference.0.steps();
        self.calls.values_mut().for_each(|call| call.failures_as_of = steps);
    }

    fn crash_coordinator(&mut self, choice: usize) {
        let count = self.calls.len().max(1);
        self.calls
            .values_mut()
            .nth(choice % count)
            .into_iter()
            .for_each(|call| call.attempt = None);
    }

    /// Unless it `is_hasty`, it waits until every coordinator has ended.
    fn resolve(&mut self, address: Option<u32>, is_hasty: bool) {
        let is_stuck = self.logged.is_empty()
            && self.network.messages.lock().iter().all(|it| self.must_wait(it));
        let open = self.groups[&address].engine().rounds.all();
        let Some(round) = open
            .get(self.workload.below(8) as usize % open.len().max(1))
            .filter(|_| is_hasty || is_stuck)
        else {
            return;
        };
        let (id, decided_for) = (round.id(), round.decided_for().map(Vec::from));
        self.counts.settled += usize::from(decided_for.is_none());
        let network = self.network.clone();
        self.tasks.push(Box::pin(async move {
            let Some(first_slots) = decided_for else {
                _ = rounds::settle(&*network, address.unwrap_or(0), id).await;
                return;
            };
            let is_finished = rounds::finish_everywhere(&*network, &first_slots, id, true).await;
            network.end_round(id, is_finished);
            let ids = std::mem::take(&mut *network.finished.lock());
            _ = network.log_in_metadata(rounds::step(id, Step::Forget(RoundIds { ids }))).await;
        }));
    }

    fn must_wait(&self, message: &Message) -> bool {
        let engine = self.groups[&self.address(message.to)].engine();
        match &message.request {
            Request::Wait(it) => is_in_vain(engine, it),
            Request::Read(_) | Request::Whole(_) => engine.has_holds(),
            _ => false,
        }
    }

    /// Holds every key, and has a record split the partition. That is ignored if a round or an outbox is left.
    fn split(&mut self, address: Option<u32>) {
        let number = self.number();
        let slots = self.groups[&address].engine().slots();
        if slots.width() < 2 || self.groups.len() > PARTITIONS_MAX {
            return;
        }
        let at = if address.is_none() {
            0
        } else {
            slots.first + 1 + self.workload.below(slots.width() - 1)
        };
        let id = self.network.begin_round(&[], false).unwrap();
        let hold = Hold { everything: Some(slots), ..Hold::default() };
        let group = self.groups.get_mut(&address).unwrap();
        // A write is dropped if nobody awaits its reply.
        let _reply = group.submit(rounds::step(id, Step::Hold(hold)));
        assert!(group.commit(number).is_none());
        group.serving().split(Split { id: Some(id), at });
        if let Some(child) = group.tick(number) {
            self.counts.splits += 1;
            self.groups.insert(Some(at), child);
        }
    }

    fn relay(&mut self, address: Option<u32>) {
        let group = &self.groups[&address];
        let engine = group.engine();
        let floor = engine.relay_floor();
        group.serving().finish_jobs().unwrap();
        let Some((key, _)) = engine.outboxes().pop().filter(|_| self.tasks.len() < 3) else {
            return;
        };
        let pinned = engine
            .pin(&[key.as_str().into()], MayBlock::Yes)
            .unwrap()
            .finish()
            .now_or_never()
            .unwrap();
        let page = engine.read_pinned(&pinned.unwrap(), &ReadOutbox(key.clone()), 0, 2000);
        let entries = page.unwrap().unwrap().finish().unwrap();
        let relayed =
            Relayed { key: key.clone(), through_id: entries.last().unwrap().id.to_string() };
        let owner = self.true_layout().owner(&key).unwrap().first;
        let relay = Relay { origin: Some(engine.slots()), key, entries, floor };
        let network = self.network.clone();
        self.counts.relays += 1;
        self.tasks.push(Box::pin(async move {
            if network
                .send(Some(owner), Request::Whole(Proposal::of(Action::Relay(relay.into()))))
                .await
                .is_ok()
            {
                _ = network
                    .send(address, Request::Whole(Proposal::of(Action::Relayed(relayed))))
                    .await;
            }
        }));
    }

    fn pass_time(&mut self) {
        let step_ms = u64::from(self.workload.below(120));
        self.time_ms.send_modify(|now| *now += step_ms);
        let now_ms = *self.time_ms.borrow();
        self.reference.apply(now_ms, None);
        while self.reference.0.has_due_work(now_ms) {
            self.reference.apply(now_ms, None);
        }
        for group in self.groups.values_mut() {
            while group.engine().time_ms() < now_ms || group.serving().has_due_timers() {
                assert!(group.tick(0).is_none());
                group.serving().finish_jobs().unwrap();
            }
        }
        while !self.is_at_rest() {
            self.step(false);
        }
    }

    fn compare(&self) {
        self.groups.values().for_each(Group::check_replicas_agree);
        let layout = self.true_layout();
        for command in calls::whole_state() {
            let owner = layout.sole_owner(&command.keys()).unwrap().unwrap();
            let action = Action::Command(command.into());
            let [found, expected] =
                [self.groups[&self.address(Some(owner.first))].engine(), &self.reference.0]
                    .map(|engine| calls::read(engine, &action));
            assert!(
                found == expected,
                "the state differs: {action:?}\n{}",
                contrast(&found, &expected)
            );
        }
    }
}

/// Both as text, from just before their first difference.
fn contrast(found: &Outcome, expected: &Outcome) -> String {
    let texts = [found, expected].map(|it| format!("{it:?}"));
    let same = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b).count();
    texts
        .map(|it| String::from_iter(it.chars().skip(same.saturating_sub(300)).take(900)))
        .join("\n")
}

fn is_awaited(message: &Message) -> bool {
    message.reply.as_ref().is_some_and(|reply| !reply.is_closed())
}

fn is_in_vain(engine: &fourfold::engine::Engine, hold: &Proposal) -> bool {
    let RoundStep { id: Some(id), step: Some(Step::Hold(hold)), .. } = hold.round_step().unwrap()
    else {
        unreachable!()
    };
    engine.must_hold_later(*id, hold)
}

/// As a node routes a call.
fn attempt(
    proposal: &Proposal,
    layout: &Layout,
    network: &Arc<Network>,
) -> LocalBoxFuture<'static, Result<Answer>> {
    let (proposal, layout, network) = (proposal.clone(), layout.clone(), network.clone());
    Box::pin(async move {
        let owner = layout.sole_owner(&proposal.whole().keys())?;
        if let Some(owner) = owner {
            return Ok(network.call(owner.first, Request::Whole(proposal)).await?.into_answer());
        }
        let bounds = Bounds { reply_bytes: REPLY_BYTES, copy_bytes: u64::MAX, piece_bytes: 20_000 };
        let call = SpanningCall {
            action: proposal.whole().clone(),
            request: proposal.without_action(),
            bounds,
            reads_locally: false,
        };
        rounds::coordinate(&call, &layout, &*network).await
    })
}

#[test]
fn partitions_give_what_one_engine_does_through_crashes_repeats_splits_and_moves() {
    for seed in setting("SIMULATION_SEED", 0)..setting("SIMULATION_SEEDS", 3) {
        println!("seed {seed}");
        let counts = if seed % 3 == 2 {
            World::<OnDisk>::new(seed).run()
        } else {
            World::<InMemory>::new(seed).run()
        };
        println!("{counts:?}");
        let Counts { commits, spanning_reads, settled, crashes, splits, .. } = counts;
        assert!(
            commits > 30 && splits > 2 && ![spanning_reads, settled, crashes].contains(&0),
            "the run did too little"
        );
    }
}

#[test]
#[should_panic(expected = "differs")]
fn without_holds_they_do_not() {
    World::<InMemory> { has_holds: false, ..World::new(0) }.run();
}
