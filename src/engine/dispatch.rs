//! From a [`Command`] or a logged [`Action`] to the handler of its request.

use super::answer::Answer;
use super::batch::Batch;
use super::effort::Effort;
use super::handler::{Effect, Handler, Outcome, check_fully, run_fully};
use super::key_set::Keys;
use super::{Context, check};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, Result, StreamServiceAddRequest, with_commands};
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
                        Ok(run_fully(request, context)?.map(Response::$variant))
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

impl Handler for Action {
    type Response = Answer;

    fn keys(&self) -> Keys<'_> {
        match self {
            Self::Command(command) => command.keys(),
            Self::Batch(batch) => Batch(&batch.commands).keys(),
            Self::Delivery(delivery) => delivery.keys(),
        }
    }

    fn check(&self) -> Result<()> {
        match self {
            Self::Command(command) => command.check(),
            Self::Batch(batch) => Batch(&batch.commands).check(),
            Self::Delivery(delivery) => delivery.check(),
        }
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Answer>> {
        Ok(match self {
            Self::Command(command) => command.run(context)?.map(Answer::one),
            Self::Batch(batch) => Batch(&batch.commands).run(context)?.map(Answer::Many),
            Self::Delivery(delivery) => {
                let answer = |fetched| Answer::one(Response::StreamFetchGroup(fetched));
                delivery.run(context)?.map(answer)
            }
        })
    }

    fn items(&self) -> usize {
        match self {
            Self::Command(command) => command.items(),
            Self::Batch(batch) => Batch(&batch.commands).items(),
            Self::Delivery(delivery) => delivery.items(),
        }
    }

    fn amplifies(&self) -> bool {
        self.commands().iter().any(Command::amplifies)
    }

    fn growth(&self, context: &Context) -> u64 {
        Batch(self.commands()).growth(context)
    }

    fn effort(&self, context: &Context) -> Effort {
        match self {
            Self::Command(command) => command.effort(context),
            Self::Batch(batch) => Batch(&batch.commands).effort(context),
            Self::Delivery(delivery) => delivery.effort(context),
        }
    }

    fn effect(&self) -> Effect {
        match self {
            Self::Command(command) => command.effect(),
            Self::Batch(batch) => {
                batch.commands.iter().map(Command::effect).fold(Effect::Read, Ord::max)
            }
            Self::Delivery(delivery) => delivery.effect(),
        }
    }
}

impl Action {
    pub fn commands(&self) -> &[Command] {
        match self {
            Self::Command(command) => std::slice::from_ref(command),
            Self::Batch(batch) => &batch.commands,
            Self::Delivery(_) => &[],
        }
    }

    pub fn appends(&self) -> impl Iterator<Item = &StreamServiceAddRequest> {
        self.commands().iter().filter_map(|command| match &command.request {
            Some(Request::StreamAdd(add)) => Some(add),
            _ => None,
        })
    }
}
