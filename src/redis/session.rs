//! One client's commands, from words to replies, in order.
//!
//! Commands that arrive together are run together. From the first write on, they go as one batch,
//! so a pipeline shares a sync. A transaction is always within one batch, and so is isolated.

use std::collections::VecDeque;

use super::commands::Plan;
use super::connection::Connection;
use super::fault::{Fault, Result};
use super::introspection::introspect;
use super::table::{Action, Spec};
use super::words::Words;
use super::{Protocol, Value, info};
use crate::access::{Credential, Gate};
use crate::api::command::Request;
use crate::api::reply::Response;
use crate::api::{self, Call, Command, KeyServiceCountRequest, Reason, StatusResponse};
use crate::engine::{Effect, Handler};

/// What a waiting command takes besides its words.
const COMMAND_BYTES: usize = 256;

/// No more is read while this much waits, and a transaction may be as large as a gRPC request.
const PIPELINE_BYTES: usize = 1 << 20;
const TRANSACTION_BYTES_MAX: usize = 32 << 20;

/// Refusals that abort a transaction, as in Redis.
const ABORTING: [Reason; 3] = [Reason::OutOfMemory, Reason::DiskFull, Reason::PermissionDenied];

/// Where commands run.
#[expect(async_fn_in_trait, reason = "it is used only with known types")]
pub trait Backend {
    /// Finds what would refuse the command, so that it does not take a whole batch with it.
    fn check(&self, command: &Command) -> api::Result<()>;
    async fn execute(&self, command: Command) -> api::Result<Response>;
    async fn execute_all(&self, commands: Vec<Command>) -> api::Result<api::ExecuteResponse>;
    async fn status(&self) -> api::Result<StatusResponse>;

    /// Follows AUTH, for a backend that has a gate.
    fn act_as(&mut self, _: Credential) {}
}

pub struct Session<B> {
    backend: B,
    connection: Connection,
    /// Each with the protocol that was in force when it came.
    waiting: VecDeque<(Work, Protocol)>,
    waiting_bytes: usize,
    transaction: Option<Transaction>,
    has_ended: bool,
}

#[derive(Default)]
struct Transaction {
    queued: Vec<Work>,
    bytes: usize,
    is_aborted: bool,
}

#[expect(clippy::large_enum_variant, reason = "the large variant is the usual one")]
enum Work {
    Done(Value),
    Run(Plan),
    /// Its sections, and whether it counts the keys.
    Info(Vec<String>, bool),
    Exec(Vec<Work>),
}

/// The request that these words ask for.
pub fn translate(words: &[&[u8]]) -> Result<Plan> {
    match Spec::find(words)? {
        (Spec { action: Action::Reads(translate) | Action::Writes(translate), .. }, mut words) => {
            translate(&mut words).and_then(|plan| words.end().map(|()| plan))
        }
        (spec, _) => Err(Fault::err(format_args!("{} has no RPC", spec.name))),
    }
}

impl<B: Backend> Session<B> {
    pub fn new(backend: B, id: u64, gate: Gate) -> Self {
        Self {
            backend,
            connection: Connection { id, gate, ..Connection::default() },
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            transaction: None,
            has_ended: false,
        }
    }

