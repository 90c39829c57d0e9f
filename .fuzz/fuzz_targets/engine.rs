//! An engine with no log.

use std::num::NonZeroUsize;

use fourfold::api::reply::Response;
use fourfold::api::{Command, Result};
use fourfold::engine::{Engine, validate};
use fourfold::format::proposal::Action;
use fourfold::format::{Proposal, Record, Version, WindowCut};

const REPLY_BYTES: u64 = 1 << 16;

pub fn new() -> Engine {
    Engine::new(NonZeroUsize::new(2).unwrap())
}

/// Nothing that passes admission may make apply fail or panic.
pub fn run(engine: &Engine, command: Command) -> Result<Response> {
    validate(&command, REPLY_BYTES)?;
    let action = Some(Action::Command(command));
    let proposals = vec![Proposal { action, reply_bytes: REPLY_BYTES, ..Default::default() }];
    let time_ms = engine.time_ms() + 1000;
    let record =
        Record { version: Version::CURRENT.number(), time_ms, proposals, ..Default::default() };
    let mut applied = engine.apply(&record, WindowCut::default(), 0).unwrap();
    Ok(applied.results.remove(0)?.finish()?.into_one())
}
