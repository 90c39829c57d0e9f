//! A call's parts, while its commands are turned into steps.
//!
//! Most commands only add steps, and are answered from those once the whole parts have been run. A command
//! that needs a result first *probes*: it has the steps so far run, and its own after them, to no effect.

use std::collections::BTreeMap;

use super::interface::{Bounds, Partitions, Runner, Stop, compute};
use super::layout::Layout;
use crate::api::reply::Response;
use crate::api::{Call, Command, Result};
use crate::engine::{Copied, Effect, Limits, PartReply};
use crate::format::part_step::Step;
use crate::format::{KeyCopy, Part, PartStep, Slots};

/// A step, and the partition that is to run it.
pub type Placed = (Slots, PartStep);

pub fn placed(partition: Slots, step: Step) -> Placed {
    (partition, PartStep { step: Some(step), is_spent: false })
}

pub fn command(partition: Slots, command: impl Into<Command>) -> Placed {
    placed(partition, Step::Command(command.into()))
}

/// What a step gave, unless it failed.
#[derive(Default)]
pub struct Output {
    pub response: Option<Response>,
    pub copies: Vec<Copied>,
    pub texts: Vec<String>,
}

impl Output {
    pub fn into_response(self) -> Response {
        self.response.expect("a command's step has a response")
    }

    pub fn response_to<C: Call>(self) -> C::Response {
        C::response(self.into_response()).expect("a command has its own kind of response")
    }
}

fn outputs(PartReply { fields, copies, .. }: PartReply) -> Vec<Result<Output>> {
    let mut copies = copies.into_iter();
    let output = |result: crate::format::StepResult| {
        let copies = copies.by_ref().take(result.copies as usize).collect();
        match result.reply.and_then(|it| it.response) {
            Some(Response::Error(error)) => Err(error.into()),
            response => Ok(Output { response, copies, texts: result.texts }),
        }
    };
    fields.results.into_iter().map(output).collect()
}

/// Makes a command's response from the outputs of its steps. It takes what it uses of `reply_bytes`.
pub type Merge = Box<dyn FnOnce(Vec<Output>, &mut Limits) -> Result<Response> + Send>;

pub fn merge(merge: impl FnOnce(Vec<Output>) -> Response + Send + 'static) -> Merge {
    Box::new(|outputs, _| Ok(merge(outputs)))
}

/// A step's partition, and its number in that part.
#[derive(Clone, Copy)]
pub struct Place(u32, usize);

/// A command whose steps are in the draft.
pub struct Pending {
    places: Vec<Place>,
    merge: Merge,
}

impl Pending {
    pub fn done(result: Result<Response>) -> Self {
        Self { places: Vec::new(), merge: Box::new(|_, _| result) }
    }
}

/// The outputs of the whole parts.
pub struct Outputs(BTreeMap<u32, Vec<Result<Output>>>);

impl Outputs {
    pub fn take(&mut self, Place(partition, at): Place) -> Result<Output> {
        let output = &mut self.0.get_mut(&partition).expect("every part was run")[at];
        std::mem::replace(output, Ok(Output::default()))
    }

    pub fn answer(&mut self, pending: Pending, limits: &mut Limits) -> Result<Response> {
        let outputs = pending.places.into_iter().map(|place| self.take(place));
        (pending.merge)(outputs.collect::<Result<_>>()?, limits)
    }

    pub fn has_copies(&self) -> bool {
        self.0.values().flatten().flatten().any(|output| !output.copies.is_empty())
    }
}

pub struct Draft<'a> {
    pub layout: &'a Layout,
    pub partitions: &'a dyn Partitions,
    pub bounds: Bounds,
    runner: &'a mut dyn Runner,
    parts: BTreeMap<u32, (Slots, Vec<PartStep>)>,
    /// Steps of commands that have been answered already.
    relied_on: Vec<Place>,
}

impl<'a> Draft<'a> {
    pub fn new(
        layout: &'a Layout,
        partitions: &'a dyn Partitions,
        runner: &'a mut dyn Runner,
        bounds: Bounds,
    ) -> Self {
        let parts = BTreeMap::new();
        Self { layout, partitions, bounds, runner, parts, relied_on: Vec::new() }
    }

