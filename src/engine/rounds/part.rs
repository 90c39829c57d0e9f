//! Running the steps of a part, in order, under one set of locks.

use std::cell::RefCell;
use std::collections::BTreeMap;

use bytes::Bytes;
use bytesize::ByteSize;

use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, Condition, Error, FetchResponse, Reason, Reply, Result};
use crate::engine::copied::{Copied, PartReply};
use crate::engine::effort::Effort;
use crate::engine::handler::{Effect, Handler, Outcome, ready};
use crate::engine::key_set::{Access, Indirect, Keys};
use crate::engine::object::Object;
use crate::engine::stream::{DeadLetterKey, Resolve};
use crate::engine::value::Value;
use crate::engine::{Context, check, hyperloglog};
use crate::format::part_step::Step;
use crate::format::{CopyKeys, Delivery, Extent, GroupShare, KeyCopy, Part, PartStep, StepResult};

/// More steps than this, each quick to finish, are slow together.
const QUICK_STEPS: usize = 16;

pub type Ran = Result<Outcome<Product>>;

/// What one step gives.
#[derive(Default)]
pub struct Product {
    response: Option<Response>,
    copies: Vec<Copied>,
    texts: Vec<String>,
}

impl Product {
    fn of(response: impl Into<Response>) -> Self {
        Self { response: Some(response.into()), ..Self::default() }
    }

    fn of_texts(texts: Vec<String>) -> Self {
        Self { texts, ..Self::default() }
    }
}

impl PartStep {
    pub fn keys(&self) -> Keys<'_> {
        match &self.step {
            Some(Step::Command(command)) => command.keys(),
            Some(Step::Condition(it)) => Condition::keys(std::slice::from_ref(it)),
            Some(Step::Copy(copy)) => Keys::read_all("keys", &copy.keys),
            Some(Step::Put(copy)) => Keys::write(&copy.key, Indirect::Fences).and(
                "fence_streams",
                &copy.fence_streams,
                Access::Write,
                Indirect::Target,
            ),
            Some(Step::Visit(copy)) => Keys::write(&copy.key, Indirect::None),
            Some(Step::Redrive(it)) => it
                .request
                .as_ref()
                .map(|it| Keys::write(&it.key, Indirect::None))
                .unwrap_or_default(),
            Some(Step::Resolve(fetch)) => fetch.keys(),
            Some(Step::Deliver(share)) => {
                share.fetch.as_ref().map(Handler::keys).unwrap_or_default()
            }
            Some(Step::Standing(fetch) | Step::Company(fetch)) => fetch.keys(),
            Some(Step::DeadLetterKey(redrive)) => Keys::read(&redrive.key),
            None => Keys::default(),
        }
    }

    pub fn flushes(&self) -> bool {
        matches!(&self.step, Some(Step::Command(Command { request: Some(Request::KeyFlush(_)) })))
    }

    pub fn effect(&self) -> Effect {
        match &self.step {
            Some(Step::Command(command)) => command.effect(),
            Some(Step::Put(copy)) if copy.is_removal() => Effect::Frees,
            Some(Step::Put(_) | Step::Redrive(_)) => Effect::Write,
            Some(Step::Deliver(_) | Step::Company(_)) => Effect::Upkeep,
            _ => Effect::Read,
        }
    }
}

impl GroupShare {
    fn delivery(&self) -> Delivery {
        Delivery {
            fetch: self.fetch.clone(),
            total: if self.yields { 0 } else { u64::MAX },
            holds_elsewhere: self.holds_elsewhere,
            ..Delivery::unlimited()
        }
    }
}

impl KeyCopy {
    fn is_removal(&self) -> bool {
        self.pieces.is_empty() && self.data.is_empty()
    }

    fn object(&self, pieces: &BTreeMap<u32, Bytes>) -> Result<Box<Object>> {
        let staged = self.pieces.iter().filter_map(|number| pieces.get(number));
        let all = Vec::from_iter(staged.chain([&self.data]).map(|piece| &piece[..]));
        Ok(Copied::decode(Bytes::from(all.concat()))?.0)
    }
}

impl Part {
    pub fn writes(&self) -> bool {
        self.effect() != Effect::Read
    }

    pub(super) fn brought_fence_streams(&self) -> impl Iterator<Item = &String> {
        self.steps.iter().flat_map(|it| match &it.step {
            Some(Step::Put(copy)) => &copy.fence_streams[..],
            _ => &[],
        })
    }

