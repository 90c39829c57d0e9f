//! The keys that a connection has watched, as conditions for its next EXEC.

use std::collections::BTreeMap;

use super::fault::{Fault, Result};
use super::{Backend, Value};
use crate::api::condition::Test;
use crate::api::{Call, Condition, RevisionsRequest, UnchangedCondition};

#[derive(Default)]
pub struct Watched {
    revisions: BTreeMap<String, u64>,
    /// A WATCH failed. A pipeline has sent its EXEC regardless, and that must not run unguarded.
    has_failed: bool,
}

impl Watched {
    /// Runs a WATCH, and gives its reply.
    pub async fn add(&mut self, keys: Result<Vec<String>>, backend: &impl Backend) -> Value {
        let read = async {
            let keys = keys?;
            let response = backend.execute(RevisionsRequest { keys: keys.clone() }.into()).await?;
            let revisions = RevisionsRequest::response(response).unwrap_or_default().revisions;
            Ok::<_, Fault>(keys.into_iter().zip(revisions))
        };
        match read.await {
            Ok(read) => {
                // A key that is watched twice keeps its first revision.
                read.for_each(|(key, revision)| _ = self.revisions.entry(key).or_insert(revision));
                Value::OK
            }
            Err(fault) => {
                self.has_failed = true;
                fault.into()
            }
        }
    }

    /// `None` if the transaction must not run.
    pub fn into_conditions(self) -> Option<Vec<Condition>> {
        let unchanged = |(key, revision)| Condition {
            test: Some(Test::Unchanged(UnchangedCondition { key, revision: Some(revision) })),
        };
        (!self.has_failed).then(|| self.revisions.into_iter().map(unchanged).collect())
    }
}
