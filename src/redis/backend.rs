//! Where a session's commands run: on this node, or over gRPC for the command line.

use crate::access::Credential;
use crate::api::reply::Response;
use crate::api::{self, Command, ExecuteRequest, StatusResponse};
use crate::node::Charge;

/// What each command gave, or what refused them all.
pub type Outcomes = api::Result<Vec<api::Result<Response>>>;

#[expect(async_fn_in_trait, reason = "it is used only with known types")]
pub trait Backend {
    /// Finds what would refuse the command, so that it does not take a whole batch with it.
    fn check(&self, command: &Command) -> api::Result<()>;
    async fn execute(&self, command: Command) -> api::Result<Response>;
    async fn execute_all(&self, batch: ExecuteRequest) -> api::Result<api::ExecuteResponse>;
    /// For commands that only happened to come together. Each gives what it would have given alone.
    async fn execute_pipeline(&self, commands: Vec<Command>) -> Outcomes;
    async fn status(&self) -> api::Result<StatusResponse>;

    /// Whether a transaction may grow to this size.
    fn check_transaction(&self, bytes: usize) -> api::Result<()> {
        check_transaction_size(bytes, api::REQUEST_BYTES_MAX)
    }

    /// Room for a reply that is gathered from many pages, and has come to this size.
    fn hold_reply(&self, _bytes: usize) -> api::Result<Option<Charge>> {
        Ok(None)
    }

    /// Follows AUTH, for a backend that has a gate.
    fn act_as(&mut self, _: Credential) {}
}

pub fn check_transaction_size(bytes: usize, limit: usize) -> api::Result<()> {
    if bytes > limit {
        return Err(api::Error::too_large("the transaction", format!("{bytes} bytes"), limit));
    }
    Ok(())
}
