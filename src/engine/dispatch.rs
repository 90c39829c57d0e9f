//! From a [`Command`] or a logged [`Action`] to the handler of its request.

use super::answer::Answer;
use super::batch::Batch;
use super::effort::Effort;
use super::handler::{Effect, Handler, Outcome, check_fully, run_fully};
use super::key_set::Keys;
use super::{Context, check};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, Condition, Result, StreamServiceAddRequest, with_commands};
use crate::format::Delivery;
use crate::format::proposal::Action;

macro_rules! dispatch {
    ($($rpc:literal $variant:ident($request:ident) -> $response:ident $id:tt;)*) => {
        impl Handler for Command {
            type Response = Response;

            fn keys(&self) -> Keys<'_> {
                match &self.request {
                    $(Some(Request::$variant(request)) => request.keys(),)*
                    None => Keys::default(),
                }
            }

            fn check(&self) -> Result<()> {
                match check::required("request", self.request.as_ref())? {
                    $(Request::$variant(request) => check_fully(request),)*
                }
            }

            fn run(&self, context: &mut Context) -> Result<Outcome<Response>> {
                match check::required("request", self.request.as_ref())? {
                    $(Request::$variant(request) => {
                        Ok(run_fully(request, context)?.map(Response::from))
                    })*
                }
            }

            fn items(&self) -> usize {
                match &self.request {
                    $(Some(Request::$variant(request)) => request.items(),)*
                    None => 0,
                }
            }

            fn amplifies(&self) -> bool {
                match &self.request {
                    $(Some(Request::$variant(request)) => request.amplifies(),)*
                    None => false,
                }
            }

            fn growth(&self, context: &Context) -> u64 {
                match &self.request {
                    $(Some(Request::$variant(request)) => request.growth(context),)*
                    None => 0,
                }
            }

            fn effort(&self, context: &Context) -> Effort {
                match &self.request {
                    $(Some(Request::$variant(request)) => request.effort(context),)*
                    None => Effort::NONE,
                }
            }

            fn effect(&self) -> Effect {
                match &self.request {
                    $(Some(Request::$variant(request)) => request.effect(),)*
                    None => Effect::Read,
                }
            }
        }
    };
}
with_commands!(dispatch);

/// An action, with the two kinds of batch as one.
enum Work<'a> {
    Command(&'a Command),
    Batch(Batch<'a>),
    Delivery(&'a Delivery),
}

impl Handler for Action {
    type Response = Answer;

    fn keys(&self) -> Keys<'_> {
        match self.work() {
            Work::Command(command) => command.keys(),
            Work::Batch(batch) => batch.keys(),
            Work::Delivery(delivery) => delivery.keys(),
        }
    }

    fn check(&self) -> Result<()> {
        match self.work() {
            Work::Command(command) => command.check(),
            Work::Batch(batch) => batch.check(),
            Work::Delivery(delivery) => delivery.check(),
        }
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Answer>> {
        Ok(match self.work() {
            Work::Command(command) => command.run(context)?.map(Answer::one),
            Work::Batch(batch) => batch.run(context)?.map(Answer::Many),
            Work::Delivery(delivery) => {
                let answer = |fetched| Answer::one(Response::StreamFetchGroup(fetched));
                delivery.run(context)?.map(answer)
            }
        })
    }

    fn items(&self) -> usize {
        match self.work() {
            Work::Command(command) => command.items(),
            Work::Batch(batch) => batch.items(),
            Work::Delivery(delivery) => delivery.items(),
        }
    }

    fn amplifies(&self) -> bool {
        self.commands().iter().any(Command::amplifies)
    }

    fn growth(&self, context: &Context) -> u64 {
        Batch::of(self.commands()).growth(context)
    }

    fn effort(&self, context: &Context) -> Effort {
        match self.work() {
            Work::Command(command) => command.effort(context),
            Work::Batch(batch) => batch.effort(context),
            Work::Delivery(delivery) => delivery.effort(context),
        }
    }

    fn effect(&self) -> Effect {
        match self {
            Self::Delivery(delivery) => delivery.effect(),
            _ => self.commands().iter().map(Command::effect).fold(Effect::Read, Ord::max),
        }
    }
}

impl Action {
    fn work(&self) -> Work<'_> {
        let batch = |conditions, commands, is_transaction| {
            Work::Batch(Batch { conditions, commands, is_transaction })
        };
        match self {
            Self::Command(command) => Work::Command(command),
            Self::Batch(it) => batch(&it.conditions, &it.commands, false),
            Self::Transaction(it) => batch(&it.conditions, &it.commands, true),
            Self::Delivery(delivery) => Work::Delivery(delivery),
        }
    }

    pub fn commands(&self) -> &[Command] {
        match self.work() {
            Work::Command(command) => std::slice::from_ref(command),
            Work::Batch(batch) => batch.commands,
            Work::Delivery(_) => &[],
        }
    }

    pub fn conditions(&self) -> &[Condition] {
        if let Work::Batch(batch) = self.work() { batch.conditions } else { &[] }
    }

    pub fn appends(&self) -> impl Iterator<Item = &StreamServiceAddRequest> {
        self.commands().iter().filter_map(|command| match &command.request {
            Some(Request::StreamAdd(add)) => Some(add),
            _ => None,
        })
    }
}