    /// Fails unless the client has shown a token that is in force, or needs none.
    pub fn check_token(&self) -> Result<()> {
        Ok(self.connection.gate.rights(self.connection.credential).map(drop)?)
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.waiting_bytes < PIPELINE_BYTES && !self.has_ended
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// Whether the next `advance` may wait without end.
    pub fn may_block(&self) -> bool {
        self.waiting.front().is_some_and(|(work, _)| work.blocks())
    }

    /// Takes a command. Its reply comes from `advance`, after those of earlier ones.
    pub fn accept(&mut self, words: &[&[u8]]) {
        if words.is_empty() {
            return;
        }
        let bytes = COMMAND_BYTES + words.iter().map(|word| word.len() + 16).sum::<usize>();
        match self.interpret(words, bytes) {
            Ok(work) => self.waiting.push_back((work, self.connection.protocol)),
            Err(fault) => self.refuse(fault),
        }
        self.waiting_bytes += bytes;
    }

    /// Answers a command that could not be taken. A transaction must not run without it.
    pub fn refuse(&mut self, fault: Fault) {
        self.transaction.iter_mut().for_each(|it| it.is_aborted = true);
        self.waiting.push_back((Work::Done(fault.into()), self.connection.protocol));
    }

    /// Makes this the last reply.
    pub fn end_with(&mut self, fault: Fault) {
        self.refuse(fault);
        self.has_ended = true;
    }

    /// Runs the next command, with as many as can go with it.
    pub async fn advance(&mut self) -> Vec<(Value, Protocol)> {
        let joins = |(work, _): &&(Work, _)| !work.blocks();
        let count = match self.waiting.front() {
            Some((work, _)) if work.writes() => {
                self.waiting.iter().take_while(joins).count().max(1)
            }
            first => usize::from(first.is_some()),
        };
        let (mut works, protocols): (Vec<_>, Vec<_>) = self.waiting.drain(..count).unzip();
        if self.waiting.is_empty() {
            self.waiting_bytes = 0;
        }

        let mut commands = Vec::with_capacity(works.len());
        let mut needs_info = false;
        works.iter_mut().for_each(|work| work.gather(&mut commands, &mut needs_info));
        let responses = match commands.len() {
            0 => Ok(Vec::new()),
            1 => Ok(vec![self.backend.execute(commands.swap_remove(0)).await]),
            _ => self.backend.execute_all(commands).await.map(api::ExecuteResponse::into_outcomes),
        };
        let status = if needs_info { Some(self.backend.status().await) } else { None };
        let mut outcomes = Outcomes { responses: responses.map(Vec::into_iter), status };
        works.into_iter().map(|work| outcomes.reply_to(work)).zip(protocols).collect()
    }

    /// An error is one that aborts a transaction. Any other is a reply.
    fn interpret(&mut self, words: &[&[u8]], bytes: usize) -> Result<Work> {
        let (spec, mut words) = Spec::find(words)?;
        if !["AUTH", "HELLO", "QUIT"].contains(&spec.name) {
            self.check_token()?;
        }
        let refused = |message: &str| Ok(Work::Done(Fault::err(message).into()));
        let work = match spec.action {
            Action::Multi if self.is_in_transaction() => return refused("MULTI cannot be nested"),
            Action::Multi => {
                self.transaction = Some(Transaction::default());
                return Ok(Work::Done(Value::OK));
            }
            Action::Exec => {
                return self
                    .transaction
                    .take()
                    .map_or(refused("EXEC without MULTI"), Transaction::run);
            }
            Action::Discard if self.transaction.take().is_some() => {
                return Ok(Work::Done(Value::OK));
            }
            Action::Discard => return refused("DISCARD without MULTI"),
            Action::Quit => {
                self.has_ended = true;
                return Ok(Work::Done(Value::OK));
            }
            Action::Reads(translate) | Action::Writes(translate) => {
                translate(&mut words).map(Work::Run)
            }
            Action::Local(answer) => {
                let answer = answer(&mut self.connection, &mut words);
                self.backend.act_as(self.connection.credential);
                answer.map(Work::Done)
            }
            Action::Info => {
                // Libraries send INFO unasked, so it must work with few rights.
                let counts_keys = self.backend.check(&KeyServiceCountRequest {}.into()).is_ok();
                words.all(Words::name).map(|sections| Work::Info(sections, counts_keys))
            }
            Action::Introspect(wanted) => introspect(wanted, &mut words).map(Work::Done),
            Action::Help => {
                let siblings = Spec::named(spec.parent().as_bytes());
                Ok(Work::Done(Value::array(siblings.iter().map(|spec| spec.usage()))))
            }
        };
        let work = match work.and_then(|work| words.end().map(|()| work)) {
            Ok(Work::Run(plan)) => match self.backend.check(&plan.command) {
                Ok(()) => Work::Run(plan),
                Err(error) if ABORTING.contains(&error.reason) => return Err(error.into()),
                Err(error) => Work::Done(plan.render.value(Err(error))),
            },
            other => other.unwrap_or_else(|fault| Work::Done(fault.into())),
        };
        match &mut self.transaction {
            Some(transaction) => transaction.queue(work, bytes),
            None => Ok(work),
        }
    }
}

impl Transaction {
    fn queue(&mut self, mut work: Work, bytes: usize) -> Result<Work> {
        self.bytes += bytes;
        if self.bytes > TRANSACTION_BYTES_MAX {
            let limit = TRANSACTION_BYTES_MAX;
            return Err(Fault::err(format_args!("a transaction has at most {limit} bytes")));
        }
        // As in Redis, nothing waits within a transaction.
        match &mut work {
            Work::Run(Plan { command: Command { request: Some(request) }, .. }) => match request {
                Request::StreamFetch(fetch) => fetch.block = None,
                Request::StreamFetchGroup(fetch) => fetch.block = None,
                _ => {}
            },
            Work::Run(_) | Work::Done(_) | Work::Info(..) | Work::Exec(_) => {}
        }
        self.queued.push(work);
        Ok(Work::Done(Value::Status("QUEUED")))
    }

