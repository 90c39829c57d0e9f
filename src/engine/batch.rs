//! Many commands under one set of locks.

use super::handler::{Effect, Effort, Handler, Outcome};
use super::key_set::Keys;
use super::{Context, check};
use crate::api::reply::Response;
use crate::api::{Command, ExecuteResponse, Reason, Reply, Result};

/// A command's result, or its error, can take as much of the reply as this many items.
const ITEMS_PER_COMMAND: usize = 4;

/// More reads than this add up to long work, however short each is.
const SHORT_BATCH_COMMANDS: usize = 256;

pub struct Batch<'a>(pub &'a [Command]);

impl<'a> Batch<'a> {
    pub fn keys(&self) -> Keys<'a> {
        self.0.iter().map(Command::keys).fold(Keys::default(), Keys::union)
    }

    pub fn check(&self) -> Result<()> {
        let check_one = |command: &Command| {
            check::require(!command.blocks(), "block", "cannot be set within a batch")?;
            command.check()
        };
        check::each("commands", self.0, check_one).map(drop)
    }

    pub fn run(&self, context: &mut Context) -> Result<Outcome<ExecuteResponse>> {
        let mut outcomes = Vec::with_capacity(self.0.len());
        for command in self.0 {
            match command.run(context) {
                // A write that the disk stopped halfway must stop the node, not just itself.
                Err(error)
                    if error.reason == Reason::Unreadable && command.effect() != Effect::Read =>
                {
                    return Err(error);
                }
                outcome => outcomes.push(outcome),
            }
        }
        let is_slow = outcomes.iter().flatten().any(Outcome::is_slow);
        Ok(Outcome::deferred(is_slow, move || {
            let reply = |outcome: Result<Outcome<Response>>| {
                let response = outcome.and_then(Outcome::finish);
                let response = Some(response.unwrap_or_else(|error| Response::Error(error.into())));
                Reply { response }
            };
            let results = outcomes.into_iter().map(reply).collect();
            Ok(ExecuteResponse { results })
        }))
    }

    pub fn items(&self) -> usize {
        self.0.iter().map(|command| ITEMS_PER_COMMAND + command.items()).sum()
    }

    pub fn effort(&self, context: &Context) -> Effort {
        let is_long = |command: &Command| !matches!(command.effort(context), Effort::Short);
        Effort::long_if(self.0.len() > SHORT_BATCH_COMMANDS || self.0.iter().any(is_long))
    }
}
