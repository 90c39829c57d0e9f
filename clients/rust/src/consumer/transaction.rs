//! What a handler attaches to its entry's acknowledgement.

use crate::proto::command::Request;
use crate::proto::condition::Test;
use crate::proto::{Command, Condition, Field, NewEntry, StreamServiceAddRequest};

/// Commands that take effect together with an entry's acknowledgement, and so exactly once.
///
/// The handler of [`run_transactional`](super::Consumer::run_transactional) returns one. If it is
/// empty, the entry is only acknowledged.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use = "nothing is sent unless the handler returns it"]
pub struct Transaction {
    pub(super) conditions: Vec<Condition>,
    pub(super) commands: Vec<Command>,
}

impl Transaction {
    /// One with nothing attached.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends an entry to the stream `key`.
    pub fn append(self, key: impl Into<String>, fields: impl IntoIterator<Item = Field>) -> Self {
        let entry = NewEntry { fields: fields.into_iter().collect(), ..Default::default() };
        let request =
            StreamServiceAddRequest { key: key.into(), entries: vec![entry], ..Default::default() };
        self.attach(Request::StreamAdd(request))
    }

    /// Adds any command that `Transact` takes.
    pub fn attach(mut self, command: Request) -> Self {
        self.commands.push(Command { request: Some(command) });
        self
    }

    /// Adds a condition. If it is false, no command runs and the entry fails.
    pub fn require(mut self, condition: Test) -> Self {
        self.conditions.push(Condition { test: Some(condition) });
        self
    }

    pub(super) fn is_empty(&self) -> bool {
        self.conditions.is_empty() && self.commands.is_empty()
    }
}
