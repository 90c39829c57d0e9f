//! The calls that a consumer makes in the background, as values that can be made again.

use std::time::Duration;

use super::Failure;
use super::handlers::Attempt;
use super::member::Member;
use crate::Result;
use crate::proto::TransactRequest;

pub(super) enum Call {
    Ack(Vec<String>),
    Nack(Attempt, Failure),
    Commit(Attempt, TransactRequest),
    /// Gives back, for later, an entry whose transaction was refused through no fault of its own.
    Postpone(String),
    GiveBack(Vec<String>),
    /// Gives back whatever the server says that the consumer holds.
    Sweep,
    Extend {
        ids: Vec<String>,
        as_of: u64,
    },
    /// Asks whether entries that came during their own nack are the consumer's. A reconnect may
    /// have resent them just before the nack took them away.
    Confirm {
        ids: Vec<String>,
        as_of: u64,
    },
}

/// A finished call, with the IDs that it found to be lost.
pub(super) type Answer = (Call, Result<Vec<String>>);

impl Call {
    pub async fn make(self, member: &Member, pause: Duration) -> Answer {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let none_lost = |()| Vec::new();
        let result = match &self {
            Self::Ack(ids) => member.ack(ids).await.map(none_lost),
            Self::Nack(attempt, failure) => member.nack(attempt, failure).await.map(none_lost),
            Self::Commit(_, request) => member.commit(request).await.map(none_lost),
            Self::Postpone(id) => member.postpone(id).await.map(none_lost),
            Self::GiveBack(ids) => member.give_back(ids).await.map(none_lost),
            Self::Sweep => member.give_back_the_rest().await.map(|_| Vec::new()),
            Self::Extend { ids, .. } | Self::Confirm { ids, .. } => member.extend(ids).await,
        };
        (self, result)
    }

    /// Such a call only saves a repeat. If its failure matters, other calls fail too.
    pub fn is_optional(&self) -> bool {
        matches!(self, Self::Extend { .. } | Self::Confirm { .. })
    }
}
