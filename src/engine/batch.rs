//! Many commands under one set of locks.

use super::effort::Effort;
use super::handler::{Effect, Handler, Outcome};
use super::key_set::Keys;
use super::{Context, check};
use crate::api::reply::Response;
use crate::api::{Command, ExecuteResponse, Reply, Result};

/// A command's result, or its error, can take as much of the reply as this many items.
const ITEMS_PER_COMMAND: usize = 4;

/// What a command takes at the least.
const COMMAND_EFFORT: Effort = Effort(2);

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
            let outcome = command.run(context);
            if let Err(error) = &outcome
                && command.effect() != Effect::Read
            {
                context.note_if_unreadable(error);
            }
            outcomes.push(outcome);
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
        // What one command stores, the next may read, and the state does not show that yet.
        if self.0.iter().rev().skip(1).any(Command::amplifies) {
            return Effort::LONG;
        }
        let mut total = Effort::NONE;
        for command in self.0 {
            total = total + COMMAND_EFFORT + command.effort(context);
            if total > Effort::SHORT_WRITE {
                return Effort::LONG;
            }
        }
        total
    }

    /// One command may use another's result, so each is taken to need as much as the largest.
    pub fn growth(&self, context: &Context) -> u64 {
        let each =
            Vec::from_iter(self.0.iter().filter(|it| it.amplifies()).map(|it| it.growth(context)));
        each.iter().max().map_or(0, |most| most.saturating_mul(each.len() as u64))
    }
}