    fn run(self) -> Result<Work> {
        if self.is_aborted {
            return Err(Fault::coded(
                "EXECABORT",
                "the transaction had a refused command, and none ran",
            ));
        }
        Ok(Work::Exec(self.queued))
    }
}

impl Work {
    fn blocks(&self) -> bool {
        matches!(self, Self::Run(plan) if plan.command.blocks())
    }

    fn writes(&self) -> bool {
        match self {
            Self::Run(plan) => plan.command.effect() != Effect::Read,
            Self::Exec(works) => works.iter().any(Self::writes),
            Self::Done(_) | Self::Info(..) => false,
        }
    }

    fn gather(&mut self, commands: &mut Vec<Command>, needs_info: &mut bool) {
        match self {
            Self::Done(_) => {}
            Self::Run(plan) => commands.push(std::mem::take(&mut plan.command)),
            Self::Info(_, counts_keys) => {
                commands.extend(counts_keys.then(|| KeyServiceCountRequest {}.into()));
                *needs_info = true;
            }
            Self::Exec(works) => works.iter_mut().for_each(|it| it.gather(commands, needs_info)),
        }
    }
}

/// What the backend said to the commands that were gathered, in their order.
struct Outcomes {
    responses: api::Result<std::vec::IntoIter<api::Result<Response>>>,
    status: Option<api::Result<StatusResponse>>,
}

impl Outcomes {
    fn reply_to(&mut self, work: Work) -> Value {
        match (work, &self.responses) {
            (Work::Done(value), _) => value,
            (_, Err(error)) => Fault::from(error.clone()).into(),
            (Work::Run(plan), _) => plan.render.value(self.next()),
            (Work::Exec(works), _) => Value::array(works.into_iter().map(|it| self.reply_to(it))),
            (Work::Info(sections, counts_keys), _) => {
                self.info(&sections, counts_keys).unwrap_or_else(Value::Error)
            }
        }
    }

    fn info(&mut self, sections: &[String], counts_keys: bool) -> Result<Value> {
        let counted = counts_keys.then(|| self.next()).transpose()?;
        let keys = counted.and_then(KeyServiceCountRequest::response).unwrap_or_default();
        Ok(info::info(sections, &self.status.clone().expect("it was gathered")?, keys))
    }

    fn next(&mut self) -> api::Result<Response> {
        let next = self.responses.as_mut().map_err(|error| error.clone())?.next();
        next.unwrap_or_else(|| Err(Reason::OutcomeUnknown.error("the server left out a reply")))
    }
}
