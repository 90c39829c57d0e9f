//! Many commands under one set of locks.

use super::effort::Effort;
use super::handler::{Effect, Handler, Outcome};
use super::key_set::{Access, Keys};
use super::read::MayBlock;
use super::undo_memory::KeptPages;
use super::{Context, check};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, Condition, Error, ExecuteResponse, Reason, Reply, Result};

/// A command's result, or its error, can take as much of the reply as this many items.
const ITEMS_PER_COMMAND: usize = 4;

/// What a command takes at the least.
const COMMAND_EFFORT: Effort = Effort(2);

/// More results than this, each quick to finish, are slow together.
const QUICK_DEFERRALS: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct Batch<'a> {
    pub conditions: &'a [Condition],
    pub commands: &'a [Command],
    /// A command that fails takes back the others, and fails the batch.
    pub is_transaction: bool,
}

impl<'a> Batch<'a> {
    pub fn of(commands: &'a [Command]) -> Self {
        Self { commands, ..Self::default() }
    }

    pub fn keys(&self) -> Keys<'a> {
        self.commands.iter().map(Command::keys).fold(Condition::keys(self.conditions), Keys::union)
    }

    pub fn check(&self) -> Result<()> {
        let check_one = |command: &Command| {
            check::require(!command.blocks(), "block", "cannot be set within a batch")?;
            let flushes = || command.keys().access_to_everything() == Some(Access::Write);
            let fault = "cannot be undone, and so cannot be within a transaction";
            check::require(!(self.is_transaction && flushes()), "key_flush", fault)?;
            command.check()
        };
        check::each("conditions", self.conditions, Condition::check)?;
        check::each("commands", self.commands, check_one).map(drop)
    }

    pub fn run(&self, context: &mut Context) -> Result<Outcome<ExecuteResponse>> {
        for (index, condition) in self.conditions.iter().enumerate() {
            check_condition(index, condition.objection(context))?;
        }
        // A read of every key keeps all shards locked, so whatever is long beside it must not.
        if !context.is_logged()
            && self.commands.iter().any(names_every_key)
            && !self.commands.iter().all(names_every_key)
            && self.effort(context) > Effort::SHORT_READ
        {
            Ok(self.run_rest_pinned(context))
        } else if self.is_transaction {
            context.atomically(|context| self.run_commands(context))
        } else {
            self.run_commands(context)
        }
    }

    fn run_commands(&self, context: &mut Context) -> Result<Outcome<ExecuteResponse>> {
        let mut outcomes = Vec::with_capacity(self.commands.len());
        let mut left_for_later = 0;
        let mut kept_pages = self.is_transaction.then(KeptPages::default);
        for (index, command) in self.commands.iter().enumerate() {
            let undo_bytes = || kept_pages.as_mut().map_or(0, |it| it.bytes_for(command, context));
            let outcome = context.take_slack(undo_bytes).and_then(|()| command.run(context));
            match &outcome {
                Err(error) if self.is_transaction => {
                    return Err(failed("commands", index, error.clone()));
                }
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
        let early = Vec::from_iter(self.commands.iter().map(run_now));
        let rest = Vec::from_iter(self.commands.iter().filter(|it| !names_every_key(it)).cloned());
        let pinned = context.pin(&Batch::of(&rest).keys());
        let reply_bytes = context.reply_bytes_left();
        let is_transaction = self.is_transaction;
        Outcome::deferred(true, move || {
            let rest = Batch::of(&rest);
            let late =
                pinned.view(&rest.keys(), None, reply_bytes, MayBlock::Yes, |it| rest.run(it));
            let late = late.expect("a look at the log's time that may block is never put off");
            let mut late = late?.finish()?.results.into_iter();
            let results =
                Vec::from_iter(early.into_iter().flat_map(|it| it.or_else(|| late.next())));
            for (index, result) in results.iter().enumerate().filter(|_| is_transaction) {
                if let Some(Response::Error(error)) = &result.response {
                    return Err(failed("commands", index, error.clone().into()));
                }
            }
            Ok(ExecuteResponse { results })
        })
    }

    pub fn items(&self) -> usize {
        self.commands.iter().map(|command| ITEMS_PER_COMMAND + command.items()).sum()
    }

    pub fn effort(&self, context: &Context) -> Effort {
        if self.commands.iter().rev().skip(1).any(changes_later_efforts) {
            return Effort::LONG;
        }
        let mut total = self.conditions.iter().map(Condition::effort).sum();
        for command in self.commands {
            total = total + COMMAND_EFFORT + command.effort(context);
            if total > Effort::SHORT_WRITE {
                return Effort::LONG;
            }
        }
        total
    }

    /// One command may use another's result, so each is taken to need as much as the largest.
    pub fn growth(&self, context: &Context) -> u64 {
        let amplifying = self.commands.iter().filter(|it| it.amplifies());
        let each = Vec::from_iter(amplifying.map(|it| it.growth(context)));
        each.iter().max().map_or(0, |most| most.saturating_mul(each.len() as u64))
    }
}

/// `objection` is why the condition with this index is false, if it is.
pub fn check_condition(index: usize, objection: Result<Option<String>>) -> Result<()> {
    let Some(why) = objection.map_err(|error| failed("conditions", index, error))? else {
        return Ok(());
    };
    Err(Reason::ConditionFailed.error(format!("conditions[{index}] is false: {why}")))
}

pub fn failed(list: &str, index: usize, error: Error) -> Error {
    error.reason.error(format!("{list}[{index}] failed: {}", error.message))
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
