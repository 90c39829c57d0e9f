//! From a [`Command`] or a logged [`Action`] to the handler of its request.

use std::sync::LazyLock;

use super::answer::Answer;
use super::batch::Batch;
use super::effort::Effort;
use super::handler::{Effect, Handler, Outcome, check_fully, run_fully};
use super::key_set::Keys;
use super::{Context, check};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{Command, Condition, Result, StreamServiceAddRequest, with_commands};
use crate::format::proposal::Action;
use crate::format::{Delivery, Proposal, Relay, Relayed, round_step};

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
    Relay(&'a Relay),
    Relayed(&'a Relayed),
    /// It is applied by itself, and not run.
    Round,
}

impl Handler for Action {
    type Response = Answer;

    fn keys(&self) -> Keys<'_> {
        match self.work() {
            Work::Command(command) => command.keys(),
            Work::Batch(batch) => batch.keys(),
            Work::Delivery(delivery) => delivery.keys(),
            Work::Relay(relay) => relay.keys(),
            Work::Relayed(relayed) => relayed.keys(),
            Work::Round => Keys::default(),
        }
    }

    fn check(&self) -> Result<()> {
        match self.work() {
            Work::Command(command) => command.check(),
            Work::Batch(batch) => batch.check(),
            Work::Delivery(delivery) => delivery.check(),
            Work::Relay(_) | Work::Relayed(_) | Work::Round => Ok(()),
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
            Work::Relay(relay) => relay.run(context)?.map(|()| Answer::Part(Box::default())),
            Work::Relayed(relayed) => relayed.run(context)?.map(|()| Answer::Part(Box::default())),
            Work::Round => unreachable!("`Engine::apply` takes the steps of rounds"),
        })
    }

    fn items(&self) -> usize {
        match self.work() {
            Work::Command(command) => command.items(),
            Work::Batch(batch) => batch.items(),
            Work::Delivery(delivery) => delivery.items(),
            Work::Relay(_) | Work::Relayed(_) | Work::Round => 0,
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
            Work::Relayed(relayed) => relayed.effort(context),
            Work::Relay(_) | Work::Round => Effort::NONE,
        }
    }

    fn effect(&self) -> Effect {
        match self {
            Self::Delivery(delivery) => delivery.effect(),
            Self::Relay(relay) => relay.effect(),
            Self::Relayed(relayed) => relayed.effect(),
            Self::Round(round) => match &round.step {
                Some(round_step::Step::Stage(_)) => Effect::Write,
                Some(round_step::Step::Prepare(part)) => part.effect().max(Effect::Frees),
                _ => Effect::Frees,
            },
            _ => self.commands().iter().map(Command::effect).fold(Effect::Read, Ord::max),
        }
    }
}

impl Proposal {
    pub fn of(action: Action) -> Self {
        Self { action: Some(action), ..Self::default() }
    }

    /// For one that this node has made, or that another has routed to it.
    pub fn whole(&self) -> &Action {
        static NOTHING: LazyLock<Action> = LazyLock::new(|| Action::Batch(<_>::default()));
        self.action.as_ref().unwrap_or(&NOTHING)
    }

    /// What tells its request from others.
    pub fn without_action(&self) -> Self {
        Self {
            action: None,
            request_id: self.request_id.clone(),
            token: self.token.clone(),
            ..*self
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
            Self::Relay(relay) => Work::Relay(relay),
            Self::Relayed(relayed) => Work::Relayed(relayed),
            Self::Round(_) => Work::Round,
        }
    }

    pub fn commands(&self) -> &[Command] {
        match self.work() {
            Work::Command(command) => std::slice::from_ref(command),
            Work::Batch(batch) => batch.commands,
            _ => &[],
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
