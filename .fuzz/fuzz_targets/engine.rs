//! An engine with no log.

use std::num::NonZeroUsize;

use fourfold::api::reply::Response;
use fourfold::api::{Command, Result};
use fourfold::engine::{Effort, Engine, validate};
use fourfold::format::proposal::Action;
use fourfold::format::{Proposal, Record, Version};

const REPLY_BYTES: u64 = 1 << 16;

pub fn new() -> Engine {
    Engine::new(NonZeroUsize::new(2).unwrap(), Effort(64))
}

/// Nothing that passes admission may make apply fail or panic.
pub fn run(engine: &Engine, command: Command) -> Result<Response> {
    validate(&command, REPLY_BYTES)?;
    let action = Some(Action::Command(Box::new(command)));
    let proposals = vec![Proposal { action, reply_bytes: REPLY_BYTES, ..Default::default() }];
    let time_ms = engine.time_ms() + 1000;
    let version = Version::CURRENT.number();
    let timers = engine.due_timers(time_ms);
    let record = Record { version, time_ms, timers, proposals, ..Default::default() };
    let mut results = engine.apply_to_the_end(record, None).unwrap();
    results.remove(0)?.finish()?.into_one()
}
