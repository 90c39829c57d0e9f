//! One client's commands, from words to replies, in order.
//!
//! Commands that arrive together are run together. Writes that have only lookups between them go
//! as one batch, so a pipeline shares a sync. Any other read runs alone, since every node would run
//! it if it were logged. A transaction is always within one batch, and so is isolated. One that
//! follows a WATCH has the batch to itself, since its conditions must not stop other commands.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::backend::Backend;
use super::clients::{Client, Clients};
use super::commands::{Plan, Plans, keys};
use super::connection::Connection;
use super::fault::{Fault, Result};
use super::info::Question;
use super::introspection::introspect;
use super::table::{Action, Spec};
use super::watch::Watched;
use super::words::Words;
use super::work::{Transaction, Work};
use super::{Protocol, Value};
use crate::access::Gate;
use crate::api::reply::Response;
use crate::api::{self, Call, Condition, ExecuteRequest, Reason, StatusResponse};
use crate::api::{KeyServiceCountRequest, KeyServiceScanRequest};

/// What a waiting command takes besides its words.
const COMMAND_BYTES: usize = 256;

/// No more is read while this much waits.
const PIPELINE_BYTES: usize = 1 << 20;
/// How many commands an idle session keeps room for.
const IDLE_COMMANDS: usize = 16;

/// Refusals that abort a transaction, as in Redis.
const ABORTING: [Reason; 3] = [Reason::OutOfMemory, Reason::DiskFull, Reason::PermissionDenied];

pub struct Session<B> {
    backend: B,
    connection: Connection,
    /// Each with the protocol that was in force when it came.
    waiting: VecDeque<(Work, Protocol)>,
    waiting_bytes: usize,
    transaction: Option<Transaction>,
    /// As of the commands that have run.
    watched: Watched,
    /// As of those that have been taken. 0 if no key is watched.
    watched_bytes: usize,
    has_ended: bool,
}

/// The replies to commands that ran together. Each is put into Redis's shape as it is taken.
pub struct Replies {
    works: std::vec::IntoIter<(Work, Protocol)>,
    outcomes: Gathered,
    /// Of the responses, as protobuf.
    pub bytes: usize,
}

impl Iterator for Replies {
    type Item = (Value, Protocol);

    fn next(&mut self) -> Option<Self::Item> {
        let (work, protocol) = self.works.next()?;
        Some((self.outcomes.reply_to(work), protocol))
    }
}

/// The request that these words ask for.
pub fn translate(words: &[&[u8]]) -> Result<Plan> {
    match Spec::find(words)? {
        (Spec { action: Action::Reads(translate) | Action::Writes(translate), .. }, mut words) => {
            translate(&mut words).and_then(|plan| words.end().map(|()| plan))
        }
        (spec, _) => Err(Fault::err(format_args!("{} is not one RPC", spec.name))),
    }
}

