//! What a command that has been taken is waiting to do, alone or within a transaction.

use super::Value;
use super::commands::Plan;
use super::fault::{Fault, Result};
use super::info::Question;
use crate::api::command::Request;
use crate::api::{Command, KeyServiceCountRequest, KeyServiceScanRequest};
use crate::engine::{Effect, Handler};

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
pub enum Work {
    Done(Value),
    Run(Plan),
    Ask(Question),
    /// A scan, to its end.
    Keys(KeyServiceScanRequest),
    /// Work that runs as one, and what joins its replies.
    Exec(Vec<Work>, fn(Vec<Value>) -> Value),
    /// Its keys, or why it was refused.
    Watch(Result<Vec<String>>),
    /// Ends the watch. An EXEC within it runs only if no watched key has changed.
    Unwatch(Box<Work>),
}

#[derive(Default)]
pub struct Transaction {
    queued: Vec<Work>,
    pub bytes: usize,
    is_aborted: bool,
}

impl Transaction {
    /// One that has had a command refused.
    pub fn aborted() -> Self {
        Self { is_aborted: true, ..Self::default() }
    }

    pub fn queue(&mut self, mut work: Work, bytes: usize) {
        if self.is_aborted {
            return;
        }
        self.bytes += bytes;
        // As in Redis, nothing waits within a transaction.
        if let Work::Run(plan) = &mut work {
            match &mut plan.command.request {
                Some(Request::StreamFetch(fetch)) => fetch.block = None,
                Some(Request::StreamFetchGroup(fetch)) => fetch.block = None,
                _ => {}
            }
        }
        self.queued.push(work);
    }

    pub fn len(&self) -> usize {
        self.queued.len()
    }

    pub fn run(self) -> Work {
        if self.is_aborted {
            let message = "Transaction discarded: it had a refused command, and none ran";
            return Work::Done(Fault::coded("EXECABORT", message).into());
        }
        Work::Exec(self.queued, Value::Array)
    }
}

impl Work {
    /// Of a reply that is made already.
    pub fn reply_bytes(&self) -> usize {
        if let Self::Done(value @ (Value::Array(_) | Value::Map(_) | Value::Verbatim(_))) = self {
            value.bytes()
        } else {
            0
        }
    }

    pub fn blocks(&self) -> bool {
        matches!(self, Self::Run(plan) if plan.command.blocks())
    }

    pub fn runs_alone(&self) -> bool {
        self.blocks() || matches!(self, Self::Keys(_) | Self::Watch(_) | Self::Unwatch(_))
    }

    pub fn writes(&self) -> bool {
        match self {
            Self::Run(plan) => plan.command.effect() != Effect::Read,
            Self::Exec(works, _) => works.iter().any(Self::writes),
            Self::Unwatch(work) => work.writes(),
            Self::Done(_) | Self::Ask(_) | Self::Keys(_) | Self::Watch(_) => false,
        }
    }

    /// Whether it costs next to nothing to log and to apply.
    pub fn is_light(&self) -> bool {
        match self {
            Self::Run(plan) => plan.command.is_lookup(),
            Self::Exec(works, _) => works.iter().all(Self::is_light),
            Self::Done(_) => true,
            Self::Ask(_) | Self::Keys(_) | Self::Watch(_) | Self::Unwatch(_) => false,
        }
    }

    pub fn gather(&mut self, commands: &mut Vec<Command>, needs_status: &mut bool) {
        match self {
            Self::Done(_) | Self::Keys(_) | Self::Watch(_) | Self::Unwatch(_) => {}
            Self::Run(plan) => commands.push(std::mem::take(&mut plan.command)),
            Self::Ask(question) => {
                commands.extend(question.counts_keys().then(|| KeyServiceCountRequest {}.into()));
                *needs_status = true;
            }
            Self::Exec(works, _) => {
                works.iter_mut().for_each(|it| it.gather(commands, needs_status))
            }
        }
    }
}
