//! From a call that spans partitions to its answer.

use std::collections::BTreeMap;

use super::draft::{Draft, Pending, placed};
use super::interface::{Bounds, Partitions, Runner, SpanningCall, Stop, compute};
use super::layout::Layout;
use super::reading::Reading;
use super::round::Round;
use crate::api::reply::Response;
use crate::api::{Error, ExecuteRequest, ExecuteResponse, Reason, Reply, Result};
use crate::engine::{Access, Answer, Effect, Handler, batch};
use crate::format::part_step::Step;
use crate::format::proposal::Action;
use crate::format::{Hold, Part, Proposal, Slots};

/// A round starts again if it met a hold, was settled, or found more streams to hold.
const ROUNDS_MAX: usize = 16;

/// `MOVED` says that the layout is out of date, and that nothing was changed.
pub async fn coordinate(
    call: &SpanningCall,
    layout: &Layout,
    partitions: &dyn Partitions,
) -> Result<Answer> {
    // Even a read is decided if it has an ID, since its reply has to be remembered.
    let is_decided = call.action.effect() != Effect::Read || !call.request.request_id.is_empty();
    if !is_decided && let Some(answer) = read(call, layout, partitions).await {
        return answer;
    }
    let mut streams = Vec::new();
    for attempt in 0..ROUNDS_MAX {
        let holds = holds(&call.action, &streams, layout)?;
        let slots = Vec::from_iter(holds.iter().map(|it| it.0));
        let mut round = Round::new(partitions, call, partitions.begin_round(&slots, is_decided)?);
        let held = match attempt {
            0 if holds.iter().all(|it| it.1.everything.is_none()) => {
                round.hold_if_free(&holds).await
            }
            _ => round.hold_in_turn(&holds).await,
        };
        let outcome = match held {
            Ok(()) => run(call, layout, partitions, &mut round).await,
            Err(error) => Err(Stop::Call(error)),
        };
        let answer = match outcome {
            Ok(answer) if is_decided => round.decide(Ok(answer)).await,
            // It may have failed only because its first try was made.
            Err(Stop::Command(error)) if !call.request.request_id.is_empty() => {
                round.decide(Err(error)).await
            }
            outcome => {
                round.abort().await;
                outcome.or_else(|stop| match stop {
                    Stop::Repeat(first) => Ok(Answer::Many(first)),
                    Stop::Unheld(more) => {
                        streams.extend(more);
                        Err(Error::held())
                    }
                    Stop::Command(error) => Err(error),
                    // With no decision, whatever became of that step has no effect.
                    Stop::Call(error) if error.reason == Reason::OutcomeUnknown => {
                        Err(Reason::NoQuorum.error("a partition of these keys does not answer"))
                    }
                    Stop::Call(error) => Err(error),
                })
            }
        };
        if !answer.as_ref().is_err_and(|error| error.reason == Reason::Held) {
            return answer;
        }
    }
    Err(Reason::Overloaded
        .error("the call could not keep its keys in all their partitions; try again soon"))
}

/// `None` if the keys keep changing.
async fn read(
    call: &SpanningCall,
    layout: &Layout,
    partitions: &dyn Partitions,
) -> Option<Result<Answer>> {
    let mut goes_last = None;
    loop {
        let mut reading = Reading::new(partitions, goes_last);
        let answer = match run(call, layout, partitions, &mut reading).await {
            Ok(answer) => Ok(answer),
            Err(Stop::Command(error)) => Err(error),
            Err(Stop::Call(error)) => return Some(Err(error)),
            Err(Stop::Repeat(_) | Stop::Unheld(_)) => unreachable!("only a round stops so"),
        };
        if call.reads_locally {
            return Some(answer);
        }
        match reading.check().await.as_deref() {
            Err(error) => return Some(Err(error.clone())),
            Ok([]) => return Some(answer),
            Ok(&[changed]) if goes_last.is_none() => goes_last = Some(changed),
            Ok(_) => return None,
        }
    }
}