    pub fn limits(&self) -> Limits {
        let Bounds { reply_bytes, copy_bytes, .. } = self.bounds;
        Limits { time_ms: self.runner.time_ms(), reply_bytes, growth_bytes: copy_bytes }
    }

    pub fn push(&mut self, (partition, step): Placed) -> Place {
        let steps = &mut self.parts.entry(partition.first).or_insert((partition, Vec::new())).1;
        steps.push(step);
        Place(partition.first, steps.len() - 1)
    }

    pub fn later(&mut self, steps: Vec<Placed>, merge: Merge) -> Pending {
        Pending { places: steps.into_iter().map(|step| self.push(step)).collect(), merge }
    }

    /// For a step whose own response is the command's.
    pub fn later_as_is(&mut self, step: Placed) -> Pending {
        self.later(vec![step], merge(|mut outputs| outputs.remove(0).into_response()))
    }

    /// If this step fails, so does the whole call.
    pub fn rely_on(&mut self, step: Placed) {
        let place = self.push(step);
        self.relied_on.push(place);
    }

    /// Relies on a step that takes a copy to this partition.
    pub async fn send(
        &mut self,
        partition: Slots,
        mut copy: KeyCopy,
        step: fn(KeyCopy) -> Step,
    ) -> Result<(), Stop> {
        self.runner.stage(partition, &mut copy).await?;
        self.rely_on(placed(partition, step(copy)));
        Ok(())
    }

    /// What these steps would give if they came next. The first to fail fails the command.
    pub async fn probe(&mut self, steps: Vec<Placed>) -> Result<Vec<Output>, Stop> {
        let mut parts = BTreeMap::<u32, (Slots, Part)>::new();
        let mut places = Vec::new();
        for (partition, step) in steps {
            let earlier = || (partition, self.earlier_writes(partition));
            let part = &mut parts.entry(partition.first).or_insert_with(earlier).1;
            places.push(Place(partition.first, part.steps.len() - part.answered_from as usize));
            part.steps.push(step);
        }
        let mut outputs = self.run(parts.into_values().collect(), false).await?;
        Ok(places.into_iter().map(|place| outputs.take(place)).collect::<Result<_>>()?)
    }

    pub async fn probe_one(&mut self, step: Placed) -> Result<Output, Stop> {
        Ok(self.probe(vec![step]).await?.remove(0))
    }

    /// A read's response, now.
    pub async fn answer_now(&mut self, steps: Vec<Placed>, merge: Merge) -> Result<Response, Stop> {
        let outputs = self.probe(steps).await?;
        let mut limits = self.limits();
        Ok(compute(self.partitions, move || merge(outputs, &mut limits)).await?)
    }

    /// Runs the whole parts.
    pub async fn finish(&mut self) -> Result<Outputs, Stop> {
        let parts = std::mem::take(&mut self.parts).into_values();
        let parts = parts.map(|(slots, steps)| (slots, Part { steps, ..Part::default() }));
        let mut outputs = self.run(parts.collect(), true).await?;
        for &place in &self.relied_on {
            outputs.take(place).map_err(Stop::Call)?;
        }
        Ok(outputs)
    }

    /// The steps so far, up to the last that writes.
    fn earlier_writes(&self, partition: Slots) -> Part {
        let steps = self.parts.get(&partition.first).map_or(&[][..], |it| &it.1);
        let count = steps.iter().rposition(|it| it.effect() != Effect::Read).map_or(0, |at| at + 1);
        Part { steps: steps[..count].into(), answered_from: count as u32, ..Part::default() }
    }

    async fn run(&mut self, mut parts: Vec<(Slots, Part)>, is_last: bool) -> Result<Outputs, Stop> {
        parts.iter_mut().for_each(|(_, part)| part.copy_bytes = self.bounds.copy_bytes);
        let firsts = Vec::from_iter(parts.iter().map(|(slots, _)| slots.first));
        let replies = self.runner.run(parts, is_last).await?;
        Ok(Outputs(firsts.into_iter().zip(replies.into_iter().map(outputs)).collect()))
    }
}
