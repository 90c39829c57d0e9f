//! The calls that the simulation makes, and the unsplit engine that says what each must give.

use std::num::NonZeroUsize;

use fourfold::api::reply::Response;
use fourfold::api::{Command, Result, TransactRequest};
use fourfold::engine::{Effect, Effort, Engine, Handler, MayBlock};
use fourfold::format::proposal::Action;
use fourfold::format::{Proposal, Record, Version};
use serde_json::{Value, json};

use super::group::SETTINGS;
use crate::simulation::log::responses;
use crate::support::typed;
use crate::support::workload::{self, Workload};

pub const REPLY_BYTES: u64 = 1 << 40;

pub type Outcome = Result<Vec<Response>>;

/// The streams that fences and policies append to. Entries from two partitions come in either order.
pub const RELAYED: [&str; 4] = ["g1:events", "g2:events", "s2:dead", "s3:dead"];

/// Gives each set and queue a stream of its own, which no other command writes to.
fn with_own_streams(mut command: Value) -> Value {
    let request = command.as_object_mut().unwrap().values_mut().next().unwrap();
    let key = request["key"].as_str().unwrap_or_default().to_owned();
    for (place, suffix) in [
        ("/fences/0/stream_key", "events"),
        ("/policy/dead_letter_key", "dead"),
        ("/dead_letter_key", "dead"),
    ] {
        request
            .pointer_mut(place)
            .into_iter()
            .for_each(|it| *it = format!("{key}:{suffix}").into());
    }
    if let Some(redrive) = command.get_mut("stream_redrive") {
        redrive["limit"] = 0.into();
    }
    command
}

/// Reads of several keys, which the shared workload has few of.
fn wide_read(workload: &mut Workload) -> Value {
    let keys = ["b1", "h1", "nothing", "s1", "m1", "g2", "b1"];
    let streams = ["s1", "s2", "s3", "s1"].map(|key| json!({"key": key, "after": "0"}));
    let ids = Vec::from_iter((0..40).map(|it| format!("u{it}")));
    match workload.below(9) {
        0 => json!({"key_exists": {"keys": keys}}),
        1 => json!({"hyperloglog_count": {"keys": ["h1", "nothing", "h2"]}}),
        2 => json!({"hyperloglog_count_each": {"keys": ["h2", "nothing", "h1"]}}),
        3 => json!({"hyperloglog_overlap": {"keys": ["h1", "h2"]}}),
        4 => {
            json!({"bitmap_combine": {"operation": 1 + workload.below(3), "keys": ["b1", "b2", "b3"]}})
        }
        5 => json!({"bitmap_combine": {"operation": 1, "keys": ["b1", "s1"]}}),
        6 => json!({"bitmap_get_bits": {"key": "b2", "id_map": "m1", "ids": ids}}),
        7 => json!({"stream_fetch": {"streams": streams, "limit": 9}}),
        _ => {
            json!({"stream_fetch": {"streams": streams, "limit": 9, "total_limit": workload.below(30), "total_bytes": 1500}})
        }
    }
}

fn command(workload: &mut Workload) -> Value {
    match workload.below(40) {
        0..5 => wide_read(workload),
        5..8 => {
            json!({"bitmap_set_bit": {"key": format!("b{}", 1 + workload.below(3)), "offset": workload.below(9), "value": workload.below(2) == 0}})
        }
        8 => json!({"key_delete": {"keys": ["b3", "nothing", "h2"]}}),
        9 => json!({"stream_fetch_group": {
            "streams": (["s3", "s1", "s2"].map(|key| json!({"key": key, "after": ">"}))), "group": "x", "consumer": "b", "limit": 9,
        }}),
        _ => with_own_streams(workload.any()),
    }
}

/// Whether its result depends on entries that may be on their way between partitions.
fn sees_relayed(command: &Value) -> bool {
    ["stream_redrive", "key_scan", "key_flush"].iter().any(|name| command.get(name).is_some())
}

