//! Many commands under one set of locks.

use super::effort::Effort;
use super::handler::{Effect, Handler, Outcome};
use super::key_set::Keys;
use super::read::MayBlock;
use super::{Context, check};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, ExecuteResponse, Reply, Result};

/// A command's result, or its error, can take as much of the reply as this many items.
const ITEMS_PER_COMMAND: usize = 4;

/// What a command takes at the least.
const COMMAND_EFFORT: Effort = Effort(2);

/// More results than this, each quick to finish, are slow together.
const QUICK_DEFERRALS: usize = 16;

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
        // A read of every key keeps all shards locked, so whatever is long beside it must not.
        if !context.is_logged()
            && self.0.iter().any(names_every_key)
            && !self.0.iter().all(names_every_key)
            && self.effort(context) > Effort::SHORT_READ
        {
            return Ok(self.run_rest_pinned(context));
        }
        let mut outcomes = Vec::with_capacity(self.0.len());
        let mut left_for_later = 0;
        for command in self.0 {
            let outcome = command.run(context);
            match &outcome {
                Err(error) if command.effect() != Effect::Read => context.note_if_unreadable(error),
                Ok(Outcome::Deferred { .. }) => left_for_later += usize::from(!is_append(command)),
                Ok(Outcome::Ready(_)) | Err(_) => {}
            }
            outcomes.push(outcome);
        }
        let is_slow =
            left_for_later > QUICK_DEFERRALS || outcomes.iter().flatten().any(Outcome::is_slow);
        Ok(Outcome::deferred(is_slow, move || {
            Ok(ExecuteResponse { results: outcomes.into_iter().map(reply).collect() })
        }))
    }

    /// Runs the commands that name every key, and leaves the others to run on their keys as they are now.
    fn run_rest_pinned(&self, context: &mut Context) -> Outcome<ExecuteResponse> {
        let run_now =
            |command: &Command| names_every_key(command).then(|| reply(command.run(context)));
        let early = Vec::from_iter(self.0.iter().map(run_now));
        let rest = Vec::from_iter(self.0.iter().filter(|it| !names_every_key(it)).cloned());
        let pinned = context.pin(&Batch(&rest).keys());
        let reply_bytes = context.reply_bytes_left();
        Outcome::deferred(true, move || {
            let rest = Batch(&rest);
            let late =
                pinned.view(&rest.keys(), None, reply_bytes, MayBlock::Yes, |it| rest.run(it));
            let late = late.expect("a look at the log's time that may block is never put off");
            let mut late = late?.finish()?.results.into_iter();
            let results = early.into_iter().flat_map(|it| it.or_else(|| late.next())).collect();
            Ok(ExecuteResponse { results })
        })
    }

    pub fn items(&self) -> usize {
        self.0.iter().map(|command| ITEMS_PER_COMMAND + command.items()).sum()
    }

    pub fn effort(&self, context: &Context) -> Effort {
        if self.0.iter().rev().skip(1).any(changes_later_efforts) {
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

fn reply(outcome: Result<Outcome<Response>>) -> Reply {
    let response = outcome.and_then(Outcome::finish);
    Reply { response: Some(response.unwrap_or_else(|error| Response::Error(error.into()))) }
}

fn names_every_key(command: &Command) -> bool {
    command.keys().access_to_everything().is_some()
}

/// All that an append leaves for later is to spell its IDs.
fn is_append(command: &Command) -> bool {
    matches!(command.request, Some(Request::StreamAdd(_)))
}

/// Whether it can give the commands after it much to do, which the state does not show yet.
fn changes_later_efforts(command: &Command) -> bool {
    use Request::*;
    command.amplifies()
        || matches!(
            command.request,
            Some(KeyRename(_) | StreamCreateGroup(_) | StreamSeekGroup(_) | GeoSetFences(_))
        )
}
