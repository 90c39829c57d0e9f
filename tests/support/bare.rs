//! An engine with no log, thread or socket, for tests that compare it with a model.

use std::num::NonZeroUsize;

use fourfold::api::reply::Response;
use fourfold::api::{Call, Result};
use fourfold::engine::{Answer, Effort, Engine, validate};
use fourfold::format::proposal::Action;
use fourfold::format::{Audit, Proposal, Record, Version};
use serde_json::Value;

use super::{START_MS, typed};

const REPLY_BYTES: u64 = 1 << 30;

pub struct Bare {
    pub engine: Engine,
    pub now_ms: u64,
    pub version: Version,
}

impl Bare {
    pub fn new(shards: usize) -> Self {
        let engine = Engine::new(NonZeroUsize::new(shards).unwrap(), Effort::SHORT_WRITE);
        Self { engine, now_ms: START_MS, version: Version::CURRENT }
    }

    /// Logs the action, even if it only reads, after the timers that are due.
    pub fn apply(&self, action: Action) -> Result<Vec<Response>> {
        validate(&action, REPLY_BYTES)?;
        let proposal =
            Proposal { action: Some(action), reply_bytes: REPLY_BYTES, ..Proposal::default() };
        let record = Record {
            version: self.version.number(),
            time_ms: self.now_ms,
            timers: self.engine.due_timers(self.now_ms),
            proposals: vec![proposal],
            ..Record::default()
        };
        let result = self.engine.apply_to_the_end(record, None).unwrap().remove(0);
        Ok(match result?.finish()? {
            Answer::One(response) => vec![*response],
            Answer::Many(batch) => batch.results.into_iter().flat_map(|it| it.response).collect(),
            Answer::Part(_) => unreachable!("no command is answered so"),
        })
    }

    pub fn call<C: Call + prost::Name + Default>(&self, request: Value) -> Result<C::Response> {
        let request: C = typed(C::NAME, request);
        Ok(C::response(self.apply(Action::Command(Box::new(request.into())))?.remove(0)).unwrap())
    }

    /// Of the whole state but for the entries of streams, with what no read shows.
    pub fn digest(&self) -> u64 {
        self.engine.digest(&Audit { from: None, bytes: u64::MAX }).unwrap().hash
    }
}