/// Only a call that runs alone may begin with a command that sees relayed entries.
pub fn action(workload: &mut Workload, is_alone: bool) -> Action {
    let count = [1, 1, 3, 6][workload.below(4) as usize];
    let mut commands = Vec::new();
    while commands.len() < count {
        let wanted = is_alone && commands.is_empty();
        commands.extend(Some(command(workload)).filter(|it| sees_relayed(it) == wanted));
    }
    let conditions = [json!({"bit": {"key": "b2", "offset": workload.below(40)}})];
    let batch =
        json!({"conditions": conditions[..workload.below(2) as usize], "commands": commands});
    match workload.below(if is_alone { 2 } else { 4 }) {
        _ if count == 1 => Action::Command(Box::new(typed("Command", commands.remove(0)))),
        0 => Action::Batch(typed("ExecuteRequest", batch)),
        1 if is_alone => Action::Batch(typed("ExecuteRequest", json!({"commands": commands}))),
        1 => Action::Batch(typed(
            "ExecuteRequest",
            json!({"commands": [wide_read(workload), wide_read(workload)]}),
        )),
        _ => Action::Transaction(typed("TransactRequest", batch)),
    }
}

/// Reads that each name one key, and together show the whole state.
pub fn whole_state() -> Vec<Command> {
    let relayed = RELAYED.map(|key| json!({"stream_range": {"key": key}}));
    let reads = [workload::reads(), workload::later_reads(), relayed.into()].concat();
    reads
        .into_iter()
        .filter(|it| it.get("key_revisions").is_none())
        .map(|it| typed("Command", it))
        .collect()
}

/// As `Engine::read` gives it, with the entries of relayed streams in order of their fields.
pub fn read(engine: &Engine, action: &Action) -> Outcome {
    let mut read = responses(engine.read(action, 0, REPLY_BYTES, MayBlock::Yes).unwrap())?;
    if let [Response::StreamRange(range)] = &mut read[..]
        && action.keys().iter().all(|key| RELAYED.contains(&key))
    {
        range.entries.iter_mut().for_each(|entry| entry.id.clear());
        range.entries.sort_by(|a, b| a.fields.as_bytes().cmp(b.fields.as_bytes()));
    }
    Ok(read)
}

pub struct Reference(pub Engine);

impl Reference {
    pub fn new() -> Self {
        Self(Engine::new(NonZeroUsize::MIN, Effort::SHORT_WRITE))
    }

    /// How the write would fail now, if it would. It is made as a transaction whose last command fails.
    pub fn failure(&self, action: &Action) -> Option<Outcome> {
        let last = typed("Command", json!({"stream_info": {"key": "the end"}}));
        let conditions = action.conditions().into();
        let own = if matches!(action, Action::Batch(_)) { &[] } else { action.commands() };
        let commands = own
            .iter()
            .filter(|it| it.keys().access_to_everything().is_none() || it.effect() == Effect::Read);
        let commands = commands.cloned().chain([last]).collect();
        let doomed =
            Action::Transaction(TransactRequest { conditions, commands, ..Default::default() });
        let proposal = Proposal { reply_bytes: REPLY_BYTES, ..Proposal::of(doomed) };
        let mut error = self.apply(self.0.time_ms(), Some(proposal))?.unwrap_err();
        if matches!(action, Action::Command(_)) {
            error.message = error.message.replace("commands[0] failed: ", "");
        }
        (!error.message.contains("the end")).then_some(Err(error))
    }

    pub fn apply(&self, time_ms: u64, proposal: Option<Proposal>) -> Option<Outcome> {
        let record = Record {
            version: Version::CURRENT.number(),
            time_ms,
            timers: self.0.due_timers(time_ms),
            proposals: Vec::from_iter(proposal),
            ..Record::default()
        };
        self.0.apply_to_the_end(record, Some(SETTINGS)).unwrap().pop().map(responses)
    }
}