    /// `failures` has the errors of steps that are not to be run. It stops after a step that spoils a try.
    pub(super) fn run_steps(
        &self,
        steps: &[PartStep],
        failures: &BTreeMap<usize, Error>,
        pieces: &BTreeMap<u32, Bytes>,
        context: &mut Context,
    ) -> Vec<Ran> {
        let visitors = RefCell::new(Vec::new());
        let mut copy_bytes = self.copy_bytes;
        let mut run = |step: &PartStep, context: &mut Context| match &step.step {
            Some(Step::Command(command)) => {
                let outcome = context.with_reply_room(!step.is_spent, |it| command.run(it));
                if let (Err(error), true) = (&outcome, command.effect() != Effect::Read) {
                    context.note_if_unreadable(error);
                }
                Ok(outcome?.map(Product::of))
            }
            Some(Step::Condition(condition)) => {
                ready(Product::of_texts(Vec::from_iter(condition.objection(context)?)))
            }
            Some(Step::Copy(keys)) => keys.copy(context, &mut copy_bytes),
            Some(Step::Put(copy)) if copy.is_removal() => {
                context.remove(&copy.key);
                ready(Product::default())
            }
            Some(Step::Put(copy)) => put(context, &*copy.object(pieces)?),
            // An outbox under that key shows that it is a stream, so it will do.
            Some(Step::Visit(copy)) if context.object(&copy.key).is_some() => ready(<_>::default()),
            Some(Step::Visit(copy)) => {
                visitors.borrow_mut().push(copy.key.clone());
                put(context, &*copy.object(pieces)?)
            }
            Some(Step::Redrive(redrive)) => {
                let (response, texts) = redrive.run(context)?;
                ready(Product { texts, ..Product::of(response) })
            }
            Some(Step::Resolve(fetch)) => {
                let cursors = Resolve(fetch.streams.clone()).run(context)?;
                Ok(cursors.map(|cursors| Product::of(FetchResponse { cursors, ..<_>::default() })))
            }
            Some(Step::Deliver(share)) => {
                let delivery = share.delivery();
                let outcome = context.with_reply_room(!step.is_spent, |it| delivery.run(it));
                Ok(outcome.inspect_err(|error| context.note_if_unreadable(error))?.map(Product::of))
            }
            Some(Step::Standing(fetch)) => {
                let names = fetch.standings(context).into_iter().map(|it| it.as_str_name().into());
                ready(Product::of_texts(names.collect()))
            }
            Some(Step::Company(fetch)) => {
                fetch.note_company(context, true)?;
                ready(Product::default())
            }
            Some(Step::DeadLetterKey(it)) => {
                let lookup = DeadLetterKey { key: it.key.clone(), group: it.group.clone() };
                Ok(lookup.run(context)?.map(|key| Product::of_texts(vec![key])))
            }
            None => check::required("step", None),
        };
        let mut ran = Vec::with_capacity(steps.len());
        for (at, step) in steps.iter().enumerate() {
            ran.push(failures.get(&at).cloned().map_or_else(|| run(step, context), Err));
            if matches!(step.step, Some(Step::Command(_))) {
                visitors.borrow_mut().drain(..).for_each(|key: String| _ = context.remove(&key));
            }
            if context.is_spoiled() {
                break;
            }
        }
        ran
    }
}

fn put(context: &mut Context, object: &Object) -> Ran {
    context.grow(|| object.value.nominal_bytes(context.now()))?;
    if object.value.fence_streams().next().is_some() {
        context.note_fences();
    }
    context.put(&object.key, object.value.duplicate());
    context.set_deadline(&object.key, object.deadline_ms);
    ready(Product::default())
}

impl CopyKeys {
    fn copy(&self, context: &Context, bytes_left: &mut u64) -> Ran {
        if self.extent() == Extent::Union {
            return self.union(context);
        }
        let copy = |object: &Object| match (self.extent(), &object.value) {
            (Extent::Unspecified, _) | (Extent::Operand, Value::Stream(_)) => object.heading_only(),
            _ => object.pin(),
        };
        let objects = self.keys.iter().filter_map(|key| context.object(key));
        let copies = Vec::from_iter(objects.map(copy).map(Copied));
        let bytes = copies.iter().map(Copied::bytes).sum();
        let Some(left) = bytes_left.checked_sub(bytes) else {
            let [bytes, left] = [bytes, *bytes_left].map(ByteSize);
            return Err(Reason::OutOfMemory.error(format!(
                "the call must copy {bytes} between partitions, and has memory for {left}; \
                 a common {{tag}} keeps keys in one partition"
            )));
        };
        *bytes_left = left;
        ready(Product { copies, ..Product::default() })
    }

    fn union(&self, context: &Context) -> Ran {
        let key = check::required("keys", self.keys.first())?.clone();
        let sketches = hyperloglog::sketches(context, &self.keys)?;
        Ok(Outcome::deferred(hyperloglog::is_long_union(&sketches), move || {
            let union = Value::Sketch(hyperloglog::union(&sketches));
            Ok(Product { copies: vec![Copied(Object::new(0, &key, union))], ..Product::default() })
        }))
    }
}

pub fn finish(ran: Vec<Ran>) -> Outcome<PartReply> {
    let is_slow = ran.len() > QUICK_STEPS || ran.iter().flatten().any(Outcome::is_slow);
    Outcome::deferred(is_slow, move || {
        let mut reply = PartReply::default();
        for outcome in ran {
            let failed = |error: Error| Product::of(Response::Error(error.into()));
            let Product { response, copies, texts } =
                outcome.and_then(Outcome::finish).unwrap_or_else(failed);
            let result =
                StepResult { reply: Some(Reply { response }), copies: copies.len() as u32, texts };
            reply.fields.results.push(result);
            reply.copies.extend(copies);
        }
        Ok(reply)
    })
}

/// As a read, with no hold.
impl Handler for Part {
    type Response = PartReply;

    fn keys(&self) -> Keys<'_> {
        self.steps.iter().map(PartStep::keys).fold(Keys::default(), Keys::union)
    }

    fn effect(&self) -> Effect {
        self.steps.iter().map(PartStep::effect).fold(Effect::Read, Ord::max)
    }

    fn effort(&self, context: &Context) -> Effort {
        let of_step = |it: &PartStep| match &it.step {
            Some(Step::Command(command)) => Effort(2) + command.effort(context),
            Some(Step::Deliver(share)) => Effort(2) + share.delivery().effort(context),
            _ => Effort(2),
        };
        self.steps.iter().map(of_step).sum()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<PartReply>> {
        let time_ms = context.now_ms();
        let reply =
            finish(self.run_steps(&self.steps, &BTreeMap::new(), &BTreeMap::new(), context));
        Ok(Outcome::deferred(reply.is_slow(), move || {
            let mut reply = reply.finish()?;
            reply.fields.time_ms = time_ms;
            Ok(reply)
        }))
    }
}