impl<B: Backend> Session<B> {
    pub fn new(backend: B, client: Client, gate: Gate) -> Self {
        Self {
            backend,
            connection: Connection { client, gate, ..Connection::default() },
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            transaction: None,
            watched: Watched::default(),
            watched_bytes: 0,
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

    /// About what the commands that have not run take, with those of an open transaction.
    pub fn bytes(&self) -> usize {
        self.waiting_bytes + self.watched_bytes + self.transaction.as_ref().map_or(0, |it| it.bytes)
    }

    pub fn protocol(&self) -> Protocol {
        self.connection.protocol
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

    /// At least the size of the write that the next `advance` makes. 0 if it makes none.
    pub fn next_bytes(&self) -> usize {
        if self.waiting.front().is_some_and(|(work, _)| work.writes()) {
            self.waiting_bytes
        } else {
            0
        }
    }

    /// Takes a command. Its reply comes from `advance`, after those of earlier ones.
    pub fn accept(&mut self, words: &[&[u8]]) {
        if words.is_empty() {
            return;
        }
        let bytes = COMMAND_BYTES + words.iter().map(|word| word.len() + 16).sum::<usize>();
        let found = Spec::find(words);
        if let Ok((spec, _)) = &found {
            self.count(spec.name, 1);
        }
        match found.and_then(|(spec, words)| self.interpret(spec, words, bytes)) {
            Ok(work) => {
                self.waiting_bytes += work.reply_bytes();
                self.waiting.push_back((work, self.connection.protocol));
            }
            Err(fault) => self.refuse(fault),
        }
        self.waiting_bytes += bytes;
        self.connection.client.profile().queued = self.transaction.as_ref().map(Transaction::len);
    }

    /// Notes commands for CLIENT LIST and INFO.
    pub fn count(&self, name: &'static str, commands: usize) {
        let mut profile = self.connection.client.profile();
        profile.last_command = name;
        profile.commands += commands as u64;
        // Those of a pipeline came together.
        if self.is_idle() {
            profile.active = Instant::now();
        }
    }

    pub fn note_blocked(&self, is_blocked: bool) {
        self.connection.client.profile().is_blocked = is_blocked;
    }

    /// Answers a command that could not be taken. A transaction must not run without it.
    pub fn refuse(&mut self, fault: Fault) {
        if let Some(transaction) = &mut self.transaction {
            *transaction = Transaction::aborted();
        }
        self.waiting.push_back((Work::Done(fault.into()), self.connection.protocol));
    }

    /// Makes this the last reply.
    pub fn end_with(&mut self, fault: Fault) {
        self.refuse(fault);
        self.has_ended = true;
    }

    pub fn backend(&self) -> &B {
        &self.backend
    }

    pub fn backend_mut(&mut self) -> &mut B {
        &mut self.backend
    }

    /// Takes the next command if its reply has pages, for a caller that sends them one by one.
    pub fn take_paged(&mut self) -> Option<(Plan, Protocol)> {
        let has_pages =
            |(work, _): &mut (Work, _)| matches!(work, Work::Run(plan) if plan.command.has_pages());
        let (Work::Run(plan), protocol) = self.waiting.pop_front_if(has_pages)? else {
            return None;
        };
        self.release_if_idle();
        Some((plan, protocol))
    }

    /// Runs the next command, with as many as can go with it.
    pub async fn advance(&mut self) -> Replies {
        let mut works: Vec<_> = self.waiting.drain(..self.batch_len()).collect();
        let conditions = match &mut works[..] {
            [(work, _)] => self.settle(work).await,
            _ => Vec::new(),
        };
        let mut commands = Vec::with_capacity(works.len());
        let mut needs_status = false;
        works.iter_mut().for_each(|(work, _)| work.gather(&mut commands, &mut needs_status));
        let responses = match commands.len() {
            0 if conditions.is_empty() => Ok(Vec::new()),
            1 if conditions.is_empty() => {
                Ok(vec![self.backend.execute(commands.swap_remove(0)).await])
            }
            _ if !works.iter().any(|(work, _)| matches!(work, Work::Exec(..))) => {
                self.backend.execute_pipeline(commands).await
            }
            _ => {
                let batch = ExecuteRequest { commands, conditions, ..ExecuteRequest::default() };
                self.backend.execute_all(batch).await.map(api::ExecuteResponse::into_outcomes)
            }
        };
        let status = if needs_status { Some(self.backend.status().await) } else { None };
        self.release_if_idle();
        let fetched = responses.iter().flatten().flatten().map(Response::encoded_len);
        let bytes = fetched.chain(works.iter().map(|(work, _)| work.reply_bytes())).sum();
        let clients = status.as_ref().and_then(|_| self.connection.client.others.clone());
        let outcomes = Gathered { responses: responses.map(Vec::into_iter), status, clients };
        Replies { works: works.into_iter(), outcomes, bytes }
    }

    /// Scans page by page, so that no write waits for the whole of it.
    async fn scan_all(&self, mut scan: KeyServiceScanRequest) -> Result<Value> {
        let mut keys = Vec::new();
        let mut bytes = 0;
        let mut _room = None;
        loop {
            let page = self.backend.execute(scan.clone().into()).await?;
            let page = KeyServiceScanRequest::response(page).unwrap_or_default();
            bytes += page.keys.iter().map(|key| size_of::<Value>() + key.len()).sum::<usize>();
            _room = self.backend.hold_reply(bytes)?;
            keys.extend(page.keys.into_iter().map(Value::from));
            let Some(cursor) = page.cursor else { return Ok(Value::Array(keys)) };
            scan.cursor = cursor;
        }
    }

    /// Turns work that runs alone into ordinary work, and returns the conditions for that.
    async fn settle(&mut self, work: &mut Work) -> Vec<Condition> {
        match work {
            Work::Keys(scan) => {
                let keys = Box::pin(self.scan_all(std::mem::take(scan))).await;
                *work = Work::Done(keys.unwrap_or_else(Value::Error));
            }
            Work::Watch(keys) => {
                let keys = std::mem::replace(keys, Ok(Vec::new()));
                *work = Work::Done(self.watched.add(keys, &self.backend).await);
            }
            Work::Unwatch(inner) => {
                *work = std::mem::replace(&mut **inner, Work::Done(Value::OK));
                match (&work, std::mem::take(&mut self.watched).into_conditions()) {
                    (Work::Exec(..), Some(conditions)) => return conditions,
                    (Work::Exec(..), None) => *work = Work::Done(Value::NilArray),
                    _ => {}
                }
            }
            Work::Done(_) | Work::Run(_) | Work::Ask(_) | Work::Exec(..) => {}
        }
        Vec::new()
    }

    /// Has this work end the watch, if there is one.
    fn ending_watch(&mut self, work: Work) -> Work {
        let bytes = std::mem::take(&mut self.watched_bytes);
        self.waiting_bytes += bytes;
        if bytes == 0 { work } else { Work::Unwatch(Box::new(work)) }
    }

    /// A WATCH that is refused still counts, so that the EXEC after it does not run.
    fn watch(&mut self, words: &mut Words, bytes: usize) -> Work {
        let keys = words.all(Words::name);
        let bytes = bytes + words.added_bytes;
        let keys = keys.and_then(|keys| {
            self.backend.check_transaction(self.watched_bytes + bytes)?;
            Ok(keys)
        });
        self.watched_bytes += if keys.is_ok() { bytes } else { 1 };
        Work::Watch(keys)
    }

    fn release_if_idle(&mut self) {
        if self.waiting.is_empty() {
            self.waiting.shrink_to(IDLE_COMMANDS);
            self.waiting_bytes = 0;
        }
    }

    /// A batch starts and ends with a write.
    fn batch_len(&self) -> usize {
        let mut works = self.waiting.iter().map(|(work, _)| work);
        match works.next() {
            Some(first) if first.writes() && !first.runs_alone() => {
                let joining =
                    works.take_while(|it| !it.runs_alone() && (it.writes() || it.is_light()));
                joining.zip(2..).filter(|(it, _)| it.writes()).last().map_or(1, |(_, len)| len)
            }
            first => usize::from(first.is_some()),
        }
    }

    /// The reply to work that would be refused. An error is a refusal that aborts a transaction.
    fn refusal(&self, work: &Work) -> Result<Option<Value>> {
        match work {
            Work::Run(plan) => match self.backend.check(&plan.command) {
                Ok(()) => Ok(None),
                Err(error) if ABORTING.contains(&error.reason) => Err(error.into()),
                Err(error) => Ok(Some(plan.render.value(Err(error)))),
            },
            Work::Exec(works, _) => {
                works.iter().find_map(|work| self.refusal(work).transpose()).transpose()
            }
            _ => Ok(None),
        }
    }

    /// An error is one that aborts a transaction. Any other is a reply.
    fn interpret(&mut self, spec: &Spec, mut words: Words, bytes: usize) -> Result<Work> {
        if !["AUTH", "HELLO", "QUIT"].contains(&spec.name) {
            self.check_token()?;
        }
        let refused = |message: &str| Ok(Work::Done(Fault::err(message).into()));
        let mut added_bytes = 0;
        let work = match spec.action {
            Action::Multi if self.is_in_transaction() => {
                return refused("MULTI calls can not be nested");
            }
            Action::Multi => {
                self.transaction = Some(Transaction::default());
                return Ok(Work::Done(Value::OK));
            }
            Action::Exec => {
                let Some(transaction) = self.transaction.take() else {
                    return refused("EXEC without MULTI");
                };
                self.waiting_bytes += transaction.bytes;
                return Ok(self.ending_watch(transaction.run()));
            }
            Action::Discard if self.transaction.take().is_some() => {
                return Ok(self.ending_watch(Work::Done(Value::OK)));
            }
            Action::Discard => return refused("DISCARD without MULTI"),
            Action::Watch if self.is_in_transaction() => {
                return refused("WATCH inside MULTI is not allowed");
            }
            Action::Watch => return Ok(self.watch(&mut words, bytes)),
            Action::Unwatch if self.is_in_transaction() => Ok(Work::Done(Value::OK)),
            Action::Unwatch => return Ok(self.ending_watch(Work::Done(Value::OK))),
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
            Action::ReadsEach(translate) | Action::WritesEach(translate) => {
                added_bytes = words.len() * size_of::<Work>();
                self.backend.check_transaction(bytes + added_bytes)?;
                translate(&mut words).map(|Plans { each, join }| {
                    Work::Exec(each.into_iter().map(Work::Run).collect(), join)
                })
            }
            Action::Keys if self.is_in_transaction() => {
                keys::scan_for(&mut words).and_then(keys::keys_at_once).map(Work::Run)
            }
            Action::Keys => keys::scan_for(&mut words).map(Work::Keys),
            Action::Asks(read) => read(&mut words).map(|mut question| {
                if let Question::Info { counts_keys, .. } = &mut question {
                    // Libraries send INFO unasked, so it must work with few rights.
                    *counts_keys = self.backend.check(&KeyServiceCountRequest {}.into()).is_ok();
                }
                Work::Ask(question)
            }),
            Action::Introspect(wanted) => introspect(wanted, &mut words).map(Work::Done),
            Action::Help => {
                let siblings = Spec::named(spec.parent().as_bytes());
                Ok(Work::Done(Value::array(siblings.iter().map(|spec| spec.usage()))))
            }
        };
        let work = match work.and_then(|work| words.end().map(|()| work)) {
            Ok(work) => self.refusal(&work)?.map_or(work, Work::Done),
            Err(fault) => Work::Done(fault.into()),
        };
        added_bytes += words.added_bytes;
        match &mut self.transaction {
            Some(transaction) => {
                let bytes = bytes + added_bytes + work.reply_bytes();
                self.backend.check_transaction(transaction.bytes + bytes)?;
                transaction.queue(work, bytes);
                Ok(Work::Done(Value::Status("QUEUED")))
            }
            None => {
                self.waiting_bytes += added_bytes;
                Ok(work)
            }
        }
    }
}

/// What the backend said to the commands that were gathered, in their order.
struct Gathered {
    responses: api::Result<std::vec::IntoIter<api::Result<Response>>>,
    status: Option<api::Result<StatusResponse>>,
    clients: Option<Arc<Clients>>,
}

impl Gathered {
    fn reply_to(&mut self, work: Work) -> Value {
        match (work, &self.responses) {
            (Work::Done(value), _) => value,
            (Work::Keys(_) | Work::Watch(_) | Work::Unwatch(_), _) => {
                unreachable!("`settle` replaced it")
            }
            (_, Err(error)) if error.reason == Reason::ConditionFailed => Value::NilArray,
            (_, Err(error)) => Fault::from(error.clone()).into(),
            (Work::Run(plan), _) => plan.render.value(self.next()),
            (Work::Exec(works, join), _) => {
                join(works.into_iter().map(|it| self.reply_to(it)).collect())
            }
            (Work::Ask(question), _) => self.answer(&question).unwrap_or_else(Value::Error),
        }
    }

    fn answer(&mut self, question: &Question) -> Result<Value> {
        let counted = question.counts_keys().then(|| self.next()).transpose()?;
        let keys = counted.and_then(KeyServiceCountRequest::response).unwrap_or_default();
        let status = self.status.clone().expect("it was gathered")?;
        Ok(question.answer(&status, keys, self.clients.as_deref()))
    }

    fn next(&mut self) -> api::Result<Response> {
        let next = self.responses.as_mut().map_err(|error| error.clone())?.next();
        next.unwrap_or_else(|| Err(Reason::OutcomeUnknown.error("the server left out a reply")))
    }
}
