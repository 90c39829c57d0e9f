//! Sends a handler's transaction with its acknowledgement, and says what a refusal means.

use std::time::Duration;

use tonic::Code;

use super::Transaction;
use super::member::Member;
use crate::proto::command::Request;
use crate::proto::condition::Test;
use crate::proto::{AckRequest, Condition, HeldCondition, TransactRequest};
use crate::{Error, Result, request_id};

/// How long a postponed entry keeps its slot, so that a full output slows the consumer down.
const POSTPONED_PAUSE: Duration = Duration::from_millis(250);

/// Why the server refused a transaction.
#[derive(PartialEq)]
pub(super) enum Refusal {
    /// The entry is done, or another consumer has it.
    NotHeld,
    /// The handler's commands or conditions are at fault, so the entry fails.
    Failed,
    /// The entry is not at fault, as when the output is full. It comes back uncounted.
    Postponed,
}

impl Refusal {
    pub fn of(error: &Error) -> Self {
        use Code::{Aborted, AlreadyExists, FailedPrecondition, InvalidArgument, NotFound};
        match (error.reason(), error.code()) {
            (Some("CONDITION_FAILED"), _) if error.message().starts_with("conditions[0]") => {
                Self::NotHeld
            }
            (Some("UPGRADE_PENDING"), _) => Self::Postponed,
            (_, Aborted | AlreadyExists | FailedPrecondition | InvalidArgument | NotFound) => {
                Self::Failed
            }
            _ => Self::Postponed,
        }
    }
}

impl Member {
    pub fn commit_request(&self, id: &str, transaction: Transaction) -> TransactRequest {
        let ack = AckRequest {
            key: self.key.clone(),
            group: self.group.clone(),
            ids: vec![id.into()],
            ..Default::default()
        };
        let held = HeldCondition {
            key: self.key.clone(),
            group: self.group.clone(),
            consumer: self.name.clone(),
            ids: vec![id.into()],
        };
        let Transaction { mut conditions, commands } = transaction.attach(Request::StreamAck(ack));
        conditions.insert(0, Condition { test: Some(Test::Held(held)) });
        // The ID is set here, since it must outlast one retry budget.
        TransactRequest { conditions, commands, request_id: request_id::fresh() }
    }

    pub async fn commit(&self, request: &TransactRequest) -> Result<()> {
        let result = self.client.batch().transact(request.clone()).await;
        if let Err(error) = &result
            && !error.is_outage()
            && Refusal::of(error) == Refusal::Postponed
        {
            tokio::time::sleep(POSTPONED_PAUSE).await;
        }
        result.map(drop)
    }
}