/// `streams` are held besides the call's own keys.
fn holds(action: &Action, streams: &[String], layout: &Layout) -> Result<Vec<(Slots, Hold)>> {
    let keys = action.keys();
    if keys.access_to_everything().is_some() {
        return Ok(holds_on_everything(layout.all()?));
    }
    let mut is_written = BTreeMap::from_iter(streams.iter().map(|key| (key.as_str(), true)));
    for declared in keys.declared() {
        let writes = declared.access == Access::Write;
        *is_written.entry(declared.key).or_default() |= writes;
    }
    let hold = |(slots, keys): (Slots, Vec<(&str, bool)>)| {
        let those =
            |wanted| keys.iter().filter(|it| it.1 == wanted).map(|it| it.0.into()).collect();
        (slots, Hold { written: those(true), read: those(false), everything: None })
    };
    Ok(layout.group(is_written, |it| it.0)?.into_iter().map(hold).collect())
}

/// Works out the whole answer, and leaves the parts prepared. `Stop::Command` is the call's own failure.
async fn run(
    call: &SpanningCall,
    layout: &Layout,
    partitions: &dyn Partitions,
    runner: &mut dyn Runner,
) -> Result<Answer, Stop> {
    let action = &call.action;
    let is_one = matches!(action, Action::Command(_));
    let is_transaction = matches!(action, Action::Transaction(_));
    let mut draft = Draft::new(layout, partitions, runner, call.bounds);
    let mut conditions = Vec::new();
    for condition in action.conditions() {
        let owner = layout.owner(condition.key().unwrap_or_default())?;
        conditions.push(draft.push(placed(owner, Step::Condition(condition.clone()))));
    }
    let mut commands = Vec::new();
    for command in action.commands() {
        match draft.add(command).await {
            Ok(pending) => commands.push(pending),
            Err(Stop::Command(error)) if is_one => return Err(Stop::Command(error)),
            Err(Stop::Command(error)) => commands.push(Pending::done(Err(error))),
            Err(stop) => return Err(stop),
        }
    }
    let mut outputs = draft.finish().await?;
    for (index, place) in conditions.into_iter().enumerate() {
        batch::check_condition(index, outputs.take(place).map(|mut it| it.texts.pop()))?;
    }

    let mut limits = draft.limits();
    let has_copies = outputs.has_copies();
    let answer_all =
        move || Vec::from_iter(commands.into_iter().map(|it| outputs.answer(it, &mut limits)));
    let mut results = if has_copies { compute(partitions, answer_all).await } else { answer_all() };
    if is_one {
        return Ok(Answer::one(results.remove(0)?));
    }
    let reply = |(index, result): (usize, Result<Response>)| match result {
        Err(error) if is_transaction => Err(batch::failed("commands", index, error)),
        result => {
            Ok(Reply { response: Some(result.unwrap_or_else(|it| Response::Error(it.into()))) })
        }
    };
    let results = results.into_iter().enumerate().map(reply).collect::<Result<_>>()?;
    Ok(Answer::Many(ExecuteResponse { results }))
}

/// Does `work` while one round holds every key of these partitions. `MOVED` is worth another try.
pub async fn with_everything_held<T>(
    all: &[Slots],
    partitions: &dyn Partitions,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let bounds = Bounds { reply_bytes: 0, copy_bytes: 0, piece_bytes: 0 };
    let nothing = Action::Batch(ExecuteRequest::default());
    let call = SpanningCall {
        action: nothing,
        request: Proposal::default(),
        bounds,
        reads_locally: false,
    };
    let mut round = Round::new(partitions, &call, partitions.begin_round(all, false)?);
    let done = async {
        round.hold_in_turn(&holds_on_everything(all)).await?;
        let done = work.await?;
        // A try shows that its hold has lasted.
        match round.run(all.iter().map(|&slots| (slots, Part::default())).collect(), false).await {
            Ok(_) => Ok(done),
            Err(Stop::Call(error)) if error.reason != Reason::Held => Err(error),
            Err(_) => Err(Error::moved()),
        }
    };
    let done = done.await;
    round.abort().await;
    done
}

fn holds_on_everything(all: &[Slots]) -> Vec<(Slots, Hold)> {
    all.iter().map(|&slots| (slots, Hold { everything: Some(slots), ..Hold::default() })).collect()
}
